"""Leading the usual native readers and writers into an overlay, which they would not see."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from typing import Any
from urllib.parse import quote, unquote

from graphlab.programs.confinement.diversions import Detour, Detours
from graphlab.programs.confinement.overlay import Entry, Overlay

_LARGE = 64 << 20  # bytes

# The position of the path among the arguments, counting `self`.
_READERS = {
    "torch:_C.PyTorchFileReader.__init__": 1,
    "torch:_C.import_ir_module": 1,
    "safetensors:safe_open": 0,
    "tokenizers:Tokenizer.from_file": 0,
    "torchvision.io.image:read_file": 0,
    "cv2:imread": 0,
    "pyarrow.parquet:read_table": 0,
}
_WRITERS = {
    "torch:_C.PyTorchFileWriter.__init__": 1,
    "torch:_C.ScriptModule.save": 1,
    "torch:_C.ScriptFunction.save": 1,
    "torch:profiler.profile.export_chrome_trace": 1,
    "torch:autograd.profiler.profile.export_chrome_trace": 1,
    "torch:distributed.FileStore.__init__": 1,
    "safetensors:serialize_file": 1,
    "tokenizers:models.Model.save": 1,
    "tokenizers:Tokenizer.save": 1,
    "torchvision.io.image:write_file": 0,
    "cv2:imwrite": 0,
    "cv2:VideoWriter": 0,
    "pyarrow.parquet:ParquetWriter.__init__": 1,
    "pyarrow.feather:write_feather": 1,
}
_KEYWORDS = ("filename", "path", "name", "file", "where", "source", "dest", "database")


def detours(overlay: Overlay) -> Detours:
    def reading(entry: Entry) -> str:
        return entry.location

    def overwriting(entry: Entry) -> str:
        return overlay.to_change(entry, keeps_bytes=False)

    def at(position: int, locate: Callable[[Entry], str]) -> Detour:
        return partial(_with_path, lambda path: locate(overlay.find(path)), position)

    def by_mode(position: int, function: Any, /, *args: Any, **options: Any) -> Any:
        """For what is called as `open` is."""
        mode = (options.get("mode") or next(iter(args[position + 1 :]), None) or "r").rstrip("b")
        locate = reading if mode == "r" else overwriting if mode == "w" else overlay.to_change
        return at(position, locate)(function, *args, **options)

    def mapping(
        function: Any, filename: Any, shared: Any = None, *args: Any, **options: Any
    ) -> Any:
        locate = overlay.to_change if shared else reading
        return at(0, locate)(function, filename, bool(shared), *args, **options)

    return {
        **{name: at(position, reading) for name, position in _READERS.items()},
        **{name: at(position, overwriting) for name, position in _WRITERS.items()},
        "torch:from_file": mapping,
        "torch:UntypedStorage.from_file": mapping,
        "h5py:File.__init__": partial(by_mode, 1),
        "soundfile:SoundFile.__init__": partial(by_mode, 1),
        "pyarrow:memory_map": partial(by_mode, 0),
        # `pyarrow.OSFile` must stay a class, so pandas is led around it.
        "pandas.io.parquet:PyArrowImpl.write": at(2, overwriting),
        "sqlite3:connect": partial(_with_path, partial(_database, overlay), 0),
        "lmdb:open": partial(_open_lmdb, overlay),
    }


def map_privately(
    new: Any,
    cls: type,
    filename: Any,
    dtype: Any = "uint8",
    mode: str = "r+",
    *args: Any,
    **options: Any,
) -> Any:
    """`np.memmap` opens a file for writing unless told otherwise, and that would copy it."""
    is_path = isinstance(filename, str | os.PathLike)
    if mode in ("r+", "readwrite") and is_path and os.path.getsize(filename) > _LARGE:
        mode = "c"
    return new(cls, filename, dtype, mode, *args, **options)


def _with_path(
    translate: Callable[[Any], str], position: int, function: Any, /, *args: Any, **options: Any
) -> Any:
    def translated(value: Any) -> Any:
        return translate(value) if value and isinstance(value, str | bytes | os.PathLike) else value

    if position < len(args):
        args = (*args[:position], translated(args[position]), *args[position + 1 :])
    elif keyword := next(filter(options.__contains__, _KEYWORDS), None):
        options[keyword] = translated(options[keyword])
    return function(*args, **options)


def _database(overlay: Overlay, given: Any) -> str:
    name = os.fsdecode(given)
    is_uri = name.startswith("file:")
    path, _, query = name.removeprefix("file:").partition("?") if is_uri else (name, "", "")
    if path == ":memory:" or "mode=memory" in query:
        return name
    entry = overlay.find(unquote(path).removeprefix("//") if is_uri else path)
    if "mode=ro" in query and not entry.own and not overlay.find(f"{entry.path}-wal").status:
        return f"file:{quote(entry.location)}?{query}&immutable=1"
    overlay.to_change(overlay.find(f"{entry.path}-wal"))  # It holds the latest rows.
    location = overlay.to_change(entry)
    return f"file:{quote(location)}?{query}" if is_uri else location


def _open_lmdb(overlay: Overlay, function: Any, path: Any, *args: Any, **options: Any) -> Any:
    entry = overlay.find(path)
    files = [overlay.child(entry, name) for name in overlay.names(entry)] if entry.is_folder else []
    size = sum(each.status.st_size for each in files or [entry] if each.status and not each.own)
    if entry.lower and not entry.own and (options.get("readonly") or size > _LARGE):
        return function(entry.lower, *args, **options | {"readonly": True, "lock": False})
    for each in files:
        overlay.to_change(each)
    return function(overlay.to_change(entry), *args, **options)
