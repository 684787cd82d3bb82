"""The model that svm-train's flags describe, on the rows of a data file."""

import copy
import math
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from mercer._cli import terminal
from mercer._cli.libsvm.data import Shuffler, kernel_rows, lots_of
from mercer._cli.libsvm.flags import Flags, UsageError
from mercer._cli.libsvm.probabilities import class_probabilities
from mercer._files.scanner import Lines
from mercer._files.streams import FileFormatError
from mercer._libsvm.libsvm import KERNELS, TYPES, constant_classifier
from mercer._points.validation import to_dense
from mercer._runtime.types import Array, Floats, Index, Matrix
from mercer._training.formulations.base import Formulation
from mercer._training.formulations.classification import CClassification, ClassRows, NuClassification
from mercer._training.formulations.novelty import Hyperplane
from mercer._training.formulations.regression import EpsilonRegression, NuRegression, TargetRows
from mercer._training.kernel_machine import train
from mercer._training.labels import Labels
from mercer._training.model import ClassifierModel, KernelModel
from mercer._training.multiclass import scheme_for
from mercer._training.options import Options

C_SVC, NU_SVC, ONE_CLASS, EPSILON_SVR, NU_SVR = range(5)
PRECOMPUTED = 4


def check_flags(flags: Flags) -> None:
    """Refuse values that svm-train does not allow."""
    kind = flags["s"]
    for is_wrong, what in [
        (kind not in range(5), "unknown svm type: -s takes 0 to 4"),
        (flags["t"] not in range(5), "unknown kernel type: -t takes 0 to 4"),
        (flags["g"] < 0 and flags["t"] in (1, 2, 3), "gamma < 0"),
        (flags["d"] < 0 and flags["t"] == 1, "the degree is negative"),
        (flags["m"] <= 0, "cache_size <= 0"),
        (flags["e"] <= 0, "eps <= 0"),
        (flags["c"] <= 0 and kind in (C_SVC, EPSILON_SVR, NU_SVR), "C <= 0"),
        (not 0 < flags["n"] <= 1 and kind in (NU_SVC, ONE_CLASS, NU_SVR), "nu <= 0 or nu > 1"),
        (flags["p"] < 0 and kind == EPSILON_SVR, "p < 0"),
        (math.inf in (flags["m"], flags["e"], flags["p"]), "-m, -e and -p take finite numbers"),
        (flags["c"] == math.inf and kind == NU_SVR, "-s 4 needs a finite C"),
        (flags["h"] not in (0, 1) or flags["b"] not in (0, 1), "-h and -b take 0 or 1"),
        (flags["v"] is not None and flags["v"] < 2, "-v needs at least 2 folds"),
    ]:
        if is_wrong:
            raise UsageError(what)


class Trainer:
    """Fits on any of the rows. Column j of X is index j, but for a precomputed kernel."""

    def __init__(self, flags: Flags, path: str) -> None:
        lines, self.flags, self.shuffler = Lines.join(list(lots_of(path))), flags, Shuffler()
        self.y, self.classifies = lines.bare, flags["s"] in (C_SVC, NU_SVC)
        self.X = lines.matrix(0, may_be_dense=True)
        if self.classifies and (wrong := (self.y % 1 != 0) | (np.abs(self.y) >= 2**31)).any():
            raise FileFormatError(
                f"Wrong input format at line {lines.numbers[wrong][0]} of {path}: the class "
                f"{self.y[wrong][0]:g} is not "
                "a 32-bit integer. For regression, use -s 3."
            )
        largest = self.X.shape[1] - 1
        if flags["t"] == PRECOMPUTED:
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
        for label, factor in flags["w"] * (flags["s"] == C_SVC):
            self.factors[label] = self.factors.get(label, 1.0) * factor
            if label not in self.y:
                terminal.say(f"WARNING: no row has the label {label}, which -w{label} names")

    def labels(self) -> Floats:
        """Return the classes by first appearance, but +1 before -1."""
        labels = self.y[np.sort(np.unique(self.y, return_index=True)[1])]
        return labels[::-1] if labels.tolist() == [-1, 1] else labels

    def rows(self, some: Index, training: Index) -> Matrix:
        """Return rows as a model of the rows `training` takes them."""
        return self.X[np.ix_(some, training)] if self.flags["t"] == PRECOMPUTED else self.X[some]

    def at(self, C: float, gamma: float | None) -> Self:
        """Return the trainer of the same rows with this C, and this gamma unless it is None."""
        other = copy.copy(self)
        other.flags = self.flags | {"c": C}
        if gamma is not None:
            other.kernel = copy.copy(self.kernel).set_params(gamma=gamma)
        return other

    def options(self) -> Options:
        """Return the tolerance and the resources of a fit."""
        flags = self.flags
        return Options(TYPES[flags["s"]], flags["e"], shrinking=bool(flags["h"]), cache_bytes=flags["m"] * 2**20)

    def formulations(
        self, y: Floats, weight: Floats, places: Index | None = None
    ) -> Callable[[float], Formulation[Any]]:
        """Prepare rows of these labels and weights once, and return the way to their formulation at any C."""
        flags = self.flags
        if self.classifies:
            return self._classifications(y.astype(np.int64), weight, places)
        if flags["s"] == ONE_CLASS:
            return lambda _: Hyperplane(weight, flags["n"])
        rows = TargetRows(y, weight, places)
        if flags["s"] == NU_SVR:
            return lambda C: NuRegression(rows, C, flags["n"])
        return lambda C: EpsilonRegression(rows, C, flags["p"])

    def _classifications(self, y: Index, weight: Floats, places: Index | None) -> Callable[[float], Formulation[Any]]:
        (classes, codes), flags = np.unique(y, return_inverse=True), self.flags
        labels = Labels.weigh(classes, codes, weight, np.array([self.factors.get(c, 1.0) for c in classes.tolist()]))
        tie_order = np.searchsorted(classes, [label for label in self.labels() if label in classes])
        rows = ClassRows(labels, np.ones(len(y)), scheme_for("ovo", labels.has_weight, tie_order), places)

        def at(C: float) -> Formulation[Any]:
            random = np.random.RandomState(0) if flags["b"] else None
            if flags["s"] == NU_SVC:
                return NuClassification(rows, flags["n"], random)
            return CClassification(rows, C, True, random)

        return at

    def fit(self, rows: Index) -> KernelModel:
        """Fit on some rows."""
        X, y = self.rows(rows, rows), self.y[rows]
        if self.classifies and (y == y[0]).all():
            terminal.say("WARNING: the training rows are all of one class")
            return constant_classifier(self.kernel, int(y[0]), X.shape[1], bool(self.flags["b"]))
        return train(self.formulations(y, np.ones(len(y)))(self.flags["c"]), self.kernel, X, self.options())

    def predict(self, model: KernelModel, X: Matrix) -> Array:
        """Return what `svm-predict` would, with the same `-b`."""
        if isinstance(model, ClassifierModel) and self.flags["b"]:
            return class_probabilities(model, X)[0]
        return model.predict(X)

    def warn_of_folds(self) -> None:
        """Say so if `-v` asks for more folds than there can be."""
        if self.flags["v"] > len(self.y):
            terminal.say("WARNING: there are more folds than rows, so each row is a fold")

    def splits(self, count: int) -> list[tuple[Index, Index]]:
        """Deal LIBSVM's folds, and return each one's training rows and held-out rows."""
        everything = np.arange(len(self.y))
        if len(everything) < 2:
            raise UsageError("cross-validation needs at least 2 rows")
        is_stratified = self.classifies and count < len(everything)
        groups = [np.flatnonzero(self.y == label) for label in self.labels()] if is_stratified else [everything]
        tests = filter(len, self.shuffler.folds(groups, min(count, len(everything))))
        return [(np.delete(everything, test) if len(test) < len(everything) else test, test) for test in tests]

    def held_out_predictions(self, rest: Index, test: Index) -> Array:
        """Fit on the rows `rest`, and predict the rows `test`."""
        return self.predict(self.fit(rest), self.rows(test, rest))

    def cross_validate(self, count: int) -> Floats:
        """Return each row's prediction when it is held out."""
        predicted = np.empty(len(self.y))
        for rest, test in self.splits(count):
            predicted[test] = self.held_out_predictions(rest, test)
        return predicted
