"""Train a kernel machine: from a formulation, to a Gram operator, to a solver, to a plain model."""

import functools
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Generic

import numpy as np

from mercer._gram.shared import SubsetGram
from mercer._runtime.parameters import FINITE
from mercer._runtime.types import Samples
from mercer._solvers.dual.path import Path
from mercer._solvers.dual.problem import NoMarginError, Problem, Solution, Start
from mercer._training import diagnosis
from mercer._training.callbacks import Monitor, SolverCallbacks
from mercer._training.checkpoint import Checkpoint
from mercer._training.convergence import warn_if_short
from mercer._training.distributed import solve_distributed
from mercer._training.formulations.base import Formulation, K
from mercer._training.model import KernelModel
from mercer._training.options import Options
from mercer._training.solving import SharedGram, Starts, Training, TrainingRows
from mercer.kernels import Kernel
from mercer.kernels._training import KernelOverflowError, training_gram


def train(
    formulation: Formulation[K],
    kernel: Kernel,
    X: Samples,
    options: Options,
    monitor: Monitor[K] | None = None,
    previous: KernelModel | None = None,
) -> K:
    """Return the model that solves a formulation on checked rows, starting from a `previous` one if it is given."""
    fit = _Fit(formulation, kernel, X, options, None)
    with _checkpointing(options, fit.kernel, fit.problems) as checkpoint:
        solutions = fit.solve(fit.starts(previous), monitor or Monitor(), checkpoint)
        # The cache makes room for the model's copy of its rows.
        if formulation.n_solves == 1 and not fit.training.limits.polish:
            fit.training = replace(fit.training, working=fit.training.gram, stages=None)
        model = formulation.final_model(fit.training, fit.problems, solutions)
    if checkpoint and all(solution.reason in ("converged", "precision") for solution in solutions):
        checkpoint.discard()
    fit.warn(model)
    return model


@contextmanager
def _checkpointing(options: Options, kernel: Kernel, problems: list[Problem]) -> Iterator[Checkpoint | None]:
    """Yield the fit's checkpoint if it has one, and write that however the fit ends."""
    checkpoint = None if options.checkpoint is None else Checkpoint(options.checkpoint, kernel, problems)
    try:
        yield checkpoint
    finally:
        if checkpoint:
            checkpoint.write()


def solve_path(
    formulation_at: Callable[[float], Formulation[K]],
    Cs: Sequence[float],
    kernel: Kernel,
    X: Samples,
    options: Options,
    *,
    shared: SharedGram | None = None,
    previous: KernelModel | None = None,
    deadline: Callable[[], float] | None = None,
) -> Iterator[K | None]:
    """Yield the model at each of some rising Cs, starting each from the last, and the first from `previous`.

    A fit that `deadline()` cuts short yields None. No kernel values but the `shared` ones are held between two
    models, so many paths can be under way at once.
    """
    path = Path()

    def model_at(C: float) -> K | None:
        now = replace(options, started=time.monotonic(), deadline=deadline() if deadline else options.deadline)
        fit = _Fit(formulation := formulation_at(C), kernel, X, now, shared)
        solutions = fit.solve(path.starts(C) or fit.starts(previous), Monitor(), None)
        path.record_solutions(C, fit.problems, solutions)
        if any(solution.reason == "max_time" for solution in solutions):
            return None
        fit.warn(model := formulation.final_model(fit.training, fit.problems, solutions))
        return model

    return map(model_at, Cs)


class _Fit(Generic[K]):
    """A formulation's problems, stated and ready to be solved."""

    def __init__(
        self, formulation: Formulation[K], kernel: Kernel, X: Samples, options: Options, shared: SharedGram | None
    ) -> None:
        self.formulation, self.X, self.options, order = formulation, X, options, formulation.order
        self.kernel = kernel = kernel._resolved(X, formulation.sample_weight)
        gram = (
            SubsetGram(shared.gram, shared.places[order])
            if shared
            else training_gram(
                kernel, X, order, may_centre=formulation.may_centre, may_stay_mapped=True, advice=self._advice
            )
        )
        stored = SubsetGram(shared.stored, shared.places[order]) if shared else None
        rows = TrainingRows(X, order, kernel, gram, options)
        self.problems = formulation.problems(rows)
        self.training = Training.plan(
            rows, formulation.solver, self.problems, formulation.parts, formulation.n_solves, stored
        )

    def starts(self, previous: KernelModel | None) -> Starts:
        if previous is None or len(previous.intercept) != self.formulation.n_outputs:
            return [None] * len(self.problems)
        return [Start(coef) for coef in self.formulation.warm_starts(previous, self.problems)]

    def solve(self, starts: Starts, monitor: Monitor[K], checkpoint: Checkpoint | None) -> list[Solution]:
        monitor.expect(len(self.problems))
        try:
            return self._solve(starts, monitor, checkpoint)
        except NoMarginError as error:
            number = error.args[0]
            raise ValueError(self.formulation.no_margin(self.training, number, self.problems[number])) from None
        except OverflowError:
            raise KernelOverflowError.of(self.kernel, self._advice()) from None

    def _solve(self, starts: Starts, monitor: Monitor[K], checkpoint: Checkpoint | None) -> list[Solution]:
        training, problems, formulation = self.training, self.problems, self.formulation
        if checkpoint:
            starts = [checkpoint.start(number) or start for number, start in enumerate(starts)]
        may_spread = self.options.device == "dask" and not (checkpoint or monitor.wants_snapshots) and len(problems) > 1
        if may_spread and (solutions := solve_distributed(training, problems, starts, formulation.parts, monitor)):
            return solutions
        if not (monitor.is_watching or monitor.wants_snapshots or checkpoint):
            return training.solve_all(problems, starts)
        snapshot = functools.partial(formulation.model, training, problems)
        return training.solve_all(problems, starts, SolverCallbacks(monitor, len(problems), snapshot, checkpoint))

    def warn(self, model: KernelModel) -> None:
        """Warn of a fit that ended short of its tolerance, and of a kernel that is indefinite or flat."""
        training = self.training
        assert model.convergence
        warn_if_short(model.convergence, self.options.name, self.options.tol, self._advice)
        if not self.kernel._is_definite():
            support = np.flatnonzero(np.isin(training.order, model.support))
            diagnosis.warn_if_indefinite(training.working.as_float64(), support, bool(self.problems[0].totals))
        diagnosis.warn_if_flat(training.gram, self.kernel, self._advice)

    def _advice(self) -> str:
        values = self.formulation.parameters | {"tol": self.options.tol} | self.kernel.get_params()
        numbers = {name: values[name] for name in sorted(values) if FINITE.accepts(values[name])}
        return diagnosis.advice(self.X if self.kernel._has_points else None, self.options.feature_names, numbers)
