"""A saved tensor was written to, torch did not notice, and a backward read the new values."""

from __future__ import annotations

from graphlab.remedies import choice, compiled, in_place
from graphlab.remedies.phrases import Advice, saved_place, where
from graphlab.remedies.situation import Situation
from graphlab.rules.shared.overwritten import (
    WITHOUT_THE_FLAG,
    by_write,
    saved_beat,
    spoiled_with,
    tensor_of,
)
from graphlab.rules.shared.phrases import operation, subject
from graphlab.rules.shared.rule import Rule
from graphlab.trace.events import Backward, Event, Use
from graphlab.trace.findings import Beat, Finding


class SilentOverwrite(Rule):
    kind = "silent-overwrite"
    sign = "Nothing"
    blames = "The write that changed the bytes"

    def on_recorded_backward(self, event: Backward) -> None:
        for group in by_write(event.silent_reads):
            finding = _silent(group, event)
            if self.report(finding) is finding:  # a repeat is only counted
                _advice(group, event, self.timeline.events).give(finding)


def _silent(group: list[Use], event: Backward) -> Finding:
    use = group[0]
    change, tensor = use.saved.change, tensor_of(use)
    assert change is not None
    write = change.write
    notes = ["Torch raised no error, and the gradient may be wrong.", *spoiled_with(group, tensor)]
    if write:
        how = "no version bump"
        if use.saved.packed:
            hider = "the checkpoint" if use.saved.origin else "hooks"
            how = f"{hider} hid it from the version check"
        by = "the compiled backward" if write.via == "kernel" else operation(write.action)
        changed = Beat("changed", write.place, write.time, f"{how}, by {by}")
    else:
        changed = Beat("changed", None, None, "no version bump; the write was not observed")
        notes.append(f"The write lies between {where(saved_place(use))} and {where(event.place)}.")
    unnamed = f"The compiled buffer {use.saved.slot}" if use.node.region else "A saved tensor"
    return Finding(
        SilentOverwrite.kind,
        tensor,
        saved_place(use),
        write.place if write else None,
        None,
        f"{subject(tensor, unnamed)} was overwritten, and backward then used the new values.",
        tuple(notes),
        (saved_beat(use), changed, Beat("needed", event.place, event.time, "read the new values")),
        raised=False,
        time=event.time,
        node=use.node,
        uses=tuple(group),
    )


def _advice(group: list[Use], event: Backward, events: list[Event]) -> Advice:
    use = group[0]
    write = use.saved.change.write if use.saved.change else None
    saved_at = where(saved_place(use), "the line that uses it")
    if write is None:
        advice = (
            "Its memory is shared with code that torch cannot see, such as a NumPy array."
            f" Give {saved_at} a copy (torch.tensor(array), or .clone()), or write to the array"
            " only after the backward."
        )
        return Advice([in_place.read_clone(group, advice)])
    if write.via == "kernel":
        return Advice(
            compiled.donation_off(use.node, event, events),
            "Turning donated_buffer off removed torch's check, but this kernel was compiled or"
            " cached with donation and still reuses its buffers.",
            WITHOUT_THE_FLAG,
            "If you do turn the flag off, do it before anything is compiled, in a new process,"
            " with a new torch.compiler.config.cache_key_tag to keep the cached kernels out.",
        )
    if write.via == "statistics":
        advice = (
            f"The eval-mode call at {saved_at} needs the running statistics that the train-mode"
            f" call at {where(write.place)} updates. Run it on clones of them, with"
            " torch.func.functional_call, or make the train-mode call first."
        )
        return Advice([in_place.call_on_clones(use, "buffers", advice)])
    if write.via == "collective":
        return Advice(
            (),
            f"{write.action} writes its result into the tensor, and autograd knows nothing of it."
            f" If the result is for logging, pass a .detach().clone() at {where(write.place)}."
            " If gradients should flow through it, use a functional collective, which returns a"
            " new tensor.",
        )
    route = {"data": ".data", "optimizer": "This optimizer"}.get(write.via, "This write")
    if use.saved.packed:
        route = "Checkpointing" if use.saved.origin else "The saved-tensor hook"
    caution = f"{route} hides the change from torch's check; it does not make it safe."
    if not (write.place and event.place):
        return Advice((), f"{caution} Use a .clone() of the old values at {saved_at}.")
    situation = Situation(use.node, write, event, events)
    return choice.advice_for_write(group, situation).with_caution(caution)
