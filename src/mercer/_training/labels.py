"""Class labels as numbers, and the weight that each row has by its class."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from mercer._runtime.types import Array, Flags, Floats, Index


@dataclass(frozen=True)
class Labels:
    """Encoded labels, with their weights.

    Attributes
    ----------
    classes, class_weight, has_weight : ndarray of shape (n_classes,)
    codes, sample_weight : ndarray of shape (n_rows,)
    weight : ndarray of shape (n_rows,)
        The sample weight times the class weight.
    """

    classes: Array
    codes: Index
    class_weight: Floats
    sample_weight: Floats
    weight: Floats
    has_weight: Flags

    @classmethod
    def weigh(
        cls, classes: Array, codes: Index, sample_weight: Floats, class_weight: Floats | Literal["balanced"] | None
    ) -> Self:
        """Apply a weight for each class, and check that two classes are left."""
        if len(classes) < 2:
            raise ValueError(f"A classifier needs at least two classes, but y has one class: {classes.tolist()[0]!r}.")
        totals = np.bincount(codes, sample_weight)
        if isinstance(class_weight, str):
            factors = np.divide(totals[totals > 0].mean(), totals, out=np.zeros(len(totals)), where=totals > 0)
        else:
            factors = np.ones(len(classes)) if class_weight is None else class_weight
        if class_weight is not None and not (valid := np.isfinite(factors) & (factors >= 0)).all():
            label, factor = classes[~valid].tolist()[0], factors[~valid][0]
            raise ValueError(f"class_weight must be finite and at least 0, but is {factor} for class {label!r}.")
        has_weight = totals * factors > 0
        if np.count_nonzero(has_weight) < 2:
            raise ValueError(
                "A classifier needs at least two classes, but the weights leave "
                + (f"one class: {classes[has_weight].tolist()[0]!r}." if has_weight.any() else "none.")
            )
        return cls(classes, codes, factors, sample_weight, sample_weight * factors[codes], has_weight)

    @property
    def weighted_codes(self) -> Index:
        """Each row's class, counting only the classes that have weight."""
        return (np.cumsum(self.has_weight) - 1)[self.codes]
