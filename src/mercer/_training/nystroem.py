"""Landmarks whose kernel functions span most of a sample's, and features from the projection on them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from mercer._devices import to_device
from mercer._gram.base import Gram
from mercer._points.statistics import column_sizes
from mercer._points.validation import count_rows, take_rows
from mercer._runtime.threads import for_each
from mercer._runtime.types import Floats, Index, Samples
from mercer._runtime.warn import warn
from mercer._solvers.spectral.dense import lift, product
from mercer._solvers.spectral.eigen import eigh
from mercer._solvers.spectral.pivoted import LEAST_PIVOT, pivoted_cholesky
from mercer._training.diagnosis import column_suspects
from mercer.kernels import Kernel
from mercer.kernels._training import training_gram

#: The kernel values that one task holds. It affects only speed and memory.
_BATCH_VALUES = 2**19
#: An eigenvalue within this share of the largest is rounding.
_NEGLIGIBLE = 1e-15
#: A kernel is indefinite if it is negative by this share of its size, which allows for values computed in float32.
_INDEFINITE = 1e-7
#: The rows among which a negative eigenvalue is looked for, of the pivots and of the others.
_SAMPLE = 128


@dataclass
class Landmarks:
    """A row's features are its kernel values with the `components`, times `normalization`."""

    kernel: Kernel
    components: Samples
    normalization: Floats

    def features(self, X: Samples, dtype: DTypeLike) -> Floats:
        """Return the features of checked rows."""
        landmarks = np.arange(len(self.normalization))
        gram, step = self.kernel._gram(self.components, landmarks), _BATCH_VALUES // len(landmarks) + 64
        features = np.empty((count_rows(X), len(landmarks)), dtype)

        def work(task: int) -> None:
            rows = np.arange(task * step, min((task + 1) * step, len(features)))
            values = gram.cross(X, rows).block(np.arange(len(rows)), landmarks)
            if not (finite := np.isfinite(values).all(axis=1)).all():
                raise ValueError(
                    f"The kernel {self.kernel!r} overflows or is undefined at row {rows[~finite][0]} of X."
                )
            lift(values, gram.diagonal)
            features[rows[0] : rows[-1] + 1] = values @ self.normalization

        for_each(
            work, -(-len(features) // step), np.inf if gram.cost.thread_safe and self.kernel._is_thread_safe else 0
        )
        return features

    def missed_share(self, X: Samples) -> float:
        """Return the share of k(x, x) that the features miss, summed over these rows."""
        sizes, found = self.kernel.diag(X), np.square(self.features(X, np.float64)).sum(axis=1)
        return float(np.abs(sizes - found).sum() / (np.abs(sizes).sum() or 1.0))


def choose_landmarks(
    kernel: Kernel, pool: Samples, count: int, device: str, random: np.random.RandomState
) -> tuple[Landmarks, Index]:
    """Choose at most `count` of these rows by randomly pivoted Cholesky. Return them, and their places."""
    everything, weight = np.arange(count_rows(pool)), np.ones(count_rows(pool))
    gram = training_gram(kernel := kernel._resolved(pool, weight), pool, everything)
    count = min(count, len(weight))
    factor, pivots = pivoted_cholesky(to_device(gram, device), everything, weight, count, 0.0, random)
    if not len(pivots) and gram.block(everything[:100], everything[:100]).any():
        raise ValueError(f"The kernel {kernel!r} has no positive k(x, x), so no features have it as their product.")
    if not kernel._is_definite() and _is_indefinite(gram, factor, pivots):
        warn(
            f"The kernel {kernel!r} is not positive semi-definite on X, so no features have it as their product. "
            "The landmarks are drawn uniformly, and negative eigenvalues count as positive."
        )
        pivots = random.permutation(len(weight))[:count]
    elif len(pivots) < count and _hides_a_column(kernel, gram, pool):
        warn(f"Rounding in float64 hides some columns from the kernel {kernel!r}. {column_suspects(pool, None)}")
    pivots = pivots if len(pivots) else everything[:1]
    values, vectors = eigh(np.asfortranarray(gram.block(pivots, pivots)))
    is_real = (sizes := np.abs(values)) > _NEGLIGIBLE * sizes.max()
    normalization = product(vectors[:, is_real] / np.sqrt(sizes[is_real]), vectors[:, is_real].T)
    return Landmarks(kernel, take_rows(pool, pivots), normalization), pivots


def _is_indefinite(gram: Gram, factor: Floats, pivots: Index) -> bool:
    """Look for a negative eigenvalue among the rows of which the pivots explain more than there is."""
    missing = gram.diagonal - np.einsum("ij,ij->j", factor, factor)
    if missing.min() >= -_INDEFINITE * np.abs(gram.diagonal).max():
        return False
    sample = np.union1d(pivots[:_SAMPLE], np.argsort(missing)[:_SAMPLE])
    values = eigh(np.asfortranarray(gram.block(sample, sample)))[0]
    return bool(values.min() < -_INDEFINITE * values.max())


def _hides_a_column(kernel: Kernel, gram: Gram, X: Samples) -> bool:
    """Return whether a formula of the dot product has a column that varies by less than any pivot could see."""
    if not kernel._is_traced or not np.ptp(gram.diagonal):
        return False
    _, sizes, ranges = column_sizes(X)
    return bool(((ranges > 0) & (ranges < LEAST_PIVOT**0.5 * sizes.max())).any())
