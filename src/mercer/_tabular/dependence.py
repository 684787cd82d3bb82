"""Tell whether rows come in groups or in order, so that a random split would flatter a model.

A model gains from a random split as far as a row's nearest neighbour does. So each suspect is asked two things: whether
that neighbour is nearly always of the row's own group or period, and whether the nearest outside it predicts far worse.
"""

import numpy as np
import pandas as pd

from mercer._files.streams import quoted
from mercer._points.validation import to_dense
from mercer._runtime.types import Array, Flags, Floats, Index, Matrix
from mercer._tabular.cautions import comparable, differences
from mercer._tabular.decisions import is_time
from mercer._tabular.examples import Examples
from mercer.kernels._gradient import distance_matrix

#: The rows whose neighbours are found, the rows and values among which they are looked for, and the fewest rows.
_QUERIES, _MOST_ROWS, _MOST_VALUES, _LEAST_ROWS = 300, 20_000, 1e7, 40
#: Time is cut into this many periods. No group may hold more of the rows than a period and a half.
_PERIODS = 5
#: The share of neighbours from a row's own group that is suspect, and from its own stretch of the file.
_OWN_GROUP, _OWN_STRETCH = 0.75, 0.5
#: The numbers of a measurement differ, between near rows, by less than this share of what they do between any.
_MEASURED = 0.7
#: How many times worse the neighbours outside must be, and by how many standard errors.
_WORSE, _SURE = 2.0, 3.0


class _Neighbours:
    def __init__(self, X: Matrix, y: Array, is_classes: bool) -> None:
        self.X, self.y, self.is_classes = X, y, is_classes
        self.queries = np.random.default_rng(0).permutation(len(y))[:_QUERIES]
        self.distances = distance_matrix(X[self.queries], X)
        self.distances[np.arange(len(self.queries)), self.queries] = np.inf
        self.nearest = self.distances.argmin(axis=1)

    def share_within(self, units: Index, nearest: Index | None = None) -> float:
        """Return the share of neighbours from a row's own unit."""
        return float(np.mean(units[self.nearest if nearest is None else nearest] == units[self.queries]))

    def errors(self, rows: Index) -> Floats:
        """Return how far each query's target is from that of another row."""
        return differences(self.y[self.queries], self.y[rows], self.is_classes)

    def flatter(
        self, units: Index, features: Flags | None = None, least: float = _OWN_GROUP, numbers: Floats | None = None
    ) -> bool:
        """Return whether rows of one unit are alike in other features than these, and give away each other's target.

        Units that have `numbers` are only a coarse measurement, if the nearest row outside one has a near number.
        """
        if np.bincount(units).max() > 1.5 * len(units) / _PERIODS or self.share_within(units) < least:
            return False
        distances = self.distances
        if features is not None and features.any():
            own = to_dense(self.X[:, np.flatnonzero(features)])
            distances = distances - distance_matrix(own[self.queries], own)
        inside = distances.argmin(axis=1)
        outside = np.where(units == units[self.queries, None], np.inf, distances).argmin(axis=1)
        if numbers is not None:
            ranks = np.unique(numbers, return_inverse=True)[1]
            near, far = (np.abs(ranks[self.queries] - ranks[rows]).mean() for rows in (outside, self.queries[::-1]))
            if near < _MEASURED * far:
                return False
        return self.share_within(units, inside) >= least and _is_worse(self.errors(outside), self.errors(inside))


def _is_worse(errors: Floats, others: Floats) -> bool:
    is_sure = np.mean(errors - others) > _SURE * np.std(errors - others) / len(errors) ** 0.5
    return bool(is_sure and errors.mean() > _WORSE * others.mean())


def _periods(values: Floats) -> Index:
    return np.searchsorted(np.sort(values), values) * _PERIODS // len(values)


def _is_sorted(values: Array) -> bool:
    steps = np.diff(values[~np.isnan(values)])
    return bool((steps >= 0).all() or (steps <= 0).all())


def _is_in_order(neighbours: _Neighbours) -> bool:
    """Look at the order of the file. One that is only sorted by its target has no other."""
    y, queries = neighbours.y, neighbours.queries
    if neighbours.is_classes:
        places = pd.Series(y).groupby(y).rank(method="first", pct=True).to_numpy()
        is_sorted = int(np.count_nonzero(y[1:] != y[:-1])) < 2 * len(np.unique(y))
    elif is_sorted := _is_sorted(y):
        return False
    else:
        places = np.arange(len(y))
    is_serial = _is_worse(neighbours.errors(neighbours.nearest), neighbours.errors(np.abs(queries - 1)))
    return (is_serial and not is_sorted) or neighbours.flatter(_periods(places), least=_OWN_STRETCH)


def _are_twins(units: Index, others: Index) -> bool:
    """Return whether two columns are the same groups by other names."""
    return bool(units.max() == others.max() and np.array_equal(units, others))


def dependence(examples: Examples, X: Matrix, columns: Index) -> list[str]:
    """Return a warning if the rows do not look independent. `columns` has the encoder of each feature of `X`."""
    used, is_classes = examples.used, bool(examples.target.labels)
    if len(used) < _LEAST_ROWS:
        return []
    most = int(np.clip(_MOST_VALUES * X.shape[0] / max(X.size, 1), 1000, _MOST_ROWS))
    rows = np.sort(np.random.default_rng(0).permutation(used)[:most])
    neighbours = _Neighbours(X[rows], comparable(examples.target.y[rows], is_classes), is_classes)
    codes = {each.name: pd.factorize(each.values[rows], use_na_sentinel=False)[0] for each in examples.rows.columns}
    advice, is_by_a_feature = "so the held-out score is probably better than new {} will get. Give {}.", False
    for column, role in zip(examples.rows.columns, examples.roles, strict=True):
        name, units = quoted(column.name), codes[column.name]
        if is_time(column, role.kind):
            times = column.days() if role.kind == "date" else column.numbers()
            if neighbours.flatter(_periods(np.nan_to_num(times[rows]))):
                return [f"The rows look ordered in time, by {name}, " + advice.format("times", f"--time {name}")]
        elif role.kind in ("numeric", "categorical") or role.reason == "an identifier":
            is_many = units.max() >= len(rows) / 10
            is_by_a_feature |= role.kind == "numeric" and is_many and _is_sorted(column.numbers()[rows])
            if neighbours.share_within(units) < _OWN_GROUP:
                continue
            own = [
                place
                for place, (other, kind) in enumerate(examples.features)
                if other is column or (kind == "categorical" and _are_twins(units, codes[other.name]))
            ]
            numbers = column.numbers()[rows] if role.kind == "numeric" else None
            if neighbours.flatter(units, np.isin(columns, own), numbers=numbers):
                return [f"The rows look grouped, by {name}, " + advice.format("groups", f"--group {name}")]
    if is_by_a_feature or not _is_in_order(neighbours):
        return []
    flags = "--group or --time, with the column that says which"
    return ["The rows look grouped or ordered, as near ones are alike, " + advice.format("rows", flags)]
