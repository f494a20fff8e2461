"""The questions of notebook 12, on the model that does not learn."""

from graphlab.teaching.question import Question

QUESTIONS = (
    Question(
        name="wrapped_weight",
        ask="The loss starts near 5, and a perfect model would reach 0.01. Where is it after 150 "
        "steps?",
        choices={
            "Near 0.01": r"^The loss .* to 0\.0",
            "Much lower, but far from 0.01": r"^The loss .* to (0\.[1-9]|[1-3]\.)",
            "Still near 5, or higher": r"^The loss .* to ([4-9]|\d\d+)\.",
        },
        expected="Much lower, but far from 0.01",
        then="The loss falls by two thirds, so the training looks healthy. Yet only the four "
        "numbers of `layer.bias` have learned anything. A falling loss shows that some weight is "
        "learning, and not that all are.",
    ),
    Question(
        name="weight_through_data",
        ask="The layer now keeps its own parameter. What gradient does `weight_net` get?",
        choices={
            "The right one": r"^correct:",
            "One of the wrong size": r"^wrong-gradient: the gradient of weight_net has",
            "None at all": r"^wrong-gradient: weight_net got no gradient",
        },
        expected="None at all",
        then="`.data` takes over the numbers and leaves their history behind, so the graph is cut "
        "as before. A missing gradient has a relative error of 1.\n\n"
        "`requires_grad_()` does not help either. It can start a new graph at a tensor, but "
        "nothing joins a tensor to the graph that it was cut from. You have to remove the cut.",
    ),
    Question(
        name="replaced_head",
        ask="Each `Linear` has a weight and a bias. How many of the optimizer's tensors get a "
        "gradient?",
        choices={
            "4 of 4": r"^with a gradient: 4 of 4",
            "4 of 6": r"^with a gradient: 4 of 6",
            "2 of 4": r"^with a gradient: 2 of 4",
            "0 of 4": r"^with a gradient: 0 of 4",
        },
        expected="2 of 4",
        then="An optimizer holds the tensors that it was given when it was built, and knows "
        "nothing of the model. So it still holds the old head, which no forward uses. The new head "
        "gets a gradient in every backward, and no step ever applies it.",
    ),
    Question(
        name="three_steps",
        ask="Where is `w` after the third step?",
        choices={
            "−0.2": r"^step 3:.* w -0\.2$",
            "−0.6": r"^step 3:.* w -0\.6$",
            "−1.2": r"^step 3:.* w -1\.2$",
        },
        expected="−1.2",
        then="`backward` adds to `.grad`, and `step` does not clear it. The steps apply 2, 4 and "
        "6, so `w` moves twice as far as it should. In a long run each step applies the sum of all "
        "the gradients so far, and the model overshoots again and again.",
    ),
    Question(
        name="accumulated_gradient",
        ask="Which gradient does the step apply?",
        choices={
            "0.25": r"^the step applies 0\.25$",
            "1.0": r"^the step applies 1\.0$",
            "2.5": r"^the step applies 2\.5$",
            "None": r"^the step applies None$",
        },
        expected="1.0",
        then="Each `zero_grad()` throws away what the parts before it had added. The step sees "
        "only the last part's share, 4 / 4, and not the mean of 2.5. Such a model still learns, "
        "but from a quarter of its data.",
    ),
    Question(
        name="graph_after_backward",
        ask="The backward is over. What is `loss` now?",
        choices={
            "A tensor that still leads to its graph": r"^tensor\(.*grad_fn=",
            "A tensor with no graph": r"^tensor\((?!.*grad_fn=)",
            "A Python number": r"^\d",
        },
        expected="A tensor that still leads to its graph",
        then="`backward` frees the tensors that the nodes had saved. The nodes themselves live for "
        "as long as any tensor leads to them, and so do the saved tensors of every node that "
        "backward did not run.",
    ),
)
