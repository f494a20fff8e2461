"""Giving torch's own warnings the line that they have when nothing watches.

A warning names the frame that lies `stacklevel` calls above it, and the function mode has put
frames of its own in between.
"""

from __future__ import annotations

import sys
import traceback
import warnings
from typing import Any

from graphlab.errors import GraphlabWarning
from graphlab.recorder.intercept.patching import Undo, replace
from graphlab.recorder.source.tracebacks import without_recorder
from graphlab.recorder.torch_internals.compiler import never_compile

__tracebackhide__ = True  # IPython and pytest leave these frames out
_SHOW = "_showwarnmsg"  # every warning that passes the filters goes through it, also from C++


def install() -> Undo:
    show = getattr(warnings, _SHOW)

    def show_at_its_line(warning: Any) -> None:
        # Native code can warn with no frame under it, as when the interpreter shuts down.
        stack = [frame for frame, _ in traceback.walk_stack(sys._getframe())][1:]
        lines = [(frame.f_code.co_filename, frame.f_lineno) for frame in stack]
        named = warning.filename, warning.lineno
        level = lines.index(named) if named in lines else len(stack)
        plain = without_recorder(stack[::-1])[::-1]
        if level >= len(plain) or (frame := plain[level]) is stack[level]:
            return show(warning)
        if warning.category is GraphlabWarning or stack[0].f_globals is globals():
            return show(warning)
        # Or the next line to cause this warning would be taken for a repeat.
        stack[level].f_globals.get("__warningregistry__", {}).clear()
        warnings.warn_explicit(
            warning.message,
            warning.category,
            frame.f_code.co_filename,
            frame.f_lineno,
            frame.f_globals.get("__name__"),
            frame.f_globals.setdefault("__warningregistry__", {}),
        )

    return replace(warnings, _SHOW, never_compile(show_at_its_line, nor_callees=True))
