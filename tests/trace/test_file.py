import dataclasses
import json
from pathlib import Path

import pytest
from programs import python

import graphlab
from graphlab.trace import file, tables

FORMAT_1 = Path(__file__).with_name("format-1.json")
PROGRAM = """
    critique = nn.Linear(2, 1)  # très bien
    opt = torch.optim.SGD(critique.parameters(), 0.1)
    loss = critique(torch.ones(1, 2, requires_grad=True)).sum()
    loss.backward(retain_graph=True)
    opt.step()
    loss.backward()
"""


@pytest.fixture
def saved(run, tmp_path):
    outcome = run(PROGRAM)
    path = tmp_path / "a trace é.json"
    outcome.trace.save(path)
    outcome.path.unlink()
    return outcome.trace, path


def test_a_loaded_trace_is_the_saved_one(saved, tmp_path):
    trace, path = saved
    loaded = graphlab.load(path)
    assert str(loaded) == str(trace)
    assert [f.to_dict() for f in loaded.findings] == [f.to_dict() for f in trace.findings]
    assert loaded.findings[0].node in loaded.events[-1].nodes
    assert loaded.sources[loaded.findings[0].saved.file][1].endswith("très bien")
    loaded.save(tmp_path / "again.json")
    assert (tmp_path / "again.json").read_bytes() == path.read_bytes()


@pytest.mark.parametrize("sample", [FORMAT_1, FORMAT_1.with_name("format-2.json")], ids="12")
def test_a_released_format_opens_whole(sample, tmp_path):
    """Between them they have a row in every table. Never regenerate one: add one for a format."""
    graphlab.load(sample).save(tmp_path / "again.json")
    released = json.loads(sample.read_text())
    assert json.loads((tmp_path / "again.json").read_text()) == released | {"version": 2}


def test_the_names_and_defaults_of_the_format_are_pinned():
    """Add a line for a new field. Changing or removing a line would break the saved traces."""
    names = {
        f"{table}.{field.name}"
        + ("" if field.default is dataclasses.MISSING else f" = {field.default!r}")
        for table, record in tables.RECORDS.items()
        for field in dataclasses.fields(record)
    }
    assert names == set(Path(__file__).with_name("format-names.txt").read_text().splitlines())


def test_warnings_are_saved_apart_from_findings(saved):
    trace, path = saved
    trace.warnings.append(trace.findings.pop())
    trace.save(path)
    assert len(json.loads(path.read_text())["warnings"]) == 1
    loaded = graphlab.load(path)
    assert loaded.findings == []
    assert [each.to_dict() for each in loaded.warnings] == [trace.warnings[0].to_dict()]


def test_what_a_later_release_adds_is_ignored(saved):
    _, path = saved
    known = json.loads(path.read_text())
    later, new = json.loads(path.read_text()), {"Later": 0}
    for rows in later["tables"].values():
        for row in rows:
            row.update(colour={"any": ["shape"]}, link=new)
    later["tables"]["Later"] = [{"node": {"Node": 0}}]
    later["tables"]["Backward"][0]["nodes"].append(new)
    later["tables"]["Backward"][0]["failure"] = new
    later["events"].append([later["event_count"], new])
    later["findings"].append(new)
    later["machine"] = "a cluster node"
    path.write_text(json.dumps(later))
    graphlab.load(path).save(path)
    assert json.loads(path.read_text()) == known


def test_a_parent_from_an_unknown_table_keeps_its_position(saved):
    _, path = saved
    document = json.loads(path.read_text())
    (root,) = document["tables"]["Backward"][0]["roots"]
    document["tables"]["Later"] = [{}]
    document["tables"]["Node"][root["Node"]]["parents"].insert(0, {"Later": 0})
    path.write_text(json.dumps(document))
    unknown, parent = graphlab.load(path).events[-1].roots[0].parents
    assert (unknown, parent.kind) == (None, "AddmmBackward0")


def test_a_trace_opens_after_an_editor_has_saved_it(saved):
    trace, path = saved
    pretty = json.dumps(json.loads(path.read_text()), indent=1, ensure_ascii=False, sort_keys=True)
    path.write_text(pretty, encoding="utf-8-sig", newline="\r\n")
    assert str(graphlab.load(path)) == str(trace)


def test_reading_a_trace_needs_no_torch():
    check = "import graphlab, sys; str(graphlab.load(sys.argv[1])); print('torch' in sys.modules)"
    assert python("-c", check, FORMAT_1).stdout == "False\n"


def edited(change):
    def damage(text):
        document = json.loads(text)
        change(document)
        return json.dumps(document)

    return damage


@pytest.mark.parametrize(
    ("damage", "sentence"),
    [
        (lambda text: text[: len(text) // 2], "cut short"),
        (lambda text: "", "cut short"),
        (lambda text: "[" * 1_000_000, "nested"),
        (lambda text: '{"findings": []}', "not a graphlab trace"),
        (edited(lambda d: d.update(version=3)), "format 3.*upgrade"),
        (edited(lambda d: d.update(version=0)), "damaged.*version"),
        (edited(lambda d: d["findings"].append({"Absent": 0})), "damaged.*Absent"),
        (edited(lambda d: d["sources"].update(other="x = 1")), "damaged.*source of other"),
        (edited(lambda d: d["sources"].update(other=[1])), "damaged"),
        (edited(lambda d: d.pop("tables")), "damaged.*tables"),
        (edited(lambda d: d["tables"]["Node"][0].update(kind=3)), "damaged"),
        (edited(lambda d: d["tables"]["Node"][0].update(parents=[{"Node": 0}])), "damaged"),
        (edited(lambda d: d["findings"].append({"Node": 0})), "damaged"),
        (edited(lambda d: d["findings"].append({"Finding": 9})), "damaged"),
    ],
)
def test_a_bad_file_gets_one_sentence(saved, damage, sentence):
    _, path = saved
    path.write_text(damage(path.read_text()))
    with pytest.raises(graphlab.GraphlabError, match=sentence):
        graphlab.load(path)


def test_a_missing_or_huge_file_is_refused(tmp_path):
    with pytest.raises(graphlab.GraphlabError, match="No such file"):
        graphlab.load(tmp_path / "none.json")
    with (tmp_path / "huge.json").open("wb") as huge:
        huge.truncate(file.MAX_BYTES + 1)
    with pytest.raises(graphlab.GraphlabError, match="larger than the 256 MiB"):
        graphlab.load(tmp_path / "huge.json")


def test_a_failed_save_leaves_the_old_file(saved, monkeypatch):
    trace, path = saved
    before = path.read_bytes()

    def fill_disk(self, text, **_):
        self.write_bytes(text[:10].encode())
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_text", fill_disk)
    with pytest.raises(graphlab.GraphlabError, match="No space left"):
        trace.save(path)
    assert [each.read_bytes() for each in path.parent.iterdir() if each.is_file()] == [before]
