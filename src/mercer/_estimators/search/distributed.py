"""Deal a search's cells out to the workers of a cluster."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np

from mercer._devices import worker_pool
from mercer._estimators.search.folds import CandidateScores, Folds
from mercer._estimators.search.grid import Candidate
from mercer._training.distributed import by_wall, from_wall


class DistributedFolds:
    """Runs a search's cells on the workers. Those of one gamma go together, and share its kernel matrix."""

    def __init__(self, folds: Folds) -> None:
        self._folds, self._pool = (
            folds,
            worker_pool(replace(folds, model=copy.copy(folds.model).set_params(device="cpu"), on_candidate=None)),
        )

    def run(self, candidates: list[Candidate]) -> list[CandidateScores]:
        """Do what `Folds.run` does."""
        folds, outcomes = self._folds, [CandidateScores(candidate) for candidate in candidates]
        gammas = sorted(
            {candidate.get("gamma", 0) for candidate in candidates}, reverse=True
        )  # a larger one takes longer
        n_folds, n_workers = len(folds.splits), self._pool.size
        groups, tasks = [], []
        for place, gamma in enumerate(gammas):
            # The largest gamma alone can take longer than all the others.
            count = -(-n_workers // (1 if place == 0 else len(gammas)))
            group = [each for each in outcomes if each.candidate.get("gamma", 0) == gamma]
            # Only the first gamma's first cell may run past the deadline, and only if no cell is finished yet.
            limit = by_wall(folds.deadline), folds.finished + place
            for some in np.array_split(np.arange(n_folds), min(count, n_folds)):
                groups.append((group, some.tolist()))
                tasks.append(([each.candidate for each in group], some.tolist(), *limit))
        for number, results in self._pool.map(_run_candidates, tasks):
            group, some = groups[number]
            for result in results:
                outcome = next(each for each in group if each.candidate == result.candidate)
                for place, fold in enumerate(some):
                    folds.record(outcome, fold, result.results[place])
        return [outcome for outcome in outcomes if len(outcome.results) == n_folds]


def _run_candidates(folds: Folds, task: Any) -> list[CandidateScores]:
    candidates, some, deadline, finished = task
    splits = [folds.splits[fold] for fold in some]
    return replace(folds, splits=splits, deadline=from_wall(deadline), finished=finished).run(candidates)
