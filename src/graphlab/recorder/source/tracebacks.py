"""Making a stack of frames read as it would without the recorder."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from types import FrameType, TracebackType

_RECORDER = f"{Path(__file__).parents[1]}{os.sep}"


def without_recorder(inwards: Iterable[FrameType]) -> list[FrameType]:
    """Leave out the recorder's frames, and the detour by which torch reached them."""
    kept: list[FrameType] = []
    for frame in inwards:
        if not frame.f_code.co_filename.startswith(_RECORDER):
            kept.append(frame)
        elif len(kept) > 1 and kept[-1].f_code.co_name == "handle_torch_function":
            del kept[-2:]  # the function that dispatched is about to be entered again
    return kept


def hide_recorder(error: BaseException) -> None:
    links: list[TracebackType] = []
    link = error.__traceback__
    while link is not None:
        links.append(link)
        link = link.tb_next
    shown = set(without_recorder(link.tb_frame for link in links))
    kept = [link for link in links if link.tb_frame in shown]
    for link, following in zip(kept, [*kept[1:], None], strict=False):
        link.tb_next = following
    error.__traceback__ = kept[0] if kept else None
