"""The cells of a search: the user's grid, or one that follows the data and the scores."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from mercer._points.statistics import spread_out
from mercer._points.validation import take_rows
from mercer._runtime.types import Floats
from mercer.kernels._gradient import squared_distances

Candidate = dict[str, float]
_STEP = 4.0
#: How many times an axis may grow past its first ends.
_WIDENINGS = 4


def typical_gamma(X: Any, weight: Floats) -> float:
    """Return one over the median squared distance between distinct rows."""
    rows = np.flatnonzero(weight)
    sample = take_rows(X, rows[spread_out(len(rows), 300)])
    distances = squared_distances(sample, sample)
    return 1 / float(np.median(distances[distances > 0])) if distances.any() else 1.0


class Grid:
    """Axes by name. A `centre` starts an automatic axis, at these powers of 4 times it."""

    def __init__(self) -> None:
        self.axes: dict[str, list[float]] = {}
        self.automatic: list[str] = []

    def add(self, name: str, given: Any, centre: float, powers: range) -> None:
        """Add the user's values, or an automatic axis if there are none."""
        self.axes[name] = [centre * _STEP**power for power in powers] if given is None else list(given)
        self.automatic += [name] * (given is None)

    def batches(self, best: Candidate) -> Iterator[list[Candidate]]:
        """Yield cells to try. The caller keeps `best` up to date in between."""
        yield _product(self.axes)
        for _ in range(_WIDENINGS):
            near, grown = {name: [value] for name, value in best.items()}, False
            for name in self.automatic:
                values = self.axes[name]
                near[name] = [best[name] / _STEP, best[name], best[name] * _STEP]
                grown |= best[name] in (values[0], values[-1])
                self.axes[name] = sorted({*values, *near[name]})
            if not grown:
                break
            yield _product(near)
        if self.automatic:
            yield _product({name: [v / 2, v, v * 2] if name in self.automatic else [v] for name, v in best.items()})


def _product(axes: dict[str, list[float]]) -> list[Candidate]:
    """List cells in `GridSearchCV`'s order."""
    names = sorted(axes)
    return [dict(zip(names, values, strict=True)) for values in itertools.product(*(axes[name] for name in names))]
