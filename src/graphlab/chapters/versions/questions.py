"""The questions of notebook 2: version counters, views and detach."""

from graphlab.teaching.question import Question


def _bumps(by_slice: int, by_transpose: int, by_detach: int, by_clone: int) -> str:
    """The pattern of the four rows that give the version of `base` after each write."""
    versions = (by_slice, by_transpose, by_detach, by_clone)
    return r"\n".join(rf"base.*version of base: {version} .*" for version in versions)


QUESTIONS = (
    Question(
        name="last_version",
        ask="The first version that the cell prints is 0. What is the last?",
        choices={str(version): rf"^a = a \+ 1 +{version}$" for version in (0, 1, 3, 4)},
        expected="0",
        then="The three writes count up to 3. But `a = a + 1` is no write: it makes a new tensor, "
        "with a new counter, and gives it the old name.",
    ),
    Question(
        name="write_after_doubling",
        ask="`doubled` is changed in place before the backward. What happens?",
        choices={
            "Backward raises the same error": r"^RuntimeError: one of the variables",
            "It runs, and the gradient is 2, which is right": r"^w\.grad: tensor\(\[2\., 2\., 2\.",
            "It runs, and the gradient is 3, which is wrong": r"^w\.grad: tensor\(\[3\., 3\., 3\.",
        },
        expected="It runs, and the gradient is 2, which is right",
        then="The derivative of `w * 2` needs no values, so no node saved `doubled`, and nobody "
        "minds. A write is dangerous only to a saved tensor, between the save and the backward.",
    ),
    Question(
        name="writes_that_reach_base",
        ask="Which of the four writes bump the version of `base`?",
        choices={
            "None, as each goes to `other`": _bumps(0, 0, 0, 0),
            "Those to the two views": _bumps(1, 1, 0, 0),
            "Those to the two views and to `detach()`": _bumps(1, 1, 1, 0),
            "Those to the two views and to `clone()`": _bumps(1, 1, 0, 1),
        },
        expected="Those to the two views and to `detach()`",
        then="`detach` and `clone` do opposite things. `detach` leaves the graph and shares the "
        "memory, so the write turned the ones of `base` into twos. `clone` stays in the graph and "
        "has its own memory. For a tensor that shares neither, use `detach().clone()`.",
    ),
)
