"""Tell whether rows come in groups or in order, so that a random split would flatter a model.

A model gains from a random split as far as a row's nearest neighbour does. So each suspect is asked two things: whether
that neighbour is nearly always of the row's own group or period, and whether the nearest outside it predicts far worse.
"""

import numpy as np
import pandas as pd

from mercer._files.streams import quoted
from mercer._points.validation import to_dense
from mercer._runtime.types import Array, Flags, Floats, Index, Matrix
from mercer._tabular.cautions import differences, standardised
from mercer._tabular.examples import Examples
from mercer.kernels._gradient import distance_matrix

#: The rows whose neighbours are found, the rows and values among which they are looked for, and the fewest rows.
_QUERIES, _MOST_ROWS, _MOST_VALUES, _LEAST_ROWS = 300, 20_000, 1e7, 40
#: Time is cut into this many periods. No group may hold more of the rows than a period and a half.
_PERIODS = 5
#: The share of neighbours from a row's own group that is suspect, and from its own stretch of the file.
_OWN_GROUP, _OWN_STRETCH = 0.75, 0.45
#: How many times worse the neighbours outside must be, and by how many standard errors.
_WORSE, _SURE = 2.0, 3.0
#: The correlation of the targets of rows that follow each other, from which they are a series.
_SERIAL = 0.4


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

    def flatter(self, units: Index, features: Flags) -> bool:
        """Return whether rows of one unit are alike in other features than these, and give away each other's target."""
        if np.bincount(units).max() > 1.5 * len(units) / _PERIODS or self.share_within(units) < _OWN_GROUP:
            return False
        distances = self.distances
        if features.any():
            own = to_dense(self.X[:, np.flatnonzero(features)])
            distances = distances - distance_matrix(own[self.queries], own)
        inside = distances.argmin(axis=1)
        outside = np.where(units == units[self.queries, None], np.inf, distances).argmin(axis=1)
        near, far = (differences(self.y[self.queries], self.y[rows], self.is_classes) for rows in (inside, outside))
        is_sure = np.mean(far - near) > _SURE * np.std(far - near) / len(near) ** 0.5
        return bool(self.share_within(units, inside) >= _OWN_GROUP and far.mean() > _WORSE * near.mean() and is_sure)


def _periods(values: Floats) -> Index:
    return np.searchsorted(np.sort(values), values) * _PERIODS // len(values)


def _is_in_order(neighbours: _Neighbours, y: Array, is_classes: bool) -> bool:
    """Look at the order of the file. One that is only sorted by its target has no other."""
    if is_classes:
        places = pd.Series(y).groupby(y).rank(method="first", pct=True).to_numpy()
        changes, sizes = np.count_nonzero(y[1:] != y[:-1]), np.unique(y, return_counts=True)[1]
        is_serial = 2 * len(sizes) < changes < (1 - _SERIAL) * len(y) * (1 - np.sum((sizes / len(y)) ** 2)) - 20
    else:
        if (np.diff(y) >= 0).all() or (np.diff(y) <= 0).all():
            return False
        places, ranks = np.arange(len(y)), pd.Series(y).rank().to_numpy()
        is_serial = np.corrcoef(ranks[1:], ranks[:-1])[0, 1] > max(_SERIAL, 4 / len(y) ** 0.5)
    is_apart = neighbours.distances.min(axis=1) > 0  # the nearest of many equal rows would be the first
    share = np.mean(((periods := _periods(places))[neighbours.nearest] == periods[neighbours.queries]) & is_apart)
    return bool(is_serial or share > _OWN_STRETCH + 1 / len(is_apart) ** 0.5)


def dependence(examples: Examples, X: Matrix, columns: Index) -> list[str]:
    """Return a warning if the rows do not look independent. `columns` has the encoder of each feature of `X`."""
    used, is_classes = examples.used, bool(examples.target.labels)
    if len(used) < _LEAST_ROWS:
        return []
    most = int(np.clip(_MOST_VALUES * X.shape[0] / max(X.size, 1), 1000, _MOST_ROWS))
    rows = np.sort(np.random.default_rng(0).permutation(used)[:most])
    y = standardised(examples.target.y[rows], is_classes)
    neighbours, encoded = _Neighbours(X[rows], y, is_classes), [column.name for column, _ in examples.features]
    advice = "so the held-out score is probably better than new {} will get. Give {}."
    for column, role in zip(examples.rows.columns, examples.roles, strict=True):
        name = quoted(column.name)
        if role.kind == "date":
            if neighbours.flatter(_periods(np.nan_to_num(column.days()[rows])), np.zeros(len(columns), bool)):
                return [f"The rows look ordered in time, by {name}, " + advice.format("dates", f"--time {name}")]
        elif role.kind in ("numeric", "categorical") or role.reason == "an identifier":
            own = columns == (encoded.index(column.name) if column.name in encoded else -1)
            if neighbours.flatter(pd.factorize(column.values[rows], use_na_sentinel=False)[0], own):
                return [f"The rows look grouped, by {name}, " + advice.format("groups", f"--group {name}")]
    flags = "--group or --time, with the column that says which"
    is_in_order = _is_in_order(neighbours, y, is_classes)
    return ["The rows look grouped or ordered, as near ones are alike, " + advice.format("rows", flags)] * is_in_order
