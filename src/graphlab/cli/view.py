"""`graphlab view`: read a saved trace, on a machine that may have no torch."""

from __future__ import annotations

import argparse
import io
import sys
from collections.abc import Callable
from pathlib import Path

from graphlab.api.traces import load, timeline_of
from graphlab.errors import GraphlabError
from graphlab.view.text import checks_text


def add_command(add_parser: Callable[..., argparse.ArgumentParser]) -> None:
    parser = add_parser("view", help="print a saved trace, or turn it into a page; needs no torch")
    parser.add_argument("trace", metavar="TRACE", help="a file from graphlab run --trace")
    parser.add_argument("--html", metavar="F", help="write the explorer to F, as an offline page")
    parser.add_argument("--checks", action="store_true", help="list what an all-clear rules out")
    parser.set_defaults(prepare=_view)


def _view(options: argparse.Namespace) -> int:
    trace = load(options.trace)
    page = None if options.html is None else Path(options.html)
    if page and page.resolve() == Path(options.trace).resolve():
        raise GraphlabError(f"--html {page} would overwrite the trace.")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # not every encoding has our arrows
    print(trace, flush=True)
    if options.checks:
        print(f"\n{checks_text(timeline_of(trace))}", flush=True)
    if page:
        trace.to_html(page)
        print(f"\nTo open the explorer, give a browser {page.resolve().as_uri()}", file=sys.stderr)
    return 0
