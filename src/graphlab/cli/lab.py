"""`graphlab lab`: give a student their own copy of the course, and open it."""

from __future__ import annotations

import argparse
import itertools
import os
import socket
import sysconfig
from collections.abc import Callable
from importlib.metadata import distributions
from pathlib import Path

from graphlab.errors import GraphlabError
from graphlab.files import write_whole
from graphlab.teaching.home.chapters import INDEX, earlier_copies, installed_course


def add_command(add_parser: Callable[..., argparse.ArgumentParser]) -> None:
    parser = add_parser("lab", help="copy the course into a folder and open JupyterLab")
    parser.add_argument(
        "folder", nargs="?", default="graphlab-course", metavar="DIR", help="default: %(default)s"
    )
    parser.add_argument(
        "--update",
        action="store_true",
        help="get the new edition of the notebooks, and keep your earlier copies under other names",
    )
    parser.add_argument("--no-browser", action="store_true", help="only print the address")
    parser.add_argument("--ip", help="the address to listen on; default: localhost")
    parser.add_argument("--port", type=int, help="default: 8888, or the next free one")
    parser.set_defaults(prepare=_prepare)


def _prepare(options: argparse.Namespace) -> int:
    browser = not options.no_browser
    return open_course(options.folder, browser, options.ip, options.port, options.update)


def open_course(
    folder: str,
    browser: bool = True,
    ip: str | None = None,
    port: int | None = None,
    update: bool = False,
) -> int:
    """Copy the course into `folder`, and serve it until JupyterLab is stopped."""
    _check_address(ip, port)
    try:
        from jupyterlab.labapp import LabApp
    except ImportError as error:
        raise GraphlabError(
            f"JupyterLab cannot be imported ({error}); install graphlab with its dependencies."
        ) from None

    root = Path(os.path.abspath(os.path.expanduser(folder)))
    if update:
        for name, new_name in set_earlier_copies_aside(root).items():
            print(f"Your {name} is now {new_name}.")
    copied, kept = copy_course(root)
    print(f"The course is in {root} ({len(copied)} copied, {len(kept)} kept).", flush=True)
    if earlier := earlier_copies(root):
        print(
            f"Your copy of {len(earlier)} of the chapters is an earlier edition, which still works."
            " Add --update to get the new one; your own copies are then kept under other names.",
            flush=True,
        )
    # graphlab accepts ipywidgets 7 for Colab's sake, but JupyterLab 4 may not draw its widgets.
    if any(each.version.startswith("7.") for each in distributions(name="ipywidgets")):
        print(
            "If a lesson's buttons do not appear, run: pip install --upgrade ipywidgets", flush=True
        )

    # JupyterLab's terminals find `graphlab` and `python` even if the environment is not activated.
    os.environ["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    arguments = [
        f"--ServerApp.root_dir={root}",
        "--ServerApp.jpserver_extensions=jupyterlab=True",
        "--ServerApp.jpserver_extensions=graphlab.home.server=True",
        "--allow-root",  # in a container, root is often the only user
    ]
    if not browser:
        arguments.append("--no-browser")
    if ip is not None:
        arguments.append(f"--ip={ip}")
    if port is not None:
        arguments.append(f"--port={port}")
    try:
        LabApp.launch_instance(arguments)
    except OSError as error:
        raise GraphlabError(f"JupyterLab cannot start on {ip or 'localhost'}: {error}.") from None
    return 0


def copy_course(folder: Path) -> tuple[list[str], list[str]]:
    """Copy the files that `folder` lacks. Returns the names copied, and those left as they were."""
    course = installed_course()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except FileExistsError:
        raise GraphlabError(f"{folder} is not a folder; name a folder for the course.") from None
    except OSError as error:
        raise GraphlabError(f"Cannot make the folder {folder}: {error.strerror}.") from None

    copied, kept = [], []
    for source in sorted([*course.glob("*.ipynb"), *course.glob("*.md")]):
        if os.path.lexists(folder / source.name):
            kept.append(source.name)
        else:
            write_whole(folder / source.name, source.read_text(encoding="utf-8"))
            copied.append(source.name)
    return copied, kept


def set_earlier_copies_aside(folder: Path) -> dict[str, str]:
    """Rename the files of an earlier edition. Returns the new name of each."""
    names = [chapter.file for chapter in earlier_copies(folder)]
    if names and os.path.isfile(folder / INDEX):
        names.append(INDEX)
    renamed = {}
    for path in (folder / name for name in names):
        suffixes = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
        choices = (path.with_stem(f"{path.stem}-earlier{suffix}") for suffix in suffixes)
        free = next(choice for choice in choices if not os.path.lexists(choice))
        try:
            renamed[path.name] = path.rename(free).name
        except OSError as error:
            raise GraphlabError(f"Cannot rename {path}: {error.strerror}.") from None
    return renamed


def _check_address(ip: str | None, port: int | None) -> None:
    """Jupyter would answer a mistyped address with pages of tracebacks."""
    if port is not None and not 0 <= port <= 65535:
        raise GraphlabError(f"A port is a number from 0 to 65535, not {port}.")
    if ip and ip != "*":
        try:
            socket.getaddrinfo(ip, None)
        except (OSError, UnicodeError):
            raise GraphlabError(f"{ip} is neither an IP address nor a known host.") from None
