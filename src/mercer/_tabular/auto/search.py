"""Choose a blend: learn a warp for each kernel, and then weigh kernels, losses and the target's power on folds."""

import itertools
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.utils.class_weight import compute_class_weight

from mercer._estimators.search.folds import Dataset
from mercer._estimators.validation import ClassWeight
from mercer._runtime.threads import for_each
from mercer._runtime.types import Array, Floats, Index
from mercer._solvers.limits import TINY
from mercer._tabular.auto import mixing, relevance
from mercer._tabular.auto.design import Design, indicators
from mercer._tabular.auto.folds import MemberFolds
from mercer._tabular.auto.members import Member, is_exact, value_seconds
from mercer._tabular.auto.power import NAMES, Power, candidate_powers
from mercer._tabular.auto.relevance import FAMILIES, Lesson, learn_warp
from mercer._tabular.auto.warp import Warp
from mercer._tabular.metrics import Metric
from mercer._tabular.splitting import Splitting, fair_sample

#: Shares of the budget: for the warps, and for one member's fit.
_WARP_SHARE, _FIT_SHARE = 0.15, 0.1
#: The most rows and values that warps are learnt from, and about the most features of which those are held densely.
_LESSON_ROWS, _LESSON_VALUES, _DENSE = 20_000, 2e7, 4000
#: A step of that takes about these seconds, and as long as this many kernel values.
_STEP_SECONDS, _STEP_VALUES = 0.01, 20 * relevance.BATCH_ROWS**2
#: The most rows on which members are compared. If exact fits of all rows are out of reach, then one large fold shows
#: what the landmarks lose.
_FOLD_ROWS, _LARGE_ROWS = 1600, 50_000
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

    tell("learning which columns matter")
    most = min(_LESSON_ROWS, max(int(_LESSON_VALUES / min(len(brief.columns), _DENSE)), 3 * relevance.BATCH_ROWS))
    some = data.take(fair_sample(data.y, is_classes, most, random))
    targets, evidence = _targets(some.y, brief, powers[:1]), len(some.y) * (1 + is_classes)
    lesson = Lesson(some.X, brief.columns, targets, some.weight, evidence, splitting.is_random)
    members = _learn_members(lesson, brief, min(deadline, time.monotonic() + 2 * _WARP_SHARE * brief.seconds))
    factors, offsets = np.ones(len(members)) / len(members), np.zeros(targets.shape[1])
    if is_classes:  # without folds, indicators of 0 and 1 become logits of -2 and 2
        factors, offsets = 4 * factors, offsets - 2
    design = Design(members, factors, offsets, seconds, next(iter(powers), None), brief.classes, _leanings(data, brief))

    tell("comparing kernels and losses")
    is_small = is_exact(len(data.y), value_seconds(data.X), seconds)
    rows = fair_sample(data.y, is_classes, _FOLD_ROWS if is_small else _LARGE_ROWS, random)
    if splits := splitting.take(rows).folds(data.y[rows], is_classes, brief.folds, random)[None if is_small else -1 :]:
        folds = MemberFolds(data.take(rows), splits, seconds / 2, deadline)
        if is_small and not splitting.is_random:
            targets = _targets(folds.data.y, brief, powers[:1])
            design = replace(design, members=[folds.smoothed(member, targets) for member in members])
        design = _weighed(design, data, folds, brief, powers, splitting.is_random)
    if not is_small:  # every fit then takes all its time, and the budget has room for three in each round
        design = replace(design, seconds=seconds * min(1, 3 / len(design.members)))
    return design, {"rows": len(rows) * bool(splits), "folds": len(splits)} | _account(design)


def _targets(y: Array, brief: Brief, powers: list[Power]) -> Floats:
    return np.column_stack([power(y) for power in powers]) if brief.classes is None else indicators(y, brief.classes)


def _learn_members(lesson: Lesson, brief: Brief, deadline: float) -> list[Member]:
    each = _STEP_SECONDS + _STEP_VALUES * value_seconds(lesson.X)
    steps, names = min(relevance.STEPS, int(_WARP_SHARE * brief.seconds / each)), list(FAMILIES)
    learnt: dict[str, tuple[Warp, float] | None] = dict.fromkeys(names)

    def learn(place: int) -> None:
        learnt[names[place]] = learn_warp(lesson, FAMILIES[names[place]], steps, brief.seed, deadline)

    for_each(learn, len(names))
    return [Member(name, *found) for name, found in learnt.items() if found]


def _weighed(
    design: Design, data: Dataset, folds: MemberFolds, brief: Brief, powers: list[Power], is_random: bool
) -> Design:
    """Choose the target's power, add the SVMs, and give each member its factor."""
    members, held_out, is_median = design.members, folds.held_out, brief.metric.name == "mae"
    targets, power = _targets(folds.data.y, brief, powers), None
    values, usual = folds.values(members, targets)[0], np.ones(len(members)) / len(members)
    if powers:
        place = _best_power(powers, values.mean(axis=0), held_out, brief.metric)
        power, values, targets = powers[place], values[..., [place]], targets[:, [place]]
    goals = targets[folds.tested]
    if not folds.is_late:
        residual = float(mixing.squared_loss(values.mean(axis=0), goals)[0].mean()) ** 0.5 or 1e-3
        others = [replace(each, loss="absolute" if power else "hinge", residual=residual) for each in members]
        found, are_whole = folds.values(others, targets)
        members, values = members + list(itertools.compress(others, are_whole)), np.r_[values, found[are_whole]]
        usual = np.append(usual, np.zeros(are_whole.sum()))

    loss = mixing.log_loss if not power else mixing.absolute_loss if is_median else mixing.squared_loss
    middle = 0.5 * (not power and targets.shape[1] == 1)
    # The level of a few groups or periods, or a class that they lack, says nothing of others.
    factors, offsets = mixing.mix(values - middle, goals, held_out.weight, usual, loss, has_offsets=is_random)
    offsets = offsets - middle * factors.sum()
    blended, kept = np.tensordot(factors, values, 1) + offsets, np.flatnonzero(factors) if factors.any() else [0]
    if power and not is_median:
        power = power.unbiased(blended[:, 0], held_out.y, held_out.weight)
    members, leanings = [members[k] for k in kept], _leanings(data, brief, blended, held_out)
    return replace(design, members=members, factors=factors[kept], offsets=offsets, power=power, leanings=leanings)


def _best_power(powers: list[Power], values: Floats, held_out: Dataset, metric: Metric) -> int:
    """Keep the first, unless another's errors are lower by more than their standard error."""
    y, weight, errors = held_out.y, held_out.weight, []
    for power, column in zip(powers, values.T, strict=True):
        estimates = (power if metric.name == "mae" else power.unbiased(column, y, weight)).inverse(column)
        errors.append(weight * np.abs((estimates - y) / powers[0].unit) ** (1 if metric.name == "mae" else 2))
    excess = np.array(errors) - errors[0]
    return int(np.argmin(excess.mean(axis=1) + excess.std(axis=1) / len(y) ** 0.5))


def _leanings(
    data: Dataset, brief: Brief, logits: Floats | None = None, held_out: Dataset | None = None
) -> Floats | None:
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


def _account(design: Design) -> dict[str, Any]:
    shares = (design.factors / (design.factors.sum() or 1.0)).tolist()
    members = [
        {"kernel": member.family, "loss": member.loss, "share": share}
        for member, share in zip(design.members, shares, strict=True)
    ]
    transform = design.power and NAMES[design.power.exponent]
    return {"members": members, "target_transform": transform}
