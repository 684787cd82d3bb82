"""Weigh the members of a blend by their values at held-out rows."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from mercer._runtime.types import Floats

#: From values and targets, each of shape (n_rows, n_outputs), to each row's loss and its derivatives by the values.
Loss: TypeAlias = Callable[[Floats, Floats], tuple[Floats, Floats]]

#: Moving a whole share between two members must lower the loss by twice this part of it. The values flatter members a
#: little, since their warps were learnt from the same rows.
_INERTIA = 0.05
#: A smaller share is not worth its fit.
_LEAST_SHARE = 0.08
#: Keeps the offset of a class without held-out rows finite.
_OFFSET_PENALTY = 0.05


def as_logits(values: Floats) -> Floats:
    """Give two classes, which share one output, a column each."""
    return np.hstack([np.zeros(values.shape), values]) if values.shape[1] == 1 else values


def log_loss(values: Floats, targets: Floats) -> tuple[Floats, Floats]:
    """Take the values as logits. As in Platt's scaling, labels are a little in doubt, which keeps those finite."""
    logs, width = log_softmax(as_logits(values), axis=1), targets.shape[1]
    chances = np.hstack([1 - targets, targets]) if width == 1 else targets
    chances = (len(targets) * chances + 2 / chances.shape[1]) / (len(targets) + 2)
    return -(chances * logs).sum(axis=1), (np.exp(logs) - chances)[:, -width:]


def squared_loss(values: Floats, targets: Floats) -> tuple[Floats, Floats]:
    """Return the squared error."""
    return ((values - targets) ** 2).sum(axis=1), 2 * (values - targets)


def absolute_loss(values: Floats, targets: Floats) -> tuple[Floats, Floats]:
    """Return the absolute error of a standardised target, with its corner rounded."""
    sizes = np.hypot(values - targets, 1e-3)
    return sizes.sum(axis=1), (values - targets) / sizes


def mix(
    values: Floats, targets: Floats, weight: Floats, usual: Floats, loss: Loss, has_offsets: bool = True
) -> tuple[Floats, Floats]:
    """Return a factor for each member's `values`, and an offset for each output. Their shares stay near the `usual`."""

    def solve(values: Floats, prior: Floats, stiffness: float, is_kept: Floats) -> tuple[Floats, Floats, float]:
        def objective(point: Floats) -> tuple[float, Floats]:
            factors, offsets = np.split(point, [len(values)])
            losses, slopes = loss(np.tensordot(factors, values, 1) + offsets, targets)
            slopes, away = slopes * weight[:, None], factors - prior
            total = weight @ losses + stiffness * away @ away + _OFFSET_PENALTY * offsets @ offsets
            by_factors = np.tensordot(values, slopes) + 2 * stiffness * away
            return total, np.append(by_factors, slopes.sum(axis=0) + 2 * _OFFSET_PENALTY * offsets)

        bounds = [(0, None if kept else 0) for kept in is_kept] + [
            (None, None) if has_offsets else (0, 0)
        ] * targets.shape[1]
        start = np.append(prior * is_kept, np.zeros(targets.shape[1]))
        result = minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds)
        return result.x[: len(values)], result.x[len(values) :], float(result.fun)

    (size,), offsets, least = solve(np.tensordot(usual, values, 1)[None], np.ones(1), 0.0, np.ones(1))
    stiffness = _INERTIA * least / max(size, 1.0) ** 2
    factors = solve(values, size * usual, stiffness, np.ones(len(usual)))[0]
    if not factors.any():
        return size * usual, offsets
    return solve(values, size * usual, stiffness, factors >= _LEAST_SHARE * factors.sum())[:2]
