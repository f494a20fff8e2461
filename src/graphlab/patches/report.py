"""What a search found, as text and as JSON."""

from __future__ import annotations

import os
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Any

from graphlab.patches.search import Outcome, Patch

_WIDTH = 96


def as_text(outcome: Outcome, label: Callable[[str], str] | None = None) -> str:
    fault, run = outcome.fault, outcome.run
    if fault is None:
        if run.error is None:
            return "graphlab found no fault and no warning, so there is nothing to fix."
        where = f" at {run.error_place}" if run.error_place else ""
        return f"The program fails{where}, but not in autograd:\n{textwrap.indent(run.error, '  ')}"
    at = fault.culprit or fault.failed or fault.saved
    parts = [f"{fault.kind} at {at or 'an unknown line'}\n{_wrapped(fault.headline)}"]
    parts += [
        _patch(number, patch, label or short_path)
        for number, patch in enumerate(outcome.patches, 1)
    ]
    if not outcome.patches:
        parts.append(why_none(outcome))
    elif disputed := _disputed(outcome.patches):
        choice = "Only you know which of them the program was meant to take."
        parts.append(_wrapped(f"These patches give {disputed} different gradients. {choice}"))
    return "\n\n".join(parts)


def _disputed(patches: list[Patch]) -> str:
    """The networks that the patches treat differently."""
    names = dict.fromkeys(name for patch in patches for name in patch.diff.changes)
    return " and ".join(
        name for name in names if len({patch.diff.changes.get(name) for patch in patches}) > 1
    )


def why_none(outcome: Outcome) -> str:
    """What was tried, and the advice that is left to follow by hand."""
    tried = [_wrapped(f"{title}. {why}", "  - ") for title, why in outcome.rejected.items()]
    opening = "No patch holds. These were tried:" if tried else "graphlab has no patch for this."
    advice = map(_wrapped, outcome.fault.advice if outcome.fault else ())
    return "\n".join((opening, *tried, "", "By hand:", *advice))


def _patch(number: int, patch: Patch, label: Callable[[str], str]) -> str:
    lines = [_wrapped(patch.title, f"{number}. "), "", patch.unified(label)]
    figures = [
        " ".join((f"{each.name}: {each.sentence}.", each.figures, *each.causes)).strip()
        for each in patch.diff.networks
    ]
    if figures:
        steps = f"{patch.diff.steps} step{'s' * (patch.diff.steps != 1)}"
        lines.append(f"   It runs. Compared over {steps} with the program as written:")
        lines += [_wrapped(each, "     ") for each in figures]
    else:
        lines.append(_wrapped(patch.diff.summary, "   "))
    return "\n".join(lines)


def as_dict(outcome: Outcome) -> dict[str, Any]:
    """The result as `graphlab fix --json` writes it."""
    return {
        "fault": outcome.fault and outcome.fault.to_dict(),
        "error": outcome.run.error,
        "patches": [
            {
                "title": patch.title,
                "files": list(patch.sources),
                "diff": patch.unified(short_path),
                "measured": patch.diff.to_dict(),
            }
            for patch in outcome.patches
        ],
        "rejected": [{"title": title, "reason": why} for title, why in outcome.rejected.items()],
    }


def short_path(file: str) -> str:
    return os.path.relpath(file) if Path(file).is_relative_to(Path.cwd()) else file


def _wrapped(text: str, bullet: str = "") -> str:
    indent = " " * len(bullet)
    return textwrap.fill(
        text, _WIDTH, initial_indent=bullet, subsequent_indent=indent, break_on_hyphens=False
    )
