"""Comparing the old and the new text of a file."""

from __future__ import annotations

import difflib
import io


def unified_diff(name: str, old: str, new: str) -> str:
    before, after = _lines(old), _lines(new)
    lines = [f"--- {name}", f"+++ {name}"]
    # A step that moves past two lines should show as moved, rather than those two.
    matcher = difflib.SequenceMatcher(lambda line: ".step(" in line, before, after, autojunk=False)
    for hunk in matcher.get_grouped_opcodes(2):
        (_, old_first, _, first, _), (_, _, old_last, _, last) = hunk[0], hunk[-1]
        lines.append(f"@@ -{old_first + 1},{old_last - old_first} +{first + 1},{last - first} @@")
        for tag, old_start, old_end, start, end in hunk:
            lines += [" -"[tag != "equal"] + line for line in before[old_start:old_end]]
            lines += [f"+{line}" for line in after[start:end] if tag != "equal"]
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
