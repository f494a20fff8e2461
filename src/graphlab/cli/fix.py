"""`graphlab fix`: turn a fault's remedies into patches, and print those that hold."""

from __future__ import annotations

import argparse
import importlib.util
import json
import os
import sys
from collections.abc import Callable

from graphlab.cli import trials
from graphlab.errors import GraphlabError
from graphlab.files import write_whole
from graphlab.patches.files import Files, changed_since, short_path
from graphlab.patches.listing import Listing, Listings
from graphlab.programs.interpreter import require


def add_command(add_parser: Callable[..., argparse.ArgumentParser]) -> None:
    parser = add_parser(
        "fix",
        help="find patches for a script's autograd fault, and measure each",
        usage="%(prog)s [OPTIONS] (SCRIPT | -m MODULE) [ARGS ...]",
        allow_abbrev=False,
    )
    parser.add_argument("--apply", metavar="N", type=int, help="write patch N into your files")
    trials.add_options(parser, "the patches", "look for a fault in the first N steps")
    parser.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="run a module")
    parser.add_argument("program", nargs=argparse.REMAINDER, help="the script and its arguments")
    parser.set_defaults(prepare=_prepare)


def _prepare(options: argparse.Namespace) -> int:
    words = (options.module or []) + options.program
    words = words[1:] if words[:1] == ["--"] else words
    if not words:
        raise GraphlabError("Name a script to run, or a module after -m.")
    target, *args = words
    home = None if options.module is None else os.getcwd()
    require(target, home)
    if options.apply is not None and options.apply < 1:
        raise GraphlabError(f"Patches are numbered from 1, so there is no patch {options.apply}.")
    json_path = trials.checked_options(options, target)

    listings = Listings(f"{home} -m {target}" if home else os.path.realpath(target), args)
    code, listing = 0, listings.latest() if options.apply else None
    if listing is None:
        code, listing = _search(options, target, args, home)
        _remember(listings, listing, options.apply)
    if json_path is not None:
        write_whole(json_path, json.dumps(listing.report, indent=2) + "\n")
    if listing.sources and options.apply:
        _apply(listing, options.apply)
    elif listing.sources:
        deed = "No patch was written" if options.unconfined else "No file was changed"
        print(f"\n{deed}. To write a patch, run again with --apply and its number.")
    return code


def _search(
    options: argparse.Namespace, target: str, args: list[str], home: str | None
) -> tuple[int, Listing]:
    if importlib.util.find_spec("libcst") is None:
        raise GraphlabError("graphlab fix edits code with libcst: run `pip install libcst`.")
    _say(f"{target} will run several times, each until a few steps past its fault")

    from graphlab.gradients.runs import Settings
    from graphlab.patches import report
    from graphlab.patches.search import find_patches
    from graphlab.programs import Script

    files, settings = Files(), Settings(horizon=options.steps, confined=not options.unconfined)
    outcome = find_patches(Script(target, args, home=home), files.read, _say, settings)
    print(f"\n{report.as_text(outcome)}")
    sources = [patch.sources for patch in outcome.patches]
    listing = Listing(files.digests(outcome.run.files), sources, report.as_dict(outcome))
    return 0 if outcome.patches or outcome.is_clear else 1, listing


def _remember(listings: Listings, listing: Listing, number: int | None) -> None:
    """Patches are of no more use once one of them is written."""
    try:
        if listing.sources and (number is None or number > len(listing.sources)):
            listings.keep(listing)
        else:
            listings.forget()
    except (OSError, GraphlabError) as error:
        _say(f"The patches cannot be kept, so --apply will search again ({error})")


def _apply(listing: Listing, number: int) -> None:
    if changed := changed_since(listing.digests):
        raise GraphlabError(
            f"{', '.join(map(short_path, changed))} changed since the patches were found, so"
            " nothing was written. Run graphlab fix again without --apply."
        )
    if number > len(listing.sources):
        raise GraphlabError(f"There is no patch {number}, so no file was changed.")
    sources = listing.sources[number - 1]
    Files().write(sources)
    print(f"\nPatch {number} was written to {', '.join(map(short_path, sources))}.")
    print(listing.report["patches"][number - 1]["title"])


def _say(sentence: str) -> None:
    print(f"graphlab: {sentence}.", file=sys.stderr, flush=True)
