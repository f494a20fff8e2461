"""`graphlab fix`: turn a fault's remedies into patches, and print those that hold."""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Callable

from graphlab.errors import GraphlabError
from graphlab.files import write_whole
from graphlab.programs.interpreter import require_script


def add_command(add_parser: Callable[..., argparse.ArgumentParser]) -> None:
    parser = add_parser(
        "fix",
        help="find patches for a script's autograd fault, and measure each",
        usage="%(prog)s [--json F] [--apply N] SCRIPT [ARGS ...]",
        allow_abbrev=False,
    )
    parser.add_argument("--json", metavar="F", help="write the patches to F")
    parser.add_argument("--apply", metavar="N", type=int, help="write patch N into your files")
    parser.add_argument("script", metavar="SCRIPT", help="the script, as you give it to python")
    parser.add_argument("args", metavar="ARGS", nargs=argparse.REMAINDER, help="its arguments")
    parser.set_defaults(prepare=_prepare)


def _prepare(options: argparse.Namespace) -> int:
    from graphlab.cli.reports import Outputs

    require_script(options.script)
    if options.apply is not None and options.apply < 1:
        raise GraphlabError(f"Patches are numbered from 1, so there is no patch {options.apply}.")
    json_path = Outputs.checked(options.script, json=options.json).json
    _say(f"{options.script} will run several times, each until a few steps past its fault")

    from graphlab.patches import report
    from graphlab.patches.files import Files
    from graphlab.patches.search import find_patches
    from graphlab.programs import Script

    files = Files()
    outcome = find_patches(Script(options.script, options.args), files.read, _say)
    print(f"\n{report.as_text(outcome)}")
    if json_path is not None:
        write_whole(json_path, json.dumps(report.as_dict(outcome), indent=2) + "\n")
    if not outcome.patches:
        return 0 if outcome.fault is None and outcome.run.error is None else 1
    if options.apply is None:
        print("\nNo file was changed. To write a patch, run again with --apply and its number.")
        return 0
    if options.apply > len(outcome.patches):
        raise GraphlabError(f"There is no patch {options.apply}, so no file was changed.")
    sources = outcome.patches[options.apply - 1].sources
    files.write(sources)
    print(f"\nPatch {options.apply} was written to {', '.join(map(report.short_path, sources))}.")
    return 0


def _say(sentence: str) -> None:
    print(f"graphlab: {sentence}.", file=sys.stderr, flush=True)
