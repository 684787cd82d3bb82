"""`mercer svm-grid`, in place of LIBSVM's grid.py."""

import os
from collections import deque

import click

from mercer._cli import terminal
from mercer._cli.libsvm.flags import Flags, UsageError
from mercer._cli.libsvm.grid_cells import Cell, Measure, grid_cells, is_better
from mercer._cli.libsvm.grid_picture import Picture
from mercer._cli.libsvm.grid_results import ResultsFile, read_results
from mercer._cli.libsvm.grid_search import CellSearch, measure_of
from mercer._cli.libsvm.trainer import Trainer, check_flags
from mercer._runtime.threads import thread_limit


class _Report:
    """Prints the cells in grid.py's order, which is not the order they are solved in, and keeps the best."""

    def __init__(self, cells: list[Cell], measure: Measure, file: ResultsFile | None) -> None:
        self._waiting, self._measure, self._file = deque(cells), measure, file
        self._outcomes: dict[Cell, float | ValueError] = {}
        self.scores: dict[Cell, float] = {}
        self.best: Cell | None = None
        self.failures: dict[Cell, ValueError] = {}

    def take(self, cells: list[Cell], outcome: float | ValueError) -> None:
        """Hear of some cells' score or error, and print those whose turn has come."""
        for cell in cells:
            self._outcomes[cell] = outcome
            if self._file and not isinstance(outcome, ValueError):
                self._file.add(cell, outcome)
        while self._waiting and self._waiting[0] in self._outcomes:
            if isinstance(outcome := self._outcomes[cell := self._waiting.popleft()], ValueError):
                self.failures[cell] = outcome
            else:
                self.show("local", cell, outcome)

    def show(self, origin: str, cell: Cell, score: float) -> None:
        """Print a cell's line."""
        self.scores[cell] = score
        if self.best is None or is_better(cell, score, self.best, self.scores[self.best], self._measure):
            self.best = cell
        own = " ".join(map(str, [*cell.exponents().values(), score]))
        best = "".join(f"{letter}={2.0**value}, " for letter, value in self.best.exponents().items())
        click.echo(f"[{origin}] {own} (best {best}{self._measure.key}={self.scores[self.best]})")


def _training_flags(flags: Flags) -> Flags:
    for letter in "cg":
        if flags[letter] is not None and flags[f"log2{letter}"] != "null":
            raise UsageError(f"-{letter} is searched: give its range with -log2{letter}, or add -log2{letter} null")
    check_flags(flags := flags | {"c": 1.0 if flags["c"] is None else flags["c"], "g": flags["g"] or 0.0})
    # Another program, such as LIBLINEAR's train, would have given other scores.
    if flags["svmtrain"] and "svm-train" not in os.path.basename(flags["svmtrain"]):
        terminal.say(f"WARNING: {flags['svmtrain']} is not run. The scores are those of mercer svm-train")
    return flags


def _picture(flags: Flags, name: str, others: list[str]) -> Picture | None:
    if not flags["png"] and flags["gnuplot"] in (None, "null"):
        return None
    terminal.check_output(path := flags["png"] or f"{name}.png", *others)
    if os.path.realpath(path) in map(os.path.realpath, others):
        raise UsageError(f"the picture and the results cannot both go to {path}")
    try:
        return Picture(path, name)
    except ImportError as error:
        if flags["png"]:
            raise
        terminal.say(f"WARNING: {error}")  # scripts pass -gnuplot whether or not anyone wants the picture
        return None


@thread_limit()
def run(flags: Flags, data: str) -> None:
    """Cross-validate each cell, and print the best."""
    flags, name = _training_flags(flags), "stdin" if data == "-" else os.path.basename(data)
    cells, measure = grid_cells(flags["log2c"], flags["log2g"]), measure_of(flags["s"])
    resume = f"{name}.out" if flags["resume"] is True else flags["resume"]
    out = None if flags["out"] == "null" else flags["out"] or f"{name}.out"
    resumed = read_results(resume, cells[0], measure) if resume else {}
    if out:
        terminal.check_output(out, data)
    picture = _picture(flags, name, [path for path in (data, resume, out) if path])
    cells = [cell for cell in cells if cell not in resumed]
    file = ResultsFile(out, cells, measure, appends=bool(resume)) if out else None
    trainer, report = Trainer(flags, data), _Report(cells, measure, file)
    trainer.warn_of_folds()
    search = CellSearch(trainer, cells, report.take)
    for cell, score in resumed.items():
        report.show("resumed", cell, score)
    try:
        search.run()
    finally:
        if file:
            file.save()
    if report.best is None:
        raise next(iter(report.failures.values()))
    if report.failures:
        cell, error = next(iter(report.failures.items()))
        where = " ".join(f"log2{letter}={value}" for letter, value in cell.exponents().items())
        terminal.say(f"WARNING: {len(report.failures)} cells cannot be fitted and are left out. At {where}: {error}")
    best = [2.0**value for value in report.best.exponents().values()]
    click.echo(" ".join(map(str, [*best, report.scores[report.best]])))
    if picture:
        picture.save(report.scores, report.best, measure)
