"""Choose an estimator and search its parameters."""

import time
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.model_selection import ParameterGrid

import mercer
from mercer._estimators.search.folds import with_candidate
from mercer._estimators.search.grid import typical_gamma
from mercer._runtime.types import Floats, Index, Matrix
from mercer._runtime.warn import warn

#: For classification, for regression, and without a target.
_MODELS = {
    "svm": ("SVC", "SVR", None),
    "nu-svm": ("NuSVC", "NuSVR", None),
    "linear": ("LinearSVC", "LinearSVR", None),
    "ridge": (None, "KernelRidge", None),
    "one-class": (None, None, "OneClassSVM"),
    "svdd": (None, None, "SVDD"),
}
_TASKS = ("classification", "regression", "novelty")
_KERNEL_OBJECTS = {"laplacian": "Laplacian", "matern": "Matern", "cosine": "Cosine", "chi2": "ChiSquared"}


@dataclass
class Recipe:
    """The user's choices of model and search. An axis that is not given is chosen from the data."""

    model: str = "svm"
    kernel: str | None = None
    axes: dict[str, list[float]] = field(default_factory=dict)
    params: dict[str, Any] = field(default_factory=dict)
    search: bool = True
    search_rows: int = 5000
    folds: int = 5
    max_time: float | None = None
    probability: bool = True
    seed: int = 0
    verbose: bool = False


@dataclass
class Sample:
    """Encoded rows, with what goes with each."""

    X: Matrix
    y: Any
    weight: Floats
    margin: Floats | None

    def take(self, rows: Index) -> "Sample":
        """Return some of the rows."""
        return Sample(self.X[rows], self.y[rows], self.weight[rows], None if self.margin is None else self.margin[rows])

    def fit(self, model: Any) -> Any:
        """Fit a model on all of the rows."""
        return model.fit(self.X, self.y, self.weight, **({} if self.margin is None else {"margin": self.margin}))


def base_model(recipe: Recipe, task: str, has_margins: bool) -> Any:
    """Return the estimator, with every parameter that is not searched."""
    if (name := _MODELS[recipe.model][_TASKS.index(task)]) is None:
        raise ValueError(f"--model {recipe.model} is not for {task}.")
    if has_margins and name not in ("SVC", "LinearSVC"):
        raise ValueError("--margin needs a classifier, and --model svm or linear.")
    model, kernel = getattr(mercer, name)(), recipe.kernel or "rbf"
    defaults = {
        "kernel": getattr(mercer.kernels, _KERNEL_OBJECTS[kernel])() if kernel in _KERNEL_OBJECTS else kernel,
        "coef0": float(kernel == "poly"),
        "cache_size": 1000,
        "fit_intercept": True,
        "penalize_intercept": False,
        "random_state": recipe.seed,
        "nu": 0.05 if task == "novelty" else 0.3,
    }
    known = model.get_params()
    given = recipe.params | ({"kernel": defaults["kernel"]} if recipe.kernel and known.keys() >= {"kernel"} else {})
    unknown = [key for key in given if key.partition("__")[0] not in known] + [
        key for key in recipe.axes if key not in known
    ]
    if unknown or (recipe.kernel not in (None, "linear") and "kernel" not in known):
        raise ValueError(f"{name} has no parameter {[*unknown, 'kernel'][0]!r}. It has {', '.join(known)}.")
    model.set_params(**{key: value for key, value in defaults.items() if key in known}).set_params(**given)
    if "gamma" in recipe.axes and not _has_gamma(model):
        raise ValueError(f"--gamma is given, but the kernel {kernel} has none.")
    return model


def _has_gamma(model: Any) -> bool:
    return hasattr(model, "kernel") and "gamma" in model._given_kernel().get_params(deep=False)


def deal(y: Any, is_classes: bool, random: np.random.Generator) -> Floats:
    """Give each row a place in [0, 1), so that any stretch of places is a fair sample of each class."""
    places = np.empty(len(y))
    for rows in [np.flatnonzero(y == label) for label in np.unique(y)] if is_classes else [np.arange(len(y))]:
        places[random.permutation(rows)] = np.arange(len(rows)) / len(rows)
    return places


def tune(base: Any, sample: Sample, recipe: Recipe, task: str) -> tuple[Any, dict[str, Any] | None]:
    """Return the estimator with its best parameters, unfitted, and an account of the search if there was one."""
    random, is_classes = np.random.default_rng(recipe.seed), task == "classification"
    if len(sample.y) > recipe.search_rows:
        # Two rows of every class stay, however rare it is.
        places = deal(sample.y, is_classes, random)
        sizes = np.unique(sample.y, return_inverse=True, return_counts=True)
        kept = (places < recipe.search_rows / len(places)) | (is_classes & (places * sizes[2][sizes[1]] < 1.5))
        sample = sample.take(np.flatnonzero(kept))
    axes = {
        name: [value] for name, value in recipe.params.items() if name in ("C", "gamma", "epsilon", "nu", "alpha")
    } | recipe.axes
    splits = _folds(sample, recipe.folds, is_classes, random)
    if not (recipe.search and splits) or task == "novelty":
        if many := [name for name, values in axes.items() if len(values) > 1]:
            raise ValueError(f"There is no search here, so {many[0]} takes one value.")
        guesses = {
            name: values[len(values) // 2]
            for name, values in _automatic_axes(base, sample, is_classes).items()
            if name != "nu"
        }
        return with_candidate(base, guesses | {name: values[0] for name, values in axes.items()}), None
    if isinstance(base, mercer.SVC | mercer.SVR) and not any(isinstance(values[0], str) for values in axes.values()):
        cells, scores = _by_paths(base, sample, axes, splits, recipe)
    else:
        cells, scores = _by_cells(base, sample, _automatic_axes(base, sample, is_classes) | axes, splits, recipe)
    best = int(np.nanargmax(scores))
    account = {"rows": len(sample.y), "folds": len(splits), "best": cells[best], "score": scores[best]}
    return with_candidate(base, cells[best]), account | {
        "cells": [cell | {"score": score} for cell, score in zip(cells, scores, strict=True) if not np.isnan(score)]
    }


def _folds(sample: Sample, count: int, is_classes: bool, random: np.random.Generator) -> list[tuple[Index, Index]]:
    """Return the folds, which are none if there are too few rows."""
    count = min(count, len(sample.y) // 2)
    order = random.permutation(len(sample.y))
    order = order[np.argsort(sample.y[order], kind="stable")] if is_classes else order
    splits = [(np.sort(np.delete(order, slice(k, None, count))), np.sort(order[k::count])) for k in range(count)]
    return splits if count > 1 and all(len(np.unique(sample.y[train])) > is_classes for train, _ in splits) else []


def _automatic_axes(base: Any, sample: Sample, is_classes: bool) -> dict[str, list[float]]:
    spread, steps = 1.0 if is_classes else float(np.std(sample.y)) or 1.0, 4.0 ** np.arange(-2, 3)
    axes = {
        "C": steps * spread / sample.weight.mean() / (1 if hasattr(base, "kernel") else 16),
        "alpha": steps / 4 * sample.weight.mean(),
        "nu": np.array([0.03, 0.1, 0.25, 0.5] if is_classes else [0.5]),
        "epsilon": np.array([spread / 10]),
    }
    axes = {name: values for name, values in axes.items() if name in base.get_params()}
    if _has_gamma(base):
        axes["gamma"] = steps[:4] * typical_gamma(sample.X, sample.weight)
    return {name: values.tolist() for name, values in axes.items()}


def _by_paths(
    base: Any, sample: Sample, axes: dict[str, list[float]], splits: Any, recipe: Recipe
) -> tuple[list[dict[str, float]], list[float]]:
    kind: Any = mercer.SVCCV if isinstance(base, mercer.SVC) else mercer.SVRCV
    automatic = _automatic_axes(base, sample, kind is mercer.SVCCV)
    given = {
        name: automatic[name]
        for name in automatic
        if name == "epsilon" or (name == "gamma" and not isinstance(base.kernel, str))
    } | axes
    shared = {name: value for name, value in base.get_params(deep=False).items() if name in kind._get_param_names()}
    options = {"cv": splits, "max_time": recipe.max_time, "verbose": recipe.verbose}
    search = kind(**shared | options | {f"{name}s": values for name, values in given.items()})
    search._refits = False
    results = sample.fit(search).cv_results_
    return results["params"], results["mean_test_score"].tolist()


def _by_cells(
    base: Any, sample: Sample, axes: dict[str, list[float]], splits: Any, recipe: Recipe
) -> tuple[list[dict[str, float]], list[float]]:
    cells: list[dict[str, float]] = []
    scores: list[float] = []
    began, error = time.monotonic(), None
    for cell in ParameterGrid(axes):
        if recipe.max_time and time.monotonic() - began > recipe.max_time and not np.isnan(scores).all():
            warn(f"The search stopped at --max-time, after {len(cells)} cells. It keeps the best of those.")
            break
        try:
            fits = [
                (sample.take(train).fit(clone(with_candidate(base, cell))), sample.take(test)) for train, test in splits
            ]
            scores.append(float(np.mean([model.score(test.X, test.y, test.weight) for model, test in fits])))
        except ValueError as failure:  # such as a nu that the classes do not allow
            scores.append(np.nan)
            error = failure
        cells.append(cell)
    if np.isnan(scores).all():
        raise error or ValueError("No parameters could be scored.")
    return cells, scores
