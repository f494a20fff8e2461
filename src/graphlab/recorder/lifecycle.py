"""Starting and stopping. All recordings that overlap share one watcher."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable
from types import FrameType

from graphlab.recorder.intercept import patches, patching
from graphlab.recorder.intercept.mode import Mode
from graphlab.recorder.observe import errors
from graphlab.recorder.scene import Listener, Scene
from graphlab.recorder.torch_internals import compiler


class _Watcher:
    def __init__(self) -> None:
        # Now, since Dynamo cannot be imported while torch functions are disabled.
        compiler.compiler_frontend()
        self.scene = Scene([], recording=True)
        self.mode = Mode(self.scene)
        self.undos: list[patching.Undo] = []

    def close(self) -> None:
        while self.undos:
            self.undos.pop()()
        self.mode.take_off()


_watcher: _Watcher | None = None
_lock = threading.Lock()


class Subscription:
    """Sends `listener` every event from now until `stop`, which the same thread must call."""

    def __init__(self, listener: Listener) -> None:
        global _watcher
        self._listener = listener
        self._following = False
        with _lock:
            self._watcher = watcher = _watcher = _watcher or _Watcher()
            watcher.scene.guard(watcher.scene.catch_up)
            watcher.scene.listeners = [*watcher.scene.listeners, listener]
        try:
            if not watcher.undos:
                watcher.scene.observe(
                    watcher.undos.extend, patches.install(watcher.scene, watcher.mode)
                )
            self._following = True
            watcher.scene.thread.following += 1
            watcher.mode.take_off()
            if watcher.scene.active:
                watcher.mode.put_on()
        except BaseException:
            self.stop()
            raise

    @property
    def notices(self) -> list[str]:
        """What this torch kept from the recorder, and why it stood aside if it did."""
        return list(self._watcher.scene.notices)

    def follow_new_threads(self) -> None:
        """For a recording that lasts as long as the process: no other could take the mode off."""
        watcher = self._watcher
        start = threading.Thread.start

        def start_followed(thread: threading.Thread) -> None:
            run = thread.run

            def run_followed() -> None:
                del thread.run
                watcher.scene.thread.following += 1
                watcher.mode.put_on()
                try:
                    run()
                finally:
                    watcher.mode.take_off()

            # A daemon thread could be killed with the mode on, and torch does not survive that.
            if not thread.daemon and thread.ident is None and "run" not in vars(thread):
                thread.run = run_followed  # type: ignore[method-assign]
            start(thread)

        watcher.undos.append(patching.replace(threading.Thread, "start", start_followed))

    def consider(self, error: BaseException) -> None:
        """Take note of an error that was raised where no call was being observed."""
        scene = self._watcher.scene
        scene.observe(errors.in_call, scene, error, None, (), None)

    def wrap_up(self, stack: Iterable[FrameType]) -> None:
        scene = self._watcher.scene
        scene.guard(scene.catch_up)
        scene.observe(scene.names.search, stack)
        scene.observe(scene.graph.sweep)

    def stop(self) -> None:
        global _watcher
        watcher = self._watcher
        with _lock:
            scene = watcher.scene
            scene.listeners = [each for each in scene.listeners if each is not self._listener]
            if self._following:
                self._following = False
                watcher.scene.thread.following -= 1
                if watcher.scene.thread.following <= 0:
                    watcher.mode.take_off()
            if not scene.listeners and _watcher is watcher:
                _watcher = None
                watcher.close()
                watcher.scene.close()


def current_scene() -> Scene | None:
    return _watcher.scene if _watcher is not None and _watcher.scene.active else None


def _leave_child_alone() -> None:
    """A forked DataLoader worker would inherit the mode, and record into the void."""
    global _watcher, _lock
    _lock = threading.Lock()
    if _watcher is not None:
        _watcher.scene.active = False
        _watcher.close()
        _watcher = None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_child_alone)
