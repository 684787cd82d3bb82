"""One fit's kernel matrix, and the solving of its duals on it."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self, TypeAlias

import numpy as np

from mercer._devices import to_device
from mercer._gram.base import Gram, TrainingGram
from mercer._gram.cached import CachedGram
from mercer._gram.plan import LARGEST_BLOCK, WHOLE, plan_gram
from mercer._gram.staged import Stages
from mercer._gram.stored import StoredGram
from mercer._gram.within_classes import WithinClasses
from mercer._runtime import cpu, levels
from mercer._runtime.threads import for_each, free_threads
from mercer._runtime.types import Floats, Index, Samples
from mercer._solvers.dual.batch import solve_batch
from mercer._solvers.dual.forecast import efforts, support_share
from mercer._solvers.dual.lockstep import fresh_product, solve_in_lockstep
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
#: Fits of at most this many rows in all are polished to the optimum itself, which then costs little.
_POLISHED_ROWS, _POLISHED_IN_SEARCH = 1000, 250
#: Where no machine code is shipped, the batch solver takes a minute to compile. A first small fit should not wait.
_IS_SHIPPED, _WORTH_COMPILING = cpu.MAY_USE_SHIPPED and levels.is_supported_platform(), 10
#: A problem of at most this many rows cannot keep the threads busy by itself.
_ONE_THREAD_ROWS = 4000
#: A problem with a margin begins with many support vectors. Beyond this many rows, whole blocks serve it better.
_MARGIN_ROWS = 1000
#: So many problems cannot keep the threads busy by running side by side.
_FEW_PROBLEMS = 3
#: Nanoseconds for a problem's kernel values. Under it the time goes to Python, where threads only take turns.
_WORTH_A_THREAD = 1e5
#: From this many problems, one check of all rows is quicker than one each. It comes at this many times the tolerance.
_SHARED_CHECK, _NEAR_OPTIMUM = 5, 5
#: A time limit leaves room for a whole matrix if it is this many times what that should take.
_TIME_MARGIN = 10


@dataclass(frozen=True)
class SharedGram:
    """A kernel matrix of all rows that several fits use. Row i of X is row `places[i]` of it."""

    gram: TrainingGram
    stored: Gram
    places: Index


class Solver:
    """The way to solve one kind of dual. This is that of the one dual of `_solvers.dual`."""

    def plan(
        self, gram: Gram, typical: Problem | None, sizes: list[int], parts: list[Index], cache_bytes: float, tol: float
    ) -> Gram:
        """Return the matrix in the precision and the memory with which to solve problems of these sizes.

        One of them is `typical` if between them they have all the pairs of rows, and will be solved to the end.
        """
        share = functools.partial(support_share, problem=typical) if typical else None
        return plan_gram(gram, sizes, parts, cache_bytes, tol, takes_int16=True, support_share=share)

    def solve_together(
        self, training: "Training", problems: list[Problem], starts: Starts, callbacks: SolverCallbacks[M] | None
    ) -> Starts:
        """Replace starts by solutions or by better starts, where the problems can share their rounds."""
        return starts

    def solve(self, training: "Training", problem: Problem, start: Start | None, callback: Callback | None) -> Solution:
        """Solve one problem."""
        coef = start.coef if start else linear_warm_start(training.gram, problem, 0.0, training.limits)
        return solve(training.working, problem, training.limits, coef, callback, steps=start.steps if start else 0)

    def solve_easy(self, training: "Training", problems: list[Problem], starts: Starts) -> Starts:
        """Replace starts by solutions or by better starts, where compiled code can do so alone."""
        gram = training.working
        if not _IS_SHIPPED and len(problems) < _WORTH_COMPILING and not (gram.stored() and gram.shape[0] > WHOLE):
            return starts
        most = math.inf if gram.stored() else 0 if gram.costly or gram.cost.is_linear else _ONE_THREAD_ROWS
        if (
            not gram.stored() and len(problems) == 1 and len(problems[0].rows) <= WHOLE
        ):  # the usual loop takes one round
            return starts
        if isinstance(gram, StoredGram) and len(problems) <= _FEW_PROBLEMS:
            most = LARGEST_BLOCK  # a larger one needs all the threads, for its reads and checks
        if problems and problems[0].margin is not None:
            most = min(most, _MARGIN_ROWS)
        unsolved = {
            number: start
            for number, start in enumerate(starts)
            if not isinstance(start, Solution) and len(problems[number].rows) <= most
        }
        results = solve_batch(gram, [problems[number] for number in unsolved], [*unsolved.values()], training.limits)
        reached = dict(zip(unsolved, results, strict=True))
        return [reached.get(number, start) for number, start in enumerate(starts)]


class SameRowsSolver(Solver):
    """The same for several problems that each have all the rows, and are likely to need most of their values."""

    def plan(
        self, gram: Gram, typical: Problem | None, sizes: list[int], parts: list[Index], cache_bytes: float, tol: float
    ) -> Gram:
        """Values that are kept are computed once, so int16 would save less than each problem's check of it costs."""
        are_kept = np.dtype(np.float32).itemsize * gram.shape[0] ** 2 <= cache_bytes
        return plan_gram(gram, sizes, parts, cache_bytes, tol, takes_int16=not are_kept)

    def solve_together(
        self, training: "Training", problems: list[Problem], starts: Starts, callbacks: SolverCallbacks[M] | None
    ) -> Starts:
        """Share the check of rough values that are stored, or the rounds on those that would be cached."""
        working, given = training.working, [start for start in starts if not isinstance(start, Solution)]
        if working.stored() and working.is_int16 and len(given) == len(problems) >= _SHARED_CHECK and not callbacks:
            return self._share_check(training, problems, given)
        if not isinstance(working, CachedGram) or len(given) < len(problems):
            return starts
        gram = working.finer() if working.is_int16 else working.source
        followers = [callbacks.callback(number) if callbacks else None for number in range(len(problems))]
        return solve_in_lockstep(gram, problems, given, training.limits, working.lend()[0].view(gram.dtype), followers)

    def _share_check(self, training: "Training", problems: list[Problem], starts: list[Start | None]) -> Starts:
        """Take each problem near its optimum, and then correct all their residuals by one product in float64."""
        reached, near, size = dict[int, Solution](), _NEAR_OPTIMUM * training.limits.tol, len(training.order)

        def work(training: Training, number: int) -> None:
            reached[number] = self.solve(training, problems[number], starts[number], lambda gap, _: gap <= near)

        training.each(work, {number: problem.rows for number, problem in enumerate(problems)})
        solved = [(problem.rows, reached[number]) for number, problem in enumerate(problems)]
        if any(solution.reason == "max_time" for _, solution in solved):
            return [solution for _, solution in solved]
        coef = np.column_stack([np.bincount(rows, solution.coef, size) for rows, solution in solved])
        return [
            Start(solution.coef, product[rows], solution.steps) if solution.reason == "callback" else solution
            for (rows, solution), product in zip(solved, fresh_product(training.gram, coef).T, strict=True)
        ]

    def solve(self, training: "Training", problem: Problem, start: Start | None, callback: Callback | None) -> Solution:
        """Go on from the shared rounds, if there were any, with the steps that they have left."""
        if start is None or start.products is None:
            return super().solve(training, problem, start, callback)
        coef, products, steps = start
        limits = replace(training.limits, max_steps=training.limits.max_steps - steps)
        return solve(training.working, problem, limits, coef, callback, steps=steps, products=products)


def _may_end_early(gram: Gram, options: Options) -> bool:
    """Return whether a fit's limits might stop it before it would need most of its matrix."""
    seconds, size = options.deadline - options.started, gram.shape[0]
    return options.limits.max_steps < size or seconds < _TIME_MARGIN * size**2 * gram.cost.nanoseconds / 1e9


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
    stages: Stages | None = None

    @classmethod
    def plan(
        cls,
        rows: TrainingRows,
        solver: Solver,
        problems: list[Problem],
        parts: list[Index],
        n_solves: int = 1,
        stored: Gram | None = None,
    ) -> Self:
        """Prepare to solve problems, whose rows are unions of `parts`, this often. The matrix may be `stored`."""
        sizes = [min(len(problem.rows), len(rows.order)) for problem in problems] * n_solves
        options, working, stages = rows.options, stored, None
        polish, cache_bytes = sum(sizes) <= (_POLISHED_IN_SEARCH if stored else _POLISHED_ROWS), options.cache_bytes
        if working is None:
            is_linear = isinstance(rows.kernel, Linear) and max(sizes) >= LEAST_ROWS  # and so cheap in float64 too
            tol = 0.0 if polish or is_linear else options.tol
            gram = to_device(rows.gram, options.device)
            if not polish and (stages := Stages.plan(gram, parts, cache_bytes, tol, float(problems[0].upper.max()))):
                cache_bytes, sizes = cache_bytes - stages.n_bytes, stages.other_sizes(parts)
            typical = None if stages or _may_end_early(gram, options) else problems[len(problems) // 2]
            working = solver.plan(gram, typical, sizes, parts, cache_bytes, tol) if sizes else gram
        spare_bytes = max(cache_bytes - working.cost.n_bytes, 0) / (1 if polish or len(sizes) == 1 else free_threads())
        limits = replace(options.limits, spare_bytes=spare_bytes, polish=polish)
        return cls(rows.X, rows.order, rows.kernel, rows.gram, options, solver, working, limits, stages)

    def in_stages(self, rows: list[Index], work: Callable[[Self, list[int]], None]) -> None:
        """Call `work` with the numbers of some of the problems that have these rows, and a training that suits them."""
        others = list(range(len(rows)))
        if self.stages:
            staged, others = self.stages.sort(rows)
            self.stages.run(staged, lambda gram, numbers: work(replace(self, working=gram, stages=None), numbers))
        if others:
            work(self, others)

    def each(self, work: Callable[[Self, int], object], rows: dict[int, Index], in_order: bool = False) -> None:
        """Call `work` for the problems that have these rows: side by side, or in turn with the threads inside each."""
        gram, sizes = self.working, [len(own) for own in rows.values()]
        waiting = list(rows) if in_order else sorted(rows, key=lambda number: -len(rows[number]))
        if isinstance(gram, CachedGram) and sizes and min(sizes) < gram.shape[0]:
            shares = gram.lend()
            if len(shares) > 1 and not in_order and isinstance(source := gram.source, WithinClasses):
                effort = dict(zip(rows, efforts(source, source.classes, list(rows.values())), strict=True))
                waiting.sort(key=lambda number: -effort[number])  # so that the threads finish together

            def with_share(task: int) -> None:
                share, number = shares.pop(), waiting[task]
                work(replace(self, working=CachedGram(gram.source, rows[number], share)), number)
                shares.append(share)

            for_each(with_share, len(waiting), most_threads=1 if in_order else len(shares))
            return
        is_parallel = len(sizes) > 1 and gram.cost.thread_safe and not in_order
        if is_parallel:
            many = max(sizes) <= _ONE_THREAD_ROWS or len(sizes) >= 2 * free_threads()
            is_parallel = many and (sum(sizes) / len(sizes)) ** 2 * gram.cost.nanoseconds > _WORTH_A_THREAD
        for_each(lambda task: work(self, waiting[task]), len(waiting), np.inf if is_parallel else 0)

    def solve(self, problem: Problem, start: Floats) -> Solution:
        """Solve a further problem on the same rows, from near these coefficients."""
        (reached,) = self.solver.solve_easy(self, [problem], [Start(start)])
        return reached if isinstance(reached, Solution) else self.solver.solve(self, problem, reached, None)

    def solve_all(
        self, problems: list[Problem], starts: Starts, callbacks: SolverCallbacks[M] | None = None
    ) -> list[Solution]:
        """Solve every problem. A `NoMarginError` names the number of the one that has none."""
        solutions, in_order = dict[int, Solution](), bool(callbacks and callbacks.monitor.wants_snapshots)

        def keep(number: int, solution: Solution) -> None:
            solutions[number] = solution
            if callbacks:
                callbacks.on_problem_end(number, solution)

        def solve_some(training: Self, numbers: list[int]) -> None:
            given: Starts = [starts[number] for number in numbers]
            if not in_order:
                given = self.solver.solve_easy(training, [problems[number] for number in numbers], given)
            left: dict[int, Start | None] = {}
            for number, start in zip(numbers, given, strict=True):
                if isinstance(start, Solution):
                    keep(number, start)
                else:
                    left[number] = start

            def work(training: Self, number: int) -> None:
                callback = callbacks.callback(number) if callbacks else None
                try:
                    keep(number, self.solver.solve(training, problems[number], left[number], callback))
                except NoMarginError:
                    raise NoMarginError(number) from None

            if left:
                training.each(work, {number: problems[number].rows for number in left}, in_order)

        if in_order:
            solve_some(self, list(range(len(problems))))
        else:
            starts = self.solver.solve_together(self, problems, starts, callbacks)
            self.in_stages([problem.rows for problem in problems], solve_some)
        return [solutions[number] for number in range(len(problems))]
