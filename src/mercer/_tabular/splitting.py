"""Which rows are held out, and which make up each fold: any rows, whole groups, or the later ones."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mercer._runtime.types import Array, Flags, Floats, Index

#: The blocks whose scatter gives a score its interval. Rows in time order get fewer and longer ones.
_BLOCKS, _TIME_BLOCKS = 30, 6


def _by_class(y: Array, is_classes: bool) -> list[Index]:
    if not is_classes:
        return [np.arange(len(y))]
    order = np.argsort(y, kind="stable")
    return np.split(order, np.unique(y[order], return_index=True)[1][1:])


def _deal(y: Array, is_classes: bool, random: np.random.Generator) -> tuple[Floats, Floats]:
    """Give each row a place in [0, 1), so that any stretch is a fair sample of each class, and its class's spacing."""
    places, spacings = np.empty(len(y)), np.empty(len(y))
    for rows in _by_class(y, is_classes):
        places[random.permutation(rows)], spacings[rows] = np.arange(len(rows)) / len(rows), 1 / len(rows)
    return places, spacings


def fair_sample(y: Array, is_classes: bool, most: int, random: np.random.Generator) -> Index:
    """Return about this many rows, or all. Two rows of every class stay, however rare it is."""
    if len(y) <= most:
        return np.arange(len(y))
    places, spacings = _deal(y, is_classes, random)
    return np.flatnonzero((places < most / len(y)) | (is_classes & (places < 1.5 * spacings)))


@dataclass(frozen=True)
class Splitting:
    """Rows with the same number in `units` stay together. If `is_timed`, the numbers rise with time."""

    units: Index | None = None
    is_timed: bool = False

    @classmethod
    def of(cls, groups: Array | None, times: Floats | None) -> Self:
        """Go by each row's group or time. With both, groups are in the order in which they start, or else by lot."""
        units = None if groups is None else np.unique(groups, return_inverse=True)[1]
        if times is None:
            return cls(units)
        if units is not None:
            np.minimum.at(starts := np.full(units.max() + 1, np.inf), units, times)
            order = np.lexsort((np.random.default_rng(0).random(len(starts)), starts))
            times = np.argsort(order)[units]
        return cls(np.unique(times, return_inverse=True)[1], True)

    @property
    def is_random(self) -> bool:
        return self.units is None

    def take(self, rows: Index) -> Self:
        """Return the splitting of some of the rows."""
        return type(self)(None if self.units is None else self.units[rows], self.is_timed)

    def _places(self, random: np.random.Generator) -> Floats:
        """Line the units up, and return the share of the rows that come before the middle of each row's."""
        _, units, sizes = np.unique(np.asarray(self.units), return_inverse=True, return_counts=True)
        order = np.arange(len(sizes)) if self.is_timed else random.permutation(len(sizes))
        middles = np.empty(len(sizes))
        middles[order] = (sizes[order].cumsum() - sizes[order] / 2) / len(units)
        return middles[units]

    def held_out(self, y: Array, is_classes: bool, share: float, random: np.random.Generator) -> Flags:
        """Flag about this share of the rows. Each row of a class has the same chance, however small the class is."""
        if not share:
            return np.zeros(len(y), bool)
        if self.is_random:
            places, spacings = _deal(y, is_classes, random)
            for rows in _by_class(y, is_classes) if is_classes else ():
                places[rows] += random.random() * spacings[rows]
            return places >= 1 - share - 1e-12
        places = self._places(random)
        return (places >= min(1 - share, places.max())) & (places > places.min())

    def folds(self, y: Array, is_classes: bool, count: int, random: np.random.Generator) -> list[tuple[Index, Index]]:
        """Return the rows to fit and to score in each fold. There are no folds if there are too few rows."""
        count = min(count, len(y) // 2)
        if self.is_random:
            order = random.permutation(len(y))
            order = order[np.argsort(y[order], kind="stable")] if is_classes else order
            numbers = np.argsort(order) % max(count, 1)
        else:  # in time, the first half is only ever fitted
            numbers = np.floor((self._places(random) * (1 + self.is_timed) - self.is_timed) * count)
        flags = [(numbers < k if self.is_timed else numbers != k, numbers == k) for k in range(count)]
        splits = [(np.flatnonzero(train), np.flatnonzero(test)) for train, test in flags if test.any()]
        usable = [(train, test) for train, test in splits if len(np.unique(y[train])) > is_classes]
        return usable if count > 1 and (len(usable) == len(splits) or not self.is_random) else []

    def blocks(self, n_rows: int) -> Index:
        """Cut held-out rows into blocks that are about independent of each other."""
        random = np.random.default_rng(0)
        if self.is_random:
            return random.permutation(n_rows) % _BLOCKS
        return (self._places(random) * (_TIME_BLOCKS if self.is_timed else _BLOCKS)).astype(np.intp)
