"""A rising function of each feature, which sets how far apart its values are for a kernel."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.sparse as sp

from mercer._points.validation import to_dense
from mercer._runtime.types import Floats, Index, Matrix


def locate(knots: Floats, values: Floats) -> tuple[Index, Floats]:
    """Return each value's piece between knots, and how far along that it is. The end pieces go on for ever."""
    pieces = np.searchsorted(knots[1:-1], values, "right")
    return pieces, (values - knots[pieces]) / np.diff(knots)[pieces]


@dataclass
class Warp:
    """The features `curved` go through piecewise linear functions. The others are multiplied by their `factors`.

    The result has the curved features first, and lacks those whose factor is 0, as that of a curved one is.
    """

    factors: Floats
    curved: Index
    knots: list[Floats]
    heights: list[Floats]

    @property
    def width(self) -> int:
        """The number of features that come out."""
        return len(self.curved) + int(np.count_nonzero(self.factors))

    def __call__(self, X: Matrix) -> Matrix:
        curves, straight = to_dense(X[:, self.curved]).astype(float, order="F"), np.flatnonzero(self.factors)
        for values, knots, heights in zip(curves.T, self.knots, self.heights, strict=True):
            pieces, along = locate(knots, values)
            values[:] = heights[pieces] + along * np.diff(heights)[pieces]
        if sp.issparse(X):
            return sp.hstack([sp.csr_array(curves), sp.csr_array(X[:, straight] * self.factors[straight])], "csr")
        return np.hstack([curves, X[:, straight] * self.factors[straight]])

    def scaled(self, factor: float) -> Self:
        """Return the warp that puts all rows this many times as far apart."""
        return type(self)(factor * self.factors, self.curved, self.knots, [factor * each for each in self.heights])

    def carried(self, sources: Index, columns: Index) -> Self:
        """Return the warp of other features, given the present place of each, or -1, and the column of each.

        A new category or word counts as much as those of its column do on average.
        """
        is_old = sources >= 0
        factors = np.where(is_old, self.factors[sources], 0.0)
        usual = np.bincount(columns, factors) / np.maximum(np.bincount(columns, is_old), 1)
        places = np.zeros(len(self.factors), np.intp)
        places[sources[is_old]] = np.flatnonzero(is_old)
        return type(self)(np.where(is_old, factors, usual[columns]), places[self.curved], self.knots, self.heights)
