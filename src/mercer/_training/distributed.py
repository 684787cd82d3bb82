"""Deal a model's problems out to the workers of a cluster."""

import time
from dataclasses import replace

import numpy as np

from mercer._devices import worker_pool
from mercer._runtime.types import Index
from mercer._solvers.dual.problem import NoMarginError, Problem, Solution
from mercer._training.callbacks import M, Monitor
from mercer._training.solving import Solver, Starts, Training, TrainingRows


def to_wall_clock(deadline: float) -> float:
    """Put a deadline on the clock that machines share."""
    return deadline - time.monotonic() + time.time()


def from_wall_clock(deadline: float) -> float:
    """Put such a deadline on this process's own clock."""
    return deadline - time.time() + time.monotonic()


def solve_distributed(
    training: Training, problems: list[Problem], starts: Starts, parts: list[Index], monitor: Monitor[M]
) -> list[Solution] | None:
    """Give each worker a run of the problems, which share its kernel values. Return None if they are too few."""
    options = replace(training.options, device="cpu", deadline=to_wall_clock(training.options.deadline))
    rows = TrainingRows([], training.order, training.kernel, training.gram, options)  # the matrix has its own points
    pool = worker_pool((rows, training.solver, parts))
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


def _solve_run(
    shared: tuple[TrainingRows, Solver, list[Index]], task: tuple[int, list[Problem], Starts]
) -> list[Solution]:
    (rows, solver, parts), (first, problems, starts) = shared, task
    rows = replace(rows, options=replace(rows.options, deadline=from_wall_clock(rows.options.deadline)))
    training = Training.plan(rows, solver, problems, parts)
    try:
        return training.solve_all(problems, starts)
    except NoMarginError as error:
        raise NoMarginError(first + error.args[0]) from None
