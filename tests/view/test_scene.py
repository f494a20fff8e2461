import json
import subprocess
import sys

from view.handmade import FILE, SOURCE, Run, gan, unrolled

from graphlab.trace.events import Look
from graphlab.trace.timeline import Timeline
from graphlab.view.scene import build_scene, scene_json


def line_of(scene, place):
    return scene["places"][place]["line"]


def labels(scene, numbers):
    return [scene["items"][number]["label"] for number in numbers]


def test_a_step_is_a_source_line():
    scene = build_scene(gan())
    assert [line_of(scene, step["place"]) for step in scene["steps"]] == [1, 2, 3, 4, 5, 6, 7]


def test_it_opens_on_the_finding_with_the_way_from_the_loss_to_the_weight():
    scene = build_scene(gan())
    (finding,) = scene["findings"]
    assert scene["start"] == 6
    assert [(beat["role"], beat["step"]) for beat in finding["story"]] == [
        ("saved", 1),
        ("changed", 5),
        ("needed", 6),
    ]
    way = ["NegBackward0", "MeanBackward0", "AddmmBackward0", "TBackward0", "critic.2.weight"]
    assert labels(scene, finding["path"]) == way


def test_only_the_boxes_around_the_finding_start_open():
    scene = build_scene(gan())
    (sheet,) = scene["sheets"]
    assert labels(scene, set(sheet["open"]) - {sheet["root"]}) == ["critic"]


def test_a_failed_backward_ran_only_what_came_before_the_fault():
    scene = build_scene(gan())
    last = scene["steps"][-1]
    assert labels(scene, last["ran"]) == ["NegBackward0", "MeanBackward0"]
    assert last["stopped"] == scene["findings"][0]["item"]


def test_the_lane_has_every_save_read_and_write_with_its_version():
    scene = build_scene(gan())
    (lane,) = (scene["tensors"][number] for number in scene["findings"][0]["lanes"])
    assert (lane["name"], lane["view"]) == ("critic.2.weight", "[5, 1]")
    assert [list(mark[:3]) for mark in lane["marks"]] == [
        [1, "save", 0],
        [4, "read", 0],
        [5, "write", 1],
        [6, "needed", 0],
    ]


def test_the_gradient_lane_names_the_backward_that_fed_the_step():
    scene = build_scene(gan())
    ((update,),) = (optimizer["updates"] for optimizer in scene["optimizers"])
    assert (update["step"], [call["step"] for call in update["fed"]]) == (5, [4])


def test_the_gauge_counts_a_buffer_once_and_falls_when_backward_frees_it():
    run = Run()
    weight = run.leaf("weight", nbytes=1000)
    first = run.op(1, "MulBackward0", weight, saved=[run.save(weight.buffer)])
    second = run.op(2, "MulBackward0", first, saved=[run.save(weight.buffer), run.save()])
    run.backward(5, second)
    assert [step["bytes"] for step in build_scene(run.timeline)["steps"]] == [1000, 1160, 0]


def test_a_long_loop_shows_the_last_iterations_and_counts_the_rest():
    timeline = gan(healthy=50)
    scene = build_scene(timeline)
    assert 2 <= len(scene["sheets"]) <= 4
    assert scene["steps"][0]["kind"] == "gap"
    assert scene["steps"][0]["bytes"] is None
    shown = sum(step["kind"] == "backward" for step in scene["steps"])
    assert f"{timeline.backward_count - shown} of them backward" in scene["notices"][0]


def test_a_running_total_does_not_join_iterations_into_one_picture():
    run = Run()
    weight, total = run.leaf("weight"), None
    for _ in range(3):
        loss = run.op(1, "MulBackward0", weight)
        run.backward(5, loss)
        total = run.op(6, "AddBackward0", total, loss)
    scene = build_scene(run.timeline)
    assert [step["sheet"] for step in scene["steps"]] == [0, 0, 0, 1, 1, 1, 2, 2, 2]


def test_a_story_line_whose_event_was_dropped_still_gets_a_step():
    timeline = gan(healthy=50)
    beat = timeline.findings[0].story[0]
    beat.time = 3
    scene = build_scene(timeline)
    step = scene["steps"][scene["findings"][0]["story"][0]["step"]]
    assert (step["kind"], line_of(scene, step["place"])) == ("line", beat.place.line)


def test_what_was_not_observed_stays_unknown():
    timeline = gan()
    finding = timeline.findings[0]
    finding.node.place = finding.story[0].place = finding.story[0].time = None
    scene = build_scene(timeline)
    beat = scene["findings"][0]["story"][0]
    assert (beat["place"], beat["step"]) == (None, None)
    assert "place" not in scene["items"][scene["findings"][0]["item"]]


def test_twenty_thousand_nodes_are_summarised_with_none_lost():
    scene = build_scene(unrolled(20_000))
    assert len(scene["items"]) < 600
    assert len(scene["steps"]) < 600
    counted = sum(item.get("count", item["type"] == "node") for item in scene["items"])
    assert counted == 20_000
    assert scene["items"][scene["findings"][0]["item"]]["type"] == "node"
    assert max(len(item.get("children", ())) for item in scene["items"]) <= 20


def test_two_calls_of_a_module_are_two_boxes():
    run = Run()
    weight = run.leaf("critic.weight")
    run.linear(2, "critic", weight, run.linear(1, "critic", weight))
    scene = build_scene(run.timeline)
    root = scene["items"][scene["sheets"][0]["root"]]
    assert labels(scene, root["children"]) == ["critic", "critic"]


def test_a_look_carries_its_forecast_and_can_be_of_a_leaf():
    run = Run()
    run.timeline.add(Look(1, None, "show", (run.leaf("weight"),), False, "It will run."))
    scene = build_scene(run.timeline)
    assert scene["forecast"] == {"text": "It will run.", "raises": False}
    assert [item["label"] for item in scene["items"] if item["type"] == "leaf"] == ["weight"]


def test_an_empty_trace_has_one_step():
    assert [step["text"] for step in build_scene(Timeline())["steps"]] == ["Nothing was recorded."]


def test_only_the_source_near_the_run_is_embedded_and_no_path():
    text = scene_json(build_scene(gan(source=[*SOURCE, *["pass"] * 200, "password = 1"])))
    assert "loss_gen.backward()" in text
    assert "password" not in text
    assert FILE not in text


def test_the_json_cannot_close_a_script_element():
    scene = build_scene(gan(critic="</script><!--"))
    assert "<" not in scene_json(scene)
    assert json.loads(scene_json(scene))["findings"][0]["headline"].startswith("</script>")


def test_the_views_import_nothing_heavy_until_they_draw():
    program = (
        "import sys, graphlab.view.page;"
        "print(*{'torch', 'pygraphviz', 'anywidget'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == ""
