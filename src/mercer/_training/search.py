"""Fit an SVM's candidates on folds, sharing kernel values and solutions between them.

A fold's fit is the model's own fit on all rows, with weight 0 on those held out. So it means just
what a fit on the fold alone would, while rows keep their numbers: one kernel matrix serves every
fold, and any fit can start from any other.
"""

import functools
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from mercer._devices import to_device
from mercer._gram.plan import plan_shared_gram
from mercer._gram.shared import GramPool
from mercer._points.validation import take_rows
from mercer._runtime.threads import Lock, for_each, free_threads
from mercer._runtime.types import Floats, Index, Samples
from mercer._training.formulations.base import Formulation
from mercer._training.held_out import with_held_out
from mercer._training.kernel_machine import solve_path
from mercer._training.model import KernelModel
from mercer._training.options import Options
from mercer._training.solving import SharedGram
from mercer.kernels import Kernel
from mercer.kernels._training import training_gram

#: From this many rows in all, a linear kernel's folds are large enough for the linear solver to start them, which
#: beats a stored matrix. It affects only speed.
_LINEAR_ROWS = 2500
#: One setting of the searched parameters, by name.
Candidate: TypeAlias = dict[str, float]


class FoldFit(NamedTuple):
    """The model of candidate `number` on a fold, the rows held out of it, and when its fit began and ended."""

    number: int
    fold: int
    model: KernelModel
    held_out: Samples
    began: float
    ended: float


class PathSearch(ABC):
    """Takes each fold up the Cs, on one kernel matrix for each gamma. A subclass states the model and scores it.

    Parameters
    ----------
    X : checked samples
    weight : ndarray of shape (n_rows,)
    classes : ndarray of shape (n_rows,) or None
        A classifier's number for each row's class.
    splits : list of (ndarray, ndarray)
        Each fold's training rows and held-out rows.
    candidates : list of dict
        Each has a "C". Those with the same "gamma", or with none, have the same kernel.
    """

    def __init__(
        self,
        X: Samples,
        weight: Floats,
        classes: Index | None,
        splits: list[tuple[Index, Index]],
        candidates: list[Candidate],
    ) -> None:
        self.X, self.weight, self.splits, self.candidates = X, weight, splits, candidates
        fold_of = np.zeros(len(weight), np.intp)
        for fold, (_, test) in enumerate(splits):
            fold_of[test] = fold
        #: The rows by class and fold, as a shared matrix holds them.
        self._order = np.lexsort((fold_of,) if classes is None else (fold_of, classes))

    @abstractmethod
    def kernel(self, candidate: Candidate) -> Kernel:
        """Return a candidate's kernel."""

    @abstractmethod
    def options(self, candidate: Candidate) -> Options:
        """Return how to fit a candidate. Its cache, device and tolerance are those of all the others."""

    @abstractmethod
    def formulations(self, weight: Floats, places: Index | None) -> Callable[[Candidate], Formulation[KernelModel]]:
        """Prepare a fold's rows once, and return the way to each candidate's formulation on them."""

    @abstractmethod
    def record(self, fit: FoldFit) -> None:
        """Score a fit. Any thread may call this."""

    def refuse(self, number: int, error: ValueError) -> None:
        """Hear that a candidate cannot be fitted on a fold. Unless this raises the error, the search goes on."""
        raise error

    def path_of(self, candidate: Candidate) -> Hashable:
        """Name a candidate's path. Along one, nothing may change but the bounds, in proportion to C."""
        return frozenset(item for item in candidate.items() if item[0] != "C")

    def deadline(self) -> float:
        """Return when to stop, on the clock `time.monotonic`."""
        return math.inf

    def run(self) -> None:
        """Fit and record each candidate on each fold, until the deadline."""
        gammas = list(dict.fromkeys(candidate.get("gamma") for candidate in self.candidates))
        if not gammas:
            return
        cache_bytes = self.options(self.candidates[0]).cache_bytes
        room = int(cache_bytes / (8 * len(self.weight) ** 2))
        pool = GramPool(may_keep_products=room >= 2 and len(gammas) > 1)
        # Fresh memory is slow, so take only as many matrices as keep the threads busy.
        at_once = max(min(room - pool.may_keep_products, -(-4 * free_threads() // len(self.splits))), 1)
        for first in range(0, len(gammas), at_once):
            if time.monotonic() > self.deadline():
                break
            some = gammas[first : first + at_once]
            numbers = [number for number, each in enumerate(self.candidates) if each.get("gamma") in some]
            self._run_together(numbers, pool, cache_bytes / at_once)
            pool.clear()

    def _on_fold(self, fold: int, places: Index | None) -> Callable[[Candidate], Formulation[KernelModel]]:
        weight = self.weight * np.bincount(self.splits[fold][0], minlength=len(self.weight))
        if not weight.any():
            raise ValueError("Every sample_weight of a fold's training rows is zero.")
        return self.formulations(weight, places)

    def _share(self, candidate: Candidate, pool: GramPool, n_bytes: float) -> SharedGram | None:
        """Compute a candidate's kernel matrix, if it fits and does not depend on the fold."""
        kernel, options = self.kernel(candidate), self.options(candidate)
        if any(isinstance(value, str) and value == "scale" for value in kernel.get_params().values()):
            return None
        formulation = self._on_fold(0, None)(candidate)
        try:
            kernel, may_centre = kernel._resolved(self.X, self.weight), formulation.may_centre
            gram = training_gram(kernel, self.X, self._order, may_centre=may_centre, may_stay_mapped=True)
        except OverflowError:  # perhaps only in rows without weight; otherwise a fold's own fit says why
            return None
        if gram.cost.is_linear and len(self._order) >= _LINEAR_ROWS:
            return None
        stored = plan_shared_gram(to_device(gram, options.device), pool, n_bytes, options.tol)
        return SharedGram(gram, stored, np.argsort(self._order)) if stored else None

    def _run_together(self, numbers: list[int], pool: GramPool, n_bytes: float) -> None:
        """Solve the least C on the first fold, start the other folds from that, and take each up the Cs."""
        shares: dict[float | None, SharedGram | None] = {}
        by_name: dict[Hashable, list[int]] = {}
        for number in sorted(numbers, key=lambda number: self.candidates[number]["C"]):
            if (gamma := (candidate := self.candidates[number]).get("gamma")) not in shares:
                shares[gamma] = self._share(candidate, pool, n_bytes)
            by_name.setdefault(self.path_of(candidate), []).append(number)
        # Fits without a shared matrix have the whole cache and all the threads, one at a time.
        together = np.inf if all(shares.values()) and self.kernel(candidate)._is_thread_safe else 0
        # A larger gamma takes longer, so it goes first.
        paths = sorted(by_name.values(), key=lambda path: -(self.candidates[path[0]].get("gamma") or 0))
        seeds: dict[int, KernelModel | None] = {}
        walks = {
            (place, fold): (self._walk(path, fold, shares, functools.partial(seeds.get, place)), Lock())
            for place, path in enumerate(paths)
            for fold in range(len(self.splits))
        }

        def step(place: int, fold: int) -> KernelModel | None:
            walk, turn = walks[place, fold]
            with turn:
                return next(walk, None)

        for_each(lambda place: seeds.update({place: step(place, 0)}), len(paths), together)
        # Going up a C at a time keeps the threads even, and under a time limit finishes the cheap candidates first.
        ranks = range(max(map(len, paths)))
        steps = [walk for rank in ranks for walk in walks if rank < len(paths[walk[0]]) and (rank or walk[1])]
        for_each(lambda task: step(*steps[task]), len(steps), together)

    def _walk(
        self,
        path: list[int],
        fold: int,
        shares: dict[float | None, SharedGram | None],
        seed: Callable[[], KernelModel | None],
    ) -> Iterator[KernelModel | None]:
        """Fit and record one fold at each C, and yield each model. It ends early if time runs out."""
        test, first = self.splits[fold][1], self.candidates[path[0]]
        shared = shares[first.get("gamma")]
        formulation_of = self._on_fold(fold, shared.places if shared else None)
        models = solve_path(
            lambda C: formulation_of(first | {"C": C}),
            [self.candidates[number]["C"] for number in path],
            self.kernel(first),
            self.X,
            self.options(first),
            shared=shared,
            previous=seed(),
            deadline=self.deadline,
        )
        for number in path:
            try:
                if (began := time.monotonic()) > self.deadline() or (model := next(models)) is None:
                    return
            except ValueError as error:
                self.refuse(number, error)
                yield None
                continue
            ended, rows = time.monotonic(), take_rows(self.X, test)
            self.record(FoldFit(number, fold, with_held_out(model, shared, test, rows), rows, began, ended))
            yield model
