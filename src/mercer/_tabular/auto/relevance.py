"""Learn how much each column matters, and where along its range, by lowering a leave-one-out error.

Kernel ridge regression on a batch of rows has the leave-one-out residuals a_i / P_ii, where P is the inverse of the
kernel matrix plus the ridge, and a = Py. Their derivatives follow Sundararajan and Keerthi (2001), "Predictive
approaches for choosing hyperparameters in Gaussian processes". Adam then moves the logarithm of the rise of each piece
of a `Warp`. That is a sum of terms for the table, the column, the feature and the piece, each with a normal prior, so
that a detail departs from its column only on evidence.
"""

import time
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from mercer._points.validation import to_dense
from mercer._runtime.threads import check_cancelled
from mercer._runtime.types import Floats, Index, Matrix
from mercer._solvers.spectral.dense import cholesky, invert
from mercer._tabular.auto.warp import Warp, locate
from mercer._tabular.encoders import MOST_CATEGORIES
from mercer.kernels import Kernel, Laplacian, Matern

BATCH_ROWS, STEPS = 400, 60
#: The pieces of a curve, by quantiles of the rows. Three quantiles of the distinct values add knots in the tails.
_PIECES, _TAILS = 8, (0.02, 0.5, 0.98)
#: Every other batch is the nearest rows among this many, since a fit of all rows sees finer detail than a sample does.
_POOL = 12 * BATCH_ROWS
#: The kernel's constant term, which stands for the intercept; and the ridge at first, and at least.
_CONSTANT, _FIRST_RIDGE, _LEAST_RIDGE = 0.3, 0.1, 1e-5
#: For the table, a column, a feature, a piece and the ridge: the prior's standard deviation, and Adam's first step.
_SPREADS, _RATES = np.array([3, 1, 0.4, 0.3, 3]), 0.15 * np.array([0.7, 1, 0.5, 0.5, 1.5])
_MOMENTUM, _MEMORY = 0.7, 0.95


@dataclass(frozen=True)
class Family:
    """A kernel at unit scale, and how its warp starts.

    Attributes
    ----------
    power : int
        Of the differences that its distance sums. Only squares suit the many small values of free text.
    typical : float
        The mean of that sum at the start.
    ranks : float
        How far a curve starts from the standardised values, towards their ranks.
    """

    kernel: Kernel
    power: int
    typical: float
    ranks: float


#: Like trees, the first is nearly additive and follows steps. The second is smooth, and follows slopes at any angle.
FAMILIES = {"Laplacian": Family(Laplacian(), 1, 1.0, 0.5), "Matern": Family(Matern(nu=1.5), 2, 1.0, 0.2)}


class _Pieces:
    """The pieces of the features of some rows. A wide column, such as free text, has one piece for all its features."""

    def __init__(self, X: Matrix, columns: Index, family: Family) -> None:
        widths = np.bincount(columns)
        self.n_features, self.narrow = len(columns), np.flatnonzero(widths[columns] <= MOST_CATEGORIES)
        wide = np.flatnonzero((widths > MOST_CATEGORIES) & (family.power == 2))
        self.wide = [np.flatnonzero(columns == column) for column in wide]
        self._blocks = [sp.csr_array(X[:, features]) for features in self.wide]
        self._along = to_dense(X[:, self.narrow]).astype(float, order="F")
        self._pieces = np.zeros(self._along.shape, np.int32, order="F")
        self.knots: dict[int, Floats] = {}
        rises = []
        for place, values in enumerate(self._along.T):
            width = widths[columns[self.narrow[place]]]
            if width > 2 or len(distinct := np.unique(values)) <= 2:
                rises.append(np.array([1.0 if width > 2 else 1.5 / (np.ptp(distinct) or np.inf) or 1.0]))
                continue
            self.knots[place], rise = _first_curve(values, distinct, family.ranks)
            self._pieces[:, place], values[:] = locate(self.knots[place], values)
            rises.append(rise)
        rises += [np.ones(1)] * len(self.wide)
        counts = np.array(list(map(len, rises)), np.intp)
        self.starts, self.feature = np.append(0, counts.cumsum()), np.repeat(np.arange(len(counts)), counts)
        self.column = np.append(columns[self.narrow], wide).astype(np.intp)[self.feature]
        self.first_rises = np.concatenate([[], *rises])
        self._pieces = np.ascontiguousarray(self._pieces + self.starts[: len(self.narrow)].astype(np.int32))
        self._along = np.ascontiguousarray(self._along)

    def heights(self, rises: Floats, rows: Index) -> Floats:
        """Return the narrow features of some rows, warped."""
        below = rises.cumsum() - rises
        pieces = self._pieces[rows]
        return (below - below[self.starts[self.feature]])[pieces] + rises[pieces] * self._along[rows]

    def points(self, rises: Floats, rows: Index) -> Floats:
        """Return the warped rows. A wide column becomes as many features as there are rows, at the same distances."""
        parts = [self.heights(rises, rows)]
        for block, rise in zip(self._blocks, rises[len(rises) - len(self.wide) :], strict=True):
            products = (block[rows] @ block[rows].T).toarray(order="F")
            products.flat[:: len(rows) + 1] += 1e-9 * (products.max() or 1.0)
            parts.append(rise * cholesky(products))
        return np.hstack(parts)

    def slopes(self, rises: Floats, rows: Index, points: Floats, pull: Floats) -> Floats:
        """Turn derivatives by the `points` into those by the logarithm of each rise."""
        pieces, narrow, count = self._pieces[rows].ravel(), pull[:, : len(self.narrow)], len(rises)
        passed = np.bincount(pieces, narrow.ravel(), count).cumsum()
        within = np.bincount(pieces, (narrow * self._along[rows]).ravel(), count)
        slopes = (passed[self.starts[self.feature + 1] - 1] - passed + within) * rises
        stretch = (pull * points)[:, len(self.narrow) :].sum(axis=0)
        slopes[count - len(self.wide) :] = stretch.reshape(len(self.wide), len(rows)).sum(axis=1)
        return slopes

    def warp(self, rises: Floats) -> Warp:
        """Return the warp with these rises."""
        factors, each = np.zeros(self.n_features), np.split(rises, self.starts[1:-1])
        for place, features in enumerate([*self.narrow, *self.wide]):
            factors[features] = 0.0 if place in self.knots else each[place][0]
        heights = [np.append(0, each[place].cumsum()) for place in self.knots]
        return Warp(factors, self.narrow[list(self.knots)], list(self.knots.values()), heights)


def _first_curve(values: Floats, distinct: Floats, ranks: float) -> tuple[Floats, Floats]:
    """Return a feature's knots, and the rise of each piece."""
    knots, ordered = distinct, np.sort(values)
    if len(distinct) > _PIECES + 1:
        knots = np.quantile(ordered, np.linspace(0, 1, _PIECES + 1), method="nearest")
        knots = np.union1d(knots, np.quantile(distinct, _TAILS, method="nearest"))
    shares = (np.searchsorted(ordered, knots) + np.searchsorted(ordered, knots, "right")) / (2 * len(values))
    size = np.abs(knots).max()
    return knots, (1 - ranks) * np.diff(knots / size) / (values / size).std() + ranks * np.diff(shares) * 12**0.5


def left_out_error(values: Floats, targets: Floats, weight: Floats, ridge: float) -> tuple[float, Floats]:
    """Return the weighted sum of squared leave-one-out residuals, and its derivative by each kernel value."""
    inverse = invert(cholesky((values + np.diag(ridge / weight)).T), both=True)
    inverse += np.tril(inverse, -1).T
    coef, diagonal = inverse @ targets, inverse.diagonal()[:, None]
    residuals = coef / diagonal
    errors = weight * (residuals**2).sum(axis=1)
    through_coef = inverse @ (weight[:, None] * residuals / diagonal) @ coef.T
    root = inverse * np.sqrt(2 * errors / diagonal[:, 0])
    return float(errors.sum()), root @ root.T - through_coef - through_coef.T


@dataclass(frozen=True)
class Lesson:
    """What a warp is learnt from.

    Attributes
    ----------
    columns : ndarray
        The table's column of each feature of `X`.
    weight : ndarray
        With a mean of 1.
    evidence : float
        How many independent observations the data is taken for, against the priors.
    is_independent : bool
        Whether a row's nearest neighbours may help to predict it. Within a group or a season they mislead.
    """

    X: Matrix
    columns: Index
    targets: Floats
    weight: Floats
    evidence: float
    is_independent: bool


def learn_warp(lesson: Lesson, family: Family, steps: int, seed: int, deadline: float) -> tuple[Warp, float] | None:
    """Return a warp and the ridge that goes with it, unless the family can use none of the columns."""
    pieces, random, n_rows = _Pieces(lesson.X, lesson.columns, family), np.random.default_rng(seed), len(lesson.weight)
    if not (count := len(pieces.first_rises)):
        return None
    sample = pieces.points(pieces.first_rises, random.permutation(n_rows)[:BATCH_ROWS])
    spread = np.sum(np.mean(np.abs(sample - np.roll(sample, 1, axis=0)) ** family.power, axis=0)) or 1.0
    first = pieces.first_rises * (family.typical / spread) ** (1 / family.power)
    levels = [np.zeros(count, np.intp), pieces.column, pieces.feature, np.arange(count)]
    sizes = [*(int(level.max()) + 1 for level in levels), 1]
    owners = np.array(levels) + np.cumsum([0, *sizes[:-2]])[:, None]
    logs, mean, square = np.zeros((3, sum(sizes)))

    def rises_and_ridge() -> tuple[Floats, float]:
        return first * np.exp(logs[owners].sum(axis=0)), _LEAST_RIDGE + _FIRST_RIDGE * float(np.exp(logs[-1]))

    usual = 0.0
    for step in range(steps):
        check_cancelled()
        if time.monotonic() > deadline:
            break
        (rises, ridge), rows = rises_and_ridge(), random.permutation(n_rows)[:_POOL]
        if lesson.is_independent and n_rows > BATCH_ROWS and step >= steps // 4 and step % 2 == 0:
            heights = pieces.heights(rises, rows)
            rows = rows[np.argsort(np.abs(heights - heights[0]).sum(axis=1), kind="stable")]
        rows = rows[:BATCH_ROWS]
        points, targets, weight = pieces.points(rises, rows), lesson.targets[rows], lesson.weight[rows]
        error, pull = left_out_error(family.kernel(points) + _CONSTANT, targets - targets.mean(axis=0), weight, ridge)
        usual += (error - usual) / (step + 1)
        by_points = 2 * np.asarray(family.kernel._gradient(points, points, pull, None).rows)
        slopes: Floats = np.bincount(
            owners.ravel(), np.tile(pieces.slopes(rises, rows, points, by_points), 4), len(logs)
        )
        slopes[-1] = (ridge - _LEAST_RIDGE) * (pull.diagonal() / weight).sum()
        # A batch with almost no error, such as one that lacks a rare class, must not outweigh the others.
        slopes *= lesson.evidence / 2 / (max(error, usual / 5) or np.inf)
        slopes += logs / np.repeat(_SPREADS**2, sizes)
        mean += (1 - _MOMENTUM) * (slopes - mean)
        square += (1 - _MEMORY) * (slopes**2 - square)
        direction = mean / (1 - _MOMENTUM ** (step + 1)) / (np.sqrt(square / (1 - _MEMORY ** (step + 1))) + 1e-8)
        logs -= np.repeat(_RATES, sizes) * min(1, 2 * (1 - step / steps) + 0.05) * direction
    rises, ridge = rises_and_ridge()
    return pieces.warp(rises), ridge
