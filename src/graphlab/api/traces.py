"""The trace that users hold, and the ways to get one without recording."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from graphlab.errors import GraphlabError
from graphlab.files import write_whole
from graphlab.trace import file
from graphlab.trace.timeline import Timeline
from graphlab.view import text

if TYPE_CHECKING:
    from torch import Tensor

FilePath = str | os.PathLike[str]


class Trace(Timeline):
    """What a program did, and what was wrong with it. In a notebook it shows as the explorer."""

    def save(self, path: FilePath) -> None:
        """Write the trace as versioned JSON, with the source files that it refers to."""
        file.save(self, path)

    def to_html(self, path: FilePath) -> None:
        """Write the explorer as one page that works offline."""
        from graphlab.view.page import page_html

        write_whole(path, page_html(self))

    def to_svg(self, path: FilePath) -> None:
        """Write the graph as the explorer first shows it."""
        from graphlab.view.export import to_svg

        write_whole(path, to_svg(self))

    def to_dot(self, path: FilePath) -> None:
        """Write the same graph for Graphviz."""
        from graphlab.view.export import to_dot

        write_whole(path, to_dot(self))

    def __str__(self) -> str:
        return text.explain(self)

    def __repr__(self) -> str:
        return f"<graphlab.Trace: {self.event_count} events, {len(self.findings)} findings>"

    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        from graphlab.view.page import mimebundle

        return mimebundle(self)


def load(path: FilePath) -> Trace:
    """Open a trace written by `Trace.save` or `graphlab run --trace`."""
    trace = Trace()
    file.load_into(trace, path)
    return trace


def show(tensor: Tensor, name: str | None = None) -> Trace:
    """The graph behind `tensor` as it stands now, and whether retaining it would raise."""
    import torch

    from graphlab.recorder import inspection
    from graphlab.recorder.source import sites

    require_tensor(tensor)
    trace = Trace()
    trace.torch_version = str(torch.__version__)
    if look := inspection.look(tensor, name):
        trace.add(look)
    trace.sources = dict(sites.sources)
    return trace


def require_tensor(value: object) -> None:
    import torch

    if not isinstance(value, torch.Tensor):
        raise GraphlabError(
            f"graphlab can show a tensor, not a value of type {type(value).__name__}."
        )
