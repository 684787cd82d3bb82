"""A kernel expansion: a weighted sum of kernel functions. Every kernel model predicts through one."""

import copy
from collections.abc import Callable
from numbers import Real
from typing import cast

import numpy as np

from mercer._gram.called import KernelFunction
from mercer._gram.computed import ComputedGram
from mercer._points.validation import check_rows, count_rows, distinct_rows, stack_rows, take_rows, to_dense, widened
from mercer._runtime.deferred import sp
from mercer._runtime.lazy import cached_property
from mercer._runtime.parameters import integer
from mercer._runtime.pickles import with_version, without_version
from mercer._runtime.threads import thread_limit
from mercer._runtime.types import Array, ArrayLike, Floats, Index, Matrix, Samples
from mercer._runtime.warn import warn
from mercer.kernels._base import Kernel
from mercer.kernels._external import as_kernel
from mercer.kernels._mapped import FeatureMap
from mercer.kernels._standard import Linear
from mercer.rkhs._approximation import far_span, greedy_span, is_far
from mercer.rkhs._evaluation import BATCH_VALUES, AmbiguityTest, Evaluator

#: A compression that ran out of centres with an error of this share of the norm has lost part of the function.
_LOST = 0.01


class Function:
    """A function in the space of a kernel.

    It has one output, or several over the same centres::

        f(x) = sum_i coef[i] k(centers[i], x)

    Functions of one kernel add, subtract and scale.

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
    approximation_error : float, ndarray of shape (n_outputs,) or None
        For a result of `project` or `compress`, its RKHS distance from the original.

    See Also
    --------
    Functional : A map from functions to numbers.
    Operator : A map from functions to functions.

    References
    ----------
    N. Aronszajn. Theory of reproducing kernels. Transactions of the American Mathematical Society, 1950.

    Examples
    --------
    >>> from mercer.kernels import RBF
    >>> from mercer.rkhs import Function
    >>> f = Function(RBF(gamma=1.0), centers=[[0.0], [1.0]], coef=[1.0, -1.0])
    >>> f([[0.0], [2.0]]).round(3).tolist()
    [0.632, -0.35]
    >>> round((2 * f).norm(), 3)
    2.249
    """

    __array_ufunc__ = None
    approximation_error: float | Floats | None = None

    def __init__(self, kernel: Kernel | KernelFunction, centers: ArrayLike, coef: ArrayLike) -> None:
        if not callable(kernel):
            raise TypeError(f"kernel must be a Kernel or a callable, not {kernel!r}.")
        self._kernel = as_kernel(kernel._copied() if isinstance(kernel, Kernel) else kernel)
        self._centers = frozen(self._kernel._check_input(centers, "centers", allow_empty=True))
        is_vector = np.ndim(cast(Matrix, coef)) == 1
        table = check_rows(to_dense(coef).reshape(-1, 1) if is_vector else coef, "coef", allow_empty=True)
        table = table.astype(np.float64, copy=False)
        self._coef = frozen(to_dense(table).ravel() if is_vector else table)
        if table.shape[0] != count_rows(self._centers):
            raise ValueError(f"coef has {table.shape[0]} rows, but there are {count_rows(self._centers)} centers.")

    @classmethod
    def _fitted(
        cls,
        kernel: Kernel,
        centers: Samples,
        coef: Matrix,
        sums: Floats | None,
        squared_norms: Floats | None,
        are_own: bool = False,
    ) -> "Function":
        """Return a function with what only its fit knows: each output's exact sum of coefficients, and squared norm.

        The norms are kept only for a precomputed kernel, which has no values to compute them from. If the
        centres and coefficients `are_own`, they are checked already and nothing else refers to them.
        """
        if are_own and kernel._is_numeric and (type(centers) is np.ndarray or sp.issparse(centers)):
            function = cls.__new__(cls)
            function._kernel, function._centers, function._coef = kernel._copied(), centers, coef
            for values in (centers, coef):
                if isinstance(values, np.ndarray):
                    values.flags.writeable = False
        else:
            function = cls(kernel, centers, coef)
        if sums is not None:
            function._sums = sums
        if squared_norms is not None and not kernel._has_points:
            function._squared_norms = squared_norms
        return function

    @property
    def kernel(self) -> Kernel:
        """The kernel."""
        return self._kernel

    @property
    def centers(self) -> Matrix:
        """The centres, of shape (n_centers, n_features)."""
        return self._centers

    @property
    def coef(self) -> Matrix:
        """The coefficients, of shape (n_centers,) or (n_centers, n_outputs)."""
        return self._coef

    def __repr__(self) -> str:
        outputs = f", {self._coef.shape[1]} outputs" if self._coef.ndim == 2 else ""
        return f"<Function with {self._coef.shape[0]} centers{outputs}, kernel {self._kernel!r}>"

    def __getstate__(self) -> dict[str, object]:
        derived = ("_evaluator", "_wider")
        return with_version({name: value for name, value in vars(self).items() if name not in derived})

    def __setstate__(self, state: dict[str, object]) -> None:
        self.__dict__.update(without_version(state, self))

    def __call__(self, X: ArrayLike) -> Floats:
        """Return f at each row of `X`, of shape (n_samples,) or (n_samples, n_outputs).

        A single point gives a float, or an array of shape (n_outputs,). It is a vector, a number if there is one
        feature, a string, or a row of a data frame.
        """
        if (row := self._as_single_row(X)) is not None:
            return self(row)[0] if self._coef.ndim == 2 else self(row).item()
        X = self._kernel._check_input(X)
        self._kernel._check_pairing(X, self._centers)
        with thread_limit():
            return self._map(X, lambda values: values)

    def _as_single_row(self, x: Matrix) -> "Samples | None":
        """Return a set of one sample if `x` is a single point, and cannot be taken for a set."""
        shape = getattr(self._centers, "shape", ())[1:]
        if isinstance(x, str):
            return [x]
        if hasattr(x, "to_frame") and list(getattr(x, "index", ())) == list(getattr(self._centers, "columns", [None])):
            return x.to_frame().T.infer_objects()
        if not self._kernel._is_numeric or sp.issparse(x):
            return None
        is_point = np.ndim(x) < 2 and (shape == (np.size(x),) or not self._kernel._has_points)
        return np.reshape(x, (1, -1)) if is_point else None

    def inner(self, other: "Function") -> float | Floats:
        """Return the RKHS inner product a'Kb: a float, or one for each output."""
        self._check_same_space(other)
        with thread_limit():
            products = self._evaluator.inner(other._evaluator)
        return products if self._coef.ndim == 2 else float(products[0])

    def __add__(self, other: "Function") -> "Function":
        if not isinstance(other, Function):
            return NotImplemented
        self._check_same_space(other)
        centers, coef = stack_rows(self._centers, other._centers), stack_rows(self._coef, other._coef)
        # Merging shared centres keeps the digits of a small difference between two functions.
        first, merged = distinct_rows(centers)
        merge = sp.csr_array((np.ones(len(merged)), (merged, np.arange(len(merged)))), (len(first), len(merged)))
        sums = _zeroed(self._sums + other._sums, np.abs(self._sums))
        return Function._fitted(self._kernel, take_rows(centers, first), merge @ coef, sums, None)

    def __sub__(self, other: "Function") -> "Function":
        return self + -other if isinstance(other, Function) else NotImplemented

    def __mul__(self, factor: float) -> "Function":
        if not isinstance(factor, Real):
            return NotImplemented
        scaled = Function._fitted(self._kernel, self._centers, factor * self._coef, float(factor) * self._sums, None)
        if "_squared_norms" in vars(self):
            scaled._squared_norms = float(factor) ** 2 * self._squared_norms
        return scaled

    __rmul__ = __mul__

    def __neg__(self) -> "Function":
        return -1 * self

    def __truediv__(self, divisor: float) -> "Function":
        return self * (1 / divisor)

    def gradient(self, X: ArrayLike) -> Floats:
        """Return df/dx at each row, of shape (n_samples, n_features) or (n_samples, n_outputs, n_features).

        At a kink, such as a centre of a Laplacian kernel, that centre's share counts as 0.
        """
        self._need_points("gradient")
        X = self._kernel._check_input(X)
        self._kernel._check_pairing(X, self._centers)
        table, n_rows = self._table.tocsc(), count_rows(X)
        result = np.zeros((n_rows, table.shape[1], *getattr(X, "shape", ())[1:]))
        with thread_limit():
            for output in np.flatnonzero(np.diff(table.indptr)):
                entries = slice(table.indptr[output], table.indptr[output + 1])
                centers, coef = take_rows(self._centers, table.indices[entries]), table.data[entries]
                for rows in np.array_split(
                    np.arange(n_rows), min(n_rows * max(len(coef), 512) // BATCH_VALUES + 1, n_rows)
                ):
                    gradient = self._kernel._gradient(take_rows(X, rows), centers, np.tile(coef, (len(rows), 1)), None)
                    if gradient.rows is None:
                        raise TypeError(f"The kernel {self._kernel!r} has no derivative by its input.")
                    result[rows, output] = gradient.rows
        return result if self._coef.ndim == 2 else result[:, 0]

    def project(self, centers: ArrayLike) -> "Function":
        """Return the nearest function, in the RKHS norm, that has these centres. It agrees with f on them."""
        self._need_points("project")
        centers = self._kernel._check_input(centers, "centers")
        rows, coef, sums = self._span(centers, count_rows(centers))
        spread = np.zeros((count_rows(centers), *coef.shape[1:]))
        spread[rows] = coef
        return self._approximation(centers, spread, sums)

    def compress(self, n_centers: int) -> "Function":
        """Return the projection on at most `n_centers` of f's own centres, chosen greedily.

        Its `approximation_error` e bounds the change at every x by ``e * sqrt(k(x, x))``.

        References
        ----------
        S. Chen, C. F. N. Cowan and P. M. Grant. Orthogonal least squares learning algorithm for radial basis
        function networks. IEEE Transactions on Neural Networks, 1991.
        """
        return self._compress(n_centers)[1]

    def _compress(self, n_centers: int) -> tuple[Index, "Function"]:
        self._need_points("compress")
        integer(1).check("compress", "n_centers", n_centers)
        if n_centers >= (size := self._coef.shape[0]):
            return np.arange(size), self._approximation(self._centers, self._coef, self._sums)
        rows, coef, sums = self._span(self._centers, n_centers)
        function = self._approximation(take_rows(self._centers, rows), coef, sums)
        error = np.max(cast(Floats, function.approximation_error))
        if len(rows) < n_centers and error > _LOST * np.max(self.norm()):
            warn(
                f"compress stopped at {len(rows)} of {n_centers} centres, with an error of {error:.3g}: rounding "
                "hides what the others would add, or the kernel is indefinite. Centre and scale the features."
            )
        return rows, function

    def _span(self, centers: Samples, count: int) -> tuple[Index, Floats, Floats | None]:
        """Return the chosen centres, their coefficients, and the sums of those where rounding would spoil them."""
        rows, sums = np.arange(count_rows(centers)), None
        with thread_limit():
            values = self(centers).reshape(len(rows), -1)
            if is_far(centred := self._kernel._columns(centers)):
                chosen, coef, sums = far_span(centred, values, count)
            else:
                gram = self._kernel._gram(centers, rows) if centred.centering_terms() else centred
                chosen, coef = greedy_span(gram.cross(centers, rows).block, values, count)
        return chosen, coef.reshape(len(chosen), *self._coef.shape[1:]), sums

    def _approximation(self, centers: Samples, coef: Matrix, sums: Floats | None) -> "Function":
        function = Function._fitted(self._kernel, centers, coef, sums, None)
        function.approximation_error = (self - function).norm()
        return function

    def _at_width(self, width: int) -> "Function":
        """Return the function of more features, which its centres have as 0."""
        if self._centers.ndim == 1 or width == self._centers.shape[1]:
            return self
        if (wider := vars(self).get("_wider")) is None or wider.centers.shape[1] != width:
            wider = self._wider = Function(self._kernel, widened(self._centers, width), self._coef)
        return wider

    def _need_points(self, what: str) -> None:
        if not self._kernel._has_points:
            raise TypeError(f"{what} needs the kernel itself, which a precomputed matrix does not give.")

    def _check_same_space(self, other: "Function") -> None:
        self._need_points("Combining functions")
        if self._kernel != other._kernel:
            raise ValueError(f"The functions have different kernels, {self._kernel!r} and {other._kernel!r}.")
        if self._coef.shape[1:] != other._coef.shape[1:]:
            raise ValueError(f"The functions have different outputs: coef {self._coef.shape} and {other._coef.shape}.")
        self._kernel._check_pairing(other._centers, self._centers)

    def norm(self) -> float | Floats:
        """Return the RKHS norm sqrt(coef' K coef): a float, or one for each output."""
        with thread_limit():
            norms = np.sqrt(np.maximum(self._squared_norms, 0))
        return norms if self._coef.ndim == 2 else float(norms[0])

    @cached_property
    def _evaluator(self) -> Evaluator:
        return Evaluator(self._kernel, self._centers, self._coef, self._sums)

    @property
    def _table(self) -> Matrix:
        """The coefficients as CSR, with a column for each output."""
        return sp.csr_array(self._coef[:, None] if self._coef.ndim == 1 else self._coef)

    @property
    def _has_weights(self) -> bool:
        return isinstance(self._kernel, Linear | FeatureMap)

    def weights(self) -> Floats:
        """Return the w for which f(x) = w'x under the linear kernel, or w'phi(x) under a `FeatureMap`.

        Returns
        -------
        ndarray of shape (n_features,) or (n_outputs, n_features)
        """
        if not self._has_weights:
            raise TypeError(f"weights needs the linear kernel or a FeatureMap, not {self._kernel!r}.")
        weights = self._linear_weights().toarray()
        return weights if self._coef.ndim == 2 else weights[0]

    def _linear_weights(self) -> Matrix:
        """Return `weights` as CSR, with a row for each output."""
        if isinstance(self._kernel, FeatureMap):
            if not self._coef.shape[0]:
                raise ValueError("The function is 0, and has no centre that would show how many features phi has.")
            features = self._kernel._features(self._centers)
            return Function._fitted(Linear(), features, self._coef, self._sums, None)._linear_weights()
        if not self._coef.shape[0]:
            return sp.csr_array((len(self._sums), self._centers.shape[1]))
        gram = self._evaluator.gram
        assert isinstance(gram, ComputedGram)
        return gram.right.weighted_sums(self._table, self._sums, self._centers.shape[1])

    @cached_property
    def _sums(self) -> Floats:
        """Each output's sum of coefficients, exactly 0 where it is 0 but for rounding.

        The sum multiplies the squared length of the origin, which may be 1e18.
        """
        return _zeroed(*(np.asarray(each.sum(axis=0)).ravel() for each in (self._coef, abs(self._coef))))

    @cached_property
    def _squared_norms(self) -> Floats:
        return self._evaluator.inner(self._evaluator)

    def _knows(self, X: Samples) -> bool:
        """Return whether `_map` has the values at these rows already."""
        return False

    def _map(self, X: Samples, finish: Callable[[Floats], Array], is_ambiguous: AmbiguityTest | None = None) -> Array:
        """Do `Evaluator.map`."""
        return self._evaluator.map(X, finish, is_ambiguous)


def _zeroed(sums: Floats, sizes: Floats) -> Floats:
    """Put 0 for each sum that is only the rounding of terms of this size."""
    return np.where(np.abs(sums) <= 1e-13 * sizes, 0.0, sums)


def frozen(values: Samples) -> Matrix:
    """Copy, so that nothing the caller does later changes the function."""
    values = values.copy() if hasattr(values, "copy") else copy.copy(values)
    if isinstance(values, np.ndarray):
        values.flags.writeable = False
    return values
