"""The progress bar that `verbose` turns on."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

#: Takes a subproblem's number and its gap, if it has one, and whether it has ended.
Report = Callable[[int, float | None, bool], None]


@contextmanager
def progress_bar(title: str, count: int, tol: float) -> Iterator[Report]:
    """Show `count` subproblems on standard error. Each advances as its gap falls to `tol`, in digits."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    columns = TextColumn(title), BarColumn(), TaskProgressColumn(), TextColumn("{task.description}")
    first: dict[int, float] = {}
    done, worst_final = [0.0] * count, [0.0]
    console = Console(stderr=True)
    with Progress(*columns, TimeElapsedColumn(), console=console, redirect_stdout=False, redirect_stderr=False) as bar:
        task = bar.add_task("", total=count)

        def report(number: int, gap: float | None, ended: bool) -> None:
            if gap is None:
                bar.advance(task)
                return
            start = first[number] = max(first.get(number, 2 * tol), gap)
            share = 1.0 if ended else min(math.log(start / max(gap, tol)) / math.log(start / tol), 0.99)
            if ended:
                gap = worst_final[0] = max(worst_final[0], gap)
            bar.update(task, advance=max(share - done[number], 0), description=f"gap {gap:.2e} (tol {tol:g})")
            done[number] = max(done[number], share)

        yield report
