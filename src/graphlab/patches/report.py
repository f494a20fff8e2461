"""What a search found, as text and as JSON."""

from __future__ import annotations

import textwrap
from collections.abc import Callable
from typing import Any

from graphlab.gradients.runs import Run, distinct, explained
from graphlab.patches.files import short_path
from graphlab.patches.search import Outcome, Patch
from graphlab.wording import listed

_WIDTH = 96
CHECKED_ONLY = (
    "It runs with no finding and no new warning, and no parameter is left without a gradient."
    " Read it to see that it computes what you meant."
)


def as_text(outcome: Outcome, label: Callable[[str], str] | None = None) -> str:
    return "\n\n".join((_found(outcome, label), *map(_wrapped, explained(outcome.refusals))))


def _found(outcome: Outcome, label: Callable[[str], str] | None) -> str:
    fault, run = outcome.fault, outcome.run
    if fault is None:
        if run.error is None:
            return _wrapped(_what_was_seen(run))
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


def _what_was_seen(run: Run) -> str:
    if run.blind_notice:
        return f"graphlab cannot tell whether there is a fault. {run.blind_notice}"
    if not (run.timeline and run.timeline.backward_count):
        hint = (
            "" if run.final_refusal else " It does not watch the processes that a program starts."
        )
        return f"graphlab saw no backward call, so it checked nothing.{hint}"
    # It takes one step more to stop a program, and that one is not measured.
    steps = min(run.timeline.step_count, run.stopped_at or run.timeline.step_count)
    calls = run.timeline.backward_count
    seen = (
        f"{steps} step{'s' * (steps != 1)}"
        if steps
        else f"{calls} backward call{'s' * (calls != 1)}"
    )
    if run.final_refusal:
        return f"graphlab found no fault and no warning in {seen}, but could not run the rest."
    others = " The program starts other processes, which were not watched." * run.starts_processes
    if run.stopped_at is not None:
        return (
            f"graphlab found no fault and no warning in the first {seen}, and stopped the program"
            f" there, after {run.seconds:.0f} seconds. To look further, give graphlab fix a larger"
            f" number of steps with --steps.{others}"
        )
    if others or run.refusals:
        return f"graphlab found no fault and no warning in {seen}.{others}"
    return f"graphlab found no fault and no warning in {seen}, so there is nothing to fix."


def _disputed(patches: list[Patch]) -> str:
    """The networks that the measured patches treat differently."""
    patches = [patch for patch in patches if not patch.not_measured]
    names = dict.fromkeys(name for patch in patches for name in patch.diff.changes)
    return listed(
        name for name in names if len({patch.diff.changes.get(name) for patch in patches}) > 1
    )


def why_none(outcome: Outcome) -> str:
    """What was tried, and the advice that is left to follow by hand."""
    tried = [_wrapped(f"{title}. {why}", "  - ") for title, why in outcome.rejected.items()]
    opening = "No patch holds. These were tried:" if tried else "graphlab has no patch for this."
    advice = map(_wrapped, outcome.fault.advice if outcome.fault else ())
    return "\n".join((opening, *tried, "", "By hand:", *advice))


def _patch(number: int, patch: Patch, label: Callable[[str], str]) -> str:
    heading = f"Not measured: {patch.title}" if patch.not_measured else patch.title
    lines = [_wrapped(heading, f"{number}. "), "", patch.unified(label)]
    if patch.not_measured:
        lines.insert(1, _wrapped(patch.not_measured, "   "))
        return "\n".join((*lines, _wrapped(CHECKED_ONLY, "   ")))
    figures = [
        " ".join((f"{each.name}: {each.sentence}.", each.figures, *each.causes)).strip()
        for each in patch.diff.networks
    ]
    steps = f"{patch.diff.steps} step{'s' * (patch.diff.steps != 1)}"
    lines.append(f"   It runs. Compared over {steps} with the program as written:")
    lines += [_wrapped(each, "     ") for each in figures]
    for each in patch.warnings:
        lines.append(_wrapped(f"The program's own {each.kind} remains: {each.headline}", "   "))
    return "\n".join(lines)


def as_dict(outcome: Outcome) -> dict[str, Any]:
    """The result as `graphlab fix --json` writes it."""
    return {
        "fault": outcome.fault and outcome.fault.to_dict(),
        "error": outcome.run.error,
        "steps": outcome.run.steps,
        "stopped": outcome.run.stopped_at is not None,
        "refused": list(map(str, distinct(outcome.refusals))),
        "patches": [
            {
                "title": patch.title,
                "files": list(patch.sources),
                "diff": patch.unified(short_path),
                "measured": patch.diff.to_dict(),
                "not_measured": patch.not_measured,
            }
            for patch in outcome.patches
        ],
        "rejected": [{"title": title, "reason": why} for title, why in outcome.rejected.items()],
    }


def _wrapped(text: str, bullet: str = "") -> str:
    indent = " " * len(bullet)
    return textwrap.fill(
        text, _WIDTH, initial_indent=bullet, subsequent_indent=indent, break_on_hyphens=False
    )
