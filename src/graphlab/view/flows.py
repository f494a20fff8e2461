"""The table of who trains whom."""

from __future__ import annotations

from graphlab.trace.flows import Flow
from graphlab.trace.timeline import Timeline
from graphlab.wording import counted

TITLE = "Who trains whom"
_ROWS_AS_TEXT = 16


def rows(timeline: Timeline) -> list[tuple[str, str, str, str]]:
    """The loss and its line, which are left blank where they repeat, the network and the fate."""
    table = []
    for index, flow in enumerate(timeline.flows):
        is_repeat = index and timeline.flows[index - 1].place is flow.place
        loss = ("", "") if is_repeat else (flow.loss, str(flow.place or "unknown"))
        table.append((*loss, flow.network, _fate(flow)))
    return table


def is_worth_showing(timeline: Timeline) -> bool:
    """Beside a finding, only if the run got far enough to train several networks."""
    trained = {flow.network for flow in timeline.flows if flow.applied}
    return len(trained) > 1 if timeline.findings else bool(timeline.flows)


def as_text(timeline: Timeline) -> str:
    if not is_worth_showing(timeline):
        return ""
    table = rows(timeline)
    shown, rest = table[:_ROWS_AS_TEXT], len(table) - _ROWS_AS_TEXT
    losses, lines, networks, _ = (max(map(len, column)) for column in zip(*shown, strict=True))
    text = [
        f"  {loss:{losses}}  {line:{lines}}  → {network:{networks}}  {fate}"
        for loss, line, network, fate in shown
    ]
    more = [f"  and {counted(rest, 'more row')}"] if rest > 0 else []
    return "\n".join((f"{TITLE}:", *text, *more))


def _fate(flow: Flow) -> str:
    fates = {
        f"applied by {' and '.join(flow.appliers)}": flow.applied,
        "thrown away": flow.thrown_away,
        "read by the program": flow.read,
        "left in .grad": flow.reached - flow.applied - flow.thrown_away - flow.read,
    }
    return ", ".join(f"{fate} ({calls:,})" for fate, calls in fates.items() if calls > 0)
