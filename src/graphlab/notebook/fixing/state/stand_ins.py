"""What a replay is given in place of an object that could not be put back."""

from __future__ import annotations

import ast
import copy
import functools
import itertools
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any, NoReturn

import torch
from torch import Tensor

from graphlab.notebook.fixing.state.kinds import Kind, Sort, kind_of
from graphlab.notebook.fixing.state.reach import Reach

_USES = ("call", "iter", "next", "len", "getitem", "setitem", "delitem", "enter", "contains")
_ITEMS = ("numpy.ndarray", "_queue.SimpleQueue")  # They are kept, but no item can be swapped.
_COPY_THEMSELVES = ("builtins.ImagingCore", "_hashlib.HASH")  # The first holds Pillow's pixels.


class Touched(BaseException):
    """Passes every handler of the cell, and of the watcher around it."""


class OutOfReach:
    """Stands in for what can be neither copied nor put back, and ends the replay that uses it."""

    def __init__(self, key: int, touched: list[int]) -> None:
        self.__key, self.__touched = key, touched

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__"):
            raise AttributeError(name)
        self._use()

    def _use(self, *_: object, **__: object) -> NoReturn:
        self.__touched.append(self.__key)
        raise Touched


for _use in _USES:
    setattr(OutOfReach, f"__{_use}__", OutOfReach._use)


class StandIns:
    """`lost` gives, by id, each object that has no stand-in, and the one that is to blame."""

    def __init__(self, reach: Reach, lost: set[int]) -> None:
        self._objects = reach.objects
        self.lost = {key: key for key in lost}
        self.touched: list[int] = []
        waiting = [key for key, value in self._objects.items() if key in lost or _needs_one(value)]
        # For each object that needs a stand-in, those in it that do.
        self._parts: dict[int, list[int]] = {key: [] for key in waiting}
        for key in waiting:
            for holder in reach.holders.get(key, ()):
                kind = kind_of(self._objects[holder])
                if kind.sort is not Sort.KEPT or not kind.lineage.isdisjoint(_ITEMS):
                    waiting += [holder] * (holder not in self._parts)
                    self._parts.setdefault(holder, []).append(key)
        self.make()  # which shows the ones that cannot be copied

    def make(self) -> dict[int, object]:
        """New ones, by the id of the object that each stands in for."""
        made: dict[int, object] = {}
        memo = dict(self._objects) if self._parts else {}  # A copy shares what is put back anyway.

        def stand_in(key: int) -> None:
            if key in made:
                return
            value = made[key] = self._objects[key]
            for part in self._parts[key]:
                stand_in(part)
                if part in self.lost and type(value) is not tuple:
                    self.lost.setdefault(key, self.lost[part])
            if key not in self.lost:
                del memo[key]
                try:
                    made[key] = _copy(value, memo)
                except Exception:
                    self.lost[key] = key
                changed = [
                    part for part in self._parts[key] if made[part] is not self._objects[part]
                ]
                if changed and made[key] is value:
                    self.lost.setdefault(key, changed[0])
            if key in self.lost:
                made[key] = OutOfReach(key, self.touched)
            memo[key] = made[key]

        with warnings.catch_warnings(), torch.enable_grad():
            warnings.simplefilter("ignore")
            for key in self._parts:
                stand_in(key)
        return {key: each for key, each in made.items() if each is not self._objects[key]}


def _needs_one(value: Any) -> bool:
    if type(value) is Tensor and value.layout == torch.strided and not value.is_nested:
        # A write would give it another graph, and only a leaf that is no view can lose that again.
        is_plain_view = value._base is not None and not value.requires_grad
        return not value.is_leaf or (is_plain_view and not value.is_inference())
    return kind_of(value).sort is Sort.FOREIGN


def _copy(value: Any, memo: dict[int, Any]) -> object:
    if type(value) is Tensor:
        twin = value.view_as(value) if value.is_leaf else _SameNumbers.apply(value.data, value)
        vars(twin).update(vars(value))
        return twin
    if type(value) is tuple:
        return tuple([memo.get(id(each), each) for each in value])
    lineage = kind_of(value).lineage
    if not lineage.isdisjoint(_COPY_THEMSELVES):
        return value.copy()
    if "functools._lru_cache_wrapper" in lineage:
        return functools.lru_cache(**value.cache_parameters())(value.__wrapped__)
    if type(value) is itertools.count:  # Python 3.14 no longer copies it.
        return itertools.count(*ast.literal_eval(f"[{repr(value)[6:-1]}]"))
    return copy.deepcopy(value, memo)


class _SameNumbers(torch.autograd.Function):
    """Gives a tensor that shares another's memory, and whose graph leads to the other's."""

    @staticmethod
    def forward(ctx: Any, alias: Tensor, original: Tensor) -> Tensor:
        ctx.mark_dirty(alias)
        return alias

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor]:  # type: ignore[override]
        return None, gradient


@contextmanager
def adapted(value: Any, kind: Kind) -> Iterator[None]:
    """Give an object other attributes while a replay runs."""
    with ExitStack() as on_exit:
        attributes, lineage = vars(value), kind.lineage
        kept = dict(attributes)
        on_exit.callback(attributes.update, kept)
        on_exit.callback(attributes.clear)
        if "pandas.core.generic.NDFrame" in lineage:
            attributes.update(vars(value.copy()))
        elif "concurrent.futures.thread.ThreadPoolExecutor" in lineage:
            # Its present threads are outside the confinement, and new ones would stay inside.
            ThreadPoolExecutor.__init__(
                value,
                value._max_workers,
                initializer=kept.get("_initializer"),
                initargs=kept.get("_initargs", ()),
            )
            value._shutdown = kept["_shutdown"]
            on_exit.callback(value.shutdown, cancel_futures=True)
        elif "torch.utils.data.dataloader.DataLoader" in lineage:
            attributes.update(persistent_workers=False, _iterator=None)
        elif "tqdm.std.tqdm" in lineage:
            attributes.update(disable=True)
        else:  # A file that has been closed cannot be opened again.
            attributes.update(close=lambda: None)
        yield


ADAPTED = {
    *("pandas.core.generic.NDFrame", "concurrent.futures.thread.ThreadPoolExecutor"),
    *("torch.utils.data.dataloader.DataLoader", "tqdm.std.tqdm", "h5py._hl.files.File"),
    *(
        f"_io.{name}"
        for name in ("BytesIO", "StringIO", "FileIO", "TextIOWrapper", "BufferedReader")
    ),
}
