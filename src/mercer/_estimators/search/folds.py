"""Cross-validate cells of a grid, sharing kernel values and solutions between them.

A fold's fit is the model's own fit on all rows, with weight 0 on those held out. So it means just
what a fit on the fold alone would, while rows keep their numbers: one kernel matrix serves every
fold, and any fit can start from any other.
"""

import copy
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mercer._devices import to_device
from mercer._estimators.search.grid import Candidate
from mercer._estimators.svm.machine import KernelMachine
from mercer._gram.shared import GramPool
from mercer._points.validation import take_rows
from mercer._runtime.threads import Lock, for_each, free_threads
from mercer._runtime.types import Floats, Index
from mercer._solvers.dual.path import Path
from mercer._training import diagnosis
from mercer._training.session import SharedGram
from mercer.kernels import Kernel
from mercer.kernels._external import Precomputed

_LOCK = Lock()


@dataclass
class CandidateScores:
    """A cell's score and times on each fold so far."""

    candidate: Candidate
    results: dict[int, tuple[float, float, float]] = field(default_factory=dict)

    def table(self) -> Floats:
        """Return the scores, the fit times and the score times, as rows."""
        return np.array([self.results[fold] for fold in range(len(self.results))]).T


def with_candidate(model: Any, candidate: Candidate) -> Any:
    """Return a copy of an unfitted model with a cell's parameters. A kernel object takes the gamma."""
    model = copy.copy(model)
    for name, value in candidate.items():
        if name == "gamma" and isinstance(model.kernel, Kernel):
            model.kernel = copy.copy(model.kernel).set_params(gamma=value)
        else:
            setattr(model, name, value)
    return model


@dataclass
class Folds:
    """`X` is checked, and `given` is the caller's. `order` has all rows, sorted by class and fold."""

    model: Any
    X: Any
    given: Any
    y: Any
    weight: Floats
    extras: dict[str, Any]
    splits: list[tuple[Index, Index]]
    order: Index
    score: Callable[[Any, Any, Index], float]
    deadline: float
    on_candidate: Callable[[CandidateScores], None] | None
    finished: int = 0

    def run(self, candidates: list[Candidate]) -> list[CandidateScores]:
        """Return the outcomes of those cells that were finished in time, which is at least one."""
        outcomes = [CandidateScores(candidate) for candidate in candidates]
        gammas = list(dict.fromkeys(candidate.get("gamma") for candidate in candidates))
        room = int(self.model.cache_size * 2**20 / (8 * len(self.order) ** 2))
        pool = GramPool(may_keep_products=room >= 2 and len(gammas) > 1)
        # Fresh memory is slow, so take only as many matrices as keep the threads busy.
        at_once = max(min(room - pool.may_keep_products, -(-2 * free_threads() // len(self.splits))), 1)
        for first in range(0, len(gammas), at_once):
            if self._is_late():
                break
            group = [
                outcome for outcome in outcomes if outcome.candidate.get("gamma") in gammas[first : first + at_once]
            ]
            self._run_group(group, pool, self.model.cache_size * 2**20 / at_once)
            pool.clear()
        return [outcome for outcome in outcomes if len(outcome.results) == len(self.splits)]

    def record(self, outcome: CandidateScores, fold: int, result: tuple[float, float, float]) -> None:
        """Take a fold's score and times."""
        with _LOCK:
            outcome.results[fold] = result
            if len(outcome.results) == len(self.splits):
                self.finished += 1
                if self.on_candidate:
                    self.on_candidate(outcome)

    def _is_late(self) -> bool:
        return self.finished > 0 and time.monotonic() > self.deadline

    def _share(self, candidate: Candidate, pool: GramPool, n_bytes: float) -> SharedGram | None:
        """Compute a cell's kernel matrix, if it fits and does not depend on the fold."""
        model = with_candidate(self.model, candidate)
        kernel = model._given_kernel()
        if any(isinstance(value, str) and value == "scale" for value in kernel.get_params().values()):
            return None
        gram = kernel._resolved(self.X, self.weight)._mapped_gram(self.X, self.order, model._may_centre)
        if not (np.abs(gram.diagonal) < 1e290).all() or (gram.is_linear and len(self.order) >= 2500):
            return None
        working, may_be_rough = to_device(gram, model.device), model.tol >= 1e-5 and not model._is_joint
        if may_be_rough and (working is not gram or 8 * len(self.order) ** 2 > n_bytes):
            working = working.as_float32()
        if remote := working.with_own_cache(n_bytes):
            return SharedGram(gram, remote, np.argsort(self.order))
        if not isinstance(kernel, Precomputed) and np.dtype(working.dtype).itemsize * len(self.order) ** 2 > n_bytes:
            return None
        if isinstance(kernel, Precomputed) or not kernel._is_thread_safe:
            diagnosis.check_symmetric(gram, self.order)
        return SharedGram(gram, pool.store(working), np.argsort(self.order))

    def _run_group(self, outcomes: list[CandidateScores], pool: GramPool, n_bytes: float) -> None:
        """Solve the least C on the first fold, start the other folds from that, and walk each up the Cs."""
        shares: dict[float | None, SharedGram | None] = {}
        ladders: dict[tuple[float | None, ...], list[CandidateScores]] = {}
        for outcome in sorted(outcomes, key=lambda outcome: outcome.candidate["C"]):
            if (gamma := outcome.candidate.get("gamma")) not in shares:
                shares[gamma] = self._share(outcome.candidate, pool, n_bytes)
            ladders.setdefault((gamma, outcome.candidate.get("epsilon")), []).append(outcome)
        # Fits without a shared matrix have the whole cache and all the threads, one at a time.
        together = np.inf if all(shares.values()) and self.model._given_kernel()._is_thread_safe else 0
        keys, n_folds = sorted(ladders, key=lambda key: -(key[0] or 0)), len(self.splits)  # a larger gamma takes longer
        walks = {(key, fold): (Path(), iter(ladders[key]), Lock()) for key in keys for fold in range(n_folds)}
        seeds: dict[tuple[float | None, ...], KernelMachine | None] = {}

        def step(key: tuple[float | None, ...], fold: int) -> KernelMachine | None:
            path, ladder, turn = walks[key, fold]
            with turn:
                return self._fit(next(ladder), fold, shares[key[0]], path, seeds.get(key))

        for_each(lambda task: seeds.update({keys[task]: step(keys[task], 0)}), len(keys), together)
        # Going up a rung at a time keeps the threads even, and under a time limit finishes the cheap cells first.
        rungs = range(max(map(len, ladders.values())))
        steps = [walk for rung in rungs for walk in walks if rung < len(ladders[walk[0]]) and (rung or walk[1])]
        for_each(lambda task: step(*steps[task]), len(steps), together)

    def _fit(
        self, outcome: CandidateScores, fold: int, shared: SharedGram | None, path: Path, near: KernelMachine | None
    ) -> KernelMachine | None:
        """Fit and score a cell on one fold, starting from the path's last solution or else from `near`."""
        if self._is_late():
            return None
        (train, test), began = self.splits[fold], time.monotonic()
        model = with_candidate(self.model, outcome.candidate)
        model._shared, model._path = shared, path
        model.max_time = max(self.deadline - began, 1e-9) if self.finished else None
        model._is_quiet_when_late = True
        if near is not None:
            model._start_from(near)
        model.fit(self.X, self.y, self.weight * np.bincount(train, minlength=len(self.weight)), **self.extras)
        if model.convergence_.reason == "max_time":
            return None
        fitted, held_out = time.monotonic(), take_rows(self.given, test)
        if hasattr(self.given, "columns") and not hasattr(self.X, "columns"):
            model._check_input(held_out, reset=True)  # the scorer gets a frame, so the model needs its names
        if shared and len(model.support_):
            model._known = held_out, shared.outputs(model, self.X, test)
        score = self.score(model, held_out, test)
        model._shared = model._known = model._path = None
        self.record(outcome, fold, (score, fitted - began, time.monotonic() - fitted))
        return model
