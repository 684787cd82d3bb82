"""Sequential minimal optimisation on one working set, whose block of the kernel matrix is in memory.

Each step raises the coefficient with the largest residual, and lowers the one of its group that
gains most (Fan, Chen and Lin, 2005, "Working set selection using second order information").
A problem without groups gets a dummy variable with no bounds and a kernel row of zeros: a step
with the dummy moves a single coefficient.

Steps zigzag down a narrow valley, but their sum points along it. So after each run of steps, a leap goes on in the
direction of that run and the last leap together. Its effect on the residuals is known already, and needs no product.
"""

import math

import numpy as np

from mercer._runtime import vectors as v
from mercer._runtime.aligned import empty_rows, zero_rows
from mercer._runtime.compiler import compiled, helper, inlined
from mercer._runtime.cpu import BYTES
from mercer._runtime.signatures import Doubles, Doubles2D, Ints, Out, Reals2D
from mercer._runtime.types import Floats, Index
from mercer._solvers.dual.problem import MAX_GROUPS, SNAP, State

#: The rows of `exact`, which is float64 and has a column for each variable. ANCHOR has the coefficients from before
#: the last leap, and AHEAD the end of the next.
COEF, LOWER, UPPER, GROUP, ANCHOR, AHEAD = range(6)
EXACT_ROWS = AHEAD + 1
#: The rows of `rough`, which has the block's precision and starts at 0. A residual is that at the anchor plus its
#: SHIFT, so that small changes keep their digits. RISE and FALL each begin a masked copy of the former for every group.
RESIDUAL, SHIFT, DIAGONAL, LEAP, RISE = range(5)
FALL = RISE + MAX_GROUPS
ROUGH_ROWS = FALL + MAX_GROUPS

#: Speed: between two leaps there is a step for every so many variables, and this many more.
_VARIABLES_PER_STEP, _LEAST_RUN = 14, 8
#: Correctness: the float32 values in a vector. Rows are padded to a multiple, since loops take whole vectors.
LANES = BYTES // 4
#: Correctness: a change of the coefficients of this many times the gap has rounding errors far above the gap.
_LOST = 1e8
#: Speed: a round on a float32 block brings the gap down to this share of it at best.
FLOAT32_DEPTH = 2e-5


@compiled(nogil=False)
def fits_float32(scale: float) -> bool:
    """Return whether a block neither overflows nor underflows in float32, given its largest sqrt(K[i, i])."""
    return bool(1e-6 < scale < 1e6)


@compiled(nogil=False)
def is_lost(change: Doubles, scale: Doubles, gap: float) -> bool:
    """Return whether steps on a float32 block ran away, as they can if rounding has left it indefinite."""
    square, largest_scale = 0.0, 0.0
    for i in range(len(change)):
        square, largest_scale = square + (scale[i] * change[i]) ** 2, max(largest_scale, scale[i])
    return not math.sqrt(square) * largest_scale <= _LOST * gap


def empty_block(size: int, dtype: type) -> Floats:
    """Make room for the kernel values of `size` variables, the dummy, and padding to whole vectors."""
    return empty_rows(size + 1, size // LANES * LANES + LANES, dtype)


def smo(
    block: Floats, working_set: Index, state: State, gap: float, goal: float, budget: int, least_curvature: float
) -> tuple[int, float]:
    """Step until the working set's KKT gap, now about `gap`, is at most `goal`. Return the steps and the gap."""
    width = block.shape[1]
    exact, rough = np.zeros((EXACT_ROWS, width)), zero_rows(ROUGH_ROWS, width, block.dtype)
    unit = gather(working_set, state, gap, exact, rough)
    steps, gap = take_steps(
        block,
        np.arange(len(working_set) + 1),
        max(state.n_groups, 1),
        exact,
        rough,
        unit,
        goal,
        budget,
        least_curvature,
    )
    _commit(block, working_set, state.coef, state.residual, exact[COEF], np.zeros(width))
    return steps, gap


@compiled(nogil=False)
def gather(working_set: Ints, state: State, gap: float, exact: Out[Doubles2D], rough: Out[Reals2D]) -> float:
    """Write the working set's coefficients, bounds, groups and residuals as rows.

    Residuals count from their group's top in a unit near the gap, so that float32 keeps their digits.
    Return that unit.
    """
    unit = math.ldexp(1.0, math.frexp(gap)[1])
    coef, residual, lower, upper, group, n_groups = state
    for g in range(max(n_groups, 1)):
        top = -np.inf
        for i in working_set:
            if group[i] == g and coef[i] < upper[i] and residual[i] > top:
                top = residual[i]
        base = top if n_groups and top > -np.inf else 0.0
        for k in range(len(working_set)):
            i = working_set[k]
            if group[i] == g:
                exact[COEF, k], exact[LOWER, k], exact[UPPER, k], exact[GROUP, k] = coef[i], lower[i], upper[i], g
                rough[RESIDUAL, k] = (residual[i] - base) / unit
    if not n_groups:
        exact[LOWER, len(working_set)], exact[UPPER, len(working_set)] = -np.inf, np.inf
    return unit


@inlined
def _mask(first: int, last: int, n_groups: int, exact: Floats, rough: Floats) -> None:
    """Copy some residuals, and hide each unless its coefficient can rise, or fall, in each group."""
    for g in range(n_groups):
        for k in range(np.uint64(first), np.uint64(last)):
            is_member, coef, residual = exact[GROUP, k] == g, exact[COEF, k], rough[RESIDUAL, k]
            rough[RISE + g, k] = residual if is_member & (coef < exact[UPPER, k]) else np.float32(-np.inf)
            rough[FALL + g, k] = residual if is_member & (coef > exact[LOWER, k]) else np.float32(np.inf)


@compiled
def take_steps(
    block: Out[Reals2D],
    lines: Ints,
    n_groups: int,
    exact: Out[Doubles2D],
    rough: Out[Reals2D],
    unit: float,
    goal: float,
    budget: int,
    least_curvature: float,
) -> tuple[int, float]:
    """Do `smo`'s steps on what `gather` wrote. The new coefficients are left in `exact[COEF]`.

    Variable k has row `lines[k]` of the block, and the dummy comes last. One whose line is -1 is in no group, and so
    does not move, but its residual is kept up.
    """
    width, step, size = block.shape[1], v.lanes(block), len(lines) - 1
    coef, lower, upper = exact[COEF], exact[LOWER], exact[UPPER]
    residual, shift, diagonal = rough[RESIDUAL], rough[SHIFT], rough[DIAGONAL]
    rise, fall = rough[RISE], rough[FALL]  # the masks run on into the next group's
    for k in range(width):
        block[lines[size], k], exact[ANCHOR, k] = 0, coef[k]
    _mask(0, width, n_groups, exact, rough)
    n_moving = 0
    for k in range(size):
        if lines[k] >= 0:
            diagonal[k], n_moving = block[lines[k], k], n_moving + 1
            for spare in range(size, width):
                block[lines[k], spare] = 0

    zero = v.full_like(v.load(block, 0), 0)
    steps, up, down, move = 0, size, size, 0.0
    run = left = n_moving // _VARIABLES_PER_STEP + _LEAST_RUN
    while True:
        gap, best_gain, best_up, best_down = 0.0, 0.0, size, size
        for g in range(n_groups):
            tops, places, lanes = zero - np.inf, zero, v.lane_numbers(zero)
            raised, lowered = lines[up] * width, lines[down] * width
            for at in range(0, width, step):  # applies the last step on its way
                change = v.load(block, raised + at) - v.load(block, lowered + at)
                values = v.load(shift, at) - change * move
                v.store(shift, at, values)
                values = values + v.load(rise, g * width + at)
                places, tops = v.where(tops < values, lanes, places), v.maximum(tops, values)
                lanes = lanes + step
            move = 0.0
            highest = v.largest(tops)
            if not highest > -np.inf:
                continue
            i = int(v.largest(v.where(tops < highest, -1, places)))
            gains, widest, places, lanes = zero, zero, zero, v.lane_numbers(zero)
            line, own = lines[i] * width, diagonal[i]
            for at in range(0, width, step):
                excess = v.maximum(zero, highest - (v.load(shift, at) + v.load(fall, g * width + at)))
                curvature = (v.load(diagonal, at) + own) - 2 * v.load(block, line + at)
                values = excess * excess * v.rough_reciprocal(v.maximum(curvature, least_curvature))
                places, gains = v.where(gains < values, lanes, places), v.maximum(gains, values)
                widest = v.maximum(widest, excess)
                lanes = lanes + step
            gap, gain = max(gap, v.largest(widest) * unit), v.largest(gains)
            if gain > best_gain:
                best_gain, best_up, best_down = gain, i, int(v.largest(v.where(gains < gain, -1, places)))
        if gap <= goal or steps >= budget or best_gain == 0:
            break

        if not left:
            _leap(block, lines, n_groups, exact, rough, unit, run)
            left = run
            continue
        up, down = best_up, best_down
        bend = max(np.float64(diagonal[up]) + diagonal[down] - 2.0 * block[lines[up], down], least_curvature)
        room_up, room_down = upper[up] - coef[up], coef[down] - lower[down]
        slope = (residual[up] + shift[up]) - (residual[down] + shift[down])
        distance = min(slope * unit / bend, room_up, room_down)
        coef[up] = upper[up] if room_up <= distance * (1 + SNAP) else coef[up] + distance
        coef[down] = lower[down] if room_down <= distance * (1 + SNAP) else coef[down] - distance
        _mask(up, up + 1, n_groups, exact, rough)
        _mask(down, down + 1, n_groups, exact, rough)
        move, steps, left = distance / unit, steps + 1, left - 1
        if not math.isfinite(move):
            break
    for k in range(width):
        residual[k], shift[k] = residual[k] + shift[k], 0
    return steps, gap


@helper
def _leap(block: Floats, lines: Index, n_groups: int, exact: Floats, rough: Floats, unit: float, run: int) -> None:
    """Go on in the direction from the anchor, as far as the objective falls, and at most as far again."""
    coef, lower, upper, anchor, ahead = exact[COEF], exact[LOWER], exact[UPPER], exact[ANCHOR], exact[AHEAD]
    residual, shift, leap = rough[RESIDUAL], rough[SHIFT], rough[LEAP]
    width, n_blocked = len(coef), 0
    for k in range(width):
        residual[k] += shift[k]
    for k in range(width):
        ahead[k] = coef[k] + (coef[k] - anchor[k])
        n_blocked += (ahead[k] < lower[k]) | (ahead[k] > upper[k])
    length = 0.0
    if 2 * n_blocked <= run and _keep_feasible(block, lines, n_groups, exact, shift, unit, n_blocked):
        for k in range(width):
            leap[k] = (ahead[k] - coef[k]) * (1 / unit)
        slope, bend = v.dot(leap, residual), -v.dot(leap, shift)
        if slope > 0 and bend > 0:
            length = slope / bend if slope < bend else 1.0
    for k in range(width):
        anchor[k] = coef[k]
    for k in range(width if length else 0):
        coef[k] = min(max(ahead[k] - (1 - length) * (ahead[k] - coef[k]), lower[k]), upper[k])
    for k in range(width):
        shift[k] *= length
    _mask(0, width, n_groups, exact, rough)


@helper
def _keep_feasible(
    block: Floats, lines: Index, n_groups: int, exact: Floats, shift: Floats, unit: float, n_blocked: int
) -> bool:
    """Bring a leap's end within the bounds, and let one free variable restore each group's sum, if any has room."""
    coef, lower, upper, group, ahead = exact[COEF], exact[LOWER], exact[UPPER], exact[GROUP], exact[AHEAD]
    for k in range(len(lines) if n_blocked else 0):
        if (ahead[k] < lower[k]) | (ahead[k] > upper[k]):
            _aim(k, min(max(ahead[k], lower[k]), upper[k]), block[lines[k]], ahead, shift, unit)
    for g in range(n_groups):
        sums = v.full_like(v.load(coef, 0), 0)
        for at in range(0, len(coef), v.lanes(coef)):
            is_member = v.absolute(v.load(group, at) - g) < 0.5
            sums = sums + v.where(is_member, v.load(ahead, at) - v.load(coef, at), 0)
        excess, k = v.total(sums), len(lines) - 1  # the dummy comes first, if it is free
        while excess and not (
            group[k] == g and lower[k] < coef[k] < upper[k] and lower[k] < ahead[k] - excess < upper[k]
        ):
            if not k:
                return False
            k -= 1
        _aim(k, ahead[k] - excess, block[lines[k]], ahead, shift, unit)
    return True


@inlined
def _aim(k: int, end: float, line: Floats, ahead: Floats, shift: Floats, unit: float) -> None:
    """Change where a leap ends for one variable, and with its `line` of the block what the leap does to residuals."""
    for at in range(0, len(line), v.lanes(line)):
        v.store(shift, at, v.load(shift, at) - v.load(line, at) * ((end - ahead[k]) / unit))
    ahead[k] = end


@compiled
def _commit(
    block: Reals2D, working_set: Ints, coef: Out[Doubles], residual: Out[Doubles], new: Doubles, change: Out[Doubles]
) -> None:
    """Store a working set's new coefficients, and update its residuals in float64."""
    for k in range(len(working_set)):
        if new[k] != coef[working_set[k]]:
            for at in range(0, len(change), v.lanes(block)):
                v.accumulate(change, at, v.load(block, k * len(change) + at), new[k] - coef[working_set[k]])
            coef[working_set[k]] = new[k]
    for k in range(len(working_set)):
        residual[working_set[k]] -= change[k]
