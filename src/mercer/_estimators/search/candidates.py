"""One setting of the searched parameters, and its scores."""

import copy
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from mercer._estimators.base import E
from mercer._runtime.types import Floats
from mercer._training.search import Candidate
from mercer.kernels._external import as_kernel


class FoldScore(NamedTuple):
    """A candidate's score on one fold, and the seconds that it took."""

    score: float
    fit_time: float
    score_time: float


@dataclass
class CandidateScores:
    """A candidate's results on each fold so far."""

    candidate: Candidate
    folds: dict[int, FoldScore] = field(default_factory=dict)

    def table(self) -> Floats:
        """Return the scores, the fit times and the score times, as rows."""
        return np.array([self.folds[fold] for fold in range(len(self.folds))]).T


def with_candidate(model: E, candidate: Candidate) -> E:
    """Return a copy of an unfitted model with a candidate's parameters. A kernel object takes the gamma."""
    model = copy.copy(model)
    if isinstance(getattr(model, "random_state", None), np.random.RandomState):  # each fit starts from the same state
        model.random_state = copy.deepcopy(model.random_state)
    for name, value in candidate.items():
        if name == "gamma" and not isinstance(model.kernel, str):
            model.kernel = copy.copy(as_kernel(model.kernel)).set_params(gamma=value)
        else:
            setattr(model, name, value)
    return model
