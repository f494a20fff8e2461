"""``graphlab check``: measure every variant of the lessons, and say whether each is as taught."""

from __future__ import annotations

import argparse
import json
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from graphlab.files import write_whole
from graphlab.wording import SKIPPED

if TYPE_CHECKING:
    import torch

    from graphlab.lessons import Lesson, Result

_DETAIL_WIDTH = 72


def add_command(add_parser: Callable[..., argparse.ArgumentParser]) -> None:
    parser = add_parser("check", help="measure every fix of the lessons")
    parser.add_argument(
        "lessons",
        nargs="*",
        metavar="LESSON",
        help="a lesson of the course, or FILE.py[:VARIABLE]; default: the whole course",
    )
    parser.add_argument("--device", metavar="D", help="default: the accelerator, or else cpu")
    parser.add_argument("--json", metavar="F", help="write the verdicts to F")
    parser.set_defaults(prepare=_prepare)


def _prepare(options: argparse.Namespace) -> int:
    return run_check(options.lessons, options.device, options.json)


def run_check(lessons: list[str], device: str | None, json_path: str | None) -> int:
    """Print the verdicts of the named lessons, or of all, and return the exit code.

    The code is 1 if any verdict differs from the one that its lesson teaches, and otherwise 0.
    """
    import torch

    from graphlab.lessons import NAMES, choose_device
    from graphlab.teaching.loading import find

    where = choose_device(device)
    chosen = {each: lesson for name in lessons or NAMES for each, lesson in find(name).items()}
    print(f"torch {torch.__version__} on {where}, in float64")
    measured = [(lesson.name, _check_lesson(lesson, where)) for lesson in chosen.values()]
    everything = [each for _, measurements in measured for each in measurements]
    print(f"\n{_summary(everything)}")
    if json_path is not None:
        report = [
            {"name": name, "device": str(where), "variants": [_as_json(m) for m in measurements]}
            for name, measurements in measured
        ]
        write_whole(json_path, json.dumps({"lessons": report}, indent=2, allow_nan=False) + "\n")
    return 0 if all(measurement.as_taught for measurement in everything) else 1


def _check_lesson(lesson: Lesson, device: torch.device) -> list[Result]:
    print(f"\n{lesson.name}: {lesson.title}")
    width = max(map(len, lesson.variants))
    measurements = []
    for name in lesson.variants:
        # The name goes out first, so that a slow compile shows what it is working on.
        print(f"  {name:{width}}  ", end="", flush=True)
        try:
            measurement = lesson.measure(name, device)
        except BaseException:
            print(flush=True)  # so that the error starts a line
            raise
        print(f"{measurement.verdict:14}  {_detail(lesson, measurement)}", flush=True)
        measurements.append(measurement)
    return measurements


def _detail(lesson: Lesson, measurement: Result) -> str:
    detail = measurement.brief(_DETAIL_WIDTH)
    if measurement and len(lesson.references) > 1:
        detail += f" ({measurement.scheme})"
    if not measurement.as_taught:
        detail += f"  <-- the lesson teaches {measurement.expected}"
    return detail


def _summary(measurements: list[Result]) -> str:
    skipped = sum(measurement.verdict == SKIPPED for measurement in measurements)
    ran = len(measurements) - skipped
    as_taught = ran - sum(not measurement.as_taught for measurement in measurements)
    summary = f"{as_taught} of {ran} verdicts are as the lessons teach"
    return f"{summary}; {skipped} skipped." if skipped else f"{summary}."


def _as_json(measurement: Result) -> dict[str, Any]:
    errors = measurement.gradient_error
    return {
        "name": measurement.name,
        "verdict": measurement.verdict,
        "error": measurement.error,
        # JSON has no NaN, so the error of a gradient that is not finite is null.
        "gradient_error": errors
        and {name: error if math.isfinite(error) else None for name, error in errors.items()},
    }
