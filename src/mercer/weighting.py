"""Two ways to apply weights by changing the rows, for any estimator."""

import os
from typing import cast

import numpy as np
import scipy.sparse as sp
from sklearn.utils import check_random_state

from mercer._points.validation import check_items, count_rows, take_rows
from mercer._points.weights import check_per_row, check_weights
from mercer._runtime.parameters import integer
from mercer._runtime.types import ArrayLike, Floats, Matrix, Samples, Seed

__all__ = ["replicate", "subselect"]


def replicate(X: ArrayLike, y: ArrayLike | None, sample_weight: ArrayLike) -> tuple[Samples, Samples | None]:
    """Repeat each row as many times as its weight.

    Parameters
    ----------
    X : {array-like, sparse matrix, data frame} of shape (n_samples, n_features)
    y : array-like of shape (n_samples,) or None
    sample_weight : array-like of shape (n_samples,)
        Whole numbers of at least 0.

    Returns
    -------
    X, y
        With `sum(sample_weight)` rows, in the same order.

    Raises
    ------
    ValueError
        For any other weights, or if the result would not fit this machine's memory.

    See Also
    --------
    subselect : Keep a sample of the rows, for any weights.

    Examples
    --------
    >>> from mercer.weighting import replicate
    >>> X, y = replicate([[1.0], [2.0], [3.0]], [0, 1, 1], sample_weight=[2, 0, 1])
    >>> X.tolist(), y.tolist()
    ([[1.0], [1.0], [3.0]], [0, 0, 1])
    """
    X, y = _check_data(X, y)
    weight = check_per_row(sample_weight, count_rows(X), "sample_weight")
    if (bad := (weight < 0) | (weight != np.floor(weight))).any():
        row = int(np.argmax(bad))
        raise ValueError(
            f"replicate needs whole weights of at least 0, but row {row} has {weight[row].item()!r}. "
            "Pass such weights to fit as sample_weight, or use subselect."
        )
    needed, memory = float(weight @ (_row_bytes(X) + 16)), _physical_memory()
    if needed > memory:
        raise ValueError(
            f"The {weight.sum():.3g} repeated rows would need {needed / 1e9:.3g} GB of memory, and this machine has "
            f"{memory / 1e9:.3g} GB. Pass the weights to fit as sample_weight, which gives the same model."
        )
    rows = np.repeat(np.arange(len(weight)), weight.astype(np.intp))
    return take_rows(X, rows), None if y is None else take_rows(y, rows)


def subselect(
    X: ArrayLike,
    y: ArrayLike | None,
    sample_weight: ArrayLike | None = None,
    n_samples: int | None = None,
    *,
    random_state: Seed = None,
) -> tuple[Samples, Samples | None, Floats]:
    """Keep rows with chances in proportion to their weights, and reweight those that are kept.

    A row is kept with chance p = min(1, c w), and then has weight w / p. So for any model, the
    weighted loss of the sample is an unbiased estimate of the full weighted loss.

    Parameters
    ----------
    X : {array-like, sparse matrix, data frame} of shape (n_rows, n_features)
    y : array-like of shape (n_rows,) or None
    sample_weight : array-like of shape (n_rows,), optional
    n_samples : int, optional
        How many rows to keep, if that many have weight. By default, as many as it takes to keep
        the heaviest for certain.
    random_state : int or RandomState, optional

    Returns
    -------
    X, y, sample_weight
        Distinct rows, in the same order, and the weights to fit them with.

    See Also
    --------
    replicate : Repeat the rows, for whole weights.

    References
    ----------
    D. G. Horvitz and D. J. Thompson. A generalization of sampling without replacement from a finite
    universe. Journal of the American Statistical Association, 1952.

    Examples
    --------
    >>> from mercer.weighting import subselect
    >>> X, y, weight = subselect([[1.0], [2.0], [3.0]], [0, 1, 1], [8, 1, 1], n_samples=2, random_state=0)
    >>> y.tolist(), weight.tolist()
    ([0, 1], [8.0, 2.0])
    """
    X, y = _check_data(X, y)
    weight = check_weights(sample_weight, count_rows(X))
    chance = weight / weight.max()
    if n_samples is not None:
        integer(1).check("subselect", "n_samples", n_samples)
        chance = _chances(weight, min(n_samples, int(np.count_nonzero(weight))))
    # Systematic sampling in a random order: each chance is exact, and so is the size.
    random = check_random_state(random_state)
    order = random.permutation(np.flatnonzero((chance > 0) & (chance < 1)))
    marks = np.floor(np.cumsum(chance[order]) + random.uniform())
    rows = np.union1d(np.flatnonzero(chance >= 1), order[np.diff(marks, prepend=0) > 0])
    return take_rows(X, rows), None if y is None else take_rows(y, rows), weight[rows] / chance[rows]


def _chances(weight: Floats, total: int) -> Floats:
    """Return min(1, c * weight) for the c that makes it sum to `total`."""
    heaviest = np.sort(weight)[::-1]
    rates = (total - np.arange(total)) / np.cumsum(heaviest[::-1])[::-1][:total]  # if the first k are certain
    rate = rates[np.argmax(rates * heaviest[:total] <= 1 + 1e-12)]
    return np.where(rate * weight > 1 - 1e-12, 1.0, rate * weight)


def _check_data(X: ArrayLike, y: ArrayLike | None) -> tuple[Samples, Samples | None]:
    X = check_items(X)
    if y is not None:
        y = cast(Samples, y) if hasattr(y, "shape") else np.asarray(y)
        if count_rows(y) != count_rows(X):
            raise ValueError(f"X and y have inconsistent numbers of samples: {count_rows(X)} and {count_rows(y)}.")
    return X, y


def _row_bytes(X: Matrix) -> Floats:
    if sp.issparse(X):
        return np.diff(X.indptr) * float(X.data.itemsize + X.indices.itemsize) + 8
    width = np.prod(X.shape[1:], dtype=float) if hasattr(X, "shape") else 1.0
    return np.full(count_rows(X), width * getattr(X, "itemsize", 8))


def _physical_memory() -> float:
    try:
        return float(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    except (AttributeError, ValueError):  # Windows has no sysconf, and refuses what it cannot back
        return 2.0**40
