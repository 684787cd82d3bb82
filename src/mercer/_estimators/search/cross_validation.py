"""Cross-validate a grid of any estimator's parameters. It gives scores, and leaves the final fit to the caller."""

import functools

import numpy as np
from scipy.stats import rankdata
from sklearn.exceptions import ConvergenceWarning

from mercer._estimators.base import Estimator
from mercer._estimators.search.candidates import CandidateScores
from mercer._estimators.search.distributed import DistributedFolds
from mercer._estimators.search.folds import Dataset, Folds
from mercer._estimators.search.grid import Grid
from mercer._estimators.search.paths import PathFolds
from mercer._estimators.search.scoring import HeldOutScore
from mercer._estimators.svm.svc import SVC
from mercer._estimators.svm.svr import SVR
from mercer._runtime.threads import thread_limit
from mercer._runtime.types import Index
from mercer._runtime.warn import warn
from mercer._training.callbacks import Monitor
from mercer._training.search import Candidate


class SearchResult:
    """The candidates that were scored. `table` is laid out as `GridSearchCV.cv_results_` is."""

    def __init__(self, results: list[CandidateScores]) -> None:
        scores, fit_times, score_times = np.stack([each.table() for each in results], axis=1)
        self.candidates, self.means = [dict(each.candidate) for each in results], scores.mean(axis=1)
        ranks = rankdata(-np.where(np.isnan(self.means), -np.inf, self.means), method="min").astype(np.int32)
        self.best_index = int(ranks.argmin())
        self.best, self.best_score = self.candidates[self.best_index], float(self.means[self.best_index])
        self.table: dict[str, object] = {}
        for name, times in [("fit", fit_times), ("score", score_times)]:
            self.table |= {f"mean_{name}_time": times.mean(axis=1), f"std_{name}_time": times.std(axis=1)}
        for name in self.best:
            self.table[f"param_{name}"] = np.ma.MaskedArray([each[name] for each in self.candidates], False)
        self.table["params"] = self.candidates
        self.table |= {f"split{fold}_test_score": column for fold, column in enumerate(scores.T)}
        self.table |= {"mean_test_score": self.means, "std_test_score": scores.std(axis=1), "rank_test_score": ranks}


def cross_validate_grid(
    model: Estimator,
    data: Dataset,
    splits: list[tuple[Index, Index]],
    grid: Grid,
    score: HeldOutScore,
    deadline: float,
    monitor: Monitor[SearchResult],
) -> SearchResult:
    """Score an unfitted model with each candidate of a grid, or with as many as the deadline allows."""
    results: list[CandidateScores] = []
    best: Candidate = {}

    def report(scores: CandidateScores) -> None:
        text = " ".join(
            f"{name}={value:{'' if isinstance(value, str) else '.3g'}}" for name, value in scores.candidate.items()
        )
        monitor.tick(f"{text} scores {scores.table()[0].mean():.4f}")

    kind = PathFolds if isinstance(model, SVC | SVR) and grid.is_numeric else Folds
    folds = kind(model, data, splits, score, deadline, report)
    with thread_limit(model.n_jobs):
        runner = DistributedFolds(folds) if isinstance(folds, PathFolds) and model.device == "dask" else folds
        for batch in grid.batches(best):
            new = [candidate for candidate in batch if all(candidate != each.candidate for each in results)]
            monitor.expect(len(results) + len(new))
            results += (done := runner.run(new))
            if np.isnan((result := SearchResult(results)).means).all():
                raise folds.failure or ValueError("The scorer gave NaN for every cell. Do the folds have enough rows?")
            best.update(result.best)
            if len(done) < len(new):
                message = f"The search stopped at max_time, after {len(results)} cells. It keeps the best of those."
                warn(message, ConvergenceWarning)
                break
            if monitor.on_round_end(functools.partial(SearchResult, results)):
                break
    return result
