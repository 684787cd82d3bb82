"""A weighted sum of kernel bumps. Every kernel model predicts through one."""

import copy
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from mercer._gram.base import Gram
from mercer._gram.computed import ComputedGram
from mercer._points.validation import check_rows, count_rows, to_dense
from mercer._runtime.threads import for_each, free_threads, team
from mercer._runtime.types import Flags, Floats, Index, Matrix
from mercer.kernels._base import Kernel
from mercer.kernels._external import as_kernel

#: Outputs that one batch of rows may hold.
_BATCH_VALUES = 2**20
#: From values and bounds on their errors, flags the rows whose outcome an error could change.
Unsure = Callable[[Floats, Floats], Flags]


class Function:
    """f(x) = sum_i coef[i] k(centers[i], x), with one output or several over the same centres.

    Parameters
    ----------
    kernel : Kernel or callable
    centers : {array-like, sparse matrix} of shape (n_centers, n_features)
    coef : {array-like, sparse matrix} of shape (n_centers,) or (n_centers, n_outputs)
        A sparse matrix stays sparse, and an output then costs only its own centres.

    Attributes
    ----------
    kernel, centers, coef
        Copies of the arguments. A function does not change, so treat them as read-only.
    """

    def __init__(self, kernel: Kernel | Callable[[Any, Any], Any], centers: Any, coef: Any) -> None:
        if not callable(kernel):
            raise TypeError(f"kernel must be a Kernel or a callable, not {kernel!r}.")
        self._kernel = as_kernel(copy.deepcopy(kernel) if isinstance(kernel, Kernel) else kernel)
        self._centers = _frozen(self._kernel._check_input(centers, "centers", allow_empty=True))
        table = np.reshape(coef, (-1, 1)) if np.ndim(coef) == 1 else coef
        table = check_rows(table, "coef", allow_empty=True).astype(np.float64, copy=False)
        self._coef = _frozen(to_dense(table).ravel() if np.ndim(coef) == 1 else table)
        if table.shape[0] != count_rows(self._centers):
            raise ValueError(f"coef has {table.shape[0]} rows, but there are {count_rows(self._centers)} centers.")

    @property
    def kernel(self) -> Kernel:
        return self._kernel

    @property
    def centers(self) -> Any:
        return self._centers

    @property
    def coef(self) -> Matrix:
        return self._coef

    def __repr__(self) -> str:
        outputs = f", {self._coef.shape[1]} outputs" if self._coef.ndim == 2 else ""
        return f"<Function with {self._coef.shape[0]} centers{outputs}, kernel {self._kernel!r}>"

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_gram"}

    def __call__(self, X: Any) -> Floats:
        """Return f at each row of `X`, of shape (n_samples,) or (n_samples, n_outputs)."""
        X = self._kernel._check_input(X)
        self._kernel._check_pairing(X, self._centers)
        with team():
            return self._map(X, lambda values: values)

    def norm(self) -> float | Floats:
        """Return the RKHS norm sqrt(coef' K coef): a float, or one for each output."""
        with team():
            norms = np.sqrt(np.maximum(self._squared_norms, 0))
        return norms if self._coef.ndim == 2 else float(norms[0])

    @cached_property
    def _gram(self) -> Gram:
        return self._kernel._columns(self._centers)

    @property
    def _table(self) -> Matrix:
        """The coefficients as CSR, with a column for each output."""
        return sp.csr_array(self._coef[:, None] if self._coef.ndim == 1 else self._coef)

    def _linear_weights(self) -> Matrix:
        """Return, as CSR, the w for which f(x) = w'x under the linear kernel."""
        if not self._coef.shape[0]:
            return sp.csr_array((len(self._sums), self._centers.shape[1]))
        assert isinstance(self._gram, ComputedGram)
        return self._gram.right.weighted_sums(self._table, self._sums, self._centers.shape[1])

    @cached_property
    def _sums(self) -> Floats:
        """Each output's sum of coefficients, exactly 0 where it is 0 but for rounding.

        The sum multiplies the squared length of the origin, which may be 1e18.
        """
        sums = np.asarray(self._coef.sum(axis=0)).ravel()
        return np.where(np.abs(sums) <= 1e-13 * np.asarray(abs(self._coef).sum(axis=0)).ravel(), 0.0, sums)

    @cached_property
    def _squared_norms(self) -> Floats:
        table = self._table
        total = np.zeros(table.shape[1])
        if not table.nnz:
            return total
        everything = np.arange(table.shape[0])
        for rows in self._batches(len(everything)):
            total += table[rows].multiply(self._gram.matmul(rows, everything, table)).sum(axis=0)
        if terms := self._gram.dropped_terms():
            total += self._sums * (table.T @ (terms[0] + terms[1]))
        return total

    def _batches(self, n_rows: int) -> list[Index]:
        size = min(max(_BATCH_VALUES // len(self._sums) // 64 * 64, 64), 2048)
        return [np.arange(start, min(start + size, n_rows)) for start in range(0, n_rows, size)]

    def _map(self, X: Any, finish: Callable[[Floats], Any], unsure: Unsure | None = None) -> Any:
        """Evaluate checked rows in batches, and keep only what `finish` makes of each batch.

        With `unsure`, values may be float32 in the rows where it finds that this changes nothing.
        """
        if not self._coef.shape[0]:
            return finish(np.zeros((count_rows(X), *self._coef.shape[1:])))

        def evaluate(gram: Gram) -> Any:
            rows, offset = np.arange(gram.shape[0]), 0.0
            if terms := gram.dropped_terms():
                offset = np.multiply.outer(terms[0], self._sums.reshape(self._coef.shape[1:])) + self._coef.T @ terms[1]
            if unsure is None or np.prod(gram.shape) * gram.nanoseconds < 2e6 or (rough := gram.rough()) is gram:
                return finish(self._product(gram, rows) + offset)
            values, doubt = self._product(rough, rows), self._doubt(rough)
            close = np.union1d(np.flatnonzero(unsure(values + offset, doubt)), rows[:1])
            exact = self._product(gram, close)
            if (np.abs(exact - values[close]) > doubt[close] / 2).any():  # the bound is in question
                return finish(self._product(gram, rows) + offset)
            values[close] = exact
            return finish(values + offset)

        return self._in_batches(X, evaluate)

    def _product(self, gram: Gram, rows: Index) -> Floats:
        """Return values under `gram`'s own kernel, which may be centred."""
        values = gram.matmul(rows, np.arange(gram.shape[1]), self._coef)
        if not (finite := np.isfinite(values)).all():
            raise FloatingPointError(rows[np.argmin(finite.reshape(len(rows), -1).all(axis=1))])
        return values

    @cached_property
    def _lengths(self) -> tuple[Floats, Floats]:
        """The 2-norm and the 1-norm of each output's coefficients, scaled as their kernel values are."""
        scaled = abs(self._table).multiply(self._gram.scale[:, None])
        return np.sqrt(scaled.power(2).sum(axis=0)), scaled.sum(axis=0)

    def _doubt(self, rough: Gram) -> Floats:
        """Bound each value's float32 error, with one term for scattered errors and one for a shared bias."""
        scattered, shared = (lengths.reshape(self._coef.shape[1:]) for lengths in self._lengths)
        bias = np.finfo(np.float32).eps * rough.scale
        return np.multiply.outer(3 * rough.errors, scattered) + np.multiply.outer(bias, shared)

    def _in_batches(self, X: Any, evaluate: Callable[[Gram], Any]) -> Any:
        """Call `evaluate` with the kernel matrix of each batch of rows, and join the results."""
        columns, batches = self._gram, self._batches(count_rows(X))
        results: list[Any] = [None] * len(batches)

        def work(task: int) -> None:
            gram = columns.against(X, batches[task])
            try:
                results[task] = evaluate(gram)
            except FloatingPointError as error:
                row = batches[task][error.args[0]]
                raise ValueError(f"The kernel {self._kernel!r} overflows or is undefined at row {row} of X.") from None

        # With few batches the threads do better inside each one.
        shared = columns.thread_safe and len(batches) >= 3 * free_threads()
        for_each(work, len(batches), np.inf if shared else 0)
        return np.concatenate(results)


def _frozen(values: Any) -> Any:
    """Copy, so that nothing the caller does later changes the function."""
    values = values.copy() if hasattr(values, "copy") else copy.copy(values)
    if isinstance(values, np.ndarray):
        values.flags.writeable = False
    return values
