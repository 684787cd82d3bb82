"""Choose a blend: learn a warp for each kernel, and then weigh kernels, losses and the target's power on folds."""

import itertools
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.utils.class_weight import compute_class_weight

from mercer._estimators.search.folds import Dataset
from mercer._estimators.validation import ClassWeight
from mercer._runtime.threads import for_each
from mercer._runtime.types import Array, Flags, Floats, Index
from mercer._solvers.limits import TINY
from mercer._tabular.auto import mixing, relevance
from mercer._tabular.auto.design import Design, indicators
from mercer._tabular.auto.members import Member, is_exact, side_by_side, svm_suits, value_seconds
from mercer._tabular.auto.power import NAMES, Power, candidate_powers
from mercer._tabular.auto.relevance import FAMILIES, Lesson, learn_warp
from mercer._tabular.auto.warp import Warp
from mercer._tabular.metrics import Metric
from mercer._tabular.splitting import Splitting, fair_sample

#: Shares of the budget: for the warps, and for one member's fit, of which there are up to eight.
_WARP_SHARE, _FIT_SHARE = 0.15, 0.1
#: The most rows, and values, that warps are learnt from.
_LESSON_ROWS, _LESSON_VALUES = 20_000, 2e7
#: The most rows on which members are compared. If exact fits of all rows are out of reach, then one large fold shows
#: what the landmarks lose.
_FOLD_ROWS, _LARGE_ROWS = 1600, 50_000
#: For rows in groups or in time: the factors on a warp's distances and on its ridge that are tried on the folds.
_SMOOTHER = list(itertools.product((1, 0.4, 0.1), (1, 10)))
#: The powers of the classes' shares that may be divided out of the probabilities before a label is chosen.
_LEANINGS = (0, 0.25, 0.5, 0.75, 1)


@dataclass(frozen=True)
class Brief:
    """What the search is asked for. `columns` has the table's column of each feature, and `seconds` is the budget."""

    columns: Index
    classes: Array | None
    metric: Metric
    class_weight: ClassWeight
    folds: int
    seconds: float
    seed: int


def choose_design(
    data: Dataset, splitting: Splitting, brief: Brief, deadline: float, tell: Callable[[str], None]
) -> tuple[Design, dict[str, Any]]:
    """Return the design, and an account of it. `tell` hears of each stage as it begins."""
    random, is_classes = np.random.default_rng(brief.seed), brief.classes is not None
    data, seconds = replace(data, weight=data.weight / data.weight.mean()), _FIT_SHARE * brief.seconds
    powers = [] if is_classes else candidate_powers(data.y)

    def targets_of(y: Array) -> Floats:
        return (
            np.column_stack([power(y) for power in powers]) if brief.classes is None else indicators(y, brief.classes)
        )

    tell("learning which columns matter")
    most = min(_LESSON_ROWS, max(int(_LESSON_VALUES / _width(brief.columns)), 3 * relevance.BATCH_ROWS))
    some = data.take(fair_sample(data.y, is_classes, most, random))
    targets = targets_of(some.y)[:, : None if is_classes else 1]
    lesson = Lesson(some.X, brief.columns, targets, some.weight, len(some.y) * (1 + is_classes), splitting.is_random)
    members = _learn_members(lesson, brief, min(deadline, time.monotonic() + 2 * _WARP_SHARE * brief.seconds))

    tell("comparing kernels and losses")
    is_small = is_exact(len(data.y), value_seconds(data.X), seconds)
    rows = fair_sample(data.y, is_classes, _FOLD_ROWS if is_small else _LARGE_ROWS, random)
    splits = splitting.take(rows).folds(data.y[rows], is_classes, brief.folds, random)[None if is_small else -1 :]
    usual = np.ones(len(members)) / len(members)
    if not splits:
        width = targets_of(data.y[:1]).shape[1] if is_classes else 1
        factors, offsets = usual * (4 if is_classes else 1), np.full(width, -2.0 * is_classes)
        design = Design(members, factors, offsets, seconds, next(iter(powers), None), brief.classes)
        return _with_account(replace(design, leanings=_leanings(data, brief, None, None)), 0, 0)
    folds = _Folds(data.take(rows), splits, seconds / 2, deadline)
    targets = targets_of(folds.data.y)
    if not splitting.is_random and is_small:
        members = [folds.smoothed(member, targets[:, : None if is_classes else 1]) for member in members]
    values = folds.values(members, targets)[0]
    power = None
    if powers:
        place = _best_power(powers, values.mean(axis=0), folds.held_out, brief.metric)
        power, values, targets = powers[place], values[..., [place]], targets[:, [place]]
    residual = float(np.sqrt(np.mean(np.sum((values.mean(axis=0) - targets[folds.tested]) ** 2, axis=1)))) or 1e-3
    if svm_suits(data.X, targets.shape[1], seconds) and not folds.is_late:
        others = [replace(each, loss="hinge" if is_classes else "absolute", residual=residual) for each in members]
        found, are_whole = folds.values(others, targets)
        members, values = members + list(itertools.compress(others, are_whole)), np.r_[values, found[are_whole]]
        usual = np.append(usual, np.zeros(are_whole.sum()))

    loss = (
        mixing.log_loss if is_classes else mixing.absolute_loss if brief.metric.name == "mae" else mixing.squared_loss
    )
    # The level of a few groups or periods, or a class that they lack, says nothing of others.
    middle, goals = 0.5 * (is_classes and targets.shape[1] == 1), targets[folds.tested]
    factors, offsets = mixing.mix(values - middle, goals, folds.held_out.weight, usual, loss, splitting.is_random)
    offsets = offsets - middle * factors.sum()
    blended, kept = np.tensordot(factors, values, 1) + offsets, np.flatnonzero(factors) if factors.any() else [0]
    if power and brief.metric.name != "mae":
        power = power.unbiased(blended[:, 0], folds.held_out.y, folds.held_out.weight)
    leanings = _leanings(data, brief, blended, folds.held_out)
    design = Design([members[k] for k in kept], factors[kept], offsets, seconds, power, brief.classes, leanings)
    return _with_account(design, len(rows), len(splits))


def _width(columns: Index) -> int:
    """Return about how many features a lesson holds densely."""
    return min(len(columns), 4000)


def _learn_members(lesson: Lesson, brief: Brief, deadline: float) -> list[Member]:
    each = relevance.BATCH_ROWS**2 * 20 * value_seconds(lesson.X) + 0.01
    steps, names = min(relevance.STEPS, int(_WARP_SHARE * brief.seconds / each)), list(FAMILIES)
    learnt: dict[str, tuple[Warp, float] | None] = dict.fromkeys(names)

    def learn(place: int) -> None:
        learnt[names[place]] = learn_warp(lesson, FAMILIES[names[place]], steps, brief.seed, deadline)

    for_each(learn, len(names))
    return [Member(name, *found) for name, found in learnt.items() if found]


class _Folds:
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


def _best_power(powers: list[Power], values: Floats, held_out: Dataset, metric: Metric) -> int:
    """Keep the first, unless another's errors are lower by more than their standard error."""
    y, weight, errors = held_out.y, held_out.weight, []
    for power, column in zip(powers, values.T, strict=True):
        estimates = (power if metric.name == "mae" else power.unbiased(column, y, weight)).inverse(column)
        errors.append(weight * np.abs((estimates - y) / powers[0].unit) ** (1 if metric.name == "mae" else 2))
    excess = np.array(errors) - errors[0]
    return int(np.argmin(excess.mean(axis=1) + excess.std(axis=1) / len(y) ** 0.5))


def _leanings(data: Dataset, brief: Brief, logits: Floats | None, held_out: Dataset | None) -> Floats | None:
    if brief.classes is None:
        return None
    codes = np.searchsorted(brief.classes, data.y)
    sizes = np.bincount(codes, data.weight, len(brief.classes))
    rarity = -np.log(np.maximum(sizes, sizes[sizes > 0].min()) / sizes.max())
    if isinstance(brief.class_weight, dict):
        factors = compute_class_weight(brief.class_weight, classes=brief.classes, y=data.y)
        return np.log(np.maximum(factors, TINY)) + rarity * (brief.metric.name == "balanced_accuracy")
    if brief.class_weight or brief.metric.name == "balanced_accuracy":
        return rarity
    if brief.metric.name != "f1" or logits is None or held_out is None:
        return 0 * rarity
    guesses = (brief.classes[(mixing.as_logits(logits) + power * rarity).argmax(axis=1)] for power in _LEANINGS)
    return _LEANINGS[np.argmax([brief.metric.measure(held_out.y, each, held_out.weight) for each in guesses])] * rarity


def _with_account(design: Design, rows: int, folds: int) -> tuple[Design, dict[str, Any]]:
    shares = (design.factors / (design.factors.sum() or 1.0)).tolist()
    members = [
        {"kernel": member.family, "loss": member.loss, "share": share}
        for member, share in zip(design.members, shares, strict=True)
    ]
    transform = design.power and NAMES[design.power.exponent]
    return design, {"rows": rows, "folds": folds, "members": members, "target_transform": transform}
