"""Sequential minimal optimisation on one block of the dual, whose kernel values are all at hand.

Each step raises the coefficient with the largest residual, and lowers the one of its group that
gains most (Fan, Chen and Lin, 2005, "Working set selection using second order information").
A problem without groups gets a phantom variable with no bounds and a kernel row of zeros: a step
with the phantom moves a single coefficient.
"""

import math

import numpy as np

from mercer._runtime import vectors as v
from mercer._runtime.compiler import compiled, helper
from mercer._runtime.types import Floats, Index
from mercer._solvers.problem import SNAP, State


def empty_block(size: int, dtype: type) -> Floats:
    """Make room for the kernel values of `size` variables, the phantom, and padding to whole vectors."""
    return np.empty((size + 1, size // 16 * 16 + 16), dtype)


@compiled
def smo(
    block: Floats, chosen: Index, state: State, gap: float, goal: float, budget: int, least_curvature: float
) -> tuple[int, float]:
    """Step until the block's gap, now about `gap`, is at most `goal`. Return the steps and the gap."""
    size, width, step = len(chosen), block.shape[1], v.lanes(block)
    n_groups = max(state.n_groups, 1)
    coef, lower, upper = np.zeros(width, np.float64), np.zeros(width, np.float64), np.zeros(width, np.float64)
    group = np.zeros(width, np.intp)
    residual, diagonal = np.zeros(width, block.dtype), np.zeros(width, block.dtype)
    # Adding these to a residual hides it unless its coefficient can rise, or fall, in that group.
    rise, fall = np.zeros(n_groups * width, block.dtype), np.zeros(n_groups * width, block.dtype)

    # Residuals count from their group's top in units of the gap, so that float32 keeps their digits.
    unit = 2.0 ** np.floor(np.log2(gap))
    base = np.zeros(n_groups, np.float64)
    for g in range(state.n_groups):
        top = -np.inf
        for i in chosen:
            if state.group[i] == g and state.coef[i] < state.upper[i]:
                top = max(top, state.residual[i])
        base[g] = top if top > -np.inf else 0.0
    for k in range(width):
        block[size, k] = 0
        if k < size:
            i = chosen[k]
            coef[k], lower[k], upper[k], group[k] = (
                state.coef[i],
                state.lower[i],
                state.upper[i],
                state.group[i],
            )
            residual[k], diagonal[k] = (state.residual[i] - base[group[k]]) / unit, block[k, k]
            for spare in range(size, width):
                block[k, spare] = 0
        elif k == size and state.n_groups == 0:
            lower[k], upper[k] = -np.inf, np.inf
        for g in range(n_groups):
            rise[g * width + k] = 0 if g == group[k] and coef[k] < upper[k] else -np.inf
            fall[g * width + k] = 0 if g == group[k] and coef[k] > lower[k] else np.inf

    zero = v.full_like(v.load(block, 0), 0)
    steps, up, down, move = 0, size, size, 0.0
    while True:
        gap, best_gain, best_up, best_down = 0.0, 0.0, size, size
        for g in range(n_groups):
            tops, places, lanes = zero - np.inf, zero, v.lane_numbers(zero)
            for at in range(0, width, step):  # applies the last step on its way
                change = v.load(block, up * width + at) - v.load(block, down * width + at)
                values = v.load(residual, at) - change * move
                v.store(residual, at, values)
                values = values + v.load(rise, g * width + at)
                places, tops = v.where(tops < values, lanes, places), v.maximum(tops, values)
                lanes = lanes + step
            move = 0.0
            highest = v.largest(tops)
            if not highest > -np.inf:
                continue
            i = int(v.largest(v.where(tops < highest, -1, places)))
            gains, widest, places, lanes = zero, zero, zero, v.lane_numbers(zero)
            for at in range(0, width, step):
                excess = v.maximum(zero, highest - (v.load(residual, at) + v.load(fall, g * width + at)))
                curvature = (v.load(diagonal, at) + diagonal[i]) - 2 * v.load(block, i * width + at)
                values = excess * excess / v.maximum(curvature, least_curvature)
                places, gains = v.where(gains < values, lanes, places), v.maximum(gains, values)
                widest = v.maximum(widest, excess)
                lanes = lanes + step
            gap, gain = max(gap, v.largest(widest) * unit), v.largest(gains)
            if gain > best_gain:
                best_gain, best_up, best_down = gain, i, int(v.largest(v.where(gains < gain, -1, places)))
        if gap <= goal or steps >= budget or best_gain == 0:
            break

        up, down = best_up, best_down
        bend = max(np.float64(diagonal[up]) + diagonal[down] - 2.0 * block[up, down], least_curvature)
        room_up, room_down = upper[up] - coef[up], coef[down] - lower[down]
        distance = min((residual[up] - residual[down]) * unit / bend, room_up, room_down)
        coef[up] = upper[up] if room_up <= distance * (1 + SNAP) else coef[up] + distance
        coef[down] = lower[down] if room_down <= distance * (1 + SNAP) else coef[down] - distance
        for k in (up, down):
            rise[group[k] * width + k] = 0 if coef[k] < upper[k] else -np.inf
            fall[group[k] * width + k] = 0 if coef[k] > lower[k] else np.inf
        move = distance / unit
        steps += 1
        if not math.isfinite(move):
            break
    commit(block, chosen, state, coef)
    return steps, gap


@helper
def commit(block: Floats, chosen: Index, state: State, coef: Floats) -> None:
    """Store a block's new coefficients, and update its residuals in float64."""
    width = block.shape[1]
    change = np.zeros(width, np.float64)
    for k in range(len(chosen)):
        if coef[k] != state.coef[chosen[k]]:
            for at in range(0, width, v.lanes(block)):
                v.accumulate(change, at, v.load(block, k * width + at), coef[k] - state.coef[chosen[k]])
            state.coef[chosen[k]] = coef[k]
    for k in range(len(chosen)):
        state.residual[chosen[k]] -= change[k]
