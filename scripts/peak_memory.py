"""The most memory that a process and its descendants hold at one moment. Linux only."""

from __future__ import annotations

import threading
from contextlib import suppress

import psutil

SAMPLE_SECONDS = 0.05


class PeakMemory:
    """Samples while its block runs.

    `pss` counts a page that several processes share once. `rss` counts it for each of them.
    """

    def __init__(self, pid: int) -> None:
        self.pss = self.rss = 0
        self.at_peak: list[tuple[str, int]] = []
        self._root = psutil.Process(pid)
        self._done = threading.Event()
        self._sampler = threading.Thread(target=self._watch)

    def __enter__(self) -> PeakMemory:
        self._sampler.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._done.set()
        self._sampler.join()

    def _watch(self) -> None:
        while not self._done.wait(SAMPLE_SECONDS):
            sizes = []
            for process in [self._root, *self._root.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):  # a compiler can end between two reads
                    sizes.append((process.name(), process.memory_full_info()))
            self.rss = max(self.rss, sum(size.rss for _, size in sizes))
            if (pss := sum(size.pss for _, size in sizes)) > self.pss:
                self.pss = pss
                self.at_peak = [(name, size.pss) for name, size in sizes]
