"""The positions of the time slider: a source line each, and a mark for each stretch left out."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from graphlab.trace.events import Backward, Event, Op, Step
from graphlab.trace.graph import LEAF, Node, in_engine_order, run_before
from graphlab.trace.loops import Call, calls_by_time
from graphlab.trace.places import Place
from graphlab.trace.timeline import Timeline
from graphlab.view.sheets import Sheet
from graphlab.view.thinning import near_anchors

MAX_STOPS = 1500
STOPS_WHEN_THINNED = 400


@dataclass(slots=True, eq=False)
class Stop:
    """One position of the slider. It shows the state once everything up to `end` has happened."""

    end: float
    place: Place | None = None
    events: list[Event] = field(default_factory=list)
    sheet: int | None = None
    ran: list[Node] = field(default_factory=list)  # by its backward, in order
    left_out: int = 0  # how many events it stands for, if it is a gap
    note: str = ""  # for a line of a finding's story whose own event is not here


class Steps:
    """The stops of a run, and the stop at which any time first shows."""

    def __init__(self, timeline: Timeline, sheets: Sequence[Sheet]) -> None:
        self.calls = calls_by_time(timeline.numbered_events())
        stops = _by_line(timeline, sheets, self.calls)
        if len(stops) > MAX_STOPS:
            stops = _thinned(stops, timeline)
        self.stops = _with_story_lines(stops, timeline) or [Stop(float("inf"))]
        self._ends = [stop.end for stop in self.stops]

    def at(self, time: int) -> int:
        """The index of the first stop at or after `time`; one past the last if there is none."""
        return bisect_left(self._ends, time)

    def within(self, time: int) -> int:
        """As `at`, but always a stop."""
        return min(self.at(time), len(self.stops) - 1)


def _by_line(timeline: Timeline, sheets: Sequence[Sheet], calls: Mapping[int, Call]) -> list[Stop]:
    # The calls of a loop of one line share a stop, but for those that a story tells of.
    eventful = {calls[time] for time in _story_times(timeline) if time in calls}
    alone = {time: call for time, call in calls.items() if call in eventful}
    sheet_of = {event: index for index, sheet in enumerate(sheets) for event in sheet.events}
    stops: list[Stop] = []
    expected = 0
    for position, event in timeline.numbered_events():
        if event not in sheet_of:
            continue
        if position > expected:
            stops.append(Stop(_start_of(event) - 0.5, left_out=position - expected))
        expected = position + 1
        if not (stops and _continues(stops[-1], event, sheet_of[event], alone)):
            stops.append(Stop(event.time, event.place, sheet=sheet_of[event]))
        stops[-1].events.append(event)
        stops[-1].end = event.time
        if isinstance(event, Backward):
            stops[-1].ran = _nodes_run(event)
    if timeline.event_count > expected:
        stops.append(Stop(float("inf"), left_out=timeline.event_count - expected))
    return stops


def _nodes_run(backward: Backward) -> list[Node]:
    """The nodes that `backward` is known to have got through, in order."""
    nodes = in_engine_order(backward.nodes)
    if backward.error is not None:  # only the nodes that it freed are known to have run
        freed = [node for node in nodes if node.freed and node.freed.time == backward.time]
        return freed + list(backward.fed)
    if backward.failure is None:
        return nodes
    stopped = backward.failure.node
    inner = run_before(stopped, nodes) if stopped else []
    return [node for node in inner if node.kind != LEAF] + list(backward.fed)


def _start_of(event: Event) -> int:
    made = [node.time for node in event.nodes] if isinstance(event, Op) else []
    written = [write.time for write in event.writes] if isinstance(event, Op | Step) else []
    return min([event.time, *made, *written])


def _continues(stop: Stop, event: Event, sheet: int, alone: Mapping[int, Call]) -> bool:
    """Operations of one line share a stop. A backward has its own, so its graph is seen first."""
    if not stop.events or stop.sheet != sheet:
        return False
    last = stop.events[-1]
    if alone.get(last.time) is not alone.get(event.time):
        return False
    return type(last) is Op and type(event) is Op and not last.failure and last.place == event.place


def _story_times(timeline: Timeline) -> list[int]:
    beats = [beat.time for finding in timeline.faults for beat in finding.story]
    return [time for time in beats if time is not None] + [f.time for f in timeline.faults]


def _thinned(stops: list[Stop], timeline: Timeline) -> list[Stop]:
    ends = [stop.end for stop in stops]
    anchors = [bisect_left(ends, time) for time in _story_times(timeline)]
    kept = near_anchors(len(stops), anchors, STOPS_WHEN_THINNED)
    thinned: list[Stop] = []
    for index, stop in enumerate(stops):
        if index in kept and not stop.left_out:
            thinned.append(stop)
            continue
        if not (thinned and thinned[-1].left_out):
            thinned.append(Stop(stop.end))
        thinned[-1].end = stop.end
        thinned[-1].left_out += stop.left_out + len(stop.events)
    return thinned


def _with_story_lines(stops: list[Stop], timeline: Timeline) -> list[Stop]:
    """Add a stop for each line of a story that has no event here, so a jump can land on it."""
    ends = [stop.end for stop in stops]
    added: dict[int, Stop] = {}
    for finding in timeline.faults:
        for beat in finding.story:
            if beat.time is None or beat.place is None:
                continue
            index = bisect_left(ends, beat.time)
            if index < len(stops) and not _tells_of(stops[index], beat.time, beat.place):
                stop = Stop(beat.time, beat.place, sheet=stops[index].sheet, note=beat.note)
                added.setdefault(beat.time, stop)
    return sorted([*added.values(), *stops], key=lambda stop: stop.end)


def _tells_of(stop: Stop, time: int, place: Place) -> bool:
    if not stop.events:
        return False
    return _start_of(stop.events[0]) <= time or (stop.place and stop.place.key) == place.key
