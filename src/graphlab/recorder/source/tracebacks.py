"""Making a traceback read as it would without the recorder."""

from __future__ import annotations

from pathlib import Path
from types import TracebackType

_RECORDER = Path(__file__).parents[1]


def hide_recorder(error: BaseException) -> None:
    """Unlink the recorder's frames, and the detour by which torch reached them."""
    kept: list[TracebackType] = []
    link = error.__traceback__
    while link is not None:
        if not Path(link.tb_frame.f_code.co_filename).is_relative_to(_RECORDER):
            kept.append(link)
        elif len(kept) > 1 and kept[-1].tb_frame.f_code.co_name == "handle_torch_function":
            del kept[-2:]  # the function that dispatched is about to be entered again
        link = link.tb_next
    for link, following in zip(kept, [*kept[1:], None], strict=False):
        link.tb_next = following
    error.__traceback__ = kept[0] if kept else None
