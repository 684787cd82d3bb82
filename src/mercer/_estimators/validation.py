"""Check what a user passes to an estimator. Everything past this point takes checked arrays."""

from collections.abc import Callable
from typing import Any, Literal, TypeVar, cast

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d, validate_data

from mercer._points.frames import has_only_numbers
from mercer._points.losses import EXACT_INTEGERS, refuse_masked
from mercer._points.validation import check_rows, count_rows, to_dense, widened
from mercer._points.weights import check_per_row
from mercer._runtime.types import Array, ArrayLike, Floats, Matrix, Samples
from mercer._runtime.warn import warn
from mercer._training.labels import Labels
from mercer.kernels import Kernel

S = TypeVar("S", bound=Samples)
ClassWeight = dict[Any, float] | str | None


def check_training_input(estimator: BaseEstimator, X: ArrayLike, check: Callable[[ArrayLike], S]) -> S:
    """Check `X`, and have the estimator record its number of features and their names."""
    if not count_rows(checked := check(X)):
        raise ValueError("X has no samples.")
    if width := _plain_width(estimator, X, checked):
        estimator.n_features_in_ = width
    else:
        vars(estimator).pop("n_features_in_", None)
        validate_data(estimator, X, skip_check_array=True)
    return checked


def check_new_input(estimator: BaseEstimator, X: ArrayLike, check: Callable[[ArrayLike], S]) -> S:
    """Check `X`, and compare its number of features and their names with those of the training rows."""
    checked = check(X)
    width = _plain_width(estimator, X, checked)
    if not width or width != vars(estimator).get("n_features_in_"):
        validate_data(estimator, X, skip_check_array=True, reset=False)
    return checked


def check_any_width(
    estimator: BaseEstimator, X: ArrayLike, check: Callable[[ArrayLike], Matrix] = check_rows
) -> Matrix:
    """Check `X` for a model that does not know its number of features: it may have more, or if sparse fewer."""
    if sp.issparse(checked := check(X)) or checked.shape[1] >= estimator.n_features_in_:
        return widened(checked, estimator.n_features_in_)
    return check_new_input(estimator, X, check)


def _plain_width(estimator: BaseEstimator, given: ArrayLike, checked: Samples) -> int:
    """Return the width of a matrix without names, which needs none of scikit-learn's slower checks, or else 0."""
    X: Matrix = checked if type(given) is list else given
    is_plain = (type(X) is np.ndarray or sp.issparse(X)) and X.ndim == 2 and "feature_names_in_" not in vars(estimator)
    return X.shape[1] if is_plain else 0


def warn_if_edited(shown: Kernel, fitted: Kernel) -> None:
    """Warn if the user has changed a `kernel_` that only shows the kernel with which a model predicts."""
    if shown is not fitted and not shown._has_same_values(fitted):
        warn(
            f"kernel_ has been changed to {shown!r}, but the model was fitted and still predicts with {fitted!r}. "
            "Set the parameter kernel, and fit again."
        )


def check_column(y: ArrayLike | None, n_rows: int, owner: object) -> Array:
    """Return `y` as a vector with an entry for each row."""
    if y is None:
        raise ValueError(f"{type(owner).__name__} requires y to be passed, but the target y is None.")
    refuse_masked(y, "y")
    is_plain = (type(y) is np.ndarray or has_only_numbers(y)) and np.ndim(cast(Matrix, y)) == 1
    column = np.asarray(y) if is_plain else column_or_1d(y, warn=True)
    if len(column) != n_rows:
        raise ValueError(f"X and y have inconsistent numbers of samples: {n_rows} and {len(column)}.")
    return column


def check_targets(y: ArrayLike | None, n_rows: int, owner: object) -> Floats:
    """Return a finite number for each row."""
    return check_per_row(check_column(y, n_rows, owner), n_rows, "y")


def check_outputs(y: ArrayLike | None, n_rows: int, owner: object) -> Floats:
    """Return finite targets, of shape (n_rows,) or (n_rows, n_targets)."""
    refuse_masked(y, "y")
    array = None if y is None else to_dense(y)
    if array is None or array.ndim != 2 or not array.shape[1]:
        return check_targets(array, n_rows, owner)
    names = [f"Column {number} of y" for number in range(array.shape[1])] if array.shape[1] > 1 else ["y"]
    return np.column_stack([check_per_row(column, n_rows, name) for column, name in zip(array.T, names, strict=True)])


def check_one_or_more_targets(y: ArrayLike | None, n_rows: int, owner: object) -> Floats:
    """Do `check_outputs`, but make a vector of a single column, with scikit-learn's warning."""
    shape = getattr(y, "shape", None) or np.asarray(y).shape
    return (check_outputs if len(shape) == 2 and shape[1] > 1 else check_targets)(y, n_rows, owner)


def check_margins(margin: ArrayLike | None, n_rows: int) -> Floats:
    """Return the score that each row is asked to reach."""
    return np.ones(n_rows) if margin is None else check_per_row(margin, n_rows, "margin")


def check_labels(y: Array) -> Array:
    """Return a column, unless it has gaps or does not hold classes."""
    if y.dtype.kind == "f":
        check_per_row(y, len(y), "y")
    if y.dtype.kind in "biu" or _are_plainly_classes(y):
        return y
    if y.dtype.kind == "O" and len(gaps := [row for row, label in enumerate(y) if _is_missing(label)]):
        raise ValueError(f"y contains a missing label (NaN or None) at row {gaps[0]}.")
    check_classification_targets(y)
    return y


def _are_plainly_classes(y: Array) -> bool:
    """Return whether a few texts or whole numbers repeat. scikit-learn takes as long to tell as a small fit does."""
    if y.dtype.kind == "f":
        is_discrete = bool(((y == y.round()) & (np.abs(y) < np.float64(EXACT_INTEGERS))).all())
    else:
        is_discrete = y.dtype.kind == "U" or (y.dtype.kind == "O" and set(map(type, y)) == {str})
    return is_discrete and 2 * len(set(y.tolist())) < len(y)


def _is_missing(label: object) -> bool:
    return label is None or type(label).__name__ == "NAType" or label != label


def encode_labels(y: Array, sample_weight: Floats, class_weight: ClassWeight) -> Labels:
    """Check a column of labels, and apply an estimator's `class_weight`."""
    classes = np.unique(check_labels(y))
    codes = classes.searchsorted(y)
    factors: Floats | Literal["balanced"] | None = "balanced" if class_weight == "balanced" else None
    if isinstance(class_weight, dict) and len(classes) > 1:
        factors = compute_class_weight(class_weight, classes=classes, y=y)
    return Labels.weigh(classes, codes, sample_weight, factors)
