"""Kernel ridge regression within the span of some landmarks, in one pass over rows that come a batch at a time.

With K the kernel values of the rows with the landmarks, and L those among the landmarks, it solves
(K'WK + alpha L) coef = K'W targets, with K and the targets measured from their means. That is ridge regression on
`Nystroem` features, without the product that would turn K into them, which costs twice as much as all the rest.
"""

import time
from collections.abc import Callable

import numpy as np

from mercer._runtime.threads import check_cancelled, lend_threads
from mercer._runtime.types import Floats, Index, Matrix
from mercer._solvers.spectral.dense import cholesky, solve_factored
from mercer._solvers.spectral.lapack import call
from mercer._solvers.spectral.pivoted import pivoted_cholesky
from mercer.kernels import Kernel
from mercer.kernels._training import training_gram
from mercer.rkhs import Function

#: The kernel values in a batch. It affects only speed and memory.
_BATCH_VALUES = 2**22
#: Landmarks are chosen among this many times as many rows.
_POOL = 2
#: This share of the system's trace is above its rounding, and is added to its diagonal.
_JITTER = 1e-14


def nystroem_ridge(
    kernel: Kernel,
    take: Callable[[Index], Matrix],
    targets: Floats,
    weight: Floats,
    alpha: float,
    count: int,
    deadline: float,
) -> tuple[Function, Floats, int]:
    """Return a function of at most `count` centres, its intercepts, and how many rows were reached by the deadline.

    `take` gives rows by their numbers. They are visited in a random order, so that any number are a fair sample.
    """
    order = (random := np.random.default_rng(0)).permutation(len(weight))
    pool, places = take(order[: _POOL * count]), np.arange(min(_POOL * count, len(order)))
    pivots = pivoted_cholesky(training_gram(kernel, pool, places), places, np.ones(len(places)), count, 0.0, random)[1]
    centers, landmarks, used = pool[pivots], np.arange(len(pivots)), 0
    gram, step = kernel._gram(centers, landmarks), _BATCH_VALUES // len(pivots) + 1
    system = np.zeros((len(pivots), len(pivots)), order="F")
    level, origin = np.average(targets, axis=0, weights=weight), kernel(pool[:step], centers).mean(axis=0)
    sums, totals = np.zeros((len(pivots), targets.shape[1] + 1)), np.zeros(targets.shape[1] + 1)
    while used < len(order) and not (used and time.monotonic() > deadline):
        check_cancelled()
        rows, used = np.sort(order[used : used + step]), min(used + step, len(order))
        values = gram.cross(take(rows), np.arange(len(rows))).block(np.arange(len(rows)), landmarks)
        root = np.sqrt(weight[rows])[:, None]
        values -= origin  # near the means, so that taking those off later loses no digits
        values *= root
        sides = root * np.c_[targets[rows] - level, np.ones(len(rows))]
        with lend_threads():
            call("dsyrk", "L", "T", len(pivots), len(rows), 1.0, np.asfortranarray(values), 1.0, system)
        sums += values.T @ sides
        totals += root[:, 0] @ sides
    means, excess = sums[:, -1] / totals[-1], totals[:-1] / totals[-1]
    system += alpha * kernel(centers) - np.outer(means, sums[:, -1])
    system.flat[:: len(system) + 1] += _JITTER * system.trace()
    coef = solve_factored(cholesky(system), sums[:, :-1] - np.outer(means, totals[:-1]))
    return Function(kernel, centers, coef), level + excess - (origin + means) @ coef, used
