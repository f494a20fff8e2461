"""Keeping what a replay prints, displays, plots or logs off the page."""

from __future__ import annotations

import logging
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from IPython import get_ipython
from IPython.utils.capture import capture_output


@contextmanager
def unseen() -> Iterator[None]:
    with capture_output(), _logs_muted(), _figures_set_aside():
        # An `Output` widget has the kernel call this, which the capturing publisher lacks.
        vars(get_ipython().display_pub)["set_parent"] = lambda parent: None
        yield


@contextmanager
def _logs_muted() -> Iterator[None]:
    """A handler holds its own stream, and any code can reach a logger by its name."""
    others = {thread.ident for thread in threading.enumerate()} - {threading.get_ident()}

    def is_from_elsewhere(record: logging.LogRecord) -> bool:
        return record.thread in others

    loggers = [logging.root, *logging.root.manager.loggerDict.values()]
    with ExitStack() as on_exit:
        on_exit.callback(logging.disable, logging.root.manager.disable)  # It clears their caches.
        for logger in (each for each in loggers if isinstance(each, logging.Logger)):
            kept = {name: getattr(logger, name) for name in ("level", "propagate", "disabled")}
            on_exit.callback(vars(logger).update, kept)
            for handler in logger.handlers:
                handler.addFilter(is_from_elsewhere)
                on_exit.callback(handler.removeFilter, is_from_elsewhere)
        yield


@contextmanager
def _figures_set_aside() -> Iterator[None]:
    with ExitStack() as on_exit:
        if pyplot := sys.modules.get("matplotlib.pyplot"):
            figures = sys.modules["matplotlib._pylab_helpers"].Gcf.figs
            on_exit.callback(figures.update, dict(figures))
            figures.clear()  # so that pyplot neither draws on the user's nor closes them
            pyplot.draw_if_interactive()  # This loads the backend, whose settings must stay.
            on_exit.enter_context(pyplot.rc_context())
        on_exit.callback(_close_figures)
        yield


def _close_figures() -> None:
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")
