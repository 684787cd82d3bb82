"""One fit's kernel matrix, and the solving of its duals on it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self, TypeAlias

import numpy as np

from mercer._devices import to_device
from mercer._gram.base import Gram, TrainingGram
from mercer._gram.plan import plan_gram
from mercer._runtime.threads import for_each, free_threads
from mercer._runtime.types import Floats, Index, Samples
from mercer._solvers.dual.batch import solve_batch
from mercer._solvers.dual.problem import NoMarginError, Problem, Solution, Start
from mercer._solvers.dual.solver import Callback, solve
from mercer._solvers.limits import Limits
from mercer._solvers.linear.warm_start import LEAST_ROWS, linear_warm_start
from mercer._training.callbacks import M, SolverCallbacks
from mercer._training.options import Options
from mercer.kernels import Kernel, Linear

#: For each problem: its solution if that is known already, or where to start, or None.
Starts: TypeAlias = Sequence[Solution | Start | None]

# These thresholds affect only speed, but for the first, which takes a small fit beyond its tolerance.
#: Fits of at most this many rows in all end with a Newton step, which then costs next to nothing.
_POLISHED_ROWS = 1000
#: The batch solver repays its compilation from this many problems, or in a search from this many rows in all.
_BATCH_PROBLEMS, _BATCH_ROWS = 10, 2000
#: A problem of at most this many rows cannot keep the threads busy by itself.
_ONE_THREAD_ROWS = 4000
#: Nanoseconds for a problem's kernel values. Under it the time goes to Python, where threads only take turns.
_WORTH_A_THREAD = 1e5


@dataclass(frozen=True)
class SharedGram:
    """A kernel matrix of all rows that several fits use. Row i of X is row `places[i]` of it."""

    gram: TrainingGram
    stored: Gram
    places: Index


class Solver:
    """The way to solve one kind of dual. This is that of the one dual of `_solvers.dual`."""

    takes_float32 = True

    def solve(self, training: "Training", problem: Problem, start: Start | None, callback: Callback | None) -> Solution:
        """Solve one problem."""
        coef = start.coef if start else linear_warm_start(training.gram, problem, 0.0, training.limits)
        return solve(training.working, problem, training.limits, coef, callback, steps=start.steps if start else 0)

    def solve_easy(self, training: "Training", problems: list[Problem], starts: Starts) -> Starts:
        """Replace starts by solutions or by better starts, where there are many problems to solve in all."""
        is_large_search = training.is_shared and sum(len(problem.rows) for problem in problems) >= _BATCH_ROWS
        if not (is_large_search or len(problems) >= _BATCH_PROBLEMS):
            return starts
        unsolved = {number: start for number, start in enumerate(starts) if not isinstance(start, Solution)}
        results = solve_batch(training.working, [problems[n] for n in unsolved], [*unsolved.values()], training.limits)
        reached = dict(zip(unsolved, results, strict=True))
        return [reached.get(number, start) for number, start in enumerate(starts)]


@dataclass(frozen=True)
class TrainingRows:
    """The rows `order` of `X`, which are those that have weight, and their kernel matrix in float64."""

    X: Samples
    order: Index
    kernel: Kernel
    gram: TrainingGram
    options: Options


@dataclass(frozen=True)
class Training(TrainingRows):
    """Rows that are ready for a solver. `working` is their matrix in the precision and the memory that it reads."""

    solver: Solver
    working: Gram
    limits: Limits
    is_shared: bool

    @classmethod
    def plan(
        cls, rows: TrainingRows, solver: Solver, sizes: list[int], parts: list[Index], stored: Gram | None = None
    ) -> Self:
        """Prepare for problems of these sizes, whose rows are unions of `parts`, unless the matrix is `stored`."""
        options, working = rows.options, stored
        polish = sum(sizes) <= _POLISHED_ROWS and stored is None
        if working is None:
            is_linear = isinstance(rows.kernel, Linear) and max(sizes) >= LEAST_ROWS  # and so cheap in float64 too
            tol = options.tol if solver.takes_float32 and not (polish or is_linear) else 0.0
            working = plan_gram(to_device(rows.gram, options.device), sizes, parts, options.cache_bytes, tol)
        spare_bytes = (options.cache_bytes - working.cost.n_bytes) / (
            min(free_threads(), len(sizes)) if sizes[1:] else 1
        )
        limits = replace(options.limits, spare_bytes=spare_bytes, polish=polish)
        return cls(rows.X, rows.order, rows.kernel, rows.gram, options, solver, working, limits, stored is not None)

    def each(self, work: Callable[[int], object], sizes: list[int], in_order: bool = False) -> None:
        """Call `work` for each problem: side by side, or in turn with the threads inside each."""
        many = max(sizes) <= _ONE_THREAD_ROWS or len(sizes) >= 2 * free_threads()
        heavy = np.mean(sizes) ** 2 * self.working.cost.nanoseconds > _WORTH_A_THREAD
        if self.working.cost.thread_safe and many and heavy and not in_order:
            largest_first = np.argsort(-np.array(sizes), kind="stable").tolist()
            for_each(lambda task: work(largest_first[task]), len(sizes))
        else:
            for_each(work, len(sizes), 0)

    def solve(self, problem: Problem, start: Floats) -> Solution:
        """Solve a further problem on the same rows, from near these coefficients."""
        return self.solver.solve(self, problem, Start(start), None)

    def solve_all(
        self, problems: list[Problem], starts: Starts, callbacks: SolverCallbacks[M] | None = None
    ) -> list[Solution]:
        """Solve every problem. A `NoMarginError` names the number of the one that has none."""
        solutions: dict[int, Solution] = {}

        def work(number: int) -> None:
            start, callback = starts[number], callbacks.callback(number) if callbacks else None
            try:
                solutions[number] = (
                    start if isinstance(start, Solution) else self.solver.solve(self, problems[number], start, callback)
                )
            except NoMarginError:
                raise NoMarginError(number) from None
            if callbacks:
                callbacks.on_problem_end(number, solutions[number])

        in_order = bool(callbacks and callbacks.monitor.wants_snapshots)
        if not (in_order or self.limits.polish):
            starts = self.solver.solve_easy(self, problems, starts)
        sizes = [len(p.rows) * (not isinstance(start, Solution)) for p, start in zip(problems, starts, strict=True)]
        self.each(work, sizes, in_order)
        return [solutions[number] for number in range(len(problems))]
