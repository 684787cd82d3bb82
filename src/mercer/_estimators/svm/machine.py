"""The base of the kernel machines: from a list of duals to a fitted `Function` and intercepts."""

import copy
import os
import time
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse as sp
from sklearn import get_config

from mercer._estimators.base import RULES, Estimator
from mercer._estimators.fitting.monitor import Monitor, monitoring
from mercer._gram.shared import SubsetGram
from mercer._points.blocks import ArrayBlocks, check_in_place
from mercer._points.validation import count_rows, take_rows
from mercer._runtime import parameters as p
from mercer._runtime.threads import thread_limit
from mercer._runtime.types import Floats, Index, Matrix
from mercer._solvers.dual.path import Path
from mercer._solvers.dual.problem import NoMarginError, Problem, Solution, Start
from mercer._solvers.limits import Limits
from mercer._training import diagnosis
from mercer._training.callbacks import SolverCallbacks
from mercer._training.checkpoint import Checkpoint
from mercer._training.convergence import Convergence, warn_if_short
from mercer._training.distributed import solve_distributed
from mercer._training.session import SharedGram, Training
from mercer.kernels import Kernel, Linear
from mercer.kernels._external import NAMES, Called, Precomputed, as_kernel
from mercer.rkhs._function import AmbiguityTest, Function

KERNEL_RULES = RULES | {
    "cache_size": p.POSITIVE,
    "checkpoint": p.Rule(
        "a path", lambda value: isinstance(value, str | os.PathLike) and os.fspath(value) not in ("", "-")
    )
    | p.NONE,
    "coef0": p.FINITE,
    "degree": p.integer(0),
    "gamma": p.GAMMA,
    "kernel": p.one_of(*NAMES)
    | p.Rule("a Kernel or a function", lambda value: callable(value) and not isinstance(value, type)),
    "max_iter": p.integer(-1),
    "nu": p.SHARE,
    "shrinking": p.BOOLEAN,
}


class KernelMachine(Estimator):
    """An estimator whose outputs are `function_(X) + intercept_`."""

    _rules: ClassVar = KERNEL_RULES
    function_: Function
    intercept_: Floats
    kernel_: Kernel
    support_: Index
    n_support_: Index
    # A search sets these on the fits of its folds.
    _shared: SharedGram | None = None
    _known: tuple[Any, Floats] | None = None  # some rows, and their outputs
    _is_quiet_when_late = False
    _path: Path | None = None

    def _given_kernel(self) -> Kernel:
        return as_kernel(self.kernel, self.degree, self.gamma, self.coef0)

    def _check_rows(self, X: Any) -> Any:
        """Check training rows. A memory map stays where it is if a copy, though faster, would outgrow the cache."""
        kernel, is_large = self._given_kernel(), ArrayBlocks.suits(X, False) and 8 * X.size > self.cache_size * 2**20
        return check_in_place(X) if is_large and kernel._is_traced and self.device == "cpu" else kernel._check_input(X)

    def _check_training_input(self, X: Any) -> Any:
        X = self._check_input(X, True, self._check_rows)
        if not count_rows(X):
            raise ValueError("X has no samples.")
        return X

    def _rows_with(self, weight: Floats) -> Index:
        """Return the rows that have weight, in the order of a shared matrix if there is one, which reads faster."""
        rows = np.flatnonzero(weight)
        return rows[np.argsort(self._shared.places[rows])] if self._shared else rows

    def _begin(self, X: Any, sample_weight: Floats, order: Index) -> Training:
        """Set up the kernel matrix of the rows `order`."""
        kernel = self.kernel_ = self._given_kernel()._resolved(X, sample_weight)
        self.shape_fit_ = X.shape if hasattr(X, "shape") else (len(X),)
        limits = Limits(
            float(self.tol), 2**62 if self.max_iter < 0 else int(self.max_iter), self._deadline, self.shrinking
        )
        if shared := self._shared:
            exact, stored = (SubsetGram(gram, shared.places[order]) for gram in (shared.gram, shared.stored))
            return Training(X, order, kernel, exact, limits, stored)
        gram = kernel._mapped_gram(X, order, self._may_centre)
        if not (finite := np.abs(gram.diagonal) < 1e290).all():
            raise self._overflow(X, f" at row {order[np.argmin(finite)]}")
        if isinstance(kernel, Precomputed) or not kernel._is_thread_safe:
            diagnosis.check_symmetric(gram, order)
        return Training(X, order, kernel, gram, limits, device=self.device)

    @property
    def _is_joint(self) -> bool:
        return False

    @property
    def _may_centre(self) -> bool:
        """Whether the problem is blind to terms of the kernel in x alone or in z alone."""
        return True

    def _start_from(self, other: "KernelMachine") -> None:
        """Make the next fit start from another model's coefficients."""
        self.function_, self.support_, self.intercept_ = other.function_, other.support_, other.intercept_
        self.warm_start = True

    def _overflow(self, X: Any, place: str = "") -> ValueError:
        return ValueError(
            f"The kernel {self.kernel_!r} is undefined or overflows float64 (1.8e308){place}. {self._suspects(X)}"
        )

    def _suspects(self, X: Any) -> str:
        names = getattr(self, "feature_names_in_", None)
        columns = "" if isinstance(self.kernel_, Precomputed) else diagnosis.column_suspects(X, names)
        values = self.get_params(deep=False) | self.kernel_.get_params()
        used = [name for name in values if name in ("C", "nu", "tol") or name in self.kernel_.get_params()]
        numbers = ", ".join(f"{name}={values[name]:g}" for name in used if p.FINITE.accepts(values[name]))
        return f"{columns}{'Also check' if columns else 'Check'} {numbers}."

    def _train(
        self,
        training: Training,
        outputs: Sequence[Problem | float],
        parts: list[Index],
        given: tuple[Any, Any],
        more: Callable[[Index, Index], dict[str, Any]] = lambda used, steps: {},
        calibrate: Callable[[dict[int, Solution]], None] | None = None,
    ) -> None:
        """Solve for each output, unless it is a constant, and set the fitted attributes.

        `given` is the caller's `y` and `sample_weight`. `more` gives further attributes from the
        support vectors and each output's steps. `calibrate` solves the problems' folds.
        """
        numbers = [number for number, output in enumerate(outputs) if isinstance(output, Problem)]
        problems = [output for output in outputs if isinstance(output, Problem)]
        sizes = [min(len(problem.rows), len(training.order)) for problem in problems]
        training.prepare(sizes * (3 if calibrate else 1), parts, self.cache_size * 2**20, self._is_joint)
        starts: Sequence[Solution | Start | None] = (self._path and self._path.starts(self.C)) or [
            None if coef is None else Start(coef) for coef in self._warm_starts(training, outputs)
        ]

        def attributes(solutions: Sequence[Solution | None]) -> dict[str, Any]:
            return self._attributes(training, outputs, dict(zip(numbers, solutions, strict=True)), more)

        with monitoring(self, len(problems), training.X, *given) as monitor:
            try:
                solutions = self._solve(training, problems, starts, parts, monitor, attributes)
            except NoMarginError as error:
                number = error.args[0]
                raise ValueError(self._no_margin(training, numbers[number], problems[number])) from None
            except OverflowError:
                raise self._overflow(training.X) from None
            if self._path:
                self._path.record_solutions(self.C, problems, solutions)
            if calibrate:
                calibrate(dict(zip(numbers, solutions, strict=True)))
            self.__dict__.update(attributes(solutions))
            self._warn(training, free_intercept=bool(problems[0].totals))

    def _solve(
        self,
        training: Training,
        problems: list[Problem],
        starts: Sequence[Solution | Start | None],
        parts: list[Index],
        monitor: Monitor,
        snapshot: Callable[[list[Solution | None]], dict[str, Any]],
    ) -> list[Solution]:
        if self.checkpoint is None:
            may_spread = self.device == "dask" and not monitor.has_callbacks and len(problems) > 1
            spread = may_spread and solve_distributed(
                training, problems, starts, parts, self.cache_size * 2**20, monitor
            )
            return spread or training.solve_all(
                problems, starts, SolverCallbacks(monitor, len(problems), snapshot, None)
            )
        checkpoint, is_done = Checkpoint(self.checkpoint, self.kernel_, problems), False
        starts = [checkpoint.start(number) or start for number, start in enumerate(starts)]
        try:
            solutions = training.solve_all(
                problems, starts, SolverCallbacks(monitor, len(problems), snapshot, checkpoint)
            )
            is_done = all(solution.reason in ("converged", "precision") for solution in solutions)
            return solutions
        finally:
            (checkpoint.discard if is_done else checkpoint.write)()

    def _warn(self, training: Training, free_intercept: bool) -> None:
        if self._is_quiet_when_late and self.convergence_.reason == "max_time":
            return
        warn_if_short(self.convergence_, type(self).__name__, self.tol, lambda: self._suspects(training.X))
        if not training.kernel._is_definite():
            support = np.flatnonzero(np.isin(training.order, self.support_))
            diagnosis.warn_if_indefinite(training.working.as_float64(), support, free_intercept)
        diagnosis.warn_if_flat(training.gram, training.kernel, lambda: self._suspects(training.X))

    def _warm_starts(self, training: Training, outputs: Sequence[Problem | float]) -> list[Floats | None]:
        """Give each row its last coefficient. Any start leads to the optimum, so none is wrong."""
        problems = [(number, output) for number, output in enumerate(outputs) if isinstance(output, Problem)]
        if not (self.warm_start and "function_" in vars(self) and len(self.intercept_) == len(outputs)):
            return [None] * len(problems)
        table = self.function_._table.tocsc()
        last = np.zeros(max(count_rows(training.X), self.support_.max(initial=0) + 1))
        starts: list[Floats | None] = []
        for number, problem in problems:
            entries = slice(table.indptr[number], table.indptr[number + 1])
            last[self.support_[table.indices[entries]]] = table.data[entries]
            start = last[training.order[problem.rows]]
            last[self.support_[table.indices[entries]]] = 0
            if any(problem.totals) and len(problem.rows) <= len(training.order) and start.any():
                start *= np.abs(problem.totals).sum() / np.abs(start).sum()  # undo `_read`'s scaling
            starts.append(start)
        return starts

    def _read(self, problem: Problem, solution: Solution) -> tuple[float, float]:
        """Return the factor from a solution's coefficients to the model's, and the intercept."""
        return 1.0, float(solution.multipliers.sum() / len(solution.multipliers)) + problem.origin

    def _no_margin(self, training: Training, output: int, problem: Problem) -> str:
        """Explain why a problem has no margin."""
        raise NotImplementedError

    def _tabulate(
        self, n_rows: int, outputs: Sequence[Problem | float], solutions: dict[int, Solution | None]
    ) -> tuple[Matrix, Floats, Floats, Index]:
        """Return the coefficients as CSR, and each output's intercept, squared norm and steps."""
        intercept = np.array([0.0 if isinstance(output, Problem) else output for output in outputs])
        squared_norms, steps = np.zeros(len(outputs)), np.zeros(len(outputs), np.int64)
        rows, coef, counts = [], [], np.zeros(len(outputs), np.intp)
        for number, solution in solutions.items():
            if solution is not None and isinstance(problem := outputs[number], Problem):
                factor, intercept[number] = self._read(problem, solution)
                used = (solution.coef != 0).nonzero()[0]
                rows.append(problem.rows[used])
                coef.append(factor * solution.coef[used])
                counts[number], steps[number] = len(used), solution.steps
                squared_norms[number] = factor**2 * solution.squared_norm
        entries = np.concatenate(coef), np.concatenate(rows), np.append(0, counts.cumsum())
        table = sp.csc_array(entries, (n_rows, len(outputs))).tocsr()
        table.sum_duplicates()  # regression has two variables a row
        return table, intercept, squared_norms, steps

    def _attributes(
        self,
        training: Training,
        outputs: Sequence[Problem | float],
        solutions: dict[int, Solution | None],
        more: Callable[[Index, Index], dict[str, Any]],
    ) -> dict[str, Any]:
        """Build the fitted attributes. An output without a solution yet is 0."""
        table, intercept, squared_norms, steps = self._tabulate(len(training.order), outputs, solutions)
        table.eliminate_zeros()
        used = np.flatnonzero(np.diff(table.indptr))
        table = sp.csr_array(
            (table.data, table.indices, np.append(table.indptr[used], table.nnz)), (len(used), table.shape[1])
        )
        function = training.function(used, table, squared_norms)
        solved = [solution for solution in solutions.values() if solution is not None]
        convergence = Convergence._of(solved, time.monotonic() - self._started)
        attributes = {
            "function_": function,
            "intercept_": intercept,
            "support_": training.order[used].astype(np.int32),
            "n_support_": np.array([len(used)], np.int32),
            "n_iter_": int(steps[0]),
            "convergence_": convergence,
            "fit_status_": int(not convergence.converged),
        } | more(used, steps)
        self._finish(training, used, attributes, squared_norms)
        return attributes

    def _finish(self, training: Training, used: Index, attributes: dict[str, Any], squared_norms: Floats) -> None:
        """Add to the intercepts the constant by which the solver's centred function differs from the true one."""
        if training.gram.centering_terms() and len(used):
            function, row = attributes["function_"], used[:1]
            function._sums = np.zeros(len(squared_norms))  # as the free intercept demands, whatever rounding did
            centred = training.gram.matmul(row, used, function.coef)
            attributes["intercept_"] += (centred - function(take_rows(training.X, training.order[row]))).ravel()

    def _map(
        self, X: Any, finish: Callable[[Floats], Any] = lambda values: values, is_ambiguous: AmbiguityTest | None = None
    ) -> Any:
        """Apply `finish` to the outputs of each batch of rows. See `Function._map`."""
        if self._known and X is self._known[0]:
            return finish(self._known[1].copy())
        X = self._check_new_input(X)
        with thread_limit(self.n_jobs):
            return (self.function_._at_width(X.shape[1]) if self._any_width else self.function_)._map(
                X,
                lambda values: finish(values + self.intercept_),
                (lambda values, error_bound: is_ambiguous(values + self.intercept_, error_bound))
                if is_ambiguous
                else None,
            )

    def _check_new_input(self, X: Any) -> Any:
        self._check_fitted()
        return self._check_input(X, False, self.kernel_._check_input)

    def _like_input(self, matrix: Matrix) -> Matrix:
        """Return a read-only matrix that is sparse if the training rows were, as scikit-learn does."""
        if sp.issparse(self.function_.centers) and not isinstance(self.kernel_, Called):
            matrix = (sp.csr_array if get_config().get("sparse_interface") == "sparray" else sp.csr_matrix)(matrix)
            matrix.data = matrix.data.view()
            matrix.data.flags.writeable = False
        else:
            matrix = matrix.toarray() if sp.issparse(matrix) else matrix
            matrix.flags.writeable = False
        return matrix

    def compress(self, n_centers: int) -> Self:
        """Return a copy that predicts from at most `n_centers` support vectors, and so faster.

        Its `function_.approximation_error` is each output's RKHS distance from this model's.
        """
        self._check_fitted()
        with thread_limit(self.n_jobs):
            rows, function = self.function_._compress(n_centers)
        model = copy.deepcopy(self)
        owners = np.repeat(np.arange(len(self.n_support_)), self.n_support_)[rows]
        model.n_support_ = np.bincount(owners, minlength=len(self.n_support_)).astype(np.int32)
        model.function_, model.support_ = function, self.support_[rows]
        return model

    def _dual_coef(self) -> Floats:
        return self.function_.coef[None]

    @property
    def dual_coef_(self) -> Matrix:
        """The signed coefficients of the support vectors, in scikit-learn's layout."""
        self._check_fitted()
        return self._like_input(self._dual_coef())

    @property
    def support_vectors_(self) -> Any:
        """The rows `support_` of the training data. Empty for a precomputed kernel."""
        self._check_fitted()
        centers = self.function_.centers
        if isinstance(self.kernel_, Precomputed):
            return np.empty((0, 0))
        return self._like_input(centers) if sp.issparse(centers) and not isinstance(self.kernel_, Called) else centers

    @property
    def coef_(self) -> Matrix:
        """The weight of each feature in each output. Only for the linear kernel."""
        self._check_fitted()
        if not isinstance(self.kernel_, Linear):
            raise AttributeError("coef_ is only available when using a linear kernel")
        return self._like_input(self.function_._linear_weights())
