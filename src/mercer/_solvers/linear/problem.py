"""The one problem behind the linear models with an L2 penalty.

    minimise |W|^2 / 2 + sum_i loss_i(target_i - W'x_i)
    loss_i(r) = max over lower_i <= b <= upper_i of  b'r - epsilon |b| - softness_i |b|^2 / 2

The hinge has a box, the squared hinge a half-line and some softness, and regression an epsilon.
With several outputs each row's b also sums to 0: see `simplex`. The dual's variables are the b,
and at the optimum W = X'b. A free intercept is the constant feature's weight without its penalty.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mercer._runtime.compiler import compiled, helper, inlined
from mercer._runtime.signatures import Doubles, Doubles2D, Out
from mercer._runtime.types import Floats, Index
from mercer._solvers.joint.simplex import project, slack_cost
from mercer._solvers.limits import TINY, Limits

#: Correctness: a polished solve aims for this share of `tol`, but for no relative gap below what float64 can show.
_POLISH_SHARE, _LEAST_GAP = 1e-5, 1e-13
#: Correctness: a step makes progress if the gap falls below this share of its best. Solvers give up without any.
PROGRESS = 0.99


class Losses(NamedTuple):
    """Each row's loss. The first three have shape (n_rows, n_outputs)."""

    target: Doubles2D
    lower: Doubles2D
    upper: Doubles2D
    softness: Doubles
    epsilon: float


@dataclass
class LinearProblem:
    """Losses on the rows `rows` of a design. `cost` is C times each row's weight."""

    rows: Index
    losses: Losses
    cost: Floats
    free_intercept: bool


@dataclass
class LinearSolution:
    """Weights, their dual coefficients, and the duality gap as a share of the objective."""

    weights: Floats
    coef: Floats
    gap: float
    objective: float
    steps: int
    reason: str
    precision: str = "float64"


def target_gap(limits: Limits) -> float:
    """Return the relative duality gap to aim for. A solve has converged once it is within `limits.tol`."""
    return max(limits.tol * _POLISH_SHARE, min(limits.tol, _LEAST_GAP)) if limits.polish else limits.tol


def relative_gap(gap: float, objective: float) -> float:
    """Divide by the dual's value, so that the objective is within a factor 1 + gap of the optimum."""
    return max(gap, 0.0) / max(objective - gap, objective / 2) if objective else float(gap > 0)


@inlined
def respond_alone(losses: Losses, i: int, score: float, anchor: float, stiffness: float) -> float:
    """Return row i's best coefficient, if leaving `anchor` costs `stiffness` / 2 times the square."""
    pull = losses.target[i, 0] - score + stiffness * anchor
    pull = max(pull - losses.epsilon, 0.0) + min(pull + losses.epsilon, 0.0)
    return min(max(pull / (stiffness + losses.softness[i]), losses.lower[i, 0]), losses.upper[i, 0])


@helper
def respond_jointly(losses: Losses, i: int, scores: Floats, anchor: Floats, stiffness: float, out: Floats) -> None:
    """Do the same for several outputs. It overwrites `scores`."""
    for c in range(len(scores)):
        scores[c] = anchor[c] + (losses.target[i, c] - scores[c]) / stiffness
    project(scores, losses.lower[i], losses.upper[i], out)


@compiled
def respond(
    losses: Losses,
    scores: Doubles2D,
    change: Doubles2D,
    length: float,
    anchor: Doubles2D,
    stiffness: Doubles,
    coef: Out[Doubles2D],
) -> float:
    """Set `coef` to each row's response to `scores + length * change`. Return the sum of `coef * change`."""
    total, moved = 0.0, np.empty(scores.shape[1])
    if len(moved) == 1:
        for i in range(len(scores)):
            coef[i, 0] = respond_alone(losses, i, scores[i, 0] + length * change[i, 0], anchor[i, 0], stiffness[i])
            total += coef[i, 0] * change[i, 0]
        return total
    for i in range(len(scores)):
        for c in range(len(moved)):
            moved[c] = scores[i, c] + length * change[i, c]
        respond_jointly(losses, i, moved, anchor[i], stiffness[i], coef[i])
        for c in range(len(moved)):
            total += coef[i, c] * change[i, c]
    return total


@compiled
def measure(losses: Losses, scores: Doubles2D, coef: Doubles2D, gaps: Out[Doubles]) -> tuple[float, float]:
    """Write how far each row's coefficients are from attaining its loss. Return the total loss and gap."""
    total_loss, total_gap, residual = 0.0, 0.0, np.empty(scores.shape[1])
    for i in range(len(scores)):
        if len(residual) == 1:
            r, b, softness = losses.target[i, 0] - scores[i, 0], coef[i, 0], losses.softness[i]
            best = respond_alone(losses, i, scores[i, 0], 0.0, TINY)
            loss = best * r - losses.epsilon * abs(best) - softness * best * best / 2
            gap = (best - b) * (r - softness * (best + b) / 2) - losses.epsilon * (abs(best) - abs(b))
        else:
            attained = 0.0
            for c in range(len(residual)):
                residual[c] = losses.target[i, c] - scores[i, c]
                attained += coef[i, c] * residual[c]
            loss = slack_cost(residual, losses.lower[i], losses.upper[i])
            gap = loss - attained
        gaps[i] = gap
        total_loss, total_gap = total_loss + loss, total_gap + gap
    return total_loss, total_gap
