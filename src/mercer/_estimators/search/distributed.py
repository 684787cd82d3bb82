"""Deal a search's candidates out to the workers of a cluster."""

import copy
from dataclasses import replace

import numpy as np

from mercer._devices import worker_pool
from mercer._estimators.search.candidates import CandidateScores
from mercer._estimators.search.paths import PathFolds
from mercer._training.distributed import from_wall_clock, to_wall_clock
from mercer._training.search import Candidate


class DistributedFolds:
    """Runs a search's candidates on the workers. Those of one gamma go together, and share its kernel matrix."""

    def __init__(self, folds: PathFolds) -> None:
        self._folds = folds
        self._pool = worker_pool(
            replace(folds, model=copy.copy(folds.model).set_params(device="cpu"), on_candidate=None)
        )

    def run(self, candidates: list[Candidate]) -> list[CandidateScores]:
        """Do what `PathFolds.run` does."""
        folds, results = self._folds, [CandidateScores(candidate) for candidate in candidates]
        gammas = sorted({each.get("gamma", 0) for each in candidates}, reverse=True)  # a larger one takes longer
        n_folds, n_workers = len(folds.splits), self._pool.size
        groups, tasks = [], []
        for place, gamma in enumerate(gammas):
            # The largest gamma alone can take longer than all the others.
            count = -(-n_workers // (1 if place == 0 else len(gammas)))
            group = [each for each in results if each.candidate.get("gamma", 0) == gamma]
            # Only the first gamma's first candidate may run past the deadline, and only if none is finished yet.
            limit = to_wall_clock(folds.deadline), folds.n_finished + place
            for some in np.array_split(np.arange(n_folds), min(count, n_folds)):
                groups.append((group, some.tolist()))
                tasks.append(([each.candidate for each in group], some.tolist(), *limit))
        for number, answers in self._pool.map(_run_candidates, tasks):
            group, some = groups[number]
            for answer in answers:
                scores = next(each for each in group if each.candidate == answer.candidate)
                for place, fold in enumerate(some):
                    folds.record(scores, fold, answer.folds[place])
        return [each for each in results if len(each.folds) == n_folds]


def _run_candidates(folds: PathFolds, task: tuple[list[Candidate], list[int], float, int]) -> list[CandidateScores]:
    candidates, some, deadline, n_finished = task
    splits = [folds.splits[fold] for fold in some]
    return replace(folds, splits=splits, deadline=from_wall_clock(deadline), n_finished=n_finished).run(candidates)
