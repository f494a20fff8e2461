"""The questions of notebook 7."""

from graphlab.teaching.question import Question

_COUNTED, _UNCOUNTED = r".*version 0 → [1-9]\d*", r".*version 0 → 0"

QUESTIONS = (
    Question(
        name="data_write",
        ask="What does this backward do?",
        choices={
            "It raises, because `w` was changed in place": r"^RuntimeError: one of the variables",
            "It gives 6, the gradient at the forward's value": r"^gradient: 6\.0 ",
            "It gives 206, the gradient at the new value": r"^gradient: 206\.0 ",
        },
        expected="It gives 206, the gradient at the new value",
        then="The forward saved `w` itself, not a copy, so backward read 103. The write through "
        "`.data` left the version at 0, so torch's check saw nothing: no error, and a wrong "
        "gradient. That makes `.data` tempting, since it makes in-place errors go away.\n\n"
        "graphlab watches the writes themselves, so it still finds the line.",
    ),
    Question(
        name="adam_versions",
        ask="Each way changes the weight. Which of them also add to its version?",
        choices={
            "All three": rf"\A{_COUNTED}\n{_COUNTED}\n{_COUNTED}",
            "All but the fused call": rf"\A{_COUNTED}\n{_COUNTED}\n{_UNCOUNTED}",
            "Only the one-at-a-time update": rf"\A{_COUNTED}\n{_UNCOUNTED}\n{_UNCOUNTED}",
            "None, since an optimizer works under `no_grad`": (
                rf"\A{_UNCOUNTED}\n{_UNCOUNTED}\n{_UNCOUNTED}"
            ),
        },
        expected="All but the fused call",
        then="The fused step changes the weight but not its version. So with `fused=True`, a step "
        "between a forward and its backward raises nothing, and backward reads the new weight.",
    ),
    Question(
        name="four_pieces",
        ask="How does the gradient of `in_four_pieces` compare with that of `whole_batch`?",
        choices={
            "It is the same, since the four backwards add up": r"\Acorrect",
            "It is a quarter as large": r"^ *model +optimizer +0\.75 +\+1\.000",
            "It is four times as large": r"^ *model +optimizer +3 +\+1\.000",
            "It points another way, since only the last piece counts": (
                r"^ *model +optimizer +\S+ +[+-]0\.\d"
            ),
        },
        expected="It is four times as large",
        then="The direction is right and the size is not: four means add up to four times the "
        "mean, which is a relative error of 3.\n\n"
        "Divide each loss by 4, as `(F.mse_loss(model(piece), target) / 4).backward()`, and run "
        "the cell again.",
    ),
)
