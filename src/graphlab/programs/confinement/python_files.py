"""Leading Python's own file functions into an overlay."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from types import BuiltinFunctionType
from typing import Any

from graphlab.programs.confinement.diversions import Detours, muted
from graphlab.programs.confinement.overlay import Entry, Overlay, real

WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_READERS = ("stat", "access", "statvfs", "getxattr", "listxattr")
_CHANGERS = ("chmod", "chown", "chflags", "utime", "truncate", "setxattr", "removexattr")
_TESTS = ("exists", "lexists", "isdir", "isfile", "islink")  # native on Windows


def detours(overlay: Overlay, temporary: str) -> Detours:
    files = _Files(overlay)
    changing = partial(files.at, overlay.to_change)
    reading = partial(files.at, lambda entry: entry.location)
    native_tests = [name for name in _TESTS if type(getattr(os.path, name)) is BuiltinFunctionType]
    return {
        **{f"os:{name}": partial(reading, True) for name in _READERS},
        **{f"os:{name}": partial(reading, False) for name in ("lstat", "readlink")},
        **{f"os:{name}": partial(changing, True) for name in _CHANGERS},
        **{f"os:{name}": partial(changing, False) for name in ("lchmod", "lchown")},
        **{f"os:{name}": files.create for name in ("mkdir", "mkfifo", "mknod")},
        **{f"os.path:{name}": _portable_test for name in native_tests},
        **{f"os:{name}": partial(files.remove, False) for name in ("remove", "unlink")},
        **dict.fromkeys(("os:fchmod", "os:fchown"), muted),  # The file may be a real one.
        "os:rmdir": partial(files.remove, True),
        "os:rename": files.rename,
        "os:replace": files.rename,
        "os:link": files.link,
        "os:symlink": files.symlink,
        "os:listdir": files.listdir,
        "os:scandir": files.scandir,
        "os:open": files.open_descriptor,
        "io:open": files.open,
        # `np.loadtxt` and `np.savetxt` take their `open` from a table.
        "numpy.lib._datasource:_FileOpeners.__getitem__": lambda get, table, suffix: (
            get(table, suffix) if suffix else open
        ),
        "os:chdir": lambda _, path: overlay.enter(overlay.find(path)),
        "os:getcwd": lambda _: overlay.cwd(),
        "_winapi:CopyFile2": files.copy,
        # A compiler's temporary files must really be where Python says they are.
        "tempfile:_sanitize_params": lambda sanitize, prefix, suffix, folder: sanitize(
            prefix,
            suffix,
            _temporary_like(prefix or suffix, temporary) if folder is None else folder,
        ),
    }


class _Files:
    """The parameters have the names that `os` gives them."""

    def __init__(self, overlay: Overlay) -> None:
        self._overlay = overlay
        self._find = overlay.find

    def at(
        self,
        locate: Callable[[Entry], str],
        follows: bool,
        function: Any,
        path: Any,
        *args: Any,
        **options: Any,
    ) -> Any:
        if isinstance(path, int):
            return function(path, *args, **options)
        follows = options.get("follow_symlinks", follows)
        entry = self._find(path, options.pop("dir_fd", None), follows)
        return _naming(path, function, locate(entry), *args, **options)

    def create(self, function: Any, path: Any, *args: Any, **options: Any) -> None:
        self.at(self._overlay.to_create, False, function, path, *args, **options)

    def remove(self, is_folder: bool, _: Any, path: Any, *, dir_fd: int | None = None) -> None:
        self._overlay.remove(self._find(path, dir_fd, False), is_folder)

    def rename(
        self, _: Any, src: Any, dst: Any, *, src_dir_fd: Any = None, dst_dir_fd: Any = None
    ) -> None:
        self._overlay.move(self._find(src, src_dir_fd, False), self._find(dst, dst_dir_fd, False))

    def link(
        self,
        link: Any,
        src: Any,
        dst: Any,
        *,
        src_dir_fd: Any = None,
        dst_dir_fd: Any = None,
        **_: Any,
    ) -> None:
        source = self._overlay.to_change(self._find(src, src_dir_fd))
        link(source, self._overlay.to_create(self._find(dst, dst_dir_fd, False)))

    def symlink(self, symlink: Any, src: Any, dst: Any, *args: Any, **options: Any) -> None:
        self.create(partial(symlink, src), dst, *args, **options)

    def copy(self, copy: Any, source: Any, target: Any, *args: Any) -> None:
        copy(self._find(source).location, self._overlay.to_change(self._find(target), False), *args)

    def listdir(self, listdir: Any, path: Any = None) -> Any:
        folder = self._changed_folder(path)
        if folder is None:
            return listdir(path)
        names = self._overlay.names(folder)
        return list(map(os.fsencode, names)) if isinstance(path, bytes) else names

    def scandir(self, scandir: Any, path: Any = None) -> Any:
        folder = self._changed_folder(path)
        if folder is None:
            return scandir(path)
        given = "" if isinstance(path, int) else os.fspath("." if path is None else path)
        return _Scan(
            _DirEntry(given, folder.path, name) for name in self.listdir(real.listdir, path)
        )

    def open_descriptor(
        self, function: Any, path: Any, flags: int, mode: int = 0o777, *, dir_fd: int | None = None
    ) -> int:
        is_new = flags & os.O_CREAT and flags & os.O_EXCL
        entry = self._find(path, dir_fd, not (is_new or flags & getattr(os, "O_NOFOLLOW", 0)))
        if is_new:
            location = self._overlay.to_create(entry)
        elif flags & WRITING:
            location = self._overlay.to_change(entry, not flags & os.O_TRUNC)
        else:
            location = entry.location
        descriptor: int = _naming(path, function, location, flags, mode)
        self._overlay.opened[descriptor] = entry.path  # The number may have been another's.
        return descriptor

    def open(self, function: Any, file: Any, *args: Any, opener: Any = None, **options: Any) -> Any:
        if isinstance(file, int):
            return function(file, *args, **options)
        name, opener = os.fspath(file), opener or partial(os.open, mode=0o666)
        # The opener gets the path that the program gave, and `open` itself is shown a harmless one.
        options["opener"] = lambda _, flags: opener(name, flags)
        opened = _naming(name, function, os.devnull, *args, **options)
        buffer = getattr(opened, "buffer", opened)
        getattr(buffer, "raw", buffer).name = name
        return opened

    def _changed_folder(self, path: Any) -> Entry | None:
        """None if the system itself would list it rightly."""
        if isinstance(path, int) and path not in self._overlay.opened:
            return None
        folder = self._find("." if path is None else path)
        if not folder.status:
            raise folder.error(errno.ENOENT)
        if folder.is_shared or (folder.lower == folder.path and not folder.own):
            with suppress(OSError):  # The way to it may lead through something that is not real.
                if os.path.samestat(real.stat("." if path is None else path), folder.status):
                    return None
        return folder


class _Scan(Iterator["_DirEntry"]):
    def __init__(self, entries: Iterator[_DirEntry]) -> None:
        self._entries = entries

    def __next__(self) -> _DirEntry:
        return next(self._entries)

    def __enter__(self) -> _Scan:
        return self

    def close(self, *_: Any) -> None:
        pass

    __exit__ = close


class _DirEntry:
    def __init__(self, given: Any, folder: str, name: Any) -> None:
        self.name, self.path = name, os.path.join(given, name)
        self._whole = os.path.join(folder, os.fsdecode(name))

    def __fspath__(self) -> Any:
        return self.path

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(self._whole, follow_symlinks=follow_symlinks)

    def inode(self) -> int:
        return os.lstat(self._whole).st_ino

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return stat.S_ISDIR(_mode(self._whole, follow_symlinks))

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return stat.S_ISREG(_mode(self._whole, follow_symlinks))

    def is_symlink(self) -> bool:
        return stat.S_ISLNK(_mode(self._whole, False))

    def is_junction(self) -> bool:
        return False


def _mode(path: Any, follows: bool) -> int:
    try:
        return os.stat(path, follow_symlinks=follows).st_mode
    except (OSError, ValueError):
        return 0


def _portable_test(test: Any, path: Any) -> bool:
    name = test.__name__
    mode = _mode(path, not name.endswith(("lexists", "link")))
    kinds = {"isdir": stat.S_ISDIR, "isfile": stat.S_ISREG, "islink": stat.S_ISLNK}
    return kinds.get(name.rpartition("_")[2], bool)(mode)  # type: ignore[operator]


def _temporary_like(affix: object, folder: str) -> str | bytes:
    return os.fsencode(folder) if isinstance(affix, bytes) else folder


def _naming(path: Any, function: Any, *args: Any, **options: Any) -> Any:
    """An error names the path that the program knows."""
    try:
        return function(*args, **options)
    except OSError as error:
        if error.filename is not None:
            error.filename = os.fspath(path)
        raise
