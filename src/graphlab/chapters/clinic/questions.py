"""The questions of notebook 10."""

from graphlab.teaching.question import Question

QUESTIONS = (
    Question(
        name="running_total",
        ask="Which symptom does this loop show?",
        choices={
            "Does not require grad, since `total` starts as a plain 0": (
                r"^RuntimeError: .*does not require grad"
            ),
            "Modified by an inplace operation, since the step changes the weight": (
                r"^RuntimeError: .*modified by an inplace operation"
            ),
            "Backward through the graph a second time, since `total` holds the first loss": (
                r"^RuntimeError: .*through the graph a second time"
            ),
            "No error, but each step also applies the earlier batches": r"^no error",
        },
        expected="Backward through the graph a second time, since `total` holds the first loss",
        then="The table's question is which tensor ties this loss to an earlier one. It is "
        "`total`: the second backward runs on into the first batch's graph, which has been freed."
        "\n\nIf each step is meant to learn from its own batch, write `total = "
        "model(batch).square().mean()`, and run the cell again.",
    ),
)
