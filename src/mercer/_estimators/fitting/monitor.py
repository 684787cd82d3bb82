"""Tell the progress bar and scikit-learn's callbacks how a fit goes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

from mercer._estimators.base import Attributes, Estimator
from mercer._estimators.fitting.progress import ProgressBar
from mercer._training.callbacks import M, Monitor


class ProgressMonitor(Monitor[M]):
    """Moves a progress bar, if there is one."""

    def __init__(self, bar: ProgressBar | None) -> None:
        self._bar, self.is_watching = bar, bar is not None

    def expect(self, count: int) -> None:
        if self._bar:
            self._bar.expect(count)

    def report(self, number: int, gap: float, ended: bool = False) -> None:
        if self._bar:
            self._bar.report(number, gap, ended)

    def tick(self, note: str = "") -> None:
        if self._bar:
            self._bar.tick(note)


class _FitMonitor(ProgressMonitor[M]):
    """Callbacks see the task "fit", and under it a task "round" for each round."""

    def __init__(
        self, estimator: Estimator, data: Attributes, bar: ProgressBar | None, attributes: Callable[[M], Attributes]
    ) -> None:
        super().__init__(bar)
        self._estimator, self._data, self._attributes, self._has_stopped = estimator, data, attributes, False
        self.context = estimator._init_callback_context(max_subtasks=None)
        self.wants_snapshots = bool(getattr(estimator, "_skl_callbacks", None))
        self.is_watching |= self.wants_snapshots

    def on_round_end(self, snapshot: Callable[[], M]) -> bool:
        if self.wants_snapshots and not self._has_stopped:
            task = self.context.subcontext(task_name="round")
            task.call_on_fit_task_begin(estimator=self._estimator, **self._data)
            self._has_stopped = task.call_on_fit_task_end(
                estimator=self._estimator, reconstruction_attributes=lambda: self._attributes(snapshot()), **self._data
            )
        return self._has_stopped


@contextmanager
def monitoring(
    estimator: Estimator,
    X: object,
    y: object,
    sample_weight: object,
    attributes: Callable[[M], Attributes] = lambda model: {},
) -> Iterator[Monitor[M]]:
    """Follow a fit, which must be done when the block ends. `attributes` turns a snapshot into the estimator's."""
    data = {"X": X, "y": y, "metadata": None if sample_weight is None else {"sample_weight": sample_weight}}
    is_verbose, tol = getattr(estimator, "verbose", False), getattr(estimator, "tol", 0.0)
    with ProgressBar(type(estimator).__name__, 1, tol) if is_verbose else nullcontext() as bar:
        monitor = _FitMonitor(estimator, data, bar, attributes)
        monitor.context.call_on_fit_task_begin(estimator=estimator, **data)
        yield monitor
    monitor.context.call_on_fit_task_end(estimator=estimator, reconstruction_attributes={}, **data)
