"""The questions of notebook 11."""

from graphlab.predictions import Question

QUESTIONS = (
    Question(
        name="twin_in_the_batch",
        ask="The step runs twice on this batch. The twin's distance is 0, and its push is "
        "multiplied by 0. Which of the two losses is NaN?",
        choices={
            "Neither": r"^step 1: loss \d.*\nstep 2: loss \d",
            "Only the second": r"^step 1: loss \d.*\nstep 2: loss nan",
            "Both": r"^step 1: loss nan\nstep 2: loss nan",
        },
        expected="Only the second",
        then="The first forward is sound, since the root of 0 is 0. But its backward gives the "
        "weights a NaN gradient, and the optimizer writes that into them.\n\n"
        "So you see the NaN in the loss of step 2, and it was born in step 1, on another line. "
        "Printing the tensors of step 2 would only show you NaN everywhere.",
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
        ask="For the second action, `log` gets a negative number. What is not finite?",
        choices={
            "The loss and the gradient": r"^loss: nan\ngradient is finite: False",
            "Only the loss": r"^loss: nan\ngradient is finite: True",
            "Only the gradient": r"^loss: -?\d.*\ngradient is finite: False",
            "Both are finite": r"^loss: -?\d.*\ngradient is finite: True",
        },
        expected="Only the loss",
        then="The slope of `log(x)` is `1 / x`, which is finite for a negative `x` too, and no "
        "node here reads the NaN. So training would go on, with a finite gradient that means "
        "nothing.\n\nThe twin had a finite loss and a NaN gradient, and this is the reverse. "
        "Checking one of the two tells you nothing about the other.",
    ),
)
