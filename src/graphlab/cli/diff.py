"""`graphlab diff`: say what an edit did to each network's gradient."""

from __future__ import annotations

import argparse
import json
import os
import sys
from collections.abc import Callable
from itertools import filterfalse
from typing import TYPE_CHECKING, Any

from graphlab.cli import trials
from graphlab.errors import GraphlabError
from graphlab.files import write_whole
from graphlab.programs.interpreter import require

if TYPE_CHECKING:
    from graphlab.gradients.diffing import Diff

_EXIT_CODES = {"same": 0, "changed": 1, "raises": 1, "no-baseline": 2}
_PATIENCE = 300  # seconds; an edit may have added a slow compile


def add_command(add_parser: Callable[..., argparse.ArgumentParser]) -> None:
    parser = add_parser(
        "diff",
        help="say what an edit did to each network's gradient",
        usage="%(prog)s [OPTIONS] [-m] BEFORE AFTER [-- ARGS ...]",
        allow_abbrev=False,
    )
    trials.add_options(parser, "the result", "compare N steps; default: a few past the fault")
    parser.add_argument(
        "-m",
        dest="are_modules",
        action="store_true",
        help="they are modules; -m MODULE OLD NEW runs one module from two folders",
    )
    parser.add_argument(
        "programs",
        metavar="BEFORE AFTER",
        nargs="*",
        help="the script as it was, which may raise, and the edited script",
    )
    parser.set_defaults(prepare=_prepare)
    parse = parser.parse_known_args

    def parse_up_to_dashes(words: list[str], namespace: Any) -> Any:
        """argparse loses the words after `--` if an option stands between them and AFTER."""
        end = words.index("--") if "--" in words else len(words)
        options, unknown = parse(words[:end], namespace)
        options.args = words[end + 1 :]
        while unknown and not unknown[0].startswith("-"):  # after an option between the two
            options.programs = [*options.programs, unknown.pop(0)]
        if unknown := options.programs[2 + options.are_modules :] + unknown:
            parser.error(f"{' '.join(unknown)}: the scripts' own arguments go after --")
        if len(options.programs) < 2:
            parser.error("name both BEFORE and AFTER")
        return options, []

    parser.parse_known_args = parse_up_to_dashes  # type: ignore[assignment,method-assign]


def _prepare(options: argparse.Namespace) -> int:
    for target, home in _programs(options):
        require(target, home)
        report = trials.checked_options(options, target)
    print("graphlab: Each script will run several times.", file=sys.stderr, flush=True)
    try:
        result = _measure(options)
    except KeyboardInterrupt:
        print("graphlab: Stopped.", file=sys.stderr)
        return 130
    if report is not None:
        write_whole(report, json.dumps(result.to_dict(), indent=2) + "\n")
    print(result)
    return _EXIT_CODES[result.verdict]


def _programs(options: argparse.Namespace) -> list[tuple[str, str | None]]:
    """BEFORE and AFTER, each with the folder that it is imported from if it is a module."""
    if len(options.programs) == 2:
        return [(each, os.getcwd() if options.are_modules else None) for each in options.programs]
    module, *folders = options.programs
    for folder in filterfalse(os.path.isdir, folders):
        raise GraphlabError(f"Cannot run -m {module} from {folder}: there is no such folder.")
    return [(module, os.path.realpath(folder)) for folder in folders]


def _measure(options: argparse.Namespace) -> Diff:
    from graphlab.gradients.diffing import Baseline
    from graphlab.gradients.runs import Settings
    from graphlab.programs import Script
    from graphlab.programs.checkouts import Checkout

    programs = _programs(options)
    paths = [os.path.join(home or "", target) for target, home in programs]
    before, after = (
        Script(target, options.args, checkout=Checkout.of(own, other), home=home)
        for (target, home), own, other in zip(programs, paths, paths[::-1], strict=True)
    )
    settings = Settings(options.steps, confined=not options.unconfined)
    return Baseline(before, settings, _PATIENCE).diff(after)
