"""The questions of notebook 5: MolGAN."""

from graphlab.chapters._patterns import changed, wrong_in
from graphlab.teaching.question import Question

_NETWORKS = ("generator", "value")
_RATIO = r"^the gradient from loss_v is {} times"
_REWARDS = r"detach: reward 1,.*both_backwards: reward {}.*detach_without_zeroing: reward {}"

QUESTIONS = (
    Question(
        name="owner_of_the_tensor",
        ask="`loss_v` is meant for the value network alone, and its backward fails. What is the "
        "`[512, 45]` tensor that it misses?",
        choices={
            "A weight of the value network": r"^value\.\S+ \[.*\] was changed",
            "A weight of the generator": r"^generator\.\S+ \[.*\] was changed",
            "The molecules, `fake`": changed("fake"),
        },
        expected="A weight of the generator",
        then="It is the weight of the generator's last layer, `generator.nodes`, which makes the "
        "atoms. (Its name has nothing to do with autograd's nodes.)\n\n"
        "Press Fit to see the whole graph, and follow the red path up from the bottom. `loss_v` "
        "depends on `predicted`, which depends on `fake`, which came from the generator. Backward "
        "does not know which network a loss is meant for. It runs on into the generator, whose "
        "weights have just changed.",
    ),
    Question(
        name="size_of_the_leak",
        ask="In the generator, how does the gradient from `loss_v` compare with the one from "
        "`loss_g`?",
        choices={
            "It has the other sign, and is a twentieth as large": _RATIO.format(r"-0\.05"),
            "It has the other sign, and the same size": _RATIO.format("-1"),
            "It has the other sign, and is 20 times as large": _RATIO.format("-20"),
            "It has the same sign, and is 20 times as large": _RATIO.format(r"\+20"),
        },
        expected="It has the other sign, and is 20 times as large",
        then="The first molecules earn no reward, so `loss_v` wants `predicted` to fall. `loss_g` "
        "wants it to rise, but only 0.05 times as much. So the leak from `loss_v` swamps the "
        "gradient that was meant.",
    ),
    Question(
        name="zeroing_too_early",
        ask="With `opt_v.zero_grad()` above `loss_g.backward()`, whose gradient is wrong?",
        choices={
            "Nobody's, as `fake` is still detached": wrong_in(_NETWORKS),
            "Only the value network's": wrong_in(_NETWORKS, "value"),
            "Only the generator's": wrong_in(_NETWORKS, "generator"),
            "Both": wrong_in(_NETWORKS, *_NETWORKS),
        },
        expected="Only the value network's",
        then="This is the leak that the warning named: `loss_g` passes through the value network "
        "and leaves a gradient there. It is small, a relative error of about 0.04, and only an "
        "`opt_v.zero_grad()` after that backward clears it.",
    ),
    Question(
        name="full_reward",
        ask="`detach` reaches the full reward, 1. Which of the other two get there as well?",
        choices={
            "Neither": _REWARDS.format("0", "0"),
            "Only `both_backwards`": _REWARDS.format("1,", "0"),
            "Only `detach_without_zeroing`": _REWARDS.format("0", "1,"),
            "Both": _REWARDS.format("1,", "1,"),
        },
        expected="Only `detach_without_zeroing`",
        then="The accepted fix never earns any reward. The small leak is wrong too, yet it trains "
        "no worse on this toy: its curve lies on top of the right one. A curve can expose a wrong "
        "gradient, but it cannot prove that one is right.",
    ),
)
