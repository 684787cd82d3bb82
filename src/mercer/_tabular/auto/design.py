"""What the search has chosen, from which a blend is fitted on any rows."""

import time
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from mercer._estimators.search.folds import Dataset
from mercer._runtime.types import Array, Floats, Index
from mercer._runtime.warn import warn
from mercer._tabular.auto.blend import Blend
from mercer._tabular.auto.members import Fit, Member, side_by_side
from mercer._tabular.auto.power import Power
from mercer.rkhs import Function


def indicators(y: Array, classes: Array) -> Floats:
    """Return a column for each class, or of two for the second."""
    return (y[:, None] == classes[1 if len(classes) == 2 else 0 :]).astype(float)


@dataclass(frozen=True)
class Design:
    """Members with their `factors`, and the rest of a `Blend`. The fit of each member may take about `seconds`."""

    members: list[Member]
    factors: Floats
    offsets: Floats
    seconds: float
    power: Power | None = None
    classes: Array | None = None
    leanings: Floats | None = None

    def carried(self, sources: Index, columns: Index) -> Self:
        """Return the design for other features. See `Warp.carried`."""
        return replace(self, members=[replace(each, warp=each.warp.carried(sources, columns)) for each in self.members])

    def fit(self, data: Dataset, deadline: float) -> tuple[Blend, list[Fit]]:
        """Return the blend, and its members' fits."""
        power = self.power and self.power.covering(data.y)
        if power:
            targets = power(np.maximum(data.y, self._least(power)))[:, None]
        else:
            targets = indicators(data.y, np.asarray(self.classes))
        # On a slow or busy machine, less time is left than was planned.
        seconds = min(self.seconds, max(deadline - time.monotonic(), 0) / len(self.members))
        arguments = data.X, targets, data.weight / data.weight.mean(), seconds, deadline
        fits = side_by_side([partial(member.fit, *arguments) for member in self.members])
        if not all(fit.is_whole and (seconds == self.seconds or not fit.landmarks) for fit in fits):
            warn("A member of the blend was cut short, to keep to the time. A larger --max-time may do better.")
        functions: dict[str, Function] = {}
        warps, intercept = {member.family: member.warp for member in self.members}, self.offsets
        for member, factor, fit in zip(self.members, self.factors.tolist(), fits, strict=True):
            function, intercept = factor * fit.function, intercept + factor * fit.intercept
            functions[member.family] = function + functions[member.family] if member.family in functions else function
        return Blend([*warps.values()], [*functions.values()], intercept, power, self.classes, self.leanings), fits

    @staticmethod
    def _least(power: Power) -> float:
        """Return the floor of targets that the search has not seen, which a root or a logarithm may not reach."""
        return -np.inf if power.exponent == 1 else float(replace(power, factor=1.0).inverse(np.array(-10.0)))
