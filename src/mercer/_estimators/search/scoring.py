"""Score a fold's model on its held-out rows."""

import functools
import inspect
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from mercer._estimators.base import Estimator
from mercer._runtime.types import Array, Floats, Index, Samples
from mercer._runtime.warn import warn

#: scikit-learn's: from a fitted estimator, rows, targets and perhaps `sample_weight`, to a score.
Scorer: TypeAlias = Callable[..., float]
#: From a fitted estimator, its held-out rows and their numbers, to a score.
HeldOutScore: TypeAlias = Callable[[Estimator, Samples, Index], float]


def held_out_score(scorer: Scorer, is_accuracy: bool, y: Array, weight: Floats | None) -> HeldOutScore:
    """Bind a scorer to the targets and weights of all rows. Accuracy skips its checks, which outlast many a fit."""
    if weight is not None and not _takes_weights(scorer):
        warn(f"The scorer {scorer!r} takes no sample_weight, so the scores are unweighted.")
        weight = None
    return functools.partial(_score, None if is_accuracy else scorer, y, weight)


def _score(scorer: Scorer | None, y: Array, weight: Floats | None, model: Estimator, X: Samples, test: Index) -> float:
    if scorer is None:
        return float(np.average(model.predict(X) == y[test], weights=None if weight is None else weight[test]))
    return float(scorer(model, X, y[test], **({} if weight is None else {"sample_weight": weight[test]})))


def _takes_weights(scorer: Scorer) -> bool:
    """Look through scikit-learn's own scorers, which pass weights on to a metric or to the estimator's `score`."""
    inner = getattr(scorer, "_score_func", None) or getattr(getattr(scorer, "_estimator", None), "score", scorer)
    return "sample_weight" in inspect.signature(inner).parameters
