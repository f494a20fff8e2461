"""The questions of notebook 1: graphs and saved tensors."""

from graphlab.teaching.question import Question

QUESTIONS = (
    Question(
        name="saved_or_copied",
        ask="The node of `exp` has saved `grown`. What does it hold once `grown` is filled with "
        "zeros?",
        choices={
            "The numbers that it saved": r"^saved, now: +tensor\(\[2\.7183, 7\.3891\]",
            "Zeros": r"^saved, now: +tensor\(\[0\., 0\.\]",
            "Torch refuses to change `grown`": r"^RuntimeError",
        },
        expected="Zeros",
        then="A node saves the tensor itself, not a copy. That spares memory, and it is the root "
        "of most errors in this course: change `grown`, and you change what backward will read.",
    ),
    Question(
        name="second_backward",
        ask="After the first backward, `w.grad` starts with 0.8244. What does it start with after "
        "the second?",
        choices={
            "0.8244 again": r"^after backward 2: tensor\(\[ ?0\.8244",
            "0, as the gradient has been used": r"^after backward 2: (None|tensor\(\[ ?0\.,)",
            "1.6487, twice as much": r"^after backward 2: tensor\(\[ ?1\.6487",
            "The second backward raises an error": r"^RuntimeError",
        },
        expected="1.6487, twice as much",
        then="Backward adds to `.grad`, and never clears it. So training has to clear it before "
        "each backward, which is what `optimizer.zero_grad()` does.",
    ),
)
