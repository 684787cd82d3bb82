"""Run a fit's subproblems, telling the progress bar and scikit-learn's callbacks how they go."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from mercer._estimators.fitting.progress import ProgressBar

#: Gives the attributes of a usable model, as things stand.
Snapshot = Callable[[], dict[str, Any]]


class Monitor:
    """Callbacks see the task "fit", and under it one task for each `step`."""

    def __init__(self, estimator: Any, data: dict[str, Any], bar: ProgressBar | None) -> None:
        self.estimator, self.data, self._bar = estimator, data, bar
        self.context = estimator._init_callback_context(max_subtasks=None)
        self.has_callbacks = bool(getattr(estimator, "_skl_callbacks", None))
        self.watched = self.has_callbacks or bar is not None
        self.stopped = False

    def report(self, number: int, gap: float, ended: bool = False) -> None:
        """Update the progress bar, if there is one."""
        if self._bar:
            self._bar.report(number, gap, ended)

    def tick(self, note: str = "") -> None:
        """Count a piece of work that has no gap."""
        if self._bar:
            self._bar.tick(note)

    def expect(self, count: int) -> None:
        """Change the number of pieces of work."""
        if self._bar:
            self._bar.expect(count)

    def step(self, name: str, snapshot: Snapshot) -> bool:
        """Tell the callbacks of a finished step. Return whether any has asked to stop."""
        if self.has_callbacks and not self.stopped:
            task = self.context.subcontext(task_name=name)
            task.call_on_fit_task_begin(estimator=self.estimator, **self.data)
            self.stopped = task.call_on_fit_task_end(
                estimator=self.estimator, reconstruction_attributes=snapshot, **self.data
            )
        return self.stopped


@contextmanager
def monitoring(estimator: Any, count: int, X: Any, y: Any, sample_weight: Any) -> Iterator[Monitor]:
    """Watch a fit of `count` subproblems. The estimator must be fitted when the block ends."""
    data = {"X": X, "y": y, "metadata": None if sample_weight is None else {"sample_weight": sample_weight}}
    bar = (
        ProgressBar(type(estimator).__name__, count, getattr(estimator, "tol", 0.0))
        if getattr(estimator, "verbose", False)
        else nullcontext()
    )
    with bar as shown:
        monitor = Monitor(estimator, data, shown)
        monitor.context.call_on_fit_task_begin(estimator=estimator, **data)
        yield monitor
    monitor.context.call_on_fit_task_end(estimator=estimator, reconstruction_attributes={}, **data)
