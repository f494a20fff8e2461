"""Any command that starts JupyterLab, run as a user would run it but with settings of its own."""

from __future__ import annotations

import json
import os
import re
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from browser_support import PATIENCE_MS, Lab

LOCAL_ONLY = ("--no-browser", "--ip=127.0.0.1", "--port=0")
_PRINTED_LINK = re.compile(r"(http://127\.0\.0\.1:[1-9]\d*/)\S*token=(\w+)(?=\s)")
_CONFIG = {
    "LabApp": {
        "expose_app_in_browser": True,
        "extension_manager": "readonly",
        "news_url": None,
        "check_for_updates_class": "jupyterlab.NeverCheckForUpdate",
    }
}


@dataclass
class Server:
    process: subprocess.Popen[bytes]
    link: str
    """The address that the server printed for its user."""
    lab: Lab


def jupyter_home(folder: Path) -> dict[str, str]:
    """The variables that keep Jupyter's settings and state in `folder`, away from the user's."""
    (folder / "config").mkdir(parents=True, exist_ok=True)
    (folder / "config" / "jupyter_lab_config.json").write_text(json.dumps(_CONFIG))
    return {
        "JUPYTER_CONFIG_DIR": str(folder / "config"),
        "JUPYTER_DATA_DIR": str(folder / "data"),
        "IPYTHONDIR": str(folder / "ipython"),
    }


@contextmanager
def serve(
    command: Sequence[str | Path], folder: Path, environment: Mapping[str, str]
) -> Iterator[Server]:
    """Run `command` in `folder` on a free local port, and stop it afterwards."""
    with tempfile.TemporaryDirectory() as directory:
        log = Path(directory, "log")
        with log.open("w") as output:
            process = subprocess.Popen(
                [*command, *LOCAL_ONLY],
                cwd=folder,
                env={**os.environ, **environment},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        try:
            link = _printed_link(process, log)
            yield Server(process, link[0], Lab(link[1], link[2], folder))
        finally:
            process.terminate()
            try:
                process.wait(30)
            except subprocess.TimeoutExpired:
                process.kill()


def _printed_link(process: subprocess.Popen[bytes], log: Path) -> re.Match[str]:
    deadline = time.monotonic() + PATIENCE_MS / 1000
    while process.poll() is None and time.monotonic() < deadline:
        if link := _PRINTED_LINK.search(log.read_text(errors="replace")):
            # Jupyter prints the link a moment before it listens.
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", urlsplit(link[1]).port)) == 0:
                    return link
        time.sleep(0.1)
    raise RuntimeError(f"JupyterLab did not start:\n{log.read_text(errors='replace')}")
