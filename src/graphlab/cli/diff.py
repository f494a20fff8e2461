"""`graphlab diff`: say what an edit did to each network's gradient."""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from graphlab.errors import GraphlabError
from graphlab.files import write_whole
from graphlab.programs.interpreter import require_script

if TYPE_CHECKING:
    from graphlab.gradients.edits import Diff

_EXIT_CODES = {"same": 0, "changed": 1, "raises": 1, "no-baseline": 2}
_PATIENCE = 300  # seconds; an edit may have added a slow compile


def add_command(add_parser: Callable[..., argparse.ArgumentParser]) -> None:
    parser = add_parser(
        "diff",
        help="say what an edit did to each network's gradient",
        usage="%(prog)s [--json F] [--steps N] BEFORE AFTER [-- ARGS ...]",
        allow_abbrev=False,
    )
    parser.add_argument("--json", metavar="F", help="write the result to F")
    parser.add_argument(
        "--steps", metavar="N", type=int, help="compare N steps; default: a few past the fault"
    )
    parser.add_argument("before", metavar="BEFORE", help="the script as it was; it may raise")
    parser.add_argument("after", metavar="AFTER", help="the edited script")
    parser.set_defaults(prepare=_prepare)
    parse = parser.parse_known_args

    def parse_up_to_dashes(words: list[str], namespace: Any) -> Any:
        """argparse loses the words after `--` if an option stands between them and AFTER."""
        end = words.index("--") if "--" in words else len(words)
        options, unknown = parse(words[:end], namespace)
        options.args = words[end + 1 :]
        if unknown:
            parser.error(f"{' '.join(unknown)}: the scripts' own arguments go after --")
        return options, []

    parser.parse_known_args = parse_up_to_dashes  # type: ignore[assignment,method-assign]


def _prepare(options: argparse.Namespace) -> int:
    from graphlab.cli.reports import Outputs

    for script in (options.before, options.after):
        require_script(script)
        report = Outputs.checked(script, json=options.json).json
    if options.steps is not None and options.steps < 1:
        raise GraphlabError(f"--steps takes at least one step, not {options.steps}.")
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


def _measure(options: argparse.Namespace) -> Diff:
    from graphlab.gradients.edits import Baseline
    from graphlab.programs import Script
    from graphlab.programs.checkouts import Checkout

    before, after = (
        Script(own, options.args, checkout=Checkout.of(own, other))
        for own, other in ((options.before, options.after), (options.after, options.before))
    )
    return Baseline(before, options.steps, _PATIENCE).diff(after)
