"""The `graphlab` command."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable
from functools import partial
from typing import NoReturn

from graphlab.errors import GraphlabError


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see {self.prog} --help).\n")


def main(argv: list[str] | None = None) -> int:
    options = _parser().parse_args(argv)
    try:
        command = options.prepare(options)
    except GraphlabError as error:
        print(f"graphlab: {error}", file=sys.stderr)
        return 2
    return command if isinstance(command, int) else command()


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="graphlab", description="See why PyTorch autograd failed.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    run = commands.add_parser(
        "run",
        help="run a script as python would, and explain its autograd faults",
        usage="%(prog)s [--json F] [--html F] [--trace F] (SCRIPT | -m MODULE) [ARGS ...]",
        allow_abbrev=False,
    )
    run.add_argument("--json", metavar="F", help="write the findings to F")
    run.add_argument("--html", metavar="F", help="write the explorer to F, as an offline page")
    run.add_argument("--trace", metavar="F", help="write the whole trace to F")
    run.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="run a module")
    run.add_argument("program", nargs=argparse.REMAINDER, help="the script and its arguments")
    run.set_defaults(prepare=_run)

    check = commands.add_parser("check", help="measure every fix of the lessons")
    check.add_argument("lessons", nargs="*", metavar="LESSON", help="default: all")
    check.add_argument("--device", metavar="D", help="default: cuda where there is one")
    check.add_argument("--json", metavar="F", help="write the verdicts to F")
    check.set_defaults(prepare=_check)

    lab = commands.add_parser("lab", help="copy the course into a folder and open JupyterLab")
    lab.add_argument(
        "folder", nargs="?", default="graphlab-course", metavar="DIR", help="default: %(default)s"
    )
    lab.add_argument("--no-browser", action="store_true", help="only print the address")
    lab.add_argument("--ip", help="the address to listen on; default: localhost")
    lab.add_argument("--port", type=int, help="default: 8888, or the next free one")
    lab.set_defaults(prepare=_lab)
    return parser


def _run(options: argparse.Namespace) -> Callable[[], int]:
    is_module = options.module is not None
    words = (options.module or []) + options.program
    words = words[1:] if words[:1] == ["--"] else words
    if not words:
        raise GraphlabError("Name a script to run, or a module after -m.")
    from graphlab.cli import reports, run, script

    outputs = reports.Outputs.checked(
        words[0], json=options.json, html=options.html, trace=options.trace
    )
    script.prepare(words[0], words[1:], is_module)
    # An error from the program itself, even a GraphlabError, is the program's to report.
    return partial(run.run, words[0], is_module, outputs)


def _check(options: argparse.Namespace) -> int:
    from graphlab.cli.check import run_check

    return run_check(options.lessons, options.device, options.json)


def _lab(options: argparse.Namespace) -> int:
    from graphlab.cli.lab import open_course

    return open_course(options.folder, not options.no_browser, options.ip, options.port)
