"""The questions of notebook 9."""

from graphlab.recorder.torch_internals.compiler import donation_flag_is_per_thread
from graphlab.teaching.question import Question

_BOTH_RUN, _ENGINE_RAISES = "Both are correct", "Only the one on an engine thread raises"


def _verdicts(own_thread: str, engine_thread: str) -> str:
    return rf"^assign_flag on cpu: {own_thread}\nassign_flag_engine_thread on cpu: {engine_thread}"


QUESTIONS = (
    Question(
        name="three_sizes",
        ask="Which size is the first to fail?",
        choices={
            "5 rows, the first compile": r"\A(?!5 rows: fine)",
            "6 rows, the first dynamic compile": r"\A5 rows: fine\n(?!6 rows: fine)",
            "7 rows, the first reuse of a compiled program": r"^6 rows: fine\n(?!7 rows: fine)",
        },
        expected="6 rows, the first dynamic compile",
        then="For 5 rows the backward was compiled when it ran, so torch knew that you retain. For "
        "6 rows it was compiled during the forward call, before torch could know that. So it "
        "donates, and then refuses `retain_graph=True`.",
    ),
    Question(
        name="compiled_on_engine_thread",
        ask="You have set the flag on your own thread. What does this backward do?",
        choices={
            "It raises, since the engine thread reads the default": r"^raises: .*donated",
            "It runs": r"^runs$",
        },
        expected="It runs",
        then="An ordinary compiled backward is spared. It was compiled during the forward call, on "
        "your thread, and torch carries your settings over to it when it runs. Torch does not do "
        "that for Python code of your own in a custom backward.",
    ),
    Question(
        name="flag_in_the_solver",
        ask="What are the verdicts of the two variants on the CPU?",
        choices={
            _BOTH_RUN: _verdicts("correct", "correct"),
            "Both raise": _verdicts("raises", "raises"),
            _ENGINE_RAISES: _verdicts("correct", "raises"),
        },
        expected=_ENGINE_RAISES if donation_flag_is_per_thread() else _BOTH_RUN,
        then="The residual is compiled for 6 rows inside the custom backward, by whichever thread "
        "runs that. From torch 2.12 an engine thread reads the default, so it compiles with "
        "donation, and a fix that passes on your laptop can fail on a GPU. On torch 2.8 every "
        "thread sees the flag, and both are correct.",
    ),
)
