"""Scripts and functions that can be run again and again from the same start."""

from graphlab.programs.function import Function
from graphlab.programs.script import Script

__all__ = ["Function", "Script"]
