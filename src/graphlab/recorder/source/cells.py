"""A notebook's cells as the user sees them: their numbers, and their magics as typed."""

from __future__ import annotations

import linecache
import re
import sys
from typing import Any

# Turns a line such as %%time into a comment. The no-break space tells it from the user's comments.
MAGIC_COMMENT = "#\N{NO-BREAK SPACE}"
_LINE_MAGIC = re.compile(r"""get_ipython\(\)\.run_line_magic\('(\w+)', (['"])(.*)\2\)$""")

# The number of the cell that each body of a cell magic came from, by the body's file name.
body_numbers: dict[str, int] = {}


def label(file: str) -> str | None:
    """`In[3]` for the file name of a cell, and None for any other file."""
    ipython: Any = sys.modules.get("IPython")
    shell = ipython and ipython.get_ipython()
    if not shell:
        return None
    if file in body_numbers:
        return f"In[{body_numbers[file]}]"
    if hasattr(shell.compile, "format_code_name"):
        name = shell.compile.format_code_name(file)
        return name and name[1]
    # Older releases of IPython keep no cell's number, so look for its text in `In`.
    text = "".join(linecache.getlines(file)).rstrip("\n")
    inputs = shell.history_manager.input_hist_parsed
    numbers = [number for number, each in enumerate(inputs) if each and each == text]
    return f"In[{numbers[-1]}]" if numbers else None


def number_in(label: str | None) -> int | None:
    found = re.fullmatch(r"In ?\[(\d+)\]", label or "")
    return int(found[1]) if found else None


def as_typed(text: str) -> str:
    """IPython keeps a line magic as the call that it was turned into."""
    text = text.rstrip("\r\n").removeprefix(MAGIC_COMMENT)
    if call := _LINE_MAGIC.search(text):
        return f"{text[: call.start()]}%{call[1]} {call[3]}".rstrip()
    return text
