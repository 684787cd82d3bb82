"""One fit's kernel matrix, and the solving of its duals on it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mercer._devices import to_device
from mercer._gram.base import Gram
from mercer._gram.plan import plan_gram
from mercer._points.validation import take_rows
from mercer._runtime.threads import for_each, free_threads
from mercer._runtime.types import Floats, Index, Matrix
from mercer._solvers.dual.batch import solve_batch
from mercer._solvers.dual.problem import NoMarginError, Problem, Solution, Start
from mercer._solvers.dual.solver import Callback, solve
from mercer._solvers.joint.solver import JointProblem, solve_joint
from mercer._solvers.limits import Limits
from mercer._solvers.linear.warm_start import linear_warm_start
from mercer._training.callbacks import SolverCallbacks
from mercer.kernels import Kernel, Linear
from mercer.kernels._external import Precomputed
from mercer.rkhs import Function

_MANY = 10


@dataclass
class SharedGram:
    """A kernel matrix of all rows that several fits use. Row i of X is row `places[i]` of it."""

    gram: Gram
    stored: Gram
    places: Index

    def outputs(self, model: Any, X: Any, rows: Index) -> Floats:
        """Return a fitted model's outputs at these rows of X, from the stored values."""
        function = model.function_
        # The stored matrix may be centred, and may have noise on its diagonal.
        if self.gram.centering_terms() or np.isin(rows, model.support_).any():
            return function(take_rows(X, rows)) + model.intercept_
        return self.stored.matmul(self.places[rows], self.places[model.support_], function.coef) + model.intercept_


@dataclass
class Training:
    """The kernel matrix of the rows `order` of `X`, which are those that have weight."""

    X: Any
    order: Index
    kernel: Kernel
    gram: Gram
    limits: Limits
    stored: Gram | None = None  # the same matrix, if it is in memory already
    device: str = "cpu"

    def prepare(self, sizes: list[int], parts: list[Index], cache_bytes: float, joint: bool = False) -> None:
        """Choose precision and memory for problems of these sizes, and share the rest among threads."""
        polish = sum(sizes) <= 1000 and self.stored is None
        linear = isinstance(self.kernel, Linear) and max(sizes) >= 2000  # whose products are cheap in float64 too
        self.working = self.stored or plan_gram(
            to_device(self.gram, self.device),
            sizes,
            parts,
            cache_bytes,
            0.0 if polish or joint or linear else self.limits.tol,
        )
        spare_bytes = (cache_bytes - self.working.n_bytes) / min(free_threads(), len(sizes))
        self.limits = replace(self.limits, spare_bytes=spare_bytes, polish=polish)

    def function(self, used: Index, table: Matrix, squared_norms: Floats) -> Function:
        """Return the function with these rows as centres and `table`, by output, as coefficients."""
        rows, coef = self.order[used], table.toarray().ravel() if table.shape[1] == 1 else table
        if isinstance(self.kernel, Precomputed):
            function = Function(self.kernel, rows, coef)
            function._squared_norms = squared_norms  # which it has no kernel values to compute
            return function
        centers = take_rows(self.X, rows)
        return Function(
            self.kernel,
            centers.astype(float, copy=False) if self.kernel._is_numeric else centers,
            coef,
        )

    def each(self, work: Callable[[int], object], sizes: list[int], in_order: bool = False) -> None:
        """Call `work` for each problem: side by side, or in turn with the threads inside each."""
        many = len(sizes) >= 2 * free_threads() or max(sizes) <= 4000
        # Tiny problems spend their time in Python, where threads only get in each other's way.
        heavy = np.mean(sizes) ** 2 * self.working.nanoseconds > 1e5
        if self.working.thread_safe and many and heavy and not in_order:
            largest_first = np.argsort(-np.array(sizes), kind="stable").tolist()
            for_each(lambda task: work(largest_first[task]), len(sizes))
        else:
            for_each(work, len(sizes), 0)

    def solve(self, problem: Problem, start: Floats | None = None, callback: Callback | None = None) -> Solution:
        """Solve one problem, of either kind."""
        joint = isinstance(problem, JointProblem)
        if start is None and self.gram.is_linear and not any(problem.totals):
            bounds = [part.reshape(len(problem.rows), -1) for part in (problem.target, problem.lower, problem.upper)]
            constant = None if problem.totals else getattr(problem, "constant", 0.0)
            if constant is None or not self.gram.centering_terms():
                found = linear_warm_start(
                    self.gram, problem.rows, (bounds[0], bounds[1], bounds[2]), constant, self.limits
                )
                start = None if found is None else found.reshape(problem.target.shape)
        return (solve_joint if joint else solve)(self.working, problem, self.limits, start, callback)  # type: ignore[arg-type]

    def _run_ahead(
        self, problems: list[Problem], starts: Sequence[Solution | Start | None]
    ) -> Sequence[Solution | Start | None]:
        """Replace starts by solutions or better starts, where there are many problems to solve in all."""
        is_large_search = self.stored is not None and sum(len(problem.rows) for problem in problems) >= 2000
        if not (is_large_search or len(problems) >= _MANY):  # else it saves too little to be worth compiling
            return starts
        unsolved = {number: start for number, start in enumerate(starts) if not isinstance(start, Solution)}
        results = solve_batch(self.working, [problems[n] for n in unsolved], list(unsolved.values()), self.limits)
        reached = dict(zip(unsolved, results, strict=True))
        return [reached.get(number, start) for number, start in enumerate(starts)]

    def solve_all(
        self,
        problems: list[Problem],
        starts: Sequence[Solution | Start | None],
        callbacks: SolverCallbacks | None = None,
    ) -> list[Solution]:
        """Solve every problem. A `NoMarginError` names the number of the one that has none."""
        solutions: dict[int, Solution] = {}

        def work(number: int) -> None:
            start, callback = starts[number], callbacks.callback(number) if callbacks else None
            try:
                solution = (
                    start
                    if isinstance(start, Solution)
                    else self.solve(problems[number], start and start.coef, callback)
                )
            except NoMarginError:
                raise NoMarginError(number) from None
            solutions[number] = solution
            if callbacks:
                callbacks.on_problem_end(number, solution)

        in_order = bool(callbacks and callbacks.monitor.has_callbacks)
        if not (in_order or self.limits.polish or isinstance(problems[0], JointProblem)):
            starts = self._run_ahead(problems, starts)
        sizes = [len(p.rows) * (not isinstance(start, Solution)) for p, start in zip(problems, starts, strict=True)]
        self.each(work, sizes, in_order)
        return [solutions[number] for number in range(len(problems))]
