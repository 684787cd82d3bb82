"""`mercer svm-train`."""

import math
import os
from dataclasses import replace

import click
import numpy as np

from mercer._cli import terminal
from mercer._cli.libsvm.data import Shuffler, kernel_rows, lots_of, regression_scores
from mercer._cli.libsvm.flags import Flags, UsageError
from mercer._cli.libsvm.probabilities import class_probabilities
from mercer._files.output import written
from mercer._files.scanner import Lines
from mercer._files.streams import FileFormatError
from mercer._libsvm.libsvm import KERNELS, TYPES, constant_classifier, in_file_order, write_libsvm
from mercer._libsvm.model import LibsvmMetadata, LibsvmModel
from mercer._points.validation import to_dense
from mercer._runtime.threads import thread_limit
from mercer._runtime.types import Floats, Index, Matrix
from mercer._training.formulations.classification import CClassification, ClassRows, NuClassification
from mercer._training.formulations.novelty import Hyperplane
from mercer._training.formulations.regression import EpsilonRegression, NuRegression, TargetRows
from mercer._training.kernel_machine import train
from mercer._training.labels import Labels
from mercer._training.model import ClassifierModel, KernelModel
from mercer._training.multiclass import scheme_for
from mercer._training.options import Options
from mercer.rkhs import Function

_C_SVC, _NU_SVC, _ONE_CLASS, _EPSILON_SVR, _NU_SVR = range(5)
_PRECOMPUTED = 4


def _check(flags: Flags) -> None:
    kind = flags["s"]
    for is_wrong, what in [
        (kind not in range(5), "unknown svm type: -s takes 0 to 4"),
        (flags["t"] not in range(5), "unknown kernel type: -t takes 0 to 4"),
        (flags["g"] < 0 and flags["t"] in (1, 2, 3), "gamma < 0"),
        (flags["d"] < 0 and flags["t"] == 1, "the degree is negative"),
        (flags["m"] <= 0, "cache_size <= 0"),
        (flags["e"] <= 0, "eps <= 0"),
        (flags["c"] <= 0 and kind in (_C_SVC, _EPSILON_SVR, _NU_SVR), "C <= 0"),
        (not 0 < flags["n"] <= 1 and kind in (_NU_SVC, _ONE_CLASS, _NU_SVR), "nu <= 0 or nu > 1"),
        (flags["p"] < 0 and kind == _EPSILON_SVR, "p < 0"),
        (math.inf in (flags["m"], flags["e"], flags["p"]), "-m, -e and -p take finite numbers"),
        (flags["c"] == math.inf and kind == _NU_SVR, "-s 4 needs a finite C"),
        (flags["h"] not in (0, 1) or flags["b"] not in (0, 1), "-h and -b take 0 or 1"),
        (flags["v"] is not None and flags["v"] < 2, "-v needs at least 2 folds"),
    ]:
        if is_wrong:
            raise UsageError(what)


class _Trainer:
    """Fits on any of the rows. Column j of X is index j, but for a precomputed kernel."""

    def __init__(self, flags: Flags, path: str) -> None:
        lines, self.flags, self.shuffler = Lines.join(list(lots_of(path))), flags, Shuffler()
        self.y, self.classifies, self.X = (
            lines.bare,
            flags["s"] in (_C_SVC, _NU_SVC),
            lines.matrix(0, may_be_dense=True),
        )
        if self.classifies and (wrong := (self.y % 1 != 0) | (np.abs(self.y) >= 2**31)).any():
            raise FileFormatError(
                f"Wrong input format at line {lines.numbers[wrong][0]} of {path}: the class "
                f"{self.y[wrong][0]:g} is not "
                "a 32-bit integer. For regression, use -s 3."
            )
        largest = self.X.shape[1] - 1
        if flags["t"] == _PRECOMPUTED:
            self.serials = to_dense(self.X[:, [0]]).ravel()
            if (wrong := (self.serials % 1 != 0) | (self.serials < 1) | (self.serials > largest)).any():
                raise FileFormatError(
                    f"Wrong input format at line {lines.numbers[wrong][0]} of {path}: it must start with "
                    f"0:<row number>, from 1 to {largest}."
                )
            self.serials = self.serials.astype(np.intp) - 1
            self.X = kernel_rows(lines, self.serials.max() + 1, path)[:, self.serials]
        kind, needed = list(KERNELS.values())[flags["t"]]
        values = {"degree": flags["d"], "gamma": flags["g"] or 1 / max(largest, 1), "coef0": flags["r"]}
        self.kernel = kind(**{name: values[name] for name in needed})
        self.factors: dict[int, float] = {}
        for label, factor in flags["w"] * (flags["s"] == _C_SVC):
            self.factors[label] = self.factors.get(label, 1.0) * factor
            if label not in self.y:
                terminal.say(f"WARNING: no row has the label {label}, which -w{label} names")

    def labels(self) -> Floats:
        """Return the classes by first appearance, but +1 before -1."""
        labels = self.y[np.sort(np.unique(self.y, return_index=True)[1])]
        return labels[::-1] if labels.tolist() == [-1, 1] else labels

    def rows(self, some: Index, training: Index) -> Matrix:
        """Return rows as a model of the rows `training` takes them."""
        return self.X[np.ix_(some, training)] if self.flags["t"] == _PRECOMPUTED else self.X[some]

    def fit(self, rows: Index) -> KernelModel:
        """Fit on some rows."""
        X, y, weight, flags = self.rows(rows, rows), self.y[rows], np.ones(len(rows)), self.flags
        options = Options(TYPES[flags["s"]], flags["e"], shrinking=bool(flags["h"]), cache_bytes=flags["m"] * 2**20)
        if self.classifies:
            return self._fit_classes(X, y.astype(np.int64), options)
        if flags["s"] == _ONE_CLASS:
            return train(Hyperplane(weight, flags["n"]), self.kernel, X, options)
        if flags["s"] == _NU_SVR:
            return train(NuRegression(TargetRows(y, weight), flags["c"], flags["n"]), self.kernel, X, options)
        return train(EpsilonRegression(TargetRows(y, weight), flags["c"], flags["p"]), self.kernel, X, options)

    def _fit_classes(self, X: Matrix, y: Index, options: Options) -> ClassifierModel:
        (classes, codes), flags, ones = np.unique(y, return_inverse=True), self.flags, np.ones(len(y))
        if len(classes) == 1:
            terminal.say("WARNING: the training rows are all of one class")
            return constant_classifier(self.kernel, classes[0], X.shape[1], bool(flags["b"]))
        labels = Labels.weigh(classes, codes, ones, np.array([self.factors.get(c, 1.0) for c in classes.tolist()]))
        tie_order = np.searchsorted(classes, [label for label in self.labels() if label in classes])
        rows = ClassRows(labels, ones, scheme_for("ovo", labels.has_weight, tie_order))
        random = np.random.RandomState(0) if flags["b"] else None
        if flags["s"] == _NU_SVC:
            return train(NuClassification(rows, flags["n"], random), self.kernel, X, options)
        return train(CClassification(rows, flags["c"], True, random), self.kernel, X, options)

    def cross_validate(self, count: int) -> Floats:
        """Return each row's prediction when it is held out."""
        everything, predicted = np.arange(len(self.y)), np.empty(len(self.y))
        if len(everything) < 2:
            raise UsageError("cross-validation needs at least 2 rows")
        is_stratified = self.classifies and count < len(everything)
        groups = [np.flatnonzero(self.y == label) for label in self.labels()] if is_stratified else [everything]
        for test in filter(len, self.shuffler.folds(groups, min(count, len(everything)))):
            rest = np.delete(everything, test) if len(test) < len(everything) else test
            model, X = self.fit(rest), self.rows(test, rest)
            if isinstance(model, ClassifierModel) and self.flags["b"]:
                predicted[test] = class_probabilities(model, X)[0]
            else:
                predicted[test] = model.predict(X)
        return predicted


@thread_limit()
def run(flags: Flags, data: str, output: str | None = None) -> None:
    """Train and save, or cross-validate."""
    _check(flags)
    output = output or f"{'stdin' if data == '-' else os.path.basename(data)}.model"
    if not flags["v"]:
        terminal.check_output(output, data)
    trainer = _Trainer(flags, data)
    everything = np.arange(len(trainer.y))
    if flags["v"]:
        if flags["v"] > len(everything):
            terminal.say("WARNING: there are more folds than rows, so each row is a fold")
        predicted = trainer.cross_validate(flags["v"])
        if flags["s"] in (_EPSILON_SVR, _NU_SVR):
            error, correlation = regression_scores(trainer.y, predicted)
            click.echo(
                f"Cross Validation Mean squared error = {error:g}\nCross Validation Squared correlation "
                f"coefficient = {correlation:g}"
            )
        else:
            click.echo(f"Cross Validation Accuracy = {100 * np.mean(predicted == trainer.y):g}%")
        return
    model, extras = trainer.fit(everything), dict[str, Floats | str]()
    if flags["b"] and flags["s"] == _ONE_CLASS:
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
    if flags["t"] == _PRECOMPUTED:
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


def _classifier_lines(model: ClassifierModel, trainer: _Trainer) -> list[str]:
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
        if trainer.flags["s"] == _NU_SVC:
            C = total / (trainer.flags["n"] * (sizes[a] + sizes[b]))
            lines += _result(steps, [f"C = {C:f}"], half_square, rho[pair], coef, C)
        else:
            first, second = trainer.flags["c"] * model.class_weight[[a, b]]
            middle = [f"nu = {total / (first * (sizes[a] + sizes[b])):f}"] * int(first == second)
            lines += _result(steps, middle, half_square - total, rho[pair], coef, np.where(coef > 0, first, second))
    return [*lines, f"Total nSV = {len(model.support)}"]


def _other_lines(model: KernelModel, trainer: _Trainer) -> list[str]:
    coef, y, half_square, middle = model.function.coef, trainer.y[model.support], model.function.norm() ** 2 / 2, []
    objective, total, C = half_square - coef @ y, np.abs(coef).sum(), trainer.flags["c"]
    if trainer.flags["s"] == _ONE_CLASS:
        objective, C = half_square, 1.0
    elif trainer.flags["s"] == _EPSILON_SVR:
        objective, middle = objective + trainer.flags["p"] * total, [f"nu = {total / (C * len(trainer.y)):f}"]
    elif len(coef):  # the free support vectors lie on the tube, and the others outside it
        errors, is_free = np.abs(y - model.predict(trainer.X[model.support])), np.abs(coef) < C * (1 - 1e-9)
        middle = [f"epsilon = {errors[is_free].mean() if is_free.any() else errors.min():f}"]
    return _result(int(model.steps), middle, objective, -model.intercept[0], coef, C)
