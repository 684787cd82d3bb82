"""Deal a search's cells out to the workers of a cluster."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np

from mercer._devices import crew_for
from mercer._estimators.search.folds import Folds, Outcome
from mercer._estimators.search.grid import Cell
from mercer._training.distributed import by_wall, from_wall


class SpreadFolds:
    """Runs a search's cells on the workers. Those of one gamma go together, and share its kernel matrix."""

    def __init__(self, folds: Folds) -> None:
        self._folds, self._crew = (
            folds,
            crew_for(replace(folds, model=copy.copy(folds.model).set_params(device="cpu"), on_cell=None)),
        )

    def run(self, cells: list[Cell]) -> list[Outcome]:
        """Do what `Folds.run` does."""
        folds, outcomes = self._folds, [Outcome(cell) for cell in cells]
        gammas = sorted({cell.get("gamma", 0) for cell in cells}, reverse=True)  # a larger one takes longer
        n_folds, n_workers = len(folds.splits), self._crew.size
        groups, tasks = [], []
        for place, gamma in enumerate(gammas):
            # The largest gamma alone can take longer than all the others.
            count = -(-n_workers // (1 if place == 0 else len(gammas)))
            group = [each for each in outcomes if each.cell.get("gamma", 0) == gamma]
            # Only the first gamma's first cell may run past the deadline, and only if no cell is finished yet.
            limit = by_wall(folds.deadline), folds.finished + place
            for some in np.array_split(np.arange(n_folds), min(count, n_folds)):
                groups.append((group, some.tolist()))
                tasks.append(([each.cell for each in group], some.tolist(), *limit))
        for number, results in self._crew.map(_run_cells, tasks):
            group, some = groups[number]
            for result in results:
                outcome = next(each for each in group if each.cell == result.cell)
                for place, fold in enumerate(some):
                    folds.record(outcome, fold, result.results[place])
        return [outcome for outcome in outcomes if len(outcome.results) == n_folds]


def _run_cells(folds: Folds, task: Any) -> list[Outcome]:
    cells, some, deadline, finished = task
    splits = [folds.splits[fold] for fold in some]
    return replace(folds, splits=splits, deadline=from_wall(deadline), finished=finished).run(cells)
