"""The joint multiclass duals, and the exact step over one row's coefficients.

A row has a coefficient for each class, and they sum to 0. Its target is its margin at its own
class and 0 elsewhere. Weston and Watkins bound each rival's coefficient, which is one slack for
each rival; Crammer and Singer bound only their sum, which is one slack for the worst.

See Weston and Watkins (1999), "Support vector machines for multi-class pattern recognition", and
Crammer and Singer (2001), "On the algorithmic implementation of multiclass kernel-based vector machines".
"""

import numpy as np

from mercer._runtime.compiler import helper
from mercer._runtime.types import Floats, Index

JOINT = ("weston_watkins", "crammer_singer")


def joint_dual(form: str, codes: Index, cost: Floats, margin: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the targets and the lower and upper bounds, each of shape (n_rows, n_classes).

    Bounds that the others imply are left infinite.
    """
    own, cost = codes[:, None] == np.arange(codes.max() + 1), cost[:, None]
    if form == "weston_watkins":
        return own * margin[:, None], np.where(own, -np.inf, -cost), np.where(own, np.inf, 0.0)
    return own * margin[:, None], np.full(own.shape, -np.inf), np.where(own, cost, 0.0)


@helper
def project(wanted: Floats, lower: Floats, upper: Floats, out: Floats) -> None:
    """Write the point nearest `wanted` that is within the bounds and sums to 0.

    It is `wanted` less a threshold, clipped. Each pass finds the threshold that would do without
    clipping, and fixes the side that overshoots more, which stays clipped at the true threshold.
    """
    size = len(wanted)
    for c in range(size):
        out[c] = np.nan  # not fixed yet
    for _ in range(size):
        total, count = 0.0, 0
        for c in range(size):
            total += wanted[c] if np.isnan(out[c]) else out[c]
            count += int(np.isnan(out[c]))
        if not count:
            break
        threshold, above, below = total / count, 0.0, 0.0
        for c in range(size):
            if np.isnan(out[c]):
                above += max(wanted[c] - threshold - upper[c], 0.0)
                below += max(lower[c] - wanted[c] + threshold, 0.0)
        for c in range(size):
            if np.isnan(out[c]):
                # A lone free coefficient balances the others exactly, whatever the size of `wanted`.
                value = wanted[c] - threshold if count > 1 else -_fixed_sum(out)
                if above == below or count == 1 or (value >= upper[c] if above > below else value <= lower[c]):
                    out[c] = min(max(value, lower[c]), upper[c])
    excess = _fixed_sum(out)  # from the rounding of `wanted`, which may be far larger than the result
    for c in range(size):
        if lower[c] + abs(excess) < out[c] < upper[c] - abs(excess):
            out[c] -= excess
            return


@helper
def _fixed_sum(values: Floats) -> float:
    total = 0.0
    for value in values:
        total += 0.0 if np.isnan(value) else value
    return total


@helper
def slack_cost(residual: Floats, lower: Floats, upper: Floats) -> float:
    """Return a row's loss: the most that `coef @ residual` can be."""
    own = 0
    while upper[own] <= 0:
        own += 1
    total, worst = 0.0, 0.0
    for c in range(len(residual)):
        if c != own and residual[own] > residual[c]:
            total -= lower[c] * (residual[own] - residual[c])
            worst = max(worst, residual[own] - residual[c])
    return upper[own] * worst if np.isfinite(upper[own]) else total


def shrink_into(coef: Floats, lower: Floats, upper: Floats) -> Floats:
    """Scale each row towards 0 until it is within its bounds, which keeps its sum at 0."""
    clipped = np.clip(coef, lower, upper)
    shares = np.divide(clipped, coef, out=np.ones(coef.shape), where=clipped != coef)
    return np.clip(coef * shares.min(axis=1, keepdims=True), lower, upper)
