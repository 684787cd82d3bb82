"""What the exact linear models share: from linear problems to `coef_` and `intercept_`."""

import time
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse as sp
from sklearn.utils import check_random_state

from mercer._devices import as_dask_blocks
from mercer._estimators.base import RULES, Estimator
from mercer._estimators.fitting.monitor import monitoring
from mercer._estimators.large_input import blocks_of, is_dask
from mercer._points.block_design import BlockDesign
from mercer._points.blocks import Blocks
from mercer._points.design import Design
from mercer._points.points import PointLayout
from mercer._points.validation import to_dense
from mercer._runtime import parameters as p
from mercer._runtime.threads import for_each
from mercer._runtime.types import Floats, Index
from mercer._solvers.joint.simplex import shrink_into
from mercer._solvers.limits import Limits
from mercer._solvers.linear.hessian import DIRECT
from mercer._solvers.linear.l1 import solve_l1
from mercer._solvers.linear.l2 import solve_l2
from mercer._solvers.linear.problem import LinearProblem, LinearSolution
from mercer._training.convergence import Convergence, warn_if_short
from mercer._training.diagnosis import column_suspects

LINEAR_RULES = RULES | {
    "device": p.one_of("cpu", "dask"),
    "dual": p.BOOLEAN | p.one_of("auto"),
    "intercept_scaling": p.POSITIVE,
    "max_iter": p.integer(0),
    "penalize_intercept": p.BOOLEAN,
}

#: From weights, intercepts and dual coefficients, each with a column for each output, to the model's layout.
Arrange = Callable[[Floats, Floats, Floats], tuple[Floats, Floats, Floats]]


class LinearMachine(Estimator):
    """An estimator whose outputs are `X @ coef_.T + intercept_`."""

    _rules: ClassVar = LINEAR_RULES
    coef_: Any
    intercept_: Any

    @property
    def _free_intercept(self) -> bool:
        return bool(self.fit_intercept and not self.penalize_intercept)

    @property
    def _has_sparse_weights(self) -> bool:
        return getattr(self, "penalty", "l2") == "l1" and not self._is_joint

    def _check_training_input(self, X: Any) -> Any:
        """Return checked rows, or blocks of rows that are not to be copied."""
        if self._has_sparse_weights:  # its solver needs the rows by column
            if is_dask(X) or self.device == "dask":
                raise p.ParameterError("penalty='l1' needs all rows in one process. Use 'l2', or compute the array.")
            return self._check_input(X, reset=True)
        if self.device == "dask" and not is_dask(X):
            return as_dask_blocks(self._check_input(X, reset=True))
        # Wide rows in memory are worth their copy, for the sake of coordinate descent.
        if (blocks := blocks_of(X, even_in_memory=getattr(X, "shape", (0,))[-1:] < (DIRECT // 4,))) is None:
            return self._check_input(X, reset=True)
        self._check_input(blocks.take(np.arange(1)), reset=True)
        return blocks

    def _design(self, X: Any, order: Index) -> Design:
        if isinstance(X, Blocks):
            design: Design = BlockDesign(X, order, self._free_intercept)
            if not design.mean_squared_norm < 1e290:
                raise self._overflow(X)
        else:
            design = Design(PointLayout.around(X, order, shift=self._free_intercept).place(X, order), 0.0)
            if not (finite := design.points.arrays.norms < 1e290).all():
                raise self._overflow(X, f" at row {order[np.argmin(finite)]}")
        design.bias = (
            (design.free_bias or 1.0) if self._free_intercept else float(self.intercept_scaling) * self.fit_intercept
        )
        return design

    def _suspects(self, X: Any) -> str:
        columns = column_suspects(X, getattr(self, "feature_names_in_", None))
        return f"{columns}{'Also check' if columns else 'Check'} C={self.C:g}, tol={self.tol:g}."

    def _overflow(self, X: Any, place: str = "") -> ValueError:
        return ValueError(f"The problem overflows float64 (1.8e308){place}. {self._suspects(X)}")

    def _train(
        self,
        X: Any,
        order: Index,
        state: Callable[[int], LinearProblem],
        count: int,
        given: tuple[Any, Any],
        arrange: Arrange,
    ) -> None:
        """Solve the problems `state(0)` ... `state(count - 1)` on the rows `order`, and set the attributes."""
        design, sparse_weights = self._design(X, order), self._has_sparse_weights
        columns = design.columns(np.arange(len(order))) if sparse_weights else None
        small = len(order) * design.row_size * count <= 1e5
        limits = Limits(float(self.tol), int(self.max_iter), self._deadline, polish=small)
        seed = 0 if self.random_state is None else int(check_random_state(self.random_state).randint(2**31 - 1))
        last = self._last_solution(design, order, X.shape) if self.warm_start else None
        solutions: list[LinearSolution | None] = [None] * count

        def attributes(solutions: Sequence[LinearSolution | None]) -> dict[str, Any]:
            return self._attributes(design, order, X.shape, solutions, arrange, not sparse_weights)

        def work(number: int) -> None:
            problem = state(number)
            start = _start_for(problem, last, number, count)

            def after_step(gap: float, current: Callable[[], LinearSolution]) -> bool:
                monitor.report(number, gap)
                return monitor.step(
                    "round", lambda: attributes([*solutions[:number], current(), *solutions[number + 1 :]])
                )

            callback = after_step if monitor.watched else None
            with np.errstate(over="ignore", invalid="ignore"):
                if columns is None:
                    solution = solve_l2(design, problem, limits, seed, start, callback)
                else:
                    solution = solve_l1(columns, problem, limits, start and start[1], callback)
            solutions[number] = solution
            monitor.report(number, solution.gap, ended=True)

        with monitoring(self, count, X, *given) as monitor:
            try:
                for_each(work, count, 0 if small or monitor.has_callbacks or not design.is_at_hand else np.inf)
            except OverflowError:
                raise self._overflow(X) from None
            for name in ("support_", "dual_coef_"):
                self.__dict__.pop(name, None)
            self.__dict__.update(attributes(solutions))
            warn_if_short(self.convergence_, type(self).__name__, self.tol, lambda: self._suspects(X))

    @property
    def _is_joint(self) -> bool:
        return False

    def _attributes(
        self,
        design: Design,
        order: Index,
        shape: tuple[int, int],
        solutions: Sequence[LinearSolution | None],
        arrange: Arrange,
        has_dual: bool,
    ) -> dict[str, Any]:
        """Build the fitted attributes. An output without a solution yet is 0."""
        solved, layout = [solution for solution in solutions if solution is not None], design.points.layout
        weights = np.hstack([solution.weights if solution else 0 * solved[0].weights for solution in solutions])
        dual = np.hstack([solution.coef if solution else 0 * solved[0].coef for solution in solutions])
        intercept = design.bias * weights[-1] - layout.origin @ weights[:-1]
        coef = weights[:-1]
        if layout.columns is not None:
            coef = np.zeros((shape[1], weights.shape[1]))
            coef[layout.columns] = weights[:-2]
        used = np.flatnonzero(dual.any(axis=1))
        shown, shown_intercept, shown_dual = arrange(coef, intercept, dual[used])
        return {
            "coef_": np.ascontiguousarray(shown.T),
            "intercept_": shown_intercept if self.fit_intercept else 0.0,
            "n_iter_": max(solution.steps for solution in solved),
            "convergence_": Convergence._of(solved, time.monotonic() - self._started),
            "_solution": (order[used], dual[used], coef, intercept) if self.warm_start else None,
        } | ({"support_": order[used].astype(np.int32), "dual_coef_": shown_dual.T} if has_dual else {})

    def _last_solution(self, design: Design, order: Index, shape: tuple[int, int]) -> tuple[Floats, Floats] | None:
        """Return the last fit's dual coefficients and weights in this fit's terms, if it kept them."""
        if vars(self).get("_solution") is None or len(self._solution[2]) != shape[1]:
            return None
        rows, dual, coef, intercept = self._solution
        by_row, layout = np.zeros((max(shape[0], rows.max(initial=0) + 1), dual.shape[1])), design.points.layout
        by_row[rows] = dual
        if layout.columns is not None:
            coef = np.vstack([coef[layout.columns], 0 * intercept])
        constant = (intercept + layout.origin @ coef) / design.bias if design.bias else 0 * intercept
        return by_row[order], np.vstack([coef, constant])

    def _scores(self, X: Any) -> Floats:
        self._check_fitted()
        X = self._check_input(X, reset=False)
        return to_dense((X[:, : self.n_features_in_] if self._any_width else X) @ self.coef_.T) + self.intercept_


class SparseCoefficients:
    """scikit-learn's switch between dense and sparse `coef_`."""

    coef_: Any
    _check_fitted: Callable[[], None]

    def sparsify(self) -> Self:
        """Store `coef_` as a sparse matrix, which saves memory under the L1 penalty."""
        self._check_fitted()
        self.coef_ = sp.csr_matrix(self.coef_)
        return self

    def densify(self) -> Self:
        """Store `coef_` as a dense array again."""
        self._check_fitted()
        self.coef_ = to_dense(self.coef_)
        return self


def _start_for(
    problem: LinearProblem, last: tuple[Floats, Floats] | None, number: int, count: int
) -> tuple[Floats, Floats] | None:
    n_outputs = problem.losses.target.shape[1]
    if last is None or last[0].shape[1] != n_outputs * count:
        return None
    outputs = slice(number * n_outputs, (number + 1) * n_outputs)
    return shrink_into(last[0][:, outputs], problem.losses.lower, problem.losses.upper), last[1][:, outputs]
