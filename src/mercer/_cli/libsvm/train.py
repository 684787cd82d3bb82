"""`mercer svm-train`."""

import os
from dataclasses import replace

import click
import numpy as np

from mercer._cli import terminal
from mercer._cli.libsvm.data import regression_scores
from mercer._cli.libsvm.flags import Flags
from mercer._cli.libsvm.trainer import EPSILON_SVR, NU_SVC, NU_SVR, ONE_CLASS, PRECOMPUTED, Trainer, check_flags
from mercer._files.output import written
from mercer._libsvm.libsvm import TYPES, in_file_order, write_libsvm
from mercer._libsvm.model import LibsvmMetadata, LibsvmModel
from mercer._runtime.threads import thread_limit
from mercer._runtime.types import Floats
from mercer._training.model import ClassifierModel, KernelModel
from mercer.rkhs import Function


@thread_limit()
def run(flags: Flags, data: str, output: str | None = None) -> None:
    """Train and save, or cross-validate."""
    check_flags(flags)
    output = output or f"{'stdin' if data == '-' else os.path.basename(data)}.model"
    if not flags["v"]:
        terminal.check_output(output, data)
    trainer = Trainer(flags, data)
    everything = np.arange(len(trainer.y))
    if flags["v"]:
        trainer.warn_of_folds()
        predicted = trainer.cross_validate(flags["v"])
        if flags["s"] in (EPSILON_SVR, NU_SVR):
            error, correlation = regression_scores(trainer.y, predicted)
            click.echo(
                f"Cross Validation Mean squared error = {error:g}\nCross Validation Squared correlation "
                f"coefficient = {correlation:g}"
            )
        else:
            click.echo(f"Cross Validation Accuracy = {100 * np.mean(predicted == trainer.y):g}%")
        return
    model, extras = trainer.fit(everything), dict[str, Floats | str]()
    if flags["b"] and flags["s"] == ONE_CLASS:
        if (marks := _density_marks(model.outputs(trainer.X))) is not None:
            extras["prob_density_marks"] = marks
    elif flags["b"] and not trainer.classifies:
        residuals = np.abs(trainer.y - trainer.cross_validate(5))
        extras["probA"] = residuals[residuals <= 5 * 2**0.5 * residuals.mean()].mean(keepdims=True)
    if not flags["q"]:
        lines = (
            _classifier_lines(model, trainer) if isinstance(model, ClassifierModel) else _other_lines(model, trainer)
        )
        click.echo("\n".join(lines), err=output == "-")
    if flags["t"] == PRECOMPUTED:
        serials = trainer.serials[np.asarray(model.function.centers)]
        model = replace(model, function=Function(model.kernel, serials, model.function.coef))
    with written(output) as stream:
        write_libsvm(
            LibsvmModel(TYPES[flags["s"]], model, trainer.X.shape[1], LibsvmMetadata(extras=extras)), stream, 0
        )


def _density_marks(values: Floats) -> Floats | None:
    values, steps = np.sort(values), np.arange(5)
    n_outside = int((values < 0).sum())
    if min(n_outside, n_inside := len(values) - n_outside) < 5:
        terminal.say("WARNING: probabilities need at least 5 rows on each side of the boundary, so the model has none")
        return None
    edges = np.r_[values[steps * n_outside // 5], 0, values[n_outside - 1 + (steps + 1) * n_inside // 5]]
    return (edges[:-1] + edges[1:]) / 2


def _result(
    steps: int, middle: list[str], objective: float, rho: float, coef: Floats, bounds: Floats | float
) -> list[str]:
    n_bounded = int((np.abs(coef) >= bounds * (1 - 1e-9)).sum())
    return [
        "*",
        f"optimization finished, #iter = {steps}",
        *middle,
        f"obj = {objective:f}, rho = {rho + 0:f}",
        f"nSV = {len(coef)}, nBSV = {n_bounded}",
    ]


def _classifier_lines(model: ClassifierModel, trainer: Trainer) -> list[str]:
    if len(model.classes) == 1:
        return ["Total nSV = 0"]
    (order, _, table, rho, places), lines = in_file_order(model), []
    squares = np.atleast_1d(model.function.norm()) ** 2
    by_pair = np.split(
        table.values[np.argsort(table.columns, kind="stable")], np.bincount(table.columns, minlength=len(rho)).cumsum()
    )
    sizes = np.unique(trainer.y, return_counts=True)[1]
    for pair, (a, b) in enumerate(zip(*(order[side] for side in np.triu_indices(len(order), 1)), strict=True)):
        coef, half_square = by_pair[pair], squares[places[pair]] / 2
        total, steps = np.abs(coef).sum(), np.ravel(model.steps)[places[pair]]
        if trainer.flags["s"] == NU_SVC:
            C = total / (trainer.flags["n"] * (sizes[a] + sizes[b]))
            lines += _result(steps, [f"C = {C:f}"], half_square, rho[pair], coef, C)
        else:
            first, second = trainer.flags["c"] * model.class_weight[[a, b]]
            middle = [f"nu = {total / (first * (sizes[a] + sizes[b])):f}"] * int(first == second)
            lines += _result(steps, middle, half_square - total, rho[pair], coef, np.where(coef > 0, first, second))
    return [*lines, f"Total nSV = {len(model.support)}"]


def _other_lines(model: KernelModel, trainer: Trainer) -> list[str]:
    coef, y, half_square, middle = model.function.coef, trainer.y[model.support], model.function.norm() ** 2 / 2, []
    objective, total, C = half_square - coef @ y, np.abs(coef).sum(), trainer.flags["c"]
    if trainer.flags["s"] == ONE_CLASS:
        objective, C = half_square, 1.0
    elif trainer.flags["s"] == EPSILON_SVR:
        objective, middle = objective + trainer.flags["p"] * total, [f"nu = {total / (C * len(trainer.y)):f}"]
    elif len(coef):  # the free support vectors lie on the tube, and the others outside it
        errors, is_free = np.abs(y - model.predict(trainer.X[model.support])), np.abs(coef) < C * (1 - 1e-9)
        middle = [f"epsilon = {errors[is_free].mean() if is_free.any() else errors.min():f}"]
    return _result(int(model.steps), middle, objective, -model.intercept[0], coef, C)
