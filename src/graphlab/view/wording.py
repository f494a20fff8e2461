"""Small phrases that the explorer's captions and labels share."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from graphlab.trace.loops import Call


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(words: Iterable[str], limit: int = 4) -> str:
    """The distinct words, in order, cut short after `limit`."""
    distinct = list(dict.fromkeys(words))
    rest = f" and {len(distinct) - limit:,} more" if len(distinct) > limit else ""
    return ", ".join(distinct[:limit]) + rest


def calls_text(first: Call, last: Call) -> str:
    return str(first) if first is last else f"calls {first.number:,}–{last.number:,}"


def shape_text(shape: Sequence[int] | None) -> str | None:
    return None if shape is None else f"[{', '.join(map(str, shape))}]"
