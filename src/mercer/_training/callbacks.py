"""Tell whoever follows a fit how it is going."""

from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from mercer._solvers.dual.problem import Solution
from mercer._solvers.dual.solver import Callback
from mercer._training.checkpoint import Checkpoint

M = TypeVar("M")


class Monitor(Generic[M]):
    """Follows the training of a model of type `M`. This one does nothing, and subclasses override what they need."""

    #: Whether it wants to hear of every round.
    is_watching = False
    #: Whether it wants models along the way, which has the problems solved one after another.
    wants_snapshots = False

    def expect(self, count: int) -> None:
        """Take note of how many problems, passes or candidates there are."""

    def report(self, number: int, gap: float, ended: bool = False) -> None:
        """Take note of a problem's gap."""

    def tick(self, note: str = "") -> None:
        """Count a piece of work that has no gap."""

    def on_round_end(self, snapshot: Callable[[], M]) -> bool:
        """Return whether to stop. `snapshot` gives a usable model, as things stand."""
        return False


class SolverCallbacks(Generic[M]):
    """Passes the progress of a kernel machine's problems on to its monitor and its checkpoint."""

    def __init__(
        self,
        monitor: Monitor[M],
        count: int,
        snapshot: Callable[[Sequence[Solution | None]], M],
        checkpoint: Checkpoint | None,
    ) -> None:
        self.monitor, self._snapshot, self._checkpoint = monitor, snapshot, checkpoint
        self._solutions: list[Solution | None] = [None] * count

    def callback(self, number: int) -> Callback | None:
        """Return what a solver is to call after each round, if anyone follows it."""

        def after_round(gap: float, current: Callable[[], Solution]) -> bool:
            if self._checkpoint:
                self._checkpoint.note(number, current)
            self.monitor.report(number, gap)
            others = self._solutions
            return self.monitor.on_round_end(
                lambda: self._snapshot([*others[:number], current(), *others[number + 1 :]])
            )

        return after_round if self.monitor.is_watching or self._checkpoint else None

    def on_problem_end(self, number: int, solution: Solution) -> None:
        """Take note of a finished problem."""
        self._solutions[number] = solution
        if self._checkpoint:
            self._checkpoint.note(number, lambda: solution, has_ended=True)
        self.monitor.report(number, solution.gap, ended=True)
