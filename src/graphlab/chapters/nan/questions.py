"""The questions of notebook 11."""

from graphlab.teaching.question import Question

QUESTIONS = (
    Question(
        name="twin_in_the_batch",
        ask="The twin's distance is 0, and its push is multiplied by 0. Which loss is NaN?",
        choices={
            "Neither": r"^first loss: \d\S*, second loss: \d",
            "Only the second": r"^first loss: \d\S*, second loss: nan",
            "Both": r"^first loss: nan, second loss: nan",
        },
        expected="Only the second",
        then="The first forward is sound, since the root of 0 is 0. The NaN is born in the "
        "backward. The slope of `sqrt` is `1 / (2 * distance)`, and the twin's gradient of 0 "
        "arrives at a distance of 0. That makes `0 / 0`. Each weight's gradient is a sum over all "
        "pairs, so this one NaN spoils them all, and the optimizer writes it into the weights.\n\n"
        "So you see the NaN in the loss of step 2, but it was born in step 1, on another line.",
    ),
    Question(
        name="root_behind_where",
        ask="`where` does not choose the root of the second number, which is 0. What is that "
        "number's gradient?",
        choices={
            "`0.0`": r"^gradient: .*, -?0\.0\]",
            "`inf`": r"^gradient: .*, inf\]",
            "`nan`": r"^gradient: .*, nan\]",
        },
        expected="`nan`",
        then="`where` is no `if`: both of its sides are computed, and both have a backward. The "
        "side that was not chosen receives a gradient of 0, and `sqrt` makes `0 / 0` of that, as "
        "before.\n\nA mask helps only if it comes before the root, as in "
        "`torch.where(squares > 0, squares, 1).sqrt()`. A second `where` can then put the 0 back.",
    ),
    Question(
        name="cleaned_gradients",
        ask="One pair of the eight is a twin. What gradient does the optimizer use?",
        choices={
            "Nothing but zeros": r"^encoder +optimizer +1 +wrong",
            "The true one, since the twin should add 0 anyway": r"^correct:",
            "One that is a little off": r"^encoder +optimizer +0\.\d+ .*wrong",
        },
        expected="Nothing but zeros",
        then="By the time that a gradient is in `.grad`, the eight pairs have been added up, and "
        "every sum is NaN. What the seven good pairs had to say is lost. A gradient of zeros has a "
        "relative error of 1, and with it this step learns nothing.",
    ),
    Question(
        name="log_of_a_negative",
        ask="For the second action, `log` gets a negative number. What is NaN?",
        choices={
            "The term and that action's gradient": r"^term: nan, gradient: nan",
            "Only the gradient": r"^term: -?\d\S*, gradient: nan",
            "Only the term": r"^term: nan, gradient: -?\d",
            "Neither": r"^term: -?\d\S*, gradient: -?\d",
        },
        expected="Only the term",
        then="The slope of `log(x)` is `1 / x`, which is finite for a negative `x` too, and no "
        "node here reads the NaN. Training would go on, with a finite gradient that means "
        "nothing.\n\nThe twin had a finite loss and a NaN gradient, and this is the reverse. "
        "So checking one of the two is not enough.",
    ),
)
