"""Deal a model's problems out to the workers of a cluster."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mercer._devices import worker_pool
from mercer._estimators.fitting.monitor import Monitor
from mercer._runtime.types import Index
from mercer._solvers.dual.problem import NoMarginError, Problem, Solution, Start
from mercer._training.session import Training


def by_wall(deadline: float) -> float:
    """Put a deadline on the clock that machines share."""
    return deadline - time.monotonic() + time.time()


def from_wall(deadline: float) -> float:
    """Put such a deadline on this process's own clock."""
    return deadline - time.time() + time.monotonic()


def solve_distributed(
    training: Training,
    problems: list[Problem],
    starts: Sequence[Solution | Start | None],
    parts: list[Index],
    cache_bytes: float,
    monitor: Monitor,
) -> list[Solution] | None:
    """Give each worker a run of the problems, which share its kernel values. Return None if they are too few."""
    bare = Training(None, training.order, training.kernel, training.gram, training.limits)
    pool = worker_pool((bare, parts, cache_bytes, by_wall(training.limits.deadline)))
    if len(problems) <= (count := pool.size):
        return None
    work = np.array([len(problem.rows) ** 2 for problem in problems], float)
    owners = ((work.cumsum() - work / 2) / work.sum() * count).astype(int)
    runs = [np.flatnonzero(owners == owner).tolist() for owner in np.unique(owners)]
    tasks = [(run[0], [problems[number] for number in run], [starts[number] for number in run]) for run in runs]
    solutions: dict[int, Solution] = {}
    for task, results in pool.map(_solve_run, tasks):
        for number, solution in zip(runs[task], results, strict=True):
            solutions[number] = solution
            monitor.report(number, solution.gap, ended=True)
    return [solutions[number] for number in range(len(problems))]


def _solve_run(shared: Any, task: Any) -> list[Solution]:
    (training, parts, cache_bytes, deadline), (first, problems, starts) = shared, task
    training.limits = replace(training.limits, deadline=from_wall(deadline))
    training.prepare([len(problem.rows) for problem in problems], parts, cache_bytes)
    try:
        return training.solve_all(problems, starts)
    except NoMarginError as error:
        raise NoMarginError(first + error.args[0]) from None
