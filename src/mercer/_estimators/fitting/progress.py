"""The progress bar that `verbose` turns on."""

import math
from typing import Self


class ProgressBar:
    """Shows `count` pieces of work on standard error."""

    def __init__(self, title: str, count: int | None, tol: float) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

        columns = (
            TextColumn(title),
            BarColumn(),
            TaskProgressColumn(),
            TextColumn("{task.description}"),
            TimeElapsedColumn(),
        )
        self._bar = Progress(*columns, console=Console(stderr=True), redirect_stdout=False, redirect_stderr=False)
        self._task, self._tol, self._worst = self._bar.add_task("", total=count), tol, 0.0
        self._pieces: dict[int, tuple[float, float]] = {}  # the largest gap, and the share done

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.stop()

    def expect(self, count: int) -> None:
        """Change the number of pieces."""
        self._bar.update(self._task, total=count)

    def tick(self, note: str) -> None:
        """Count one more piece as done."""
        self._bar.update(self._task, advance=1, description=note)

    def report(self, number: int, gap: float, ended: bool) -> None:
        """Advance a subproblem as its gap falls to the tolerance, in digits."""
        start, done = self._pieces.get(number, (2 * self._tol, 0.0))
        start = max(start, gap)
        share = 1.0 if ended else min(math.log(start / max(gap, self._tol)) / math.log(start / self._tol), 0.99)
        self._pieces[number] = start, max(done, share)
        if ended:
            gap = self._worst = max(self._worst, gap)
        self._bar.update(self._task, advance=max(share - done, 0), description=f"gap {gap:.2e} (tol {self._tol:g})")
