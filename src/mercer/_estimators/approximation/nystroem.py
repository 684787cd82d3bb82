"""Features whose dot products approximate a kernel, so that linear models can stand in for kernel ones."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import check_random_state

from mercer._devices import to_device
from mercer._estimators.base import Estimator, fitting
from mercer._estimators.fitting.monitor import monitoring
from mercer._estimators.large_input import blocks_of, by_blocks
from mercer._estimators.pairwise import PAIRWISE_RULES, pairwise_kernel
from mercer._points.validation import count_rows, take_rows
from mercer._runtime import parameters as p
from mercer._runtime.threads import for_each, thread_limit
from mercer._runtime.types import Floats
from mercer._runtime.warn import warn
from mercer._solvers.spectral.pivoted import pivoted_cholesky
from mercer.kernels._external import KernelLike, Precomputed

_BATCH_VALUES = 2**19
_ERROR_ROWS = 5000


class Nystroem(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """Project each sample's kernel function on the span of some landmarks, chosen by randomly pivoted Cholesky.

    Parameters
    ----------
    kernel : str, Kernel or callable, default="rbf"
        As in `KernelRidge`, but not "precomputed".
    gamma, coef0, degree, kernel_params
        As in `KernelRidge`. None is the kernel's default.
    n_components : int, default=100
        The most landmarks. There are fewer if fewer give the kernel exactly.
    random_state : int or RandomState, optional
    subsample : int, default=30000
        Landmarks are chosen among at most this many random rows, or `n_components` if that is
        more. The fit holds this many times `n_components` values.
    device, n_jobs
        As in `SVC`. Only the fit uses the device.

    Attributes
    ----------
    approximation_error_ : float
        The share of k(x, x) that the features miss, summed over a fresh sample of up to 5,000 rows.
    kernel_ : Kernel
    components_, component_indices_, normalization_, n_features_in_, feature_names_in_
        As in scikit-learn.
    """

    _rules: ClassVar = PAIRWISE_RULES | {
        "coef0": p.FINITE | p.NONE,
        "degree": p.integer(0) | p.NONE,
        "n_components": p.integer(1),
        "subsample": p.integer(1),
    }

    def __init__(
        self,
        kernel: KernelLike = "rbf",
        *,
        gamma: float | str | None = None,
        coef0: float | None = None,
        degree: int | None = None,
        kernel_params: dict[str, Any] | None = None,
        n_components: int = 100,
        random_state: int | np.random.RandomState | None = None,
        subsample: int = 30_000,
        device: str = "cpu",
        n_jobs: int | None = None,
    ) -> None:
        self.kernel = kernel
        self.gamma = gamma
        self.coef0 = coef0
        self.degree = degree
        self.kernel_params = kernel_params
        self.n_components = n_components
        self.random_state = random_state
        self.subsample = subsample
        self.device = device
        self.n_jobs = n_jobs

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @fitting
    def fit(self, X: Any, y: Any = None) -> Self:
        """Choose landmarks among the rows `X`, which may be memory-mapped or a Dask array. `y` is ignored."""
        with monitoring(self, 1, X, y, None):
            self._train(X)
        return self

    def _train(self, X: Any) -> None:
        given = {name: getattr(self, name) for name in ("gamma", "degree", "coef0") if getattr(self, name) is not None}
        shape = {"gamma": None, "degree": 3, "coef0": 1} | (self.kernel_params or {}) | given
        kernel = pairwise_kernel(self.kernel, shape["gamma"], shape["degree"], shape["coef0"], self.kernel_params)  # type: ignore[arg-type]
        if isinstance(kernel, Precomputed):
            raise p.ParameterError("Nystroem needs the kernel itself, not a precomputed matrix.")
        blocks, random = blocks_of(X, even_in_memory=False), check_random_state(self.random_state)
        X = blocks or self._check_input(X, True, kernel._check_input)
        if not (n_rows := count_rows(X)):
            raise ValueError("X has no samples.")

        def sample(size: int) -> tuple[Any, Any]:
            rows = np.sort(random.permutation(n_rows)[:size])
            return rows, self._check_input(blocks.take(rows), True, kernel._check_input) if blocks else take_rows(
                X, rows
            )

        if self.n_components > n_rows:
            warn(f"n_components is {self.n_components}, but X has only {n_rows} rows, so there are fewer.")
        rows, pool = sample(max(self.subsample, self.n_components))
        self.kernel_, everything = kernel._resolved(pool, np.ones(len(rows))), np.arange(len(rows))
        gram = self.kernel_._gram(pool, everything)
        if not (np.abs(gram.diagonal) < 1e290).all():
            raise ValueError(f"The kernel {self.kernel_!r} is undefined or overflows float64 on X.")
        rank = min(self.n_components, len(rows))
        pivots = pivoted_cholesky(to_device(gram, self.device), everything, np.ones(len(rows)), rank, 0.0, random)[1]
        if not len(pivots) and gram.block(everything[:100], everything[:100]).any():
            raise ValueError(
                f"The kernel {self.kernel_!r} has no positive k(x, x), so no features have it as their product."
            )
        pivots = pivots if len(pivots) else everything[:1]
        values, vectors = np.linalg.eigh(gram.block(pivots, pivots))
        is_real = values > 1e-15 * values[-1]
        self.normalization_ = (vectors[:, is_real] / np.sqrt(values[is_real])) @ vectors[:, is_real].T
        self.components_, self.component_indices_ = take_rows(pool, pivots), rows[pivots]
        test = sample(_ERROR_ROWS)[1]
        sizes, found = self.kernel_.diag(test), np.square(self._features(test, np.float64)).sum(axis=1)
        self.approximation_error_ = float(np.abs(sizes - found).sum() / (np.abs(sizes).sum() or 1.0))

    @property
    def _n_features_out(self) -> int:
        return len(self.normalization_)

    @by_blocks
    def transform(self, X: Any) -> Floats:
        """Return the features of each row. They are float32 if `X` is, and lazy if it is a Dask array."""
        self._check_fitted()
        X = self._check_input(X, False, self.kernel_._check_input)
        with thread_limit(self.n_jobs):
            return self._features(X, np.float32 if getattr(X, "dtype", None) == np.float32 else np.float64)

    def _features(self, X: Any, dtype: Any) -> Floats:
        landmarks = np.arange(len(self.normalization_))
        gram, step = self.kernel_._gram(self.components_, landmarks), _BATCH_VALUES // len(landmarks) + 64
        features = np.empty((count_rows(X), len(landmarks)), dtype)

        def work(task: int) -> None:
            rows = np.arange(task * step, min((task + 1) * step, len(features)))
            values = gram.cross(X, rows).block(np.arange(len(rows)), landmarks)
            if not (finite := np.isfinite(values).all(axis=1)).all():
                raise ValueError(
                    f"The kernel {self.kernel_!r} overflows or is undefined at row {rows[~finite][0]} of X."
                )
            features[rows[0] : rows[-1] + 1] = values @ self.normalization_

        for_each(work, -(-len(features) // step), np.inf if gram.thread_safe and self.kernel_._is_thread_safe else 0)
        return features
