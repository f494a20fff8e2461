"""The events of training that rules hear in every round, also in one that is only noted.

They speak of parameters, losses and optimizers, which last for the whole run, rather than of one
round's graph. No trace keeps them. Where a healthy loop repeats itself, one event stands for
`times` like it.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from graphlab.trace.events import Cut
from graphlab.trace.graph import Node, Shape
from graphlab.trace.places import Moment, Place
from graphlab.trace.slopes import Slope


@dataclass(slots=True, eq=False)
class Parameter:
    """A leaf tensor that takes a gradient. Its node has its name and shape."""

    node: Node
    is_weight: bool  # an `nn.Parameter`, or in an optimizer; the others may be mere inputs
    made: Place | None = None
    made_time: float = math.inf
    is_wrapped: bool = False  # it was made from a computed tensor, whose history it dropped
    optimizers: tuple[Optimizer, ...] = ()
    was_fed: bool = False  # some backward has added to its `.grad`
    was_read: bool = False  # the program has taken its gradient, from `.grad` or from `grad()`
    was_supplied: bool = False  # the program has put values of its own in `.grad`
    was_updated: bool = False  # by any means. Up to date when the run ends
    was_back_from_eval: bool = False  # in a model that minds, and that returned to train mode
    last_update_by_hand: Moment | None = None
    initialised: Place | None = None  # the last line to write to it before its first step
    first_use: float = math.inf  # the sequence number of the first node that took it

    @property
    def is_matrix(self) -> bool:
        """As a layer's weight is, and its bias is not."""
        return len(self.node.shape or ()) > 1


Parameters = frozenset[Parameter]


@dataclass(slots=True, eq=False)
class Schedule:
    """A learning rate scheduler."""

    name: str | None
    built: Place | None
    was_stepped: bool = False


@dataclass(slots=True, eq=False)
class Optimizer:
    kind: str  # its class
    name: str | None = None
    built: Place | None = None
    built_time: int = 0
    parameters: Parameters = frozenset()
    is_in_use: bool = True  # it was built, stepped or zeroed while the recording ran
    is_torchs: bool = False  # so its step takes nothing but `.grad`
    steps: int = 0  # in any recording; a rule has its own recording's in `counts`
    last_step: StepTaken | None = None
    schedule: Schedule | None = None
    steps_a_replica: bool = False  # whose averaging is left to DDP
    rate: float | None = None  # the greatest of its learning rates, when they were last looked at
    # A scaler's latest "unscale_" for it, and the latest "step" that the scaler skipped.
    scaler_calls: dict[str, Moment] = field(default_factory=dict)


class Term(NamedTuple):
    """One of the summands of a loss."""

    reaches: Parameters
    runs_a_layer: bool  # on data, which a penalty on the weights alone does not
    # Each pair is a layer's parameters, and those that the gradient passes through it to reach.
    passes: tuple[tuple[Parameters, Parameters], ...]
    # Each pair is what lies behind a difference of single numbers, and behind what that multiplies.
    weighs: tuple[tuple[Parameters, Parameters], ...]


@dataclass(slots=True, eq=False)
class Paths:
    """How a loss leads to parameters. Backward calls with the same line and reach share one."""

    terms: tuple[Term, ...]
    cuts: tuple[tuple[Cut, Parameters], ...]  # each with the parameters that it keeps out of reach
    in_eval_mode: Parameters
    # Like the cuts, for parameters that it reaches only through `round` or `sign`, with slope 0.
    flats: tuple[tuple[Cut, Parameters], ...]
    # Earlier losses on the same forward that pull the network's output the other way.
    rivals: list[Paths] = field(default_factory=list)


@dataclass(slots=True, eq=False)
class CutTerm:
    """A summand that a cut keeps from weights which the rest of its loss reaches."""

    cut: Cut
    joined: Node  # the sum that it goes into
    behind: Parameters  # the weights that it was computed from, and does not reach
    reaches: Parameters  # none if it has no graph
    # The single numbers that were cut. One that gets a backward is here for show, or as a baseline.
    originals: tuple[Node, ...] = ()
    is_lone_sample: bool = False  # it came from `sample()`, and no other term stands in for that
    was_joined_later: bool = False  # as when a warm-up ends


@dataclass(slots=True, eq=False)
class Squashing:
    """Probabilities went into a loss that expects logits, or their logarithms."""

    first: Node  # the softmax or the sigmoid
    second: Node  # where the loss takes them
    expects: str  # "softmax" or "sigmoid" if the loss applies one; "log" or "kl" if it takes logs


@dataclass(slots=True, eq=False)
class Broadcast(Moment):
    """A column met a row, and the loss is a plain total over all of the pairs."""

    shapes: tuple[Shape, Shape]


Slip = CutTerm | Squashing | Broadcast  # what looks wrong in the way a loss is put together


@dataclass(slots=True, eq=False)
class Loss:
    """What one line, reached by the same calls, runs backward time after time."""

    place: Place | None
    name: str | None = None  # as that line has it
    is_hooked: bool = False  # hooks on layers or activations are handed its gradient on the way
    is_handled: bool = False  # the program retains its graph, or touches its `.grad` before a step
    is_scaled: bool = False  # by a `GradScaler`, at some time
    checked_at: int = 0  # when its gradients were last checked for NaN and infinity
    slips: dict[object, Slip] = field(default_factory=dict)  # the first at each line


@dataclass(slots=True, eq=False)
class BackwardRan(Moment):
    """A call of `backward` ended, or the program has put to use what a call of `grad` returned.

    From `waiting` on, its fields change as the program goes on. Steps that its hooks take are told
    before it.
    """

    loss: Loss
    paths: Paths | None  # None for a loss whose reach keeps changing
    fed: Parameters  # whose `.grad` it added to
    waiting: Parameters  # where its gradient has been neither applied nor cleared
    was_applied: bool = False  # to any parameter
    was_read: bool = False  # by the program's own code, or inside a step
    was_replaced: bool = False  # by what the program computed from it
    was_measured: bool = False  # by clipping, whose result may make the program skip the step
    is_routine: bool = False  # all that it fed had been updated before
    times: int = 1


class Share(NamedTuple):
    """What a backward left in some parameters' `.grad`."""

    backward: BackwardRan
    parameters: Parameters
    calls: int  # a long row of like calls is told as one


@dataclass(slots=True, eq=False)
class StepTaken(Moment):
    """An optimizer's step or, with no optimizer, an update that the program wrote out by hand."""

    optimizer: Optimizer | None
    applied: Parameters  # those that had a gradient
    shares: tuple[Share, ...]  # what it is the first step to apply
    idle: Parameters = frozenset()  # unfrozen, and without a gradient since the last step
    wiped: tuple[GradientsCleared, ...] = ()  # what left the other ones without a gradient
    again: Parameters = frozenset()  # whose gradient a step had applied already
    earlier: Moment | None = None  # that step
    is_in_a_hook: bool = False  # during a backward
    continues: bool = False  # it is a further line of the update by hand before it, and no new step
    times: int = 1


@dataclass(slots=True, eq=False)
class EmptyGradientRead(Moment):
    """The program took the `.grad` of a tensor that is no leaf, and got None."""

    node: Node | None


@dataclass(slots=True, eq=False)
class GradientsCleared(Moment):
    """Gradients were dropped, zeroed or replaced. Its place is None if that was not observed."""

    parameters: Parameters
    shares: tuple[Share, ...]  # what no step had applied
    times: int = 1


@dataclass(slots=True, eq=False)
class Figures:
    """What one step did to one parameter. The sizes are norms; what was not measured is None."""

    parameter: Parameter
    size: int
    rate: float | None  # its group's learning rate
    gradient: float | None = None
    nonzero: int = 0  # of the gradient's elements
    weights: float = 0.0  # before the step, and measured if `change` is
    change: float | None = None
    drift: float = 0.0  # its change between the last measured step and this one, by any means
    survived: float | None = None  # in 16 bits, the share of weights with a gradient that changed


class Choke(NamedTuple):
    """A node that passed on little or nothing of the gradient that it was given."""

    kind: str  # "Relu"
    node: Node | None
    passed: float  # the greatest element that left it, over the greatest that came in
    starved: Parameters  # those of the starved parameters that lie behind it
    is_term: bool  # its result is a term of the loss, as a hinge's is
    is_softmax_of_one: bool


class Descent(NamedTuple):
    """How the gradient fared in one backward, on its way to parameters that get next to none."""

    loss: float | None  # without its sign
    chokes: tuple[Choke, ...]  # from the loss backwards


@dataclass(slots=True, eq=False)
class StepMeasured(Moment):
    """One of the steps that are sampled. From a device it is told a little late."""

    optimizer: Optimizer | None
    step: int = 0  # of its optimizer, from 1 in the recording that is being told
    figures: tuple[Figures, ...] = ()  # of the parameters that are not frozen
    starved: Parameters = frozenset()
    descent: Descent | None = None
    is_skipped: bool = False  # by GradScaler
    scale: float | None = None  # GradScaler's, where it is known


@dataclass(slots=True, eq=False)
class ClippedInVain(Moment):
    """This clipping met no new gradient, and the next step applied one that nothing had clipped."""

    parameters: Parameters
    met_old: bool  # it met a gradient that a step had applied, rather than none
    backward: BackwardRan
    step: StepTaken


@dataclass(slots=True, eq=False)
class ScaledGradientUsed(Moment):
    """This "clip" or "step" met scaled gradients. Steps are told only in rounds that are copied."""

    backward: BackwardRan
    parameters: Parameters
    optimizer: Optimizer
    scale: float
    threshold: float | None = None  # None if it was no plain number
    unscaled: Moment | None = None  # when the scaler came to them after all


class Extremes(NamedTuple):
    """The least and the greatest value of a tensor. Both are NaN if any value is."""

    low: float
    high: float
    size: int


@dataclass(slots=True, eq=False)
class Birth(Moment):
    """The earliest sign of a NaN or an infinity."""

    # "forward" or "backward": this call made it from sound inputs. "data" or "weight": it was in a
    # tensor that this call took. "seen": it had been made by the time of this call.
    how: str
    value: Extremes
    inputs: tuple[Extremes, ...] = ()
    name: str | None = None  # the variable that held it
    parameter: Parameter | None = None


@dataclass(slots=True, eq=False)
class FinitenessChanged(Moment):
    """A backward met a NaN or an infinity, or is the first of its loss to meet none again."""

    loss: Loss
    steps_by_hand: int = 0  # before it
    fed: tuple[Parameter, ...] = ()
    value: float | None = None  # the loss's, if that is not finite
    spoiled: tuple[Parameter, ...] = ()  # whose gradients are not finite
    birth: Birth | None = None
    may_be_scaled: bool = False  # as by GradScaler, under which gradients overflow on purpose


@dataclass(slots=True, eq=False)
class GraphsPiled(Moment):
    """Graphs of one loss have outlived several steps. The last two fields change later."""

    loss: Loss | None  # None if they had no backward. The place is then where each one begins
    holder: str | None  # the variable that leads to them
    keeping: Place | None  # the line that adds each one to it
    is_chain: bool  # one tensor's history has them all, rather than a container's items
    nodes: int  # in each graph
    nbytes: int  # of the tensors that each one keeps
    most: int  # how many were alive at once
    is_harmless: bool = False  # a later backward needed them, or old ones give way to new


@dataclass(slots=True, eq=False)
class LeftInEval(Moment):
    """A backward reached a model that this call had left in eval mode. Its counts change later."""

    backward: BackwardRan
    parameters: Parameters
    layers: tuple[str, ...]  # the classes of those that behave otherwise in eval mode
    steps: int = 0
    is_deliberate: bool = False  # it may be meant to be trained in eval mode from the start


@dataclass(slots=True, eq=False)
class WentRoundWrapper(Moment):
    """A step trained a DDP replica that this line called directly. `steps` changes later."""

    wrapper: str
    step: StepTaken
    steps: int = 0


@dataclass(slots=True, eq=False)
class Audited:
    """The audit of one backward call. Only a recording that asked for it is told."""

    rows: list[Slope]


@dataclass(slots=True, eq=False)
class RunEnded:
    """The recording stopped, or a notebook's cell did. Reports replace those made at the last."""


Repeatable = BackwardRan | StepTaken | GradientsCleared
LightEvent = (
    Repeatable
    | EmptyGradientRead
    | StepMeasured
    | ClippedInVain
    | ScaledGradientUsed
    | FinitenessChanged
    | GraphsPiled
    | LeftInEval
    | WentRoundWrapper
    | Audited
    | RunEnded
)
