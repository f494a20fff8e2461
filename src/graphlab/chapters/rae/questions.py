"""The questions of notebook 8."""

from graphlab.teaching.question import Question

_EXACT, _WRONG = r"(0|\S+e-1\d)$", r"(?!0$|\S+e-1\d$)\S+$"


def _backwards(first: str, second: str) -> str:
    return rf"^backward 1: .*error {first}\nbackward 2: .*error {second}"


def _caches(old: str, empty: str) -> str:
    return rf"old cache: +{old}\n.*empty cache: +{empty}"


QUESTIONS = (
    Question(
        name="two_backwards",
        ask="Torch refuses one of these calls. Which?",
        choices={
            "The first backward, which would overwrite saved tensors": r"\A(?!first backward)",
            "The second forward, whose buffers have been given away": (
                r"\Afirst backward: fine\n(?!second forward)"
            ),
            "The second backward, although its graph is new": (
                r"^second forward: fine\n(?!second backward)"
            ),
        },
        expected="The second backward, although its graph is new",
        then="The first backward did not retain, so it was compiled with donation. (The donated "
        "tensor, `addmm` in the explorer, is the linear layer's output.) The second has a new "
        "graph, but runs the same program, which would overwrite a tensor that you asked to keep. "
        "So torch refuses.",
    ),
    Question(
        name="two_backwards_swapped",
        ask="What happens when the backward that retains comes first?",
        choices={
            "Both backwards run": r"^runs$",
            "Torch refuses `retain_graph=True`, as it does for any compiled model": (
                r"^raises: .*donated"
            ),
        },
        expected="Both backwards run",
        then="History matters. The backward is compiled when it first runs. That run retains the "
        "graph, so it is compiled without donation, and it serves every later call.",
    ),
    Question(
        name="flag_after_compile",
        ask="The flag is off, so torch raises no error. Are the two gradients right?",
        choices={
            "Both are right": _backwards(_EXACT, _EXACT),
            "The first is right, and the second is wrong": _backwards(_EXACT, _WRONG),
            "Both are wrong": _backwards(_WRONG, _WRONG),
        },
        expected="The first is right, and the second is wrong",
        then="The flag removed the check, but the program was already compiled, and still "
        "overwrites its saved tensor. The first backward reads the true values and then writes "
        "over them. The second reads what the first one left, and is wrong with no error.",
    ),
    Question(
        name="flag_after_restart",
        ask="The flag is now set first. When are the gradients right?",
        choices={
            "With either cache": _caches(_EXACT, _EXACT),
            "With neither cache": _caches(_WRONG, _WRONG),
            "Only with the empty cache": _caches(_WRONG, _EXACT),
        },
        expected="Only with the empty cache",
        then="The old program came back from the disk, and it still overwrites its saved tensor. "
        "So the flag is safe only before anything is compiled, and with an empty cache.",
    ),
)
