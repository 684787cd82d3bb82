"""Dual coordinate descent with shrinking (Hsieh, Chang, Lin, Keerthi and Sundararajan, 2008).

Each visit solves one row's coefficients exactly and updates the weights. It is the fastest method
when rows are nearly orthogonal, as in wide sparse data.
"""

import numpy as np

from mercer._points import design
from mercer._points.design import Rows
from mercer._runtime.compiler import compiled
from mercer._runtime.signatures import Bools, Doubles, Doubles2D, Ints, Out
from mercer._solvers.linear.problem import Losses, respond_alone, respond_jointly

# All of these affect only speed.
#: Knuth's linear congruential generator modulo 2^64, whose high 32 bits shuffle the rows.
_MULTIPLIER, _INCREMENT = 6364136223846793005, 1442695040888963407
#: A row is prefetched this many visits ahead, which hides the wait for memory.
_LOOKAHEAD = 3
#: A call ends once its steps are this many times smaller than at first, so that rows left out get another look.
_REDUCTION = 10


@compiled
def descend(
    points: Rows,
    rows: Ints,
    losses: Losses,
    curvature: Doubles,
    free_intercept: bool,
    active: Out[Ints],
    coef: Out[Doubles2D],
    weights: Out[Doubles2D],
    budget: int,
    seed: int,
    idle: Out[Bools],
    scratch: Out[Doubles2D],
) -> int:
    """Pass over `active` in random orders until steps are a tenth of the first's. Return the visits.

    A row that stays put in two passes running is left out. A free intercept is the multiplier of
    the constraint that each output's coefficients sum to 0, and is updated after each pass.
    `idle` has a False for each row, and `scratch` three zeros for each output.
    """
    n_outputs = coef.shape[1]
    scores, new, sums = scratch[0], scratch[1], scratch[2]
    for i in range(len(coef) if free_intercept else 0):
        for c in range(n_outputs):
            sums[c] += coef[i, c]
    count, visits, goal, random = len(active), 0, -1.0, np.uint64(seed)
    while count and visits < budget:
        for c in range(n_outputs if free_intercept else 0):
            weights[-1, c] += points.bias * sums[c]
        for place in range(count - 1, 0, -1):
            random = random * np.uint64(_MULTIPLIER) + np.uint64(_INCREMENT)
            other = (random >> np.uint64(32)) * np.uint64(place + 1) >> np.uint64(32)
            active[place], active[other] = active[other], active[place]
        kept, largest = 0, 0.0
        for place in range(count):
            i = active[place]
            design.prefetch(points, rows[active[min(place + _LOOKAHEAD, count - 1)]])
            if n_outputs == 1:
                new[0] = respond_alone(losses, i, design.score(points, rows[i], weights), coef[i, 0], curvature[i])
            else:
                design.score_all(points, rows[i], weights, scores)
                respond_jointly(losses, i, scores, coef[i], curvature[i], new)
            step = 0.0
            for c in range(n_outputs):
                if new[c] != coef[i, c]:
                    design.add(points, rows[i], new[c] - coef[i, c], weights, c)
                    step = max(step, abs(new[c] - coef[i, c]) * curvature[i])
                    sums[c] += new[c] - coef[i, c]
                    coef[i, c] = new[c]
            if step or not idle[i]:
                active[kept], kept = i, kept + 1
            idle[i], largest = step == 0, max(largest, step)
        visits, count = visits + count, kept
        if largest <= goal:
            break
        goal = max(goal, largest / _REDUCTION)
    return visits
