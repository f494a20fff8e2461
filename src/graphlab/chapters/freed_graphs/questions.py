"""The questions of notebook 3: retain_graph and freed graphs."""

from graphlab.teaching.question import Question

QUESTIONS = (
    Question(
        name="first_empty_node",
        ask="`loss_b.backward()` walks back through `abs`, `Tanh` and `Linear`. At which node does "
        "it first miss a saved tensor?",
        choices={
            "At `abs`: the first backward freed everything": r"^  saved .* kept by AbsBackward",
            "At `Tanh`": r"^  saved .* kept by TanhBackward",
            "At `Linear`, which holds the weights": r"^  saved .* kept by AddmmBackward",
        },
        expected="At `Tanh`",
        then="A backward frees only the nodes that it walks through. The node of `abs` belongs to "
        "`loss_b` alone, and still has its tensor. The two losses share the trunk's nodes, and "
        "`Tanh` is the first of those on the way back.",
    ),
    Question(
        name="piece_that_fails",
        ask="In which piece does the backward fail?",
        choices={
            "The first": r"^piece 1\n(?!piece)",
            "The second": r"^piece 2\n(?!piece)",
            "The last": r"^piece 4\n[\s\S]*^RuntimeError",
        },
        expected="The second",
        then="`state` carries its graph along with its numbers. So the second backward runs on "
        "into the first piece's nodes, which the first backward has freed.",
    ),
    Question(
        name="stale_after_retaining",
        ask="Now torch says that a `[4, 4]` tensor was modified in place. Which line did that?",
        choices={
            "`state = rnn(piece, state)`": r"^  changed +\S+ +state =",
            "`optimizer.zero_grad()`": r"^  changed +\S+ +optimizer\.zero_grad",
            "The backward of the piece before": r"^  changed +\S+ +state\.square",
            "`optimizer.step()`": r"^  changed +\S+ +optimizer\.step",
        },
        expected="`optimizer.step()`",
        then="The old nodes are still there, but `optimizer.step()` has since changed the weight "
        "that they saved. Retaining a graph keeps its tensors, not their old numbers.",
    ),
)
