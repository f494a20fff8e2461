"""Comparing the old and the new text of a file."""

from __future__ import annotations

import difflib
import io


def unified_diff(name: str, old: str, new: str) -> str:
    lines = difflib.unified_diff(_lines(old), _lines(new), name, name, n=2, lineterm="")
    return "".join(f"{line}\n" for line in lines)


def old_line(old: str, new: str, line: int) -> int:
    """The line of `old` that a line of `new` was, or that it took the place of."""
    matcher = difflib.SequenceMatcher(None, _lines(old), _lines(new), autojunk=False)
    for _, old_start, old_end, start, end in matcher.get_opcodes():
        if start < line <= end:
            return max(old_start + 1, old_end - (end - line))
    return line


def _lines(text: str) -> list[str]:
    """Python ends a line only at these, where `splitlines` also breaks at a form feed."""
    return [line.rstrip("\n") for line in io.StringIO(text, newline=None)]
