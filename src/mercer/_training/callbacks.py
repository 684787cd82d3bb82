"""Pass the progress of a kernel machine's problems on to whoever follows it."""

from collections.abc import Callable
from typing import Any

from mercer._estimators.fitting.monitor import Monitor
from mercer._solvers.dual.problem import Solution
from mercer._solvers.dual.solver import Callback
from mercer._training.checkpoint import Checkpoint


class SolverCallbacks:
    """Those who follow a fit's problems: the progress bar, the callbacks and the checkpoint."""

    def __init__(
        self,
        monitor: Monitor,
        count: int,
        snapshot: Callable[[list[Solution | None]], dict[str, Any]],
        checkpoint: Checkpoint | None,
    ) -> None:
        self.monitor, self._snapshot, self._checkpoint = monitor, snapshot, checkpoint
        self._solutions: list[Solution | None] = [None] * count

    def callback(self, number: int) -> Callback | None:
        """Return what a solver is to call after each round, if anyone cares."""

        def after_round(gap: float, current: Callable[[], Solution]) -> bool:
            if self._checkpoint:
                self._checkpoint.note(number, current)
            self.monitor.report(number, gap)
            others = self._solutions
            return self.monitor.step(
                "round", lambda: self._snapshot([*others[:number], current(), *others[number + 1 :]])
            )

        return after_round if self.monitor.watched or self._checkpoint else None

    def on_problem_end(self, number: int, solution: Solution) -> None:
        """Take note of a finished problem."""
        self._solutions[number] = solution
        if self._checkpoint:
            self._checkpoint.note(number, lambda: solution, has_ended=True)
        self.monitor.report(number, solution.gap, ended=True)
