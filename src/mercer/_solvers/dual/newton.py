"""The Newton step on a working set's free coefficients, for problems on which SMO converges slowly.

It minimises the dual over the face on which every other coefficient stays put. When the step
meets a bound, that coefficient leaves the face, the Cholesky factor is updated by rotations, and
the step goes on. A ridge at the level of the kernel's own rounding makes a singular face solvable:
along a flat direction the step then simply runs to a bound.
"""

import math
from contextlib import suppress

import numpy as np

from mercer._runtime import vectors as v
from mercer._runtime.compiler import compiled, helper
from mercer._runtime.signatures import Doubles2D, Ints, Out
from mercer._runtime.threads import check_cancelled
from mercer._runtime.types import Floats, Index
from mercer._solvers.dual.problem import SNAP, State

#: Speed: the entries of the factor that one compiled call visits, so that Ctrl-C is prompt.
_WORK_PER_CALL = 50_000_000
#: Speed: ridges to try, in rounding errors of the kernel. If none gives a factor, SMO goes on alone.
_RIDGES = 1, 30, 1000


def free_places(working_set: Index, state: State) -> Index:
    """Return the places in `working_set` of the coefficients that are off their bounds."""
    coef = state.coef[working_set]
    return np.flatnonzero((state.lower[working_set] < coef) & (coef < state.upper[working_set]))


def newton(block: Floats, working_set: Index, state: State, rounding: float) -> None:
    """Take the step, unless the kernel is indefinite on the face."""
    places = free_places(working_set, state)
    if len(places) <= state.n_groups:
        return
    free = working_set[places]
    for ridge in _RIDGES:
        hessian = np.ascontiguousarray(block[np.ix_(places, places)], np.float64)
        _condition(hessian, free, state, ridge * rounding)
        with suppress(np.linalg.LinAlgError):
            factor = np.ascontiguousarray(np.linalg.cholesky(hessian, upper=True))
            break
    else:
        return
    sides, before, face = np.empty((state.n_groups + 1, len(free))), state.coef[free], free.copy()
    size = _descend(factor, sides, face, len(face), state, True)
    while size:
        check_cancelled()
        size = _descend(factor, sides, face, size, state, False)
    state.residual[working_set] -= (state.coef[free] - before) @ block[places, : len(working_set)]


@helper
def small_newton(hessian: Floats, face: Index, state: State, rounding: float) -> None:
    """Take the step from compiled code, which has no LAPACK. The caller must update the residuals."""
    _condition(hessian, face, state, _RIDGES[1] * rounding)
    for k in range(len(face)):
        if not hessian[k, k] > 0:
            return
        row, factor = hessian[k], 1 / math.sqrt(hessian[k, k])
        for j in range(k, len(face)):
            row[j] *= factor
        for i in range(k + 1, len(face)):
            v.subtract_multiple(hessian[i][i:], row[i:], row[i])
    _descend(hessian, np.empty((state.n_groups + 1, len(face))), face, len(face), state, True)


@compiled
def _condition(hessian: Out[Doubles2D], face: Ints, state: State, ridge: float) -> None:
    """Add the ridge, and within each group a constant, which changes no feasible step."""
    constant = np.inf
    for k in range(len(face)):
        constant = min(constant, abs(hessian[k, k]))
    for at in range(0 if constant else hessian.size):
        constant = max(constant, abs(hessian.flat[at]))
    constant = constant if constant else 1.0
    for k, i in enumerate(face):
        for j in range(len(face) if state.n_groups else 0):
            hessian[k, j] += constant * (state.group[i] == state.group[np.uint64(face[j])])
        hessian[k, k] += ridge * math.sqrt(len(face)) * (hessian[k, k] + constant)


@helper
def _pose(face: Index, state: State, sides: Floats) -> None:
    """Write each group's members, and last the residuals less their group's mean."""
    slope = sides[state.n_groups]
    for k, i in enumerate(face):
        slope[k] = state.residual[i]
    for g in range(state.n_groups):
        for k, i in enumerate(face):
            sides[g, k] = state.group[i] == g
        v.subtract_multiple(slope, sides[g], v.dot(slope, sides[g]) / max(v.dot(sides[g], sides[g]), 1))


@compiled
def _descend(
    factor: Out[Doubles2D], sides: Out[Doubles2D], face: Out[Ints], size: int, state: State, fresh: bool
) -> int:
    """Minimise |factor @ step - sides[-1]| with `factor @ step` normal to the other `sides`.

    Return the size of the face if there is more to do, else 0.
    """
    n_groups, goal, step, counts = state.n_groups, sides[state.n_groups], np.empty(size), np.empty(state.n_groups + 1)
    if fresh:
        _pose(face, state, sides)
    for side in sides:
        for k in range(size if fresh else 0):  # forward substitution
            side[k] /= factor[k, k]
            v.subtract_multiple(side[k + 1 : size], factor[k][k + 1 : size], side[k])
    work = 0
    while size and work < _WORK_PER_CALL:
        work += size * size
        for g in range(len(counts)):
            counts[g] = 0
        for k in range(size):
            counts[state.group[face[k]]] += 1
        for g in range(n_groups):  # Gram-Schmidt
            for later in range(g + 1, n_groups + 1 if counts[g] else 0):
                normal, other = sides[g][:size], sides[later][:size]
                v.subtract_multiple(other, normal, v.dot(other, normal) / v.dot(normal, normal))
        for k in range(size - 1, -1, -1):
            step[k] = (goal[k] - v.dot(factor[k][k + 1 : size], step[k + 1 : size])) / factor[k, k]
        for g in range(n_groups):  # rounding must not move a group's sum
            drift = 0.0
            for k in range(size):
                drift += step[k] * (state.group[face[k]] == g)
            for k in range(size):
                step[k] -= drift / counts[g] if state.group[face[k]] == g else 0.0

        length, blocker = 1.0, size
        for k in range(size):
            i = face[k]
            room = (state.upper[i] if step[k] > 0 else state.lower[i]) - state.coef[i]
            if not math.isfinite(step[k]):
                return 0
            if step[k] != 0 and room / step[k] < length:
                length, blocker = room / step[k], k
        for k in range(size):
            i = face[k]
            bound = state.upper[i] if step[k] > 0 else state.lower[i]
            arrives = abs(bound - state.coef[i]) <= length * abs(step[k]) * (1 + SNAP)
            state.coef[i] = bound if arrives else state.coef[i] + length * step[k]
            goal[k] *= 1 - length
        if blocker == size:
            return 0
        _remove(factor, sides, face, size, blocker)
        size -= 1
    return size


@helper
def _remove(factor: Floats, sides: Floats, face: Index, size: int, gone: int) -> None:
    """Delete a column of the factor, and rotate its rows, and `sides`, back to a triangle."""
    for k in range(size):
        row = factor[k][max(gone, k - 1) : size]
        for j in range(len(row) - 1):
            row[j] = row[j + 1]
    for k in range(gone, size - 1):
        face[k] = face[k + 1]
        above, below = factor[k][k : size - 1], factor[k + 1][k : size - 1]
        radius = math.hypot(above[0], below[0])
        cos, sin = above[0] / radius, below[0] / radius
        for j in range(len(above)):
            above[j], below[j] = cos * above[j] + sin * below[j], cos * below[j] - sin * above[j]
        for side in sides:
            side[k], side[k + 1] = cos * side[k] + sin * side[k + 1], cos * side[k + 1] - sin * side[k]
