"""The questions of notebook 4: BiGAN."""

from graphlab.chapters._patterns import changed, wrong_in
from graphlab.teaching.question import Question

_NETWORKS = ("discriminator", "generator")


def _drifts(*names: str) -> str:
    """The pattern of final scores that are 0.6 or more in these runs, and less in the others."""
    runs = ("both_backwards", "data_update", "fused_adam")
    digits = {run: "6-9" if run in names else "0-5" for run in runs}
    return ".*".join(rf"{run}: score of imputed values 0\.[{digits[run]}]" for run in runs)


QUESTIONS = (
    Question(
        name="weight_in_the_error",
        ask="Look at the list of weights above. Which is the `[5, 1]` tensor in the error?",
        choices={
            f"`{weight}`": changed(weight)
            for weight in (
                "generator.embed.weight",
                "discriminator.0.weight",
                "discriminator.2.weight",
                "discriminator.4.weight",
            )
        },
        expected="`discriminator.4.weight`",
        then="The generator does own a `[5, 1]` weight, and it is innocent. The tensor is the "
        "discriminator's last weight, `[1, 5]`, which `nn.Linear` saves transposed. The "
        "generator's loss has to run back through the discriminator to reach the generator, and "
        "`opt_d.step()` got there first.",
    ),
    Question(
        name="without_retaining",
        ask="What does the step do without `retain_graph=True`?",
        choices={
            "It runs, and its gradients are right": r"^correct",
            "It runs, and its gradients are wrong": r"^wrong-gradient",
            "It raises another error": r"^raises: (?!.*inplace operation)",
            "It raises the same error": r"^raises: .*inplace operation",
        },
        expected="It raises another error",
        then="So `retain_graph=True` is not the cause. It is there because both losses share one "
        "forward, which the first backward would free. Without it, only the error changes.",
    ),
    Question(
        name="bigan_steps_last",
        ask="With both backwards first and both steps last, the error is gone. Whose gradient is "
        "wrong?",
        choices={
            "Nobody's": wrong_in(_NETWORKS),
            "Only the generator's": wrong_in(_NETWORKS, "generator"),
            "Only the discriminator's": wrong_in(_NETWORKS, "discriminator"),
            "Both": wrong_in(_NETWORKS, *_NETWORKS),
        },
        expected="Both",
        then="Each loss reaches both networks, and a backward adds to every `.grad` that it "
        "reaches. So the discriminator is also trained to be fooled, and the generator to be "
        "caught.",
    ),
    Question(
        name="score_that_drifts",
        ask="In which runs does the score of the imputed values drift up to 0.6 or more?",
        choices={
            "Only with `both_backwards`": _drifts("both_backwards"),
            "With `data_update` and `fused_adam`": _drifts("data_update", "fused_adam"),
            "With all three of those": _drifts("both_backwards", "data_update", "fused_adam"),
            "In none": _drifts(),
        },
        expected="Only with `both_backwards`",
        then="With `both_backwards` the discriminator is biased, although the imputation error "
        "falls just as far. The gradients of `data_update` and `fused_adam` are wrong too, yet "
        "they train no worse here. A learning curve cannot tell you that a fix is right.",
    ),
)
