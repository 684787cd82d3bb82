"""The fitted model: a sum of kernel expansions, each of its own warp of the features."""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax
from sklearn.utils.metaestimators import available_if

from mercer._points.validation import check_rows
from mercer._runtime.types import Array, ArrayLike, Floats
from mercer._tabular.auto.mixing import as_logits
from mercer._tabular.auto.power import Power
from mercer._tabular.auto.warp import Warp
from mercer.rkhs import Function


@dataclass(repr=False, eq=False)
class Blend:
    """Sums `function(warp(X))` over its terms, and an intercept. Those are logits, or the `power` of a quantity.

    Attributes
    ----------
    classes : ndarray or None
    leanings : ndarray or None
        Added to the logits only to choose a label, for a metric that values a rare class above its share.
    """

    warps: list[Warp]
    functions: list[Function]
    intercept: Floats
    power: Power | None = None
    classes: Array | None = None
    leanings: Floats | None = None

    def __repr__(self) -> str:
        return f"Blend({', '.join(type(function.kernel).__name__ for function in self.functions)})"

    @property
    def n_features_in_(self) -> int:
        return len(self.warps[0].factors)

    @property
    def classes_(self) -> Array:
        if self.classes is None:
            raise AttributeError("Only a classifier has classes_.")
        return self.classes

    def _values(self, X: ArrayLike) -> Floats:
        if (rows := check_rows(X)).shape[1] != self.n_features_in_:
            raise ValueError(f"X has {rows.shape[1]} features, but the model was fitted on {self.n_features_in_}.")
        terms = (function(warp(rows)) for warp, function in zip(self.warps, self.functions, strict=True))
        return sum(terms, self.intercept)

    def predict(self, X: ArrayLike) -> Array:
        """Return each row's class or estimate."""
        if self.power:
            return self.power.inverse(self._values(X)[:, 0])
        return self.classes_[(as_logits(self._values(X)) + self.leanings).argmax(axis=1)]

    @available_if(lambda self: self.classes is not None)
    def decision_function(self, X: ArrayLike) -> Floats:
        """Return a score for each class, of which the highest wins, or for two classes the second's lead."""
        scores = as_logits(self._values(X)) + self.leanings
        return np.diff(scores)[:, 0] if scores.shape[1] == 2 else scores

    @available_if(lambda self: self.classes is not None)
    def predict_proba(self, X: ArrayLike) -> Floats:
        """Return each row's probability of each class."""
        return softmax(as_logits(self._values(X)), axis=1)
