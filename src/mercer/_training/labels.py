"""Class labels as numbers, and the weight that each row has by its class."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets

from mercer._points.weights import check_per_row
from mercer._runtime.types import Flags, Floats, Index


@dataclass(frozen=True)
class Labels:
    """Encoded labels. A class is live if it has any weight."""

    classes: Any
    codes: Index
    class_weight: Floats
    weight: Floats  # sample weight times class weight
    has_weight: Flags

    @classmethod
    def encode(cls, y: Any, sample_weight: Floats, class_weight: Any) -> Self:
        """Check a column of labels, and apply `class_weight`."""
        classes, codes = np.unique(check_labels(y), return_inverse=True)
        if len(classes) < 2:
            raise ValueError(f"A classifier needs at least two classes, but y has one class: {classes.tolist()[0]!r}.")
        totals = np.bincount(codes, sample_weight)
        if class_weight == "balanced":
            factors = np.divide(totals[totals > 0].mean(), totals, out=np.zeros(len(totals)), where=totals > 0)
        elif class_weight is None:
            factors = np.ones(len(classes))
        else:
            factors = compute_class_weight(class_weight, classes=classes, y=y)
            if not (valid := np.isfinite(factors) & (factors >= 0)).all():
                label, factor = classes[~valid].tolist()[0], factors[~valid][0]
                raise ValueError(f"class_weight must be finite and at least 0, but is {factor} for class {label!r}.")
        has_weight = totals * factors > 0
        if has_weight.sum() < 2:
            raise ValueError(
                "A classifier needs at least two classes, but the weights leave "
                + (f"one class: {classes[has_weight].tolist()[0]!r}." if has_weight.any() else "none.")
            )
        return cls(classes, codes, factors, sample_weight * factors[codes], has_weight)

    @property
    def weighted_codes(self) -> Index:
        """Each row's class, counting only the live ones."""
        return (np.cumsum(self.has_weight) - 1)[self.codes]


def check_labels(y: Any) -> Any:
    """Return a column, unless it has gaps or does not hold classes."""
    if y.dtype.kind == "f":
        check_per_row(y, len(y), "y")
    if y.dtype.kind == "O" and len(gaps := [row for row, label in enumerate(y) if _is_missing(label)]):
        raise ValueError(f"y contains a missing label (NaN or None) at row {gaps[0]}.")
    if y.dtype.kind not in "biu":
        check_classification_targets(y)
    return y


def _is_missing(label: Any) -> bool:
    return label is None or type(label).__name__ == "NAType" or label != label


def by_class(columns: Floats, has_weight: Flags) -> Floats:
    """Spread a column for each live class over all classes, or reduce two classes to their difference.

    A single column is that difference already.
    """
    if len(has_weight) == 2:
        return columns if columns.shape[1] == 1 else columns[:, 1:] - columns[:, :1]
    spread = np.zeros((len(columns), len(has_weight)))
    spread[:, has_weight] = columns * [-1, 1] if columns.shape[1] == 1 else columns
    return spread


def pick_classes(scores: Floats, classes: Any, precedence: Index | None = None) -> Any:
    """Return the class with the highest score, or by the sign of a single score.

    With `precedence`, ties go as in LIBLINEAR: to the earliest of several classes, but to the later of two.
    """
    if precedence is not None and scores.ndim == 2:
        return classes[precedence[scores[:, precedence].argmax(axis=1)]]
    if precedence is not None:
        return classes[np.where(scores == 0, precedence[1], scores > 0)]
    return classes[(scores > 0).astype(np.intp) if scores.ndim == 1 else scores.argmax(axis=1)]


def rank_last(scores: Floats, has_weight: Flags) -> Floats:
    """Give the classes that have no weight the lowest score of each row."""
    if not has_weight.all():
        scores[:, ~has_weight] = scores[:, has_weight].min(axis=1, keepdims=True) - 1
    return scores
