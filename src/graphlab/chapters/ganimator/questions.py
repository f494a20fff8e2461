"""The questions of notebook 6: GANimator."""

from graphlab.chapters._patterns import wrong_in
from graphlab.teaching.question import Question

_STAGES = ("coarse", "fine")
_ARRIVALS = r"^gradients that arrived at the coarse weight: {}$"

QUESTIONS = (
    Question(
        name="ganimator_steps_last",
        ask="Each stage should learn from its own loss. With the steps last, whose gradient is "
        "wrong?",
        choices={
            "Nobody's": wrong_in(_STAGES),
            "Only the coarse stage's": wrong_in(_STAGES, "coarse"),
            "Only the fine stage's": wrong_in(_STAGES, "fine"),
            "Both": wrong_in(_STAGES, *_STAGES),
        },
        expected="Only the coarse stage's",
        then="The coarse stage now gets the gradient of both losses, which is not what the authors "
        "meant. The fine stage is right, because `loss_coarse` does not depend on it.",
    ),
    Question(
        name="gradients_that_arrive",
        ask="In one step, how many gradients arrive at the coarse weight?",
        choices={
            "One: the mask keeps the fine loss out": _ARRIVALS.format(1),
            "Two: one from each backward": _ARRIVALS.format(2),
            "Three: one from its own loss, and one by each route": _ARRIVALS.format(3),
        },
        expected="Two: one from each backward",
        then="The fine loss still reaches the coarse stage; backward adds up its two routes on the "
        "way. That second gradient comes after the step, and the next `zero_grad()` discards it. "
        "The result is correct, the work is wasted, and the error waits for someone to change the "
        "option.",
    ),
)
