"""Having Linux give this process a throw-away view of all files, and a network of its own."""

from __future__ import annotations

import errno
import os
import re
import shutil
import socket
import struct
import tempfile
from contextlib import suppress
from pathlib import Path

from graphlab.programs.confinement.linux import call
from graphlab.programs.confinement.trial import Trial

_NEW_MOUNTS, _NEW_USER, _NEW_NETWORK = 0x20000, 0x10000000, 0x40000000
_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE, _PRIVATE = 1, 0x20, 0x1000, 0x4000, 0x40000
_LOCKED_FLAGS = 2 | 4 | 8  # nosuid, nodev and noexec, which a remount must keep
_SET_INTERFACE_FLAGS = 0x8914
_KERNELS = (Path("/dev"), Path("/proc"), Path("/sys"))
_SHARED_MEMORY = Path("/dev/shm")
_SMALL = 1 << 20  # bytes


def enter(trial: Trial) -> None:
    """Raises OSError where that is not allowed, and then leaves a process that is of no use."""
    here = Path.cwd()
    options = _unshare()
    call("mount", None, "/", None, _RECURSIVE | _PRIVATE, None)
    view = _View(Path(tempfile.mkdtemp(dir=trial.folder)), options)
    view.cover(Path("/"))
    for folder in _KERNELS:
        view.bind(folder, _RECURSIVE)
    if _SHARED_MEMORY.is_dir():
        view.overlay(_SHARED_MEMORY, in_memory=True)
    for name in trial.shared:
        view.bind(Path(name))
    os.chroot(view.root)
    os.chdir(here)
    if os.access(here, os.W_OK) or os.statvfs(here).f_flag & os.ST_RDONLY:
        os.utime(here)  # An overlay cannot write under a folder of another user or group.
    with socket.socket() as sock:
        call("ioctl", sock.fileno(), _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", 1))


def _unshare() -> str:
    """Returns the options for an overlay."""
    user, group = os.geteuid(), os.getegid()
    with suppress(PermissionError):
        call("unshare", _NEW_MOUNTS | _NEW_NETWORK)
        return "redirect_dir=on"
    call("unshare", _NEW_USER | _NEW_MOUNTS | _NEW_NETWORK)
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
    Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    return "userxattr"


class _View:
    def __init__(self, folder: Path, options: str) -> None:
        self._folder, self._options = folder, options
        self.root = folder / "root"
        self._mounts = _mount_points()
        self._check_overlays()

    def cover(self, path: Path) -> None:
        """Show `path`, with all that is mounted under it, so that no write reaches it."""
        target = self._target(path)
        below = [each for each in self._mounts if path in each.parents]
        if path in _KERNELS:
            target.mkdir(exist_ok=True)
        elif os.path.islink(path):
            target.symlink_to(path.readlink())
        elif os.path.isdir(path) and os.access(path, os.X_OK):
            target.mkdir(exist_ok=True)
            try:
                self.overlay(path)
                inner = [each for each in below if set(each.parents).isdisjoint(below)]
            except OSError:
                # Without privilege, only a folder that has no mount under it can be overlaid.
                inner = _children(path, below) if below else []
                if not below:
                    self._bind_read_only(path)
            for each in inner:
                self.cover(each)
        elif os.path.isfile(path) and os.access(path, os.R_OK):
            if os.access(path, os.W_OK) and 0 < path.stat().st_size < _SMALL:
                shutil.copy2(path, target)
            else:
                target.touch()
                self._bind_read_only(path)

    def overlay(self, path: Path, in_memory: bool = False, target: Path | None = None) -> None:
        layer = Path(tempfile.mkdtemp(dir=self._folder))
        if in_memory:
            call("mount", "tmpfs", str(layer), "tmpfs", 0, None)
        os.chdir(layer)  # The options cannot hold a path with a comma or a colon.
        os.mkdir("upper")
        os.mkdir("work")
        os.symlink(path, "lower")
        options = f"lowerdir=lower,upperdir=upper,workdir=work,volatile,{self._options}"
        call("mount", "overlay", str(target or self._target(path)), "overlay", 0, options)

    def bind(self, path: Path, flags: int = 0) -> None:
        call("mount", str(path), str(self._target(path)), None, _BIND | flags, None)

    def _bind_read_only(self, path: Path) -> None:
        self.bind(path)
        flags = _REMOUNT | _BIND | _READ_ONLY | os.statvfs(path).f_flag & _LOCKED_FLAGS
        call("mount", None, str(self._target(path)), None, flags, None)

    def _target(self, path: Path) -> Path:
        return self.root / path.relative_to("/")

    def _check_overlays(self) -> None:
        """On some file systems one mounts, and then cannot replace a folder."""
        probe = self._folder / "probe"
        (probe / "folder").mkdir(parents=True)
        self.overlay(probe, target=probe)
        (probe / "folder").rmdir()
        (probe / "folder").mkdir()


def _children(folder: Path, mounts: list[Path]) -> list[Path]:
    if os.access(folder, os.R_OK):
        return list(folder.iterdir())
    raise OSError(errno.EACCES, f"{folder} hides what lies beside {mounts[0]}")


def _mount_points() -> list[Path]:
    points = {}
    for line in Path("/proc/self/mounts").read_bytes().splitlines():
        _, name, kind, *_ = line.split()
        name = re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), name)
        points[Path(os.fsdecode(name))] = kind
    for path, kind in points.items():
        if kind == b"autofs" and path.parts[1:2] not in (("proc",), ("boot",), ("efi",)):
            raise OSError(errno.ENOTSUP, f"{path} is mounted on demand, and would look empty")
    return list(points)
