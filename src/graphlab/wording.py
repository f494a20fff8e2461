"""Counts, lists and shapes, as every message words them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def and_more(number: int) -> str:
    return f"and {number:,} more"


def listed(words: Iterable[str], limit: int = 4) -> str:
    """The distinct words as `a, b and c`. Of more than `limit`, the last few are only counted."""
    distinct = list(dict.fromkeys(words))
    if len(distinct) > limit:
        return f"{', '.join(distinct[: limit - 1])} {and_more(len(distinct) - limit + 1)}"
    return " and ".join(filter(None, (", ".join(distinct[:-1]), *distinct[-1:])))


def shape_text(shape: Sequence[int] | None) -> str | None:
    return None if shape is None else f"[{', '.join(map(str, shape))}]"
