import pytest

from graphlab.wording import listed


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("", ""),
        ("a", "a"),
        ("aba", "a and b"),
        ("abcd", "a, b, c and d"),
        ("abcde", "a, b, c and 2 more"),
    ],
)
def test_a_list_never_ends_in_one_more(words, expected):
    assert listed(words) == expected
