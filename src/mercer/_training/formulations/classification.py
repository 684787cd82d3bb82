"""Classifiers that state one two-class dual for each split of the classes."""

from __future__ import annotations

import itertools
from abc import abstractmethod
from dataclasses import replace

import numpy as np

from mercer._runtime.types import Floats, Index
from mercer._solvers.dual.problem import NoMarginError, Problem, Solution, unit_for
from mercer._solvers.dual.solver import solve
from mercer._solvers.platt import fit_sigmoid
from mercer._training import calibration
from mercer._training.formulations.base import Formulation, Solutions, expansion, rows_with
from mercer._training.labels import Labels
from mercer._training.model import ClassifierModel
from mercer._training.multiclass import Scheme, Split
from mercer._training.solving import Training, TrainingRows

#: Problems are stated this many variables at a time, which keeps the temporary arrays small.
_VARIABLES_AT_ONCE = 2**14


class ClassRows:
    """The rows that have weight, sorted by class, and a scheme's splits of them. It serves fits at any C.

    `places` is the order of all rows in a shared kernel matrix. Calibration splits none of `groups`.
    """

    def __init__(
        self, labels: Labels, margin: Floats, scheme: Scheme, places: Index | None = None, groups: Index | None = None
    ) -> None:
        order, self.groups = rows_with(labels.weight, places), groups
        self.labels, self.scheme, self.order = labels, scheme, order[labels.codes[order].argsort(kind="stable")]
        self.codes, self.weight, self.margin = labels.codes[self.order], labels.weight[self.order], margin[self.order]
        cuts = self.codes.searchsorted(np.arange(len(labels.classes) + 1)).tolist()
        self.members = list(map(np.arange, cuts, cuts[1:]))
        splits = scheme.splits(self.members)
        #: The outputs that have something to learn, with their rows and signs.
        self.splits: dict[int, Split] = {n: split for n, split in enumerate(splits) if not isinstance(split, float)}
        self.constants = np.array([split if isinstance(split, float) else 0.0 for split in splits])


class Classification(Formulation[ClassifierModel]):
    """What all classifiers share.

    With `random`, which deals the folds, the model also gets probabilities, by the `method` "platt" or "softmax".
    """

    def __init__(
        self, rows: ClassRows, parameters: dict[str, float], random: np.random.RandomState | None, method: str = "platt"
    ) -> None:
        super().__init__(rows.order, rows.labels.sample_weight, parameters)
        self.rows, self.random, self.n_solves = rows, random, 3 if random else 1
        #: A softmax of two classes is a sigmoid, which more formats can hold.
        self.wants_softmax = method == "softmax" and len(rows.members) > 2
        self.parts, self.outputs, self.constants = rows.scheme.parts(rows.members), list(rows.splits), rows.constants

    @abstractmethod
    def held_out_scores(
        self, training: Training, problems: list[Problem], solutions: list[Solution], folds: Index
    ) -> calibration.HeldOut:
        """Return, for each split, its rows' scores under the models of the other folds. Fold -1 needs none."""

    def model(self, training: Training, problems: list[Problem], solutions: Solutions) -> ClassifierModel:
        coefficients, labels = self.coefficients(problems, solutions), self.rows.labels
        model, used = expansion(training, coefficients, solutions)
        model.n_support = np.bincount(self.rows.codes[used], minlength=len(labels.classes)).astype(np.int32)
        model.steps = coefficients.steps
        return ClassifierModel(
            **vars(model),
            classes=labels.classes,
            class_weight=labels.class_weight,
            scheme=self.rows.scheme,
            prob_a=np.empty(0),
            prob_b=np.empty(0),
        )

    def final_model(self, training: Training, problems: list[Problem], solutions: list[Solution]) -> ClassifierModel:
        if self.random is None:
            return self.model(training, problems, solutions)
        if self.wants_softmax:
            return self._with_softmax(training, problems, solutions, self.deal_folds())
        scores = self.held_out_scores(training, problems, solutions, self.deal_folds()).scores
        return self._with_sigmoids(self.model(training, problems, solutions), scores)

    def deal_folds(self) -> Index:
        """Return each row's fold for the probabilities, or -1 if it need not be held out."""
        assert self.random
        folds = calibration.deal_folds(self.order, self.rows.members, self.rows.groups, self.random)
        weight = self.sample_weight[self.order]
        return calibration.enough_folds(folds, self.rows.members, weight) if self.wants_softmax else folds

    def with_probabilities(self, model: ClassifierModel, outputs: Floats, folds: Index) -> ClassifierModel:
        """Calibrate a model by each row's `outputs` under the model of the other folds."""
        if not self.wants_softmax:
            return self._with_sigmoids(model, [outputs[rows, n] for n, (rows, _) in self.rows.splits.items()])
        evidence = self.rows.scheme.evidence(outputs[folds >= 0])
        return replace(model, softmax=calibration.softmax_for(evidence, self.rows.labels, self.order[folds >= 0]))

    def _with_sigmoids(self, model: ClassifierModel, scores: list[Floats]) -> ClassifierModel:
        slopes, offsets = sigmoids = np.zeros((2, self.n_outputs))
        weight = self.sample_weight[self.order]
        for (output, (rows, sign)), own in zip(self.rows.splits.items(), scores, strict=True):
            sigmoids[:, output] = fit_sigmoid(own, sign > 0, weight[rows])
        return replace(model, prob_a=-slopes, prob_b=self.rows.scheme.offset_sign * offsets)

    def _with_softmax(
        self, training: Training, problems: list[Problem], solutions: list[Solution], folds: Index
    ) -> ClassifierModel:
        scores, short = self.held_out_scores(training, problems, solutions, folds)
        rows, coefficients = np.flatnonzero(folds >= 0), self.coefficients(problems, solutions)
        whole = *coefficients.support(), coefficients.intercept
        evidence = calibration.held_out_evidence(training, self.rows.scheme, self.rows.splits, scores, rows, whole)
        softmax = calibration.softmax_for(evidence, self.rows.labels, self.order[rows])
        model = self.model(training, problems, solutions)
        assert model.convergence
        return replace(model, softmax=softmax, convergence=calibration.with_folds(model.convergence, short))


class _BySplits(Classification):
    @abstractmethod
    def state(self, splits: list[Split]) -> list[Problem]:
        """State some splits' duals with one call of each of NumPy's functions, as there may be thousands."""

    def problems(self, rows: TrainingRows) -> list[Problem]:
        splits = list(self.rows.splits.values())
        step = _VARIABLES_AT_ONCE // len(splits[0][0]) + 1
        return [each for first in range(0, len(splits), step) for each in self.state(splits[first : first + step])]

    def held_out_scores(
        self, training: Training, problems: list[Problem], solutions: list[Solution], folds: Index
    ) -> calibration.HeldOut:
        splits, scores, short = list(self.rows.splits.values()), dict[int, Floats](), list[calibration.Shortfall]()

        def score_some(training: Training, numbers: list[int]) -> None:
            may_join = training.working.stored() or not training.working.costly  # a cache serves one problem at a time
            largest = max(len(splits[number][0]) for number in numbers)
            size = max(calibration.VARIABLES_TOGETHER // largest, 1) if may_join else 1
            lots = [numbers[first : first + size] for first in range(0, len(numbers), size)]

            def work(training: Training, lot: int) -> None:
                own, wholes = [splits[number] for number in lots[lot]], [solutions[number] for number in lots[lot]]
                found = calibration.held_out_scores(training, own, wholes, folds, self.state, self.read)
                scores.update(zip(lots[lot], found.scores, strict=True))
                short.extend(found.short)

            training.each(work, {lot: np.concatenate([splits[n][0] for n in own]) for lot, own in enumerate(lots)})

        training.in_stages([rows for rows, _ in splits], score_some)
        return calibration.HeldOut([scores[number] for number in range(len(splits))], short)

    def _sides(self, number: int) -> str:
        return self.rows.scheme.name(self.outputs[number], self.rows.labels.classes.tolist())


def _joined(splits: list[Split]) -> tuple[Index, Floats, list[int]]:
    """Return some splits' rows and signs end to end, and where each begins and the last ends."""
    rows, signs = zip(*splits, strict=True)
    return np.concatenate(rows), np.concatenate(signs), [0, *itertools.accumulate(map(len, rows))]


class CClassification(_BySplits):
    """Minimise |f|^2 / 2 + C sum_i w_i max(0, m_i - y_i (f(x_i) + b)), for each split."""

    def __init__(
        self,
        rows: ClassRows,
        C: float,
        fit_intercept: bool = True,
        random: np.random.RandomState | None = None,
        method: str = "platt",
    ) -> None:
        super().__init__(rows, {"C": C}, random, method)
        self.C, self.may_centre, self._totals = float(C), fit_intercept, (0.0,) if fit_intercept else ()

    def state(self, splits: list[Split]) -> list[Problem]:
        rows, sign, cuts = _joined(splits)
        bound, margin = self.C * self.rows.weight[rows] * sign, self.rows.margin[rows]
        target, lower, upper = sign * margin, np.minimum(bound, 0), np.maximum(bound, 0)
        sizes = np.maximum.reduceat(np.abs(margin), cuts[:-1]).tolist()
        units, totals = {size: unit_for(size) for size in set(sizes)}, self._totals
        return [
            Problem(own, target[part], lower[part], upper[part], totals, None, units[size])
            for (own, _), part, size in zip(splits, map(slice, cuts, cuts[1:]), sizes, strict=True)
        ]

    def no_margin(self, training: Training, number: int, problem: Problem) -> str:
        return (
            f"C=inf asks for a hard margin, but the kernel {training.kernel!r} does not separate {self._sides(number)} "
            "by any margin that float64 can resolve (about 1e-6 of the data's size). Use a finite C."
        )


class NuClassification(_BySplits):
    """The nu-SVM of Schölkopf, Smola, Williamson and Bartlett (2000), scaled to a margin of 1, for each split."""

    def __init__(
        self, rows: ClassRows, nu: float, random: np.random.RandomState | None = None, method: str = "platt"
    ) -> None:
        super().__init__(rows, {"nu": nu}, random, method)
        self.nu, totals = nu, np.bincount(rows.labels.codes, rows.labels.weight)
        smallest = np.argmin(np.where(totals > 0, totals, np.inf))
        sides = totals[smallest], rows.scheme.heaviest_rival(np.delete(totals, smallest))
        if nu > (limit := 2 * sides[0] / sum(sides)) * (1 + 1e-12):
            raise ValueError(
                f"The specified nu is infeasible: class {rows.labels.classes.tolist()[smallest]!r} has weight "
                f"{sides[0]:g} against {sides[1]:g}, so nu can be at most {limit:.6g}. Got nu={nu:g}."
            )

    def state(self, splits: list[Split]) -> list[Problem]:
        rows, sign, cuts = _joined(splits)
        bound, group, target = self.rows.weight[rows] * sign, (sign < 0).astype(np.int8), np.zeros(len(rows))
        lower, upper = np.minimum(bound, 0), np.maximum(bound, 0)
        plus, minus = np.add.reduceat(upper, cuts[:-1]), -np.add.reduceat(lower, cuts[:-1])
        # A held-out fold can make a feasible nu slightly infeasible.
        halves = np.minimum(self.nu * (plus + minus) / 2, np.minimum(plus, minus)).tolist()
        return [
            Problem(own, target[part], lower[part], upper[part], (half, -half), group[part], 0.0, (-0.5, 0.5))
            for (own, _), part, half in zip(splits, map(slice, cuts, cuts[1:]), halves, strict=True)
        ]

    def read(self, problem: Problem, solution: Solution) -> tuple[float, float]:
        """Scale the margin to 1. A fit that was cut short may not have a margin yet."""
        plus, minus = solution.multipliers.tolist()
        factor = 2 / (minus - plus) if minus > plus else 1.0
        return factor, factor * (plus + minus) / 2

    def no_margin(self, training: Training, number: int, problem: Problem) -> str:
        """Bisect for the least nu that gives a margin within a modest number of steps."""
        sides = problem.upper.sum(), -problem.lower.sum()
        limits = replace(training.limits, tol=0.1, max_steps=20 * len(problem.rows) + 2000, polish=False)
        low, high, found = self.nu, 2 * min(sides) / sum(sides), False
        for _ in range(7):
            half = (low + high) / 4 * sum(sides)
            try:
                works = solve(training.working, replace(problem, totals=(half, -half)), limits).reason == "converged"
            except NoMarginError:
                works = False
            low, high, found = (low, (low + high) / 2, True) if works else ((low + high) / 2, high, found)
        advice = f"nu must be above about {high:.3g}" if found else f"No nu up to the limit of {high:.3g} does better"
        return (
            f"nu={self.nu:g} is too small for the overlap of {self._sides(number)}: the margin is 0 "
            f"or lost in rounding, so the model would be noise. {advice} with the kernel {training.kernel!r}."
        )
