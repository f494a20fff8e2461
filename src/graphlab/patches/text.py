"""Comparing the old and the new text of a file."""

from __future__ import annotations

import difflib
import io
from collections.abc import Iterator
from itertools import product

from graphlab.trace.credentials import masked_lines


def unified_diff(name: str, old: str, new: str) -> str:
    """For reading: its credentials are masked."""
    before, after = masked_lines(_lines(old)), masked_lines(_lines(new))
    lines = [f"--- {name}", f"+++ {name}"]
    matcher = difflib.SequenceMatcher(None, before, after, autojunk=False)
    for hunk in matcher.get_grouped_opcodes(2):
        (_, old_first, _, first, _), (_, _, old_last, _, last) = hunk[0], hunk[-1]
        lines.append(f"@@ -{old_first + 1},{old_last - old_first} +{first + 1},{last - first} @@")
        lines += _aligned(before[old_first:old_last], after[first:last])
    return "".join(f"{line}\n" for line in lines)


def _aligned(old: list[str], new: list[str]) -> Iterator[str]:
    """A hunk with the fewest changes, in which a step that has moved shows as the line that moved.

    difflib keeps the longest run of lines, and so may show all the others as moving around it.
    """
    kept = [[0] * (len(new) + 1) for _ in range(len(old) + 1)]
    for i, j in product(reversed(range(len(old))), reversed(range(len(new)))):
        weight = 0 if old[i] != new[j] else 2 if ".step(" in old[i] else 3
        kept[i][j] = max(kept[i + 1][j], kept[i][j + 1], kept[i + 1][j + 1] + weight)
    i = j = 0
    while i < len(old) or j < len(new):
        if i < len(old) and kept[i + 1][j] == kept[i][j] and old[i : i + 1] != new[j : j + 1]:
            yield f"-{old[i]}"
            i += 1
        elif old[i : i + 1] == new[j : j + 1]:
            yield f" {old[i]}"
            i, j = i + 1, j + 1
        else:
            yield f"+{new[j]}"
            j += 1


def old_line(old: str, new: str, line: int) -> int:
    """The line of `old` that a line of `new` was, or that it took the place of."""
    matcher = difflib.SequenceMatcher(None, _lines(old), _lines(new), autojunk=False)
    for _, old_start, old_end, start, end in matcher.get_opcodes():
        if start < line <= end:
            return max(old_start + 1, old_end - (end - line))
    return line


def carried_over(old: str, new: str, onto: str) -> str | None:
    """`onto`, changed as `old` was to give `new`. None if it has changed those lines itself."""
    before, after, result = (list(io.StringIO(text, newline="")) for text in (old, new, onto))
    blocks = difflib.SequenceMatcher(None, before, result, autojunk=False).get_matching_blocks()
    now = {first + n: second + n for first, second, size in blocks for n in range(size)}
    steps = difflib.SequenceMatcher(None, before, after, autojunk=False).get_opcodes()
    for tag, start, end, first, last in reversed(steps):
        if tag != "equal":
            at = now.get(start, now[start - 1] + 1 if start - 1 in now else None)
            if at is None or any(now.get(start + n) != at + n for n in range(end - start)):
                return None
            result[at : at + end - start] = after[first:last]
    return "".join(result)


def _lines(text: str) -> list[str]:
    """Python ends a line only at these, where `splitlines` also breaks at a form feed."""
    return [line.rstrip("\n") for line in io.StringIO(text, newline=None)]
