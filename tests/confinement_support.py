"""What the tests of confined runs share."""

import hashlib
import os
import socket
import stat
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil
import pytest

from graphlab.programs import confinement

WAYS = ("namespaces", "landlock", "python")
_OFFERED = confinement.ways()


def state_of(*folders):
    """Each name under the folders, with its bytes, its mode and when it was last written."""
    state = {}
    for path in (each for folder in folders for each in (folder, *Path(folder).rglob("*"))):
        status = os.lstat(path)
        content = path.read_bytes() if stat.S_ISREG(status.st_mode) else b""
        state[str(path)] = hashlib.sha256(content).hexdigest(), status.st_mode, status.st_mtime_ns
    return state


def choose_way(monkeypatch, way):
    if way != "python" and not _works(way):
        pytest.skip(f"This system does not offer {way}.")
    monkeypatch.setattr(confinement, "ways", lambda: [way])


@cache
def _works(way):
    if way == "namespaces" and way in _OFFERED:
        return os.system("unshare --map-root-user --mount --net true 2>/dev/null") == 0
    return way in _OFFERED


class Server:
    """Listens on this machine, for streams and for datagrams, and answers nothing."""

    def __enter__(self):
        self.stream = socket.create_server(("127.0.0.1", 0))
        self.port = self.stream.getsockname()[1]
        self.datagrams = socket.socket(type=socket.SOCK_DGRAM)
        self.datagrams.bind(("127.0.0.1", 0))
        self.datagram_port = self.datagrams.getsockname()[1]
        return self

    def __exit__(self, *_):
        self.stream.close()
        self.datagrams.close()

    def was_reached(self):
        self.stream.setblocking(False)
        self.datagrams.setblocking(False)
        with suppress(BlockingIOError):
            self.stream.accept()[0].close()
            return True
        with suppress(BlockingIOError):
            return bool(self.datagrams.recv(1))
        return False


def sleeper_under(process):
    """Waits for a trial to take the name `sleeper`, as it cannot give word through a file."""
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            started = process.children(recursive=True)
            if any(each.name() == "sleeper" for each in started):
                return started
        time.sleep(0.1)
    raise AssertionError("The command ended before its trial slept.")


SLEEP = "import time; open('/proc/self/comm', 'w').write('sleeper'); time.sleep(600)"
