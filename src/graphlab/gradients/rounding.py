"""Tell rounding from a mistake, in a gradient whose relative error is above the tolerance.

A gradient can be all rounding error: that of a bias before BatchNorm, or any at a minimum. It can
also be small and wrong. Its size does not say which, so both functions are run again with their
last bits disturbed. Rounding error then comes out differently, and a mistake stays as it was.
"""

from __future__ import annotations

import io
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from typing import Any, NamedTuple

import torch
from torch import Tensor

from graphlab.errors import GraphlabError
from graphlab.gradients.distance import Sums, over_calls
from graphlab.gradients.runs import Parameter, Run
from graphlab.recorder.torch_internals import autograd

_MAX_RERUNS = 3
_MARGIN = 4  # a difference this many times what the disturbance moves still counts as rounding
_HOPELESS = 1000  # and for one this many times, no further rerun is tried
_LARGE = 64
_MAX_CHANCES = 16
_ARITHMETIC = {
    *("add", "sub", "rsub", "mul", "div", "pow", "sum", "mean", "mse_loss", "_log_softmax"),
    *("mm", "addmm", "bmm", "baddbmm", "mv", "addmv", "dot", "convolution", "embedding"),
}
# A long sum of like terms errs the same way whatever their last bits are. These operations are
# linear in their first operand, so scaling it up and the result down changes only their rounding.
_LONG_SUMS = {
    *("sum", "mean", "mm", "convolution_backward", "embedding_dense_backward"),
    *(f"native_{kind}_norm_backward" for kind in ("batch", "layer", "group")),
}
_FULL_TYPES = (torch.float32, torch.float64)  # Half-precision sums are kept in float32.


# Both runs once more, with the `disturbance` of their settings.
Rerun = Callable[[tuple[int, int]], list[Run]]


class Precision(NamedTuple):
    """What to expect of a type. The last two are shares of the whole network's size."""

    tolerance: float  # of a gradient's relative error
    usual_rounding: float  # assumed where the functions cannot be run again
    most_rounding: float  # anything larger is a mistake, with no need to run them again


DOUBLE = Precision(1e-6, 1e-12, 1e-7)
_SINGLE = Precision(1e-4, 1e-5, 3e-3)
_HALF = Precision(5e-2, 5e-3, 0.25)


def precision_of(parameters: Iterable[Parameter | None]) -> Precision:
    """That of the least precise one."""
    epsilon = max((each.epsilon for each in parameters if each), default=0.0)
    return DOUBLE if epsilon < 1e-10 else _SINGLE if epsilon < 1e-5 else _HALF


class Judge:
    """Says whether two gradients of one parameter agree. With no `rerun`, rounding is estimated."""

    def __init__(
        self,
        runs: list[Run],
        rerun: Rerun | None = None,
        tolerance: float | None = None,
        allows_shared_nan: bool = False,
    ) -> None:
        self._reruns = None if rerun is None else _Reruns(runs, rerun)
        self._tolerance, self.allows_shared_nan = tolerance, allows_shared_nan
        # A float32 gradient may have passed through a half-precision network.
        self._coarsest = precision_of(each for run in runs for each in run.parameters)
        self.loosest = self._coarsest.tolerance if tolerance is None else tolerance

    def agrees(
        self,
        row: Sequence[Parameter | None],
        step: int,
        sums: Sums,
        gradient: float,
        weights: float,
    ) -> bool:
        """`gradient` is the length of the network's largest so far, `weights` of its weights."""
        if sums.difference == 0:
            return True
        precision, sides = precision_of(row), list(filter(None, row))
        tolerance = precision.tolerance if self._tolerance is None else self._tolerance
        if sums.error <= tolerance or not tolerance or len(sides) < 2:
            return sums.error <= tolerance
        # A stricter tolerance than the type's own allows less rounding too.
        difference = sums.distance / min(1.0, tolerance / precision.tolerance)
        if difference <= DOUBLE.usual_rounding * gradient:
            return True
        if difference > self._coarsest.most_rounding * max(gradient, weights):
            return False
        is_usual = difference <= precision.usual_rounding * gradient
        if self._reruns is None:
            return is_usual
        # Among many steps that are all rounding, one would pass the margin by chance.
        chances = min(step + 1, _MAX_CHANCES) if is_usual else 1
        seen = self._reruns.is_rounding(sides, step, difference / chances)
        return is_usual if seen is None else seen


class _Reruns:
    """Further runs of the candidate and the reference, made only when they are asked for."""

    def __init__(self, first: list[Run], rerun: Rerun) -> None:
        self._first = [consumed for run in first for consumed in run.parameters]
        self._run_both = rerun
        self._twins: dict[tuple[int, int], dict[Parameter, Parameter]] = {}

    def is_rounding(self, sides: list[Parameter], step: int, difference: float) -> bool | None:
        """Whether rounding moves these gradients that far. None if the reruns cannot tell."""
        for seed in range(_MAX_RERUNS):
            if (moved := self._moved(sides, step, units=1, seed=seed)) is None:
                return None
            if difference <= _MARGIN * moved:
                return self._confirm(sides, step, difference, moved)
            if difference > _HOPELESS * moved > 0:
                break
        return False

    def _confirm(
        self, sides: list[Parameter], step: int, difference: float, moved: float
    ) -> bool | None:
        """Make sure that it was the disturbance that moved the gradients."""
        undisturbed = self._moved(sides, step, units=0)
        if undisturbed is not None and undisturbed <= moved / 10:
            return True
        # They move on their own. If new data do that, a much larger disturbance adds nothing.
        moved = self._moved(sides, step, units=_LARGE) or 0.0
        return difference <= _MARGIN * moved / _LARGE or None

    def _moved(self, sides: list[Parameter], step: int, units: int, seed: int = 0) -> float | None:
        """How far the gradients move with operands off by up to ``units`` in their last place."""
        if (units, seed) not in self._twins:
            self._twins[units, seed] = self._rerun(units, seed)
        if not (twins := self._twins[units, seed]):
            return None
        return sum(over_calls(side.calls(step), twins[side].calls(step)).distance for side in sides)

    def _rerun(self, units: int, seed: int) -> dict[Parameter, Parameter]:
        """Each parameter's twin in a new run, or nothing if that run went differently."""
        try:
            with redirect_stdout(io.StringIO()), warnings.catch_warnings():
                warnings.simplefilter("ignore")  # The first run has said it all.
                runs = self._run_both((units, seed))
        except GraphlabError:
            return {}
        twins = [consumed for run in runs if run.error is None for consumed in run.parameters]
        if [twin.shape for twin in twins] != [consumed.shape for consumed in self._first]:
            return {}
        return dict(zip(self._first, twins, strict=True))


@contextmanager
def disturbed(units: int, seed: int) -> Iterator[None]:
    # Compiled code would hide its operations from the mode.
    with torch.compiler.set_stance("force_eager"), _Disturb(units, seed):
        yield


class _Disturb(autograd.DispatchMode):
    """Makes arithmetic round differently, and leaves its operands and the random state alone."""

    def __init__(self, units: int, seed: int) -> None:
        super().__init__()
        self._units = units
        self._generator = torch.Generator().manual_seed(seed)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = func.__name__.partition(".")[0], kwargs or {}
        with autograd.functions_disabled():
            if name in _ARITHMETIC:
                args = [self._disturbed(argument) for argument in args]
            is_long_sum = name in _LONG_SUMS and args[0].dtype in _FULL_TYPES
            if not is_long_sum or kwargs.get("dtype") not in (None, *_FULL_TYPES):
                return func(*args, **kwargs)
            factor = 1 + torch.rand((), generator=self._generator, device="cpu").item()
            result = func(args[0] * factor, *args[1:], **kwargs)
            for part in result if isinstance(result, tuple) else (result,):
                if part is not None:
                    part /= factor
            return result

    def _disturbed(self, value: Any) -> Any:
        if not isinstance(value, Tensor) or not value.requires_grad:
            return value
        if value.layout != torch.strided or value.is_nested:
            return value
        draws = torch.rand(value.shape, generator=self._generator, device="cpu") * 2 - 1
        shift = value * draws.to(value) * torch.finfo(value.dtype).eps * self._units
        return value + shift.nan_to_num(0, 0, 0)  # A mask of -inf stays as it is.
