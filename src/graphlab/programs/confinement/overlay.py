"""A throw-away view of the files, for systems that cannot give a process one.

What a trial writes goes to the same path under an *upper* folder, and hides the real, *lower* file.
A removal or a renaming leaves a note in the upper folder, and copies nothing. All of it is on disk,
so a loader's workers share the view.
"""

from __future__ import annotations

import errno
import io
import os
import re
import shutil
import stat
from collections.abc import Container
from contextlib import suppress
from pathlib import PurePath
from types import SimpleNamespace
from typing import Any

real = SimpleNamespace(**vars(os))  # these stay as they are while those of `os` are diverted

# In an upper folder, `_ORIGINS/name` holds the real path that `name` now stands for, or nothing.
_ORIGINS = ".graphlab-origins"
DEVICE = re.compile(r"/dev/(?!shm\b)|/proc/|/sys/|\\\\\.\\")
_MAX_LINKS = 40


class Entry:
    """One path of the view, with no symbolic link in its folders."""

    def __init__(self, path: str, upper: str, lower: str | None, parent: Entry | None) -> None:
        self.path, self.upper, self.parent = path, upper, parent
        may_be_own = parent is None or parent.own or upper == path
        self.own: os.stat_result | None = _status(upper) if may_be_own else None
        below = _status(lower) if lower else None
        self.lower = lower if below else None
        self.status = self.own or below

    @property
    def is_shared(self) -> bool:
        """Whether it is written in place, as a device or a cache is."""
        return self.upper == self.path

    @property
    def location(self) -> str:
        """Where to read it."""
        return self.lower if self.lower and (self.is_folder or not self.own) else self.upper

    @property
    def is_folder(self) -> bool:
        return self.status is not None and stat.S_ISDIR(self.status.st_mode)

    @property
    def is_link(self) -> bool:
        return self.status is not None and stat.S_ISLNK(self.status.st_mode)

    def error(self, number: int) -> OSError:
        return OSError(number, os.strerror(number), self.path)


class Overlay:
    def __init__(self, upper: str, shared: Container[str]) -> None:
        self._upper, self._shared = upper, shared
        self._entered: dict[str, str] = {}  # the path of each upper folder that was made current
        self.opened: dict[int, str] = {}  # the path of each descriptor

    def find(
        self, given: Any, dir_fd: int | None = None, follow: bool = True, links: int = 0
    ) -> Entry:
        path = self.opened[given] if isinstance(given, int) else os.fsdecode(given)
        if not path or links > _MAX_LINKS:
            number = errno.ELOOP if path else errno.ENOENT
            raise OSError(number, os.strerror(number), given)
        if not os.path.isabs(path):
            path = os.path.join(self.cwd() if dir_fd is None else self.opened[dir_fd], path)
        if os.name == "nt":
            path = os.path.abspath(path).removeprefix("\\\\?\\")
        if DEVICE.match(path):
            return Entry(path, path, None, None)
        anchor, *names = PurePath(path).parts
        drive = os.path.join(self._upper, re.sub(r"\W", "", anchor) or "root")
        entry = Entry(anchor, drive, anchor, None)
        for count, name in enumerate(names, 1):
            folder = entry
            if name == ".." and not folder.is_folder:
                raise folder.error(errno.ENOTDIR if folder.status else errno.ENOENT)
            entry = (folder.parent or folder) if name == ".." else self.child(folder, name)
            if entry.is_link and (follow or count < len(names)):
                target = os.path.join(folder.path, real.readlink(entry.location), *names[count:])
                return self.find(target, None, follow, links + 1)
        return entry

    def child(self, folder: Entry, name: str) -> Entry:
        path = os.path.join(folder.path, name)
        if folder.is_shared or path in self._shared:
            return Entry(path, path, None, folder)
        lower = folder.lower and os.path.join(folder.lower, name)
        if folder.own:
            with suppress(OSError), io.FileIO(os.path.join(folder.upper, _ORIGINS, name)) as note:
                lower = os.fsdecode(note.readall())
        return Entry(path, os.path.join(folder.upper, name), lower, folder)

    def names(self, folder: Entry) -> list[str]:
        names: list[str] = real.listdir(folder.location)
        if folder.is_shared or not folder.own:
            return names
        own = real.listdir(folder.upper)
        noted = set(real.listdir(os.path.join(folder.upper, _ORIGINS)) if _ORIGINS in own else ())
        return [
            name
            for name in dict.fromkeys((*names, *own, *sorted(noted)))
            if name != _ORIGINS and (name not in noted or self.child(folder, name).status)
        ]

    def to_create(self, entry: Entry) -> str:
        if entry.status:
            raise entry.error(errno.EEXIST)
        return self.to_change(entry)

    def to_change(self, entry: Entry, keeps_bytes: bool = True) -> str:
        """Where to write it. A real file is copied there first."""
        if entry.own or entry.is_shared:
            return entry.upper
        if entry.parent is not None:
            if not entry.parent.is_folder:
                raise entry.error(errno.ENOTDIR if entry.parent.status else errno.ENOENT)
            self.to_change(entry.parent)
        if entry.lower and entry.status:
            with suppress(FileExistsError):  # Another worker was quicker.
                _copy(entry.lower, entry.upper, entry.status, keeps_bytes)
            entry.own = entry.status
        return entry.upper

    def remove(self, entry: Entry, is_folder: bool) -> None:
        if entry.is_shared or not entry.status:
            return (real.rmdir if is_folder else real.unlink)(entry.upper)
        if entry.is_folder != is_folder:
            raise entry.error(errno.ENOTDIR if is_folder else errno.EISDIR)
        if is_folder and self.names(entry):
            raise entry.error(errno.ENOTEMPTY)
        if entry.own:
            (shutil.rmtree if is_folder else real.unlink)(entry.upper)
        if entry.lower:
            self._note_origin(entry, "")

    def move(self, source: Entry, target: Entry) -> None:
        if source.is_shared and target.is_shared:
            return real.replace(source.path, target.path)
        if not source.status:
            raise source.error(errno.ENOENT)
        if source.path == target.path:
            return
        if target.path.startswith(source.path + os.sep):
            raise target.error(errno.EINVAL)
        if target.is_shared:
            raise target.error(errno.EXDEV)  # as between two disks, so that the caller copies
        if target.status:
            self.remove(target, source.is_folder)
        self._note_origin(target, source.lower or "")
        if source.own:
            shutil.move(source.upper, target.upper)
        if source.lower:
            self._note_origin(source, "")

    def cwd(self) -> str:
        current: str = real.getcwd()
        return self._entered.get(current, current)

    def enter(self, folder: Entry) -> None:
        is_real = folder.lower == folder.path or not folder.is_folder
        real.chdir(folder.location if is_real else self.to_change(folder))
        self._entered[real.getcwd()] = folder.path

    def _note_origin(self, entry: Entry, origin: str) -> None:
        if entry.parent is None or not entry.parent.is_folder:
            raise entry.error(errno.ENOENT)
        notes = os.path.join(self.to_change(entry.parent), _ORIGINS)
        with suppress(FileExistsError):
            real.mkdir(notes)
        with io.FileIO(os.path.join(notes, os.path.basename(entry.path)), "w") as note:
            note.write(os.fsencode(origin))


def _status(path: str) -> os.stat_result | None:
    try:
        return real.lstat(path)
    except OSError:
        return None


def _copy(lower: str, upper: str, status: os.stat_result, keeps_bytes: bool) -> None:
    if stat.S_ISDIR(status.st_mode):
        real.mkdir(upper)
    elif stat.S_ISLNK(status.st_mode):
        real.symlink(real.readlink(lower), upper)
    else:
        with io.BufferedWriter(io.FileIO(upper, "x")) as copy:
            if keeps_bytes and stat.S_ISREG(status.st_mode):
                with io.FileIO(lower) as original:
                    shutil.copyfileobj(original, copy)
        real.chmod(upper, stat.S_IMODE(status.st_mode))
        real.utime(upper, ns=(status.st_atime_ns, status.st_mtime_ns))
