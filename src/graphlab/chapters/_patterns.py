"""Patterns for the outputs that several chapters ask about."""

from __future__ import annotations

import re
from collections.abc import Sequence


def changed(tensor: str) -> str:
    """The headline of an explanation that names this tensor as the stale one."""
    return rf"^{re.escape(tensor)} \[.*\] was changed"


def wrong_in(networks: Sequence[str], *wrong: str) -> str:
    """A measurement's table in which, of these networks, just the `wrong` ones are wrong."""
    rows = (rf"^{name} .* {'wrong' if name in wrong else 'ok'}$" for name in networks)
    return r"\A" + "".join(rf"(?=[\s\S]*{row})" for row in rows)
