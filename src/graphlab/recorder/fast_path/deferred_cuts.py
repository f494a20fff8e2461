"""What a cut leaves behind, in a round whose graph is not being copied.

A cut's sources say which leaves it keeps a gradient from. Take `loss.item()`: in a noted round
`loss` has no record. But the loss that the same line read in a copied round leads to the same
leaves, so that record is the *model* for a placeholder.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from graphlab.recorder.fast_path.notes import Dropped, Note, note_of
from graphlab.recorder.source.sites import Site
from graphlab.recorder.state.nodes import TAG
from graphlab.recorder.torch_internals.autograd import AutogradNode, sequence_of
from graphlab.trace.graph import Module, Node
from graphlab.trace.places import Moment, Place

_MAX_WAITING = 10_000
_MAX_LINES = 512


class DeferredCuts:
    def __init__(self) -> None:
        # For each line that cuts, the node that it last cut from each module's or line's result.
        self._models: dict[Site, dict[tuple[int, str | None], Node]] = {}
        self._waiting: list[tuple[set[Node], Node, Node]] = []  # sources, placeholder, model

    def learn(self, site: Site, node: Node) -> None:
        if len(self._models) >= _MAX_LINES:
            self._models.clear()
        self._models.setdefault(site, {})[_maker(node.place, node.module)] = node

    def defer(self, site: Site, fn: AutogradNode, notes: Sequence[Note], into: set[Node]) -> bool:
        """Put a placeholder for `fn` among a cut's sources, if copied rounds made this cut too."""
        models = self._models.get(site)
        if not models or len(self._waiting) >= _MAX_WAITING:
            return False
        sequence, tag = sequence_of(fn), fn.metadata.get(TAG)
        note = note_of(tag.notes if type(tag) is Dropped else notes, sequence)
        model = models.get(_maker(note.site.place, note.module)) if note else None
        if model is None:
            return False
        if tag is not None:  # its backward is over
            into.add(model)
            return True
        placeholder = Node(model.kind, sequence, 0, None, parents=(model,))
        into.add(placeholder)
        self._waiting.append((into, placeholder, model))
        return True

    def end_round(self, backward: Moment, notes: Sequence[Note]) -> None:
        """A noted backward has ended as the copied ones did. `notes` are still needed."""
        waiting, self._waiting = self._waiting, []
        for entry in waiting:
            _, placeholder, model = entry
            placeholder.first_run = model.first_run and backward
            if notes and placeholder.sequence >= notes[0].low:
                self._waiting.append(entry)

    def resolve(self, copied: Iterable[Node]) -> None:
        """The round has been copied after all. A placeholder whose node has died stays."""
        real = {node.sequence: node for node in copied}
        while self._waiting:
            sources, placeholder, _ = self._waiting.pop()
            if placeholder in sources and placeholder.sequence in real:
                sources.remove(placeholder)
                sources.add(real[placeholder.sequence])


def _maker(place: Place | None, module: Module | None) -> tuple[int, str | None]:
    """By the module's name, since `nn.ReLU()(x)` makes a new module each time."""
    return id(place), module.path if module else None
