"""Score an SVM's candidates on folds, sharing kernel values and solutions between them.

A fold's fit is the model's own fit on all rows, with weight 0 on those held out. So it means just
what a fit on the fold alone would, while rows keep their numbers: one kernel matrix serves every
fold, and any fit can start from any other.
"""

import copy
import functools
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TypeAlias

import numpy as np
from sklearn.base import is_classifier

from mercer._devices import to_device
from mercer._estimators.search.candidates import Candidate, CandidateScores, FoldScore, with_candidate
from mercer._estimators.search.folds import Folds
from mercer._estimators.search.scoring import HeldOutFunction
from mercer._gram.plan import plan_shared_gram
from mercer._gram.shared import GramPool
from mercer._points.validation import take_rows
from mercer._runtime.threads import Lock, for_each, free_threads
from mercer._runtime.types import Index, Samples
from mercer._training.formulations.base import Formulation
from mercer._training.kernel_machine import solve_path
from mercer._training.model import KernelModel
from mercer._training.solving import SharedGram
from mercer.kernels._training import training_gram

#: From this many rows in all, a linear kernel's folds are large enough for the linear solver to start them, which
#: beats a stored matrix. It affects only speed.
_LINEAR_ROWS = 2500
#: A candidate's gamma and epsilon. Those that share them lie on one path up the Cs.
PathKey: TypeAlias = tuple[float | None, float | None]


class PathFolds(Folds):
    """Takes each fold up the Cs, on one kernel matrix for each gamma. An error in any fit stops the search."""

    def run(self, candidates: list[Candidate]) -> list[CandidateScores]:
        results = [CandidateScores(candidate) for candidate in candidates]
        gammas = list(dict.fromkeys(candidate.get("gamma") for candidate in candidates))
        paths, cache_bytes = _Paths(self), self.model.cache_size * 2**20
        room = int(cache_bytes / (8 * len(self.data.y) ** 2))
        pool = GramPool(may_keep_products=room >= 2 and len(gammas) > 1)
        # Fresh memory is slow, so take only as many matrices as keep the threads busy.
        at_once = max(min(room - pool.may_keep_products, -(-2 * free_threads() // len(self.splits))), 1)
        for first in range(0, len(gammas), at_once):
            if self._is_late():
                break
            group = [each for each in results if each.candidate.get("gamma") in gammas[first : first + at_once]]
            paths.run(group, pool, cache_bytes / at_once)
            pool.clear()
        return [each for each in results if len(each.folds) == len(self.splits)]


class _Paths:
    """The checked rows of a search. `order` has them sorted by class and fold, as a shared matrix holds them."""

    def __init__(self, folds: PathFolds) -> None:
        self.folds, self.data, self.model = folds, folds.data, copy.copy(folds.model)
        self.X = self.model._check_training_input(self.data.X)
        fold_of = np.zeros(len(self.data.y), np.intp)
        for fold, (_, test) in enumerate(folds.splits):
            fold_of[test] = fold
        codes = np.unique(self.data.y, return_inverse=True)[1] if is_classifier(self.model) else 0 * fold_of
        self.order = np.lexsort((fold_of, codes))

    def _formulations(self, train: Index, places: Index | None) -> Callable[[Candidate], Formulation[KernelModel]]:
        """Weigh a fold's rows once, and return the way to each candidate's formulation on them."""
        model, data = self.model, self.data
        weight = data.weight * np.bincount(train, minlength=len(data.y))
        if not weight.any():
            raise ValueError("Every sample_weight of a fold's training rows is zero.")
        rows = model._rows(data.y, weight, data.margin, places, data.groups)
        return lambda candidate: with_candidate(model, candidate)._formulation(rows)

    def _share(self, candidate: Candidate, pool: GramPool, n_bytes: float) -> SharedGram | None:
        """Compute a candidate's kernel matrix, if it fits and does not depend on the fold."""
        kernel = with_candidate(self.model, candidate)._given_kernel()
        if any(isinstance(value, str) and value == "scale" for value in kernel.get_params().values()):
            return None
        formulation = self._formulations(self.folds.splits[0][0], None)(candidate)
        try:
            kernel, may_centre = kernel._resolved(self.X, self.data.weight), formulation.may_centre
            gram = training_gram(kernel, self.X, self.order, may_centre=may_centre, may_stay_mapped=True)
        except OverflowError:  # perhaps only in rows without weight; otherwise a fold's own fit says why
            return None
        if gram.cost.is_linear and len(self.order) >= _LINEAR_ROWS:
            return None
        tol = self.model.tol if formulation.solver.takes_float32 else 0.0
        stored = plan_shared_gram(to_device(gram, self.model.device), pool, n_bytes, tol)
        return SharedGram(gram, stored, np.argsort(self.order)) if stored else None

    def run(self, results: list[CandidateScores], pool: GramPool, n_bytes: float) -> None:
        """Solve the least C on the first fold, start the other folds from that, and take each up the Cs."""
        shares: dict[float | None, SharedGram | None] = {}
        paths: dict[PathKey, list[CandidateScores]] = {}
        for each in sorted(results, key=lambda each: each.candidate["C"]):
            if (gamma := each.candidate.get("gamma")) not in shares:
                shares[gamma] = self._share(each.candidate, pool, n_bytes)
            paths.setdefault((gamma, each.candidate.get("epsilon")), []).append(each)
        # Fits without a shared matrix have the whole cache and all the threads, one at a time.
        together = np.inf if all(shares.values()) and self.model._given_kernel()._is_thread_safe else 0
        keys, n_folds = sorted(paths, key=lambda key: -(key[0] or 0)), len(self.folds.splits)  # larger takes longer
        seeds: dict[PathKey, KernelModel | None] = {}
        walks = {
            (key, fold): (self._walk(paths[key], fold, shares[key[0]], functools.partial(seeds.get, key)), Lock())
            for key in keys
            for fold in range(n_folds)
        }

        def step(key: PathKey, fold: int) -> KernelModel | None:
            walk, turn = walks[key, fold]
            with turn:
                return next(walk, None)

        for_each(lambda task: seeds.update({keys[task]: step(keys[task], 0)}), len(keys), together)
        # Going up a C at a time keeps the threads even, and under a time limit finishes the cheap candidates first.
        ranks = range(max(map(len, paths.values())))
        steps = [walk for rank in ranks for walk in walks if rank < len(paths[walk[0]]) and (rank or walk[1])]
        for_each(lambda task: step(*steps[task]), len(steps), together)

    def _walk(
        self, path: list[CandidateScores], fold: int, shared: SharedGram | None, seed: Callable[[], KernelModel | None]
    ) -> Iterator[KernelModel]:
        """Fit and score one fold at each C, and yield each model. It ends early if time runs out."""
        folds, (train, test), first = self.folds, self.folds.splits[fold], path[0].candidate
        estimator, formulation_of = (
            with_candidate(self.model, first),
            self._formulations(train, shared.places if shared else None),
        )
        models = solve_path(
            lambda C: formulation_of(first | {"C": C}),
            [each.candidate["C"] for each in path],
            estimator._given_kernel(),
            self.X,
            estimator._options(time.monotonic()),
            shared=shared,
            previous=seed(),
            deadline=lambda: folds.deadline if folds.n_finished else math.inf,
        )
        for each in path:
            began = time.monotonic()
            if folds._is_late() or (model := next(models)) is None:
                return
            fitted, held_out = time.monotonic(), take_rows(self.data.X, test)
            known = self._with_held_out(model, shared, test, held_out if self.X is self.data.X else None)
            score = folds.score(with_candidate(self.model, each.candidate)._adopt(known), held_out, test)
            folds.record(each, fold, FoldScore(score, fitted - began, time.monotonic() - fitted))
            yield model

    def _with_held_out(
        self, model: KernelModel, shared: SharedGram | None, test: Index, rows: Samples | None
    ) -> KernelModel:
        """Give a model its values at the held-out rows, where the stored matrix has them."""
        # The stored matrix may be centred, and may have noise on its diagonal.
        if not (shared and len(model.support)) or shared.gram.centering_terms() or np.isin(test, model.support).any():
            return model
        values = shared.stored.matmul(shared.places[test], shared.places[model.support], model.function.coef)
        rows = take_rows(self.X, test) if rows is None else rows
        return replace(model, function=HeldOutFunction(model.function, rows, values))
