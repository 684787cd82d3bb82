"""Cross-validate svm-grid's cells, to the scores that `svm-train -v` prints."""

from collections.abc import Callable, Hashable

import numpy as np

from mercer._cli import terminal
from mercer._cli.libsvm.data import regression_scores
from mercer._cli.libsvm.grid_cells import ACCURACY, SQUARED_ERROR, Cell, Measure
from mercer._cli.libsvm.trainer import EPSILON_SVR, NU_SVC, NU_SVR, ONE_CLASS, Trainer
from mercer._runtime.threads import Lock
from mercer._runtime.types import Array, Floats, Index
from mercer._training.formulations.base import Formulation
from mercer._training.model import KernelModel
from mercer._training.options import Options
from mercer._training.search import Candidate, FoldFit, PathSearch
from mercer.kernels import Kernel


def measure_of(svm_type: int) -> Measure:
    """Return what a search of this `-s` goes by."""
    return SQUARED_ERROR if svm_type in (EPSILON_SVR, NU_SVR) else ACCURACY


class CellSearch(PathSearch):
    """Pools each candidate's predictions over the folds.

    Cells that differ only in a parameter that the model lacks are one candidate. Once its outcome is known, `report`
    gets its cells and their score, or the error of a fit. It is called by one thread at a time.
    """

    def __init__(
        self, trainer: Trainer, cells: list[Cell], report: Callable[[list[Cell], float | ValueError], None]
    ) -> None:
        self._trainer, self._report, self._lock = trainer, report, Lock()
        groups: dict[tuple[tuple[str, float], ...], list[Cell]] = {}
        for cell in cells:
            groups.setdefault(tuple(self._candidate(cell).items()), []).append(cell)
        self._cells = list(groups.values())
        #: For each candidate that is still open, its predictions on each fold so far.
        self._open: dict[int, dict[int, Array]] = {number: {} for number in range(len(groups))}
        splits = trainer.splits(trainer.flags["v"])
        self._apart = [split for split in splits if not self._can_share(split[0])]
        if any(not np.ptp(trainer.y[train]) for train, _ in self._apart):
            terminal.say("WARNING: a fold's training rows are all of one class")
        classes = np.unique(trainer.y, return_inverse=True)[1] if trainer.classifies else None
        shared = [split for split in splits if self._can_share(split[0])]
        super().__init__(trainer.X, np.ones(len(trainer.y)), classes, shared, list(map(dict, groups)))

    def _candidate(self, cell: Cell) -> Candidate:
        flags, kernel = self._trainer.flags, self._trainer.kernel
        candidate = {"C": flags["c"] if cell.log2c is None or flags["s"] in (NU_SVC, ONE_CLASS) else 2.0**cell.log2c}
        if cell.log2g is not None and "gamma" in kernel.get_params():
            candidate["gamma"] = 2.0**cell.log2g
        return candidate

    def _can_share(self, train: Index) -> bool:
        """Return whether weight 0 on the other rows gives the model of these rows alone.

        One class leaves nothing to solve, and LIBSVM's coupling of probabilities knows of no class without rows.
        """
        if not (trainer := self._trainer).classifies:
            return True
        return len(np.unique(trainer.y[train])) >= max(2, len(trainer.labels()) * trainer.flags["b"])

    def _at(self, candidate: Candidate) -> Trainer:
        return self._trainer.at(candidate["C"], candidate.get("gamma"))

    def kernel(self, candidate: Candidate) -> Kernel:
        return self._at(candidate).kernel

    def options(self, candidate: Candidate) -> Options:
        return self._trainer.options()

    def formulations(self, weight: Floats, places: Index | None) -> Callable[[Candidate], Formulation[KernelModel]]:
        formulation_at = self._trainer.formulations(self._trainer.y, weight, places)
        return lambda candidate: formulation_at(candidate["C"])

    def path_of(self, candidate: Candidate) -> Hashable:
        # In nu-SVR the sums grow with C too, so a solution at one C never holds at the next.
        return frozenset(candidate.items()) if self._trainer.flags["s"] == NU_SVR else super().path_of(candidate)

    def run(self) -> None:
        if self.splits:
            super().run()
            return
        for number in range(len(self.candidates)):
            self._finish(number, {})

    def refuse(self, number: int, error: ValueError) -> None:
        with self._lock:
            if self._open.pop(number, None) is not None:
                self._report(self._cells[number], error)

    def record(self, fit: FoldFit) -> None:
        predicted = self._trainer.predict(fit.model, fit.held_out)
        with self._lock:
            (folds := self._open.get(fit.number, {}))[fit.fold] = predicted
            is_last = len(folds) == len(self.splits)
        if is_last:
            self._finish(fit.number, folds)

    def _finish(self, number: int, folds: dict[int, Array]) -> None:
        trainer = self._at(self.candidates[number])
        predicted = np.empty(len(trainer.y))
        for fold, values in folds.items():
            predicted[self.splits[fold][1]] = values
        try:
            for train, test in self._apart:
                labels = np.unique(trainer.y[train])  # a fit on one class would warn at every cell
                predicted[test] = trainer.held_out_predictions(train, test) if len(labels) > 1 else labels[0]
        except ValueError as error:
            self.refuse(number, error)
            return
        if measure_of(trainer.flags["s"]) is ACCURACY:
            score = 100 * float(np.mean(predicted == trainer.y))
        else:
            score = regression_scores(trainer.y, predicted)[0]
        with self._lock:
            del self._open[number]
            # grid.py reads six digits from svm-train, and those decide what is a tie.
            self._report(self._cells[number], float(f"{score:g}"))
