"""Checking an answer that is given as text, as a notebook cell would define it."""

import re

import torch
import torch.nn.functional as F

from graphlab import exercises


def pasted(source):
    """The step, with only the usual imports."""
    namespace = {"torch": torch, "F": F}
    exec(source, namespace)
    return namespace["step"]


def check(name, source):
    return exercises.check(name, pasted(source), "cpu")


def last_line(source, statement):
    """The source with a statement at its end, but before any `return`."""
    body, *returned = re.split(r"(?m)^(?=    return )", source)
    return "".join([body, f"    {statement}\n", *returned])
