"""Probabilities as LIBSVM's and LIBLINEAR's programs write them."""

import numpy as np

from mercer._runtime.deferred import special
from mercer._runtime.types import Array, Floats, Index, Matrix
from mercer._training.model import ClassifierModel, LinearClassifierModel

#: Coupling holds a few matrices of classes by classes for each row. This many entries take 4 MB each.
_COUPLED_ENTRIES = 2**19


def file_order(model: ClassifierModel | LinearClassifierModel) -> Index:
    """Return a classifier's classes in the order of its file."""
    order = model.scheme.tie_order if isinstance(model, ClassifierModel) else model.tie_order
    return np.arange(len(model.classes)) if order is None else order


def class_probabilities(model: ClassifierModel | LinearClassifierModel, X: Matrix) -> tuple[Array, Floats]:
    """Return each row's likeliest class, and the probabilities in the file's order of classes."""
    order = file_order(model)
    if len(order) == 1:
        return model.predict(X), np.ones((X.shape[0], 1))
    if isinstance(model, LinearClassifierModel):  # logistic regression
        chances = special.expit(model.scores(X))
        chances = np.c_[1 - chances, chances] if chances.ndim == 1 else chances / chances.sum(axis=1, keepdims=True)
        return model.predict(X), chances[:, order]
    if len(order) < 3:
        chances = model.probabilities(X)[:, order]
    else:
        step = _COUPLED_ENTRIES // len(order) ** 2 + 1
        chances = np.vstack([_couple_roughly(_wins(model, X[at : at + step])) for at in range(0, X.shape[0], step)])
    return model.classes[order][chances.argmax(axis=1)], chances


def _wins(model: ClassifierModel, X: Matrix) -> Floats:
    """Return, for each row, the chance that each class beats each other one, in the file's order."""
    order, pairwise = file_order(model), np.clip(model.chances(model.outputs(X)), 1e-7, 1 - 1e-7)
    wins, (first, second) = np.zeros((X.shape[0], len(order), len(order))), np.triu_indices(len(order), 1)
    wins[:, first, second], wins[:, second, first] = pairwise, 1 - pairwise
    return wins[:, order][:, :, order]


def _couple_roughly(wins: Floats) -> Floats:
    """Stop the iteration of Wu, Lin and Weng (2004) where LIBSVM does, a few thousandths short of the solution."""
    count = wins.shape[1]
    system = -wins * wins.transpose(0, 2, 1)
    system[:, np.arange(count), np.arange(count)] = (wins**2).sum(axis=1)
    chances = np.full(wins.shape[:2], 1 / count)
    for _ in range(max(100, count)):
        image = np.einsum("nij,nj->ni", system, chances)
        rows = np.abs(image - (chances * image).sum(axis=1, keepdims=True)).max(axis=1) >= 0.005 / count
        if not rows.any():
            break
        some, matrices, image = chances[rows], system[rows], image[rows]
        for k in range(count):
            step = (((some * image).sum(axis=1) - image[:, k]) / matrices[:, k, k])[:, None]
            some[:, k] += step[:, 0]
            some, image = some / (1 + step), (image + step * matrices[:, k]) / (1 + step)
        chances[rows] = some
    return chances
