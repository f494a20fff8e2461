"""The recording between `%graphlab on` and `%graphlab off`, and what each cell added to it."""

from __future__ import annotations

import copy
from collections.abc import Container

from graphlab.api.recording import Recording
from graphlab.api.traces import Trace
from graphlab.trace.findings import Finding
from graphlab.trace.timeline import Timeline


class AcrossCells:
    def __init__(self, recording: Recording, lists_checks: bool = False) -> None:
        self.recording, self.lists_checks = recording, lists_checks
        self._shown: dict[object, int] = {}  # each fault's count when it was last shown

    def news(self, error: BaseException | None = None) -> Trace | None:
        """The trace with only the faults that happened since the last call, if there are any."""
        self.recording.review()
        if explained := self.recording.finding_for(error):
            self._shown.pop(explained.identity, None)
        part = self._copy()
        part.stopped_by = None  # it may be an earlier cell's, and this one's has its traceback
        part.findings = [each for each in part.findings if self._is_new(each)]
        part.warnings = [each for each in part.warnings if self._is_new(each)]
        self._shown |= {each.identity: each.count for each in part.faults}
        hint_if_late(part)
        return Trace(part) if part.faults else None

    def pass_over(self, kinds: Container[str]) -> None:
        """Take the new faults of these kinds as shown, as `%%graphlab` has shown its own."""
        self.recording.review()
        faults = self.recording.timeline.faults
        self._shown |= {each.identity: each.count for each in faults if each.kind in kinds}

    def whole(self) -> Trace:
        whole = self._copy()
        if self._shown:
            whole.notice(
                "This is the whole recording since %graphlab on, so it includes the faults of"
                " cells that you may have mended since."
            )
        return Trace(whole)

    def _is_new(self, fault: Finding) -> bool:
        return fault.count != self._shown.get(fault.identity)

    def _copy(self) -> Timeline:
        """One that can be given other faults and notices than the user's own trace has."""
        timeline = copy.copy(self.recording.timeline)
        timeline.notices = list(timeline.notices)
        return timeline


def hint_if_late(timeline: Timeline) -> None:
    """A node that was made before the recording began has no line."""
    if any(each.uses and each.node and each.node.place is None for each in timeline.findings):
        timeline.notice(
            "The forward was not recorded. To see its lines, have %graphlab on and run your cells"
            " again, starting with the forward."
        )
