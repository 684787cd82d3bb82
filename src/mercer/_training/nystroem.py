"""Landmarks whose kernel functions span most of a sample's, and features from the projection on them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from mercer._devices import to_device
from mercer._points.validation import count_rows, take_rows
from mercer._runtime.threads import for_each
from mercer._runtime.types import Floats, Index, Samples
from mercer._solvers.spectral.pivoted import pivoted_cholesky
from mercer.kernels import Kernel
from mercer.kernels._training import training_gram

#: The kernel values that one task holds. It affects only speed and memory.
_BATCH_VALUES = 2**19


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
    pivots = pivoted_cholesky(to_device(gram, device), everything, weight, min(count, len(weight)), 0.0, random)[1]
    if not len(pivots) and gram.block(everything[:100], everything[:100]).any():
        raise ValueError(f"The kernel {kernel!r} has no positive k(x, x), so no features have it as their product.")
    pivots = pivots if len(pivots) else everything[:1]
    values, vectors = np.linalg.eigh(gram.block(pivots, pivots))
    is_real = values > 1e-15 * values[-1]
    normalization = (vectors[:, is_real] / np.sqrt(values[is_real])) @ vectors[:, is_real].T
    return Landmarks(kernel, take_rows(pool, pivots), normalization), pivots
