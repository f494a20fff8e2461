"""Holding back all that a cell shows, in order, to be shown later or as part of another output."""

from __future__ import annotations

import base64
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from html import escape
from itertools import groupby
from typing import Any

from IPython.display import display

from graphlab.recorder.intercept.patching import replace
from graphlab.view.images import svg_image

# Terminal colours, and text that a carriage return has written over.
_UNSEEN = re.compile(r"\x1b\[[\d;]*[A-Za-z]|^[^\n]*\r(?=[^\n])", re.MULTILINE)
_TEXT_STYLE = (
    "margin:4px 0;padding:0;background:none;white-space:pre-wrap;word-break:break-word;"
    "font-family:var(--jp-code-font-family,monospace);font-size:var(--jp-code-font-size,13px);"
    "line-height:1.3"
)


@dataclass
class _Output:
    data: dict[str, Any]
    metadata: dict[str, Any] = field(default_factory=dict)
    stream: str | None = None  # "stdout" or "stderr", for printed text
    display_id: str | None = None

    def text(self) -> str:
        text = self.data.get("text/markdown") or self.data.get("text/plain", "")
        return _UNSEEN.sub("", text).removesuffix("\n")

    def html(self) -> str:
        if "text/html" in self.data:
            return self.data["text/html"]
        if "image/svg+xml" in self.data:
            return svg_image(self.data["image/svg+xml"], self.text())
        for kind in ("image/png", "image/jpeg"):
            if picture := self.data.get(kind):
                encoded = (
                    picture if isinstance(picture, str) else base64.b64encode(picture).decode()
                )
                width = escape(str(self.metadata.get(kind, {}).get("width", "")))
                return (
                    f'<img alt="{escape(self.text())}" width="{width}" style="max-width:100%"'
                    f' src="data:{kind};base64,{escape(encoded)}">'
                )
        return f'<pre style="{_TEXT_STYLE}">\n{escape(self.text())}</pre>'


class HeldOutput:
    """IPython's own `capture_output` loses the order between printed and displayed output."""

    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._outputs: list[_Output] = []

    @contextmanager
    def holding(self) -> Iterator[None]:
        publisher = self._shell.display_pub
        replacements = (
            (sys.stdout, "write", partial(self._write, "stdout")),
            (sys.stderr, "write", partial(self._write, "stderr")),
            (sys, "displayhook", lambda value: None if value is None else display(value)),
            (publisher, "publish", partial(self._publish, publisher.publish)),
            (publisher, "clear_output", lambda wait=False: self._outputs.clear()),
        )
        with ExitStack() as undo:
            for owner, name, replacement in replacements:
                undo.callback(replace(owner, name, replacement))
            yield

    def text(self) -> str:
        return "\n".join(output.text() for output in self._joined())

    def html(self) -> str:
        return "".join(f"<div>{output.html()}</div>" for output in self._joined())

    def release(self) -> None:
        """Show the outputs as the cell would have."""
        for output in self._joined():
            if output.stream:
                stream = getattr(sys, output.stream)
                print(output.data["text/plain"], end="", file=stream, flush=True)
            else:
                display(output.data, metadata=output.metadata, raw=True)

    def _joined(self) -> Iterator[_Output]:
        """The outputs, with each run of writes to one stream as one."""
        for stream, outputs in groupby(self._outputs, lambda output: output.stream):
            if stream is None:
                yield from outputs
            elif text := "".join(output.data["text/plain"] for output in outputs):
                yield _Output({"text/plain": text}, stream=stream)

    def _write(self, stream: str, text: str) -> int:
        self._outputs.append(_Output({"text/plain": text}, stream=stream))
        return len(text)

    def _publish(self, publish: Any, data: Any, metadata: Any = None, **options: Any) -> None:
        metadata, display_id = metadata or {}, (options.get("transient") or {}).get("display_id")
        if metadata.get("graphlab", {}).get("live"):
            publish(data, metadata, **options)
        elif not options.get("update"):
            self._outputs.append(_Output(data, metadata, display_id=display_id))
        elif earlier := [each for each in self._outputs if each.display_id == display_id]:
            for output in earlier:
                output.data, output.metadata = data, metadata
        else:  # it belongs to another cell
            publish(data, metadata, **options)
