"""Probabilities from decision values: a sigmoid for each problem, then one vector for all classes.

The sigmoid follows Platt (1999), "Probabilistic outputs for support vector machines", and the
coupling is the second method of Wu, Lin and Weng (2004), solved exactly.
"""

import math

import numpy as np

from mercer._runtime import vectors as v
from mercer._runtime.compiler import compiled, helper
from mercer._runtime.signatures import Bools, Doubles
from mercer._runtime.types import Floats

# All of these affect correctness.
#: Scores whose spread is below this share of their mean are constant but for rounding.
LEAST_SPREAD = 1e-12
#: Newton steps end at this decrement of the mean loss, which is its rounding error, or after this many.
_LEAST_DECREMENT, _MOST_STEPS = 1e-14, 100
#: Keeps the Hessian regular where the sigmoid saturates.
_RIDGE = 1e-14
#: Pairwise probabilities stay this far from 0 and 1, as in LIBSVM, so that the coupling is regular.
_LEAST_PAIRWISE = 1e-7
#: The floor of a class's probability, which keeps its logarithm finite.
_LEAST_PROBABILITY = 1e-16


@compiled
def fit_sigmoid(score: Doubles, positive: Bools, weight: Doubles) -> tuple[float, float]:
    """Return the slope and offset of P(positive) = expit(slope * score + offset).

    The slope is never negative: if the scores point the wrong way, they are treated as useless.
    """
    plus, minus, rows = 0.0, 0.0, range(len(score))
    for i in rows:
        plus, minus = plus + weight[i] * positive[i], minus + weight[i] * (not positive[i])
    share, target, standard = np.empty(len(score)), np.empty(len(score)), np.empty(len(score))
    for i in rows:
        share[i], target[i] = weight[i] / (plus + minus), (plus + 1) / (plus + 2) if positive[i] else 1 / (minus + 2)
    centre, prior, variance, covariance = v.dot(share, score), v.dot(share, target), 0.0, 0.0
    for i in rows:
        variance += share[i] * (score[i] - centre) ** 2
        covariance += share[i] * (score[i] - centre) * (target[i] - prior)
    spread, slope, offset = math.sqrt(variance), 0.0, math.log(prior / (1 - prior))
    # The loss is convex, so its slope at the best constant tells which way the optimum lies.
    if spread <= LEAST_SPREAD * abs(centre) or covariance <= 0:
        return slope, offset
    for i in rows:
        standard[i] = (score[i] - centre) / spread
    loss, by_slope, by_offset, decrement = _newton_step(slope, offset, standard, target, share)
    for _ in range(_MOST_STEPS):
        if not decrement >= _LEAST_DECREMENT:
            break
        trial = _newton_step(slope - by_slope, offset - by_offset, standard, target, share)
        while trial[0] > loss:
            by_slope, by_offset = by_slope / 2, by_offset / 2
            trial = _newton_step(slope - by_slope, offset - by_offset, standard, target, share)
        slope, offset = slope - by_slope, offset - by_offset
        loss, by_slope, by_offset, decrement = trial
    slope = max(slope, 0.0) / spread
    return slope, offset - slope * centre


@helper
def _newton_step(
    slope: float, offset: float, score: Floats, target: Floats, share: Floats
) -> tuple[float, float, float, float]:
    """Return a sigmoid's mean loss, what Newton's step takes from its slope and its offset, and the decrement."""
    loss, pull, push, square, cross, total = 0.0, 0.0, 0.0, _RIDGE, 0.0, _RIDGE
    for i, x in enumerate(score):
        logit = slope * x + offset
        odds = math.exp(-abs(logit))
        loss += share[i] * (max(logit, 0.0) + math.log1p(odds) - target[i] * logit)
        error = share[i] * ((1.0 if logit > 0 else odds) / (1 + odds) - target[i])
        bend = share[i] * odds / (1 + odds) ** 2
        pull, push = pull + error * x, push + error
        square, cross, total = square + bend * x * x, cross + bend * x, total + bend
    by_slope = (pull - cross * push / total) / max(square - cross * cross / total, _RIDGE)
    by_offset = (push - cross * by_slope) / total
    return loss, by_slope, by_offset, pull * by_slope + push * by_offset


def couple(pairwise: Floats, n_classes: int) -> Floats:
    """Combine P(first class of a pair | that pair), of shape (n_samples, n_pairs), into probabilities."""
    pairwise = np.clip(pairwise, _LEAST_PAIRWISE, 1 - _LEAST_PAIRWISE)
    if n_classes == 2:
        return np.hstack([pairwise, 1 - pairwise])
    first, second = np.triu_indices(n_classes, 1)
    wins = np.zeros((len(pairwise), n_classes, n_classes))
    wins[:, first, second], wins[:, second, first] = pairwise, 1 - pairwise
    # Minimise p'Qp with sum(p) = 1. Adding 1 to every entry of Q moves nothing, and makes it regular.
    system = 1 - wins * wins.transpose(0, 2, 1)
    system[:, np.arange(n_classes), np.arange(n_classes)] = 1 + (wins**2).sum(axis=1)
    chances = np.maximum(np.linalg.solve(system, np.ones((len(pairwise), n_classes, 1)))[..., 0], _LEAST_PROBABILITY)
    return chances / chances.sum(axis=1, keepdims=True)
