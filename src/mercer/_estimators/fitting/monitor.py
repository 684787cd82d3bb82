"""Tell the progress bar and scikit-learn's callbacks how a fit goes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

from sklearn import get_config
from sklearn.utils.metadata_routing import MetadataRouter, process_routing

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
        self._attributes, self._has_stopped = attributes, False
        self.wants_snapshots = bool(getattr(estimator, "_skl_callbacks", None))
        self.context = estimator._init_callback_context(max_subtasks=None) if self.wants_snapshots else None
        self.is_watching |= self.wants_snapshots
        weight = data["sample_weight"] if self.wants_snapshots else None
        self.at_begin, self.at_end = (
            {"estimator": estimator, "X": data["X"], "y": data["y"], "metadata": _metadata(estimator, hook, weight)}
            for hook in ("on_fit_task_begin", "on_fit_task_end")
        )

    def on_round_end(self, snapshot: Callable[[], M]) -> bool:
        if self.context and not self._has_stopped:
            task = self.context.subcontext(task_name="round")
            task.call_on_fit_task_begin(**self.at_begin)
            self._has_stopped = task.call_on_fit_task_end(
                reconstruction_attributes=lambda: self._attributes(snapshot()), **self.at_end
            )
        return self._has_stopped


def _metadata(estimator: Estimator, hook: str, sample_weight: object) -> object:
    """Return the weights for a hook. With routing on, scikit-learn 1.10 takes only what a callback has asked for."""
    if sample_weight is None:
        return None
    if get_config()["enable_metadata_routing"] and isinstance(estimator.get_metadata_routing(), MetadataRouter):
        return process_routing(estimator, "fit", sample_weight=sample_weight).callback[hook]
    return {"sample_weight": sample_weight}


@contextmanager
def monitoring(
    estimator: Estimator,
    X: object,
    y: object,
    sample_weight: object,
    attributes: Callable[[M], Attributes] = lambda model: {},
    shows_progress: bool = True,
) -> Iterator[Monitor[M]]:
    """Follow a fit, which must be done when the block ends. `attributes` turns a snapshot into the estimator's."""
    data = {"X": X, "y": y, "sample_weight": sample_weight}
    is_verbose, tol = shows_progress and getattr(estimator, "verbose", False), getattr(estimator, "tol", 0.0)
    with ProgressBar(type(estimator).__name__, 1, tol) if is_verbose else nullcontext() as bar:
        monitor = _FitMonitor(estimator, data, bar, attributes)
        if monitor.context:
            monitor.context.call_on_fit_task_begin(**monitor.at_begin)
        yield monitor
    if monitor.context:
        monitor.context.call_on_fit_task_end(reconstruction_attributes={}, **monitor.at_end)
