"""`graphlab diff`: say what an edit did to each network's gradient."""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Callable

from graphlab.cli.script import require_script
from graphlab.files import write_whole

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
    parser.add_argument("args", metavar="ARGS", nargs="*", help="arguments for both, after --")
    parser.set_defaults(prepare=_prepare)


def _prepare(options: argparse.Namespace) -> int:
    from graphlab.cli.reports import Outputs

    for script in (options.before, options.after):
        require_script(script)
        report = Outputs.checked(script, json=options.json).json
    print("graphlab: running each script up to four times...", file=sys.stderr, flush=True)

    from graphlab.gradients.edits import Baseline
    from graphlab.programs import Script

    baseline = Baseline(Script(options.before, options.args), options.steps, _PATIENCE)
    result = baseline.diff(Script(options.after, options.args))
    print(result)
    if report is not None:
        write_whole(report, json.dumps(result.to_dict(), indent=2) + "\n")
    return _EXIT_CODES[result.verdict]
