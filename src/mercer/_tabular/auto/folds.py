"""Cross-validate the members of a blend."""

import itertools
import time
from dataclasses import replace
from functools import partial

import numpy as np

from mercer._estimators.search.folds import Dataset
from mercer._runtime.types import Flags, Floats, Index
from mercer._tabular.auto import mixing
from mercer._tabular.auto.members import Member, side_by_side

#: For rows in groups or in time: the factors on a warp's distances and on its ridge that are tried on the folds.
_SMOOTHER = list(itertools.product((1, 0.4, 0.1), (1, 10)))


class MemberFolds:
    """Gives members' values at the rows `tested`, from fits on the other rows of their folds."""

    def __init__(self, data: Dataset, splits: list[tuple[Index, Index]], seconds: float, deadline: float) -> None:
        self.data, self._splits, self._seconds, self._deadline = data, splits, seconds, deadline
        self.tested = np.concatenate([test for _, test in splits])
        self.held_out = data.take(self.tested)

    @property
    def is_late(self) -> bool:
        return time.monotonic() > self._deadline

    def values(self, members: list[Member], targets: Floats) -> tuple[Floats, Flags]:
        """Return each member's values, and whether all its fits were whole."""
        X, weight, count = self.data.X, self.data.weight, len(self._splits)
        deadline = max(self._deadline, time.monotonic() + self._seconds)
        jobs = list(itertools.product(members, self._splits))
        fits = side_by_side(
            [
                partial(each.fit, X[rows], targets[rows], weight[rows], self._seconds, deadline)
                for each, (rows, _) in jobs
            ]
        )
        parts = [
            fit.function(each.warp(X[test])) + fit.intercept for fit, (each, (_, test)) in zip(fits, jobs, strict=True)
        ]
        are_whole = np.array([all(fit.is_whole for fit in fits[k : k + count]) for k in range(0, len(fits), count)])
        return np.vstack(parts).reshape(len(members), len(self.tested), -1), are_whole

    def smoothed(self, member: Member, targets: Floats) -> Member:
        """Return the member with the reach and the ridge that do best. A warp learns only to fill in between rows."""
        best, least = member, np.inf
        for distance, ridge in _SMOOTHER:
            other = replace(member, warp=member.warp.scaled(distance), ridge=member.ridge * ridge)
            errors = mixing.squared_loss(self.values([other], targets)[0][0], targets[self.tested])[0]
            if (error := float(self.held_out.weight @ errors)) < least:
                best, least = other, error
            if self.is_late:
                break
        return best
