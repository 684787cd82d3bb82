"""Minimise sum_i loss_i(f(x_i)) + lambda |f|^2 / 2 over f = sum_i b_i k(x_i, .), for any convex losses.

This is the augmented Lagrangian method of `linear.l2` (Li, Sun and Toh, 2018), in function space. A loss
is known only by its derivative, from which bisection finds that of its smoothed form; so kinks need no
special care. Each Newton step is a weighted ridge regression.
"""

from collections.abc import Callable

import numpy as np

from mercer._gram.base import Gram
from mercer._runtime.scikit import convergence_warning
from mercer._runtime.types import Floats
from mercer._runtime.warn import warn
from mercer._solvers.limits import Limits
from mercer._solvers.spectral.dense import EPSILON
from mercer._solvers.spectral.ridge import DIRECT_TOLERANCE, solve_ridge

Derivative = Callable[[Floats], Floats]

# Correctness.
#: Halvings that find a smoothed derivative to all of float64's bits.
_BISECTIONS = 56
#: The relative residual of each ridge regression, far below any `tol`, since the step measures the error.
_INNER_TOLERANCE = 1e-10
#: Coefficients below this share of the largest, alone and times their kernel values, are rounding, and become 0.
_NEGLIGIBLE = 1e-13

# Speed.
#: The step of the finite difference for curvature, as a share of f: about the root of float64's rounding.
_NUDGE = 1e-7
#: A loss with less than this share of the greatest smoothed curvature is straight, and left out of the regression.
_FLAT = 1e-9
#: The line search accepts a slope within these shares of the first, before and after the minimum, or its last trial.
_SLOPE_BEFORE, _SLOPE_AFTER, _MOST_TRIALS = 0.1, 1e-3, 30
#: The smoothing shrinks by this factor until it spans this share of f, below which the steps are ill-conditioned.
_WIDTH_FACTOR, _LEAST_WIDTH = 0.3, 1e-4


def _smoothed(derivative: Derivative, values: Floats, width: float) -> Floats:
    """Return the g for which g = derivative(values - width * g)."""
    bound = derivative(values)
    low, high = np.minimum(bound, 0), np.maximum(bound, 0)
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        above = middle > derivative(values - width * middle)
        low, high = np.where(above, low, middle), np.where(above, middle, high)
    return (low + high) / 2


def minimise(gram: Gram, derivative: Derivative, penalty: float, limits: Limits) -> tuple[Floats, float]:
    """Return b, and how far f's values may yet move, relative to their size."""
    rows = np.arange(gram.shape[0])
    coef, values, anchor = np.zeros((3, len(rows)))
    width = float(np.abs(gram.diagonal).mean() or 1.0) / penalty
    inner, error = Limits(_INNER_TOLERANCE, spare_bytes=limits.spare_bytes), np.inf
    is_singular = _is_blurred(gram, derivative, derivative(values) / penalty, values)

    def slopes(values: Floats) -> Floats:
        return _smoothed(derivative, values + width * anchor, width)

    for _ in range(limits.max_steps):
        slope = slopes(values)
        if not np.isfinite(slope).all():
            raise OverflowError
        nudge = _NUDGE * (np.abs(values).max() or width * np.abs(slope).max() or 1.0)
        curvature = (slopes(values + nudge) - slopes(values - nudge)) / (2 * nudge)
        gradient = penalty * coef + slope  # the coefficients of the functional gradient
        step = -gradient / penalty
        if len(bent := np.flatnonzero(curvature * width > _FLAT)):
            pull = gram.matmul(bent, rows, step)[:, None]
            solution = solve_ridge(gram, bent, curvature[bent], pull, penalty, inner)
            step[bent] -= solution.coef[:, 0]
            is_singular |= solution.reason == "precision"
        change = gram.matmul(rows, rows, step)
        low, high, length, start = 0.0, 1.0, 1.0, float(gradient @ change)
        for _ in range(_MOST_TRIALS):  # bisect for where the objective stops falling
            slope = slopes(values + length * change)
            rate = float((penalty * (coef + length * step) + slope) @ change)
            if start >= 0 or _SLOPE_BEFORE * start <= rate <= -_SLOPE_AFTER * start or (rate < 0 and length == 1):
                break
            low, high = (length, high) if rate < 0 else (low, length)
            length = (low + high) / 2
        coef, values = coef + length * step, values + length * change
        size, smoothing = np.abs(values).max() or 1.0, width * np.abs(slope - anchor).max()
        error = max(np.abs(change).max(), smoothing) / size
        if error <= limits.tol:
            break
        if np.abs(change).max() <= smoothing:
            anchor, width = slope, width * (_WIDTH_FACTOR if width * np.abs(slope).max() > _LEAST_WIDTH * size else 1)
    terms = np.maximum(np.abs(coef), np.abs(slope) / penalty)
    if (is_singular and error > limits.tol) or _is_blurred(gram, derivative, terms, values):
        warn(
            "Rounding in float64 hides the minimum, or the kernel is indefinite. "
            "Standardise the features, or give the squared norm more weight.",
            convergence_warning(),
        )
    sizes = np.abs([coef, coef * gram.scale])
    return np.where((sizes > _NEGLIGIBLE * sizes.max(axis=1, keepdims=True)).any(axis=0), coef, 0.0), float(error)


def _is_blurred(gram: Gram, derivative: Derivative, coef: Floats, values: Floats) -> bool:
    """Return whether the values are sums of terms so large that rounding matters, both to them and to the losses."""
    blur = EPSILON * gram.scale * np.linalg.norm(coef * gram.scale)
    if blur.max() <= DIRECT_TOLERANCE * np.abs(values).max():
        return False
    above, below = derivative(values + blur), derivative(values - blur)
    return bool(np.abs(above - below).max() > DIRECT_TOLERANCE * np.abs(above).max())
