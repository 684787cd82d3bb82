"""`mercer svm-predict`, for the models of LIBSVM and of LIBLINEAR."""

from typing import Any

import click
import numpy as np
from scipy.special import expit

from mercer._cli import terminal
from mercer._cli.libsvm.data import file_order, kernel_rows, lots_of, regression_scores
from mercer._cli.libsvm.flags import UsageError
from mercer._exchange.libsvm import load_libsvm_model
from mercer._files.scanner import Lines
from mercer._files.streams import written
from mercer._files.svmlight import columns_of
from mercer._runtime.types import Floats, Matrix


def _extras(model: Any) -> dict[str, Any]:
    return vars(model).get("_libsvm_extras", {})


def _has_probabilities(model: Any) -> bool:
    return bool(
        getattr(model, "probability", False)
        or _extras(model).keys() - {"solver_type"}
        or "_LR" in _extras(model).get("solver_type", "")
    )


def class_probabilities(model: Any, X: Matrix) -> tuple[Any, Floats]:
    """Return each row's likeliest class, and the probabilities in the file's order of classes."""
    order = file_order(model)
    if not hasattr(model, "probA_"):  # logistic regression
        chances = expit(model.decision_function(X))
        chances = np.c_[1 - chances, chances] if chances.ndim == 1 else chances / chances.sum(axis=1, keepdims=True)
        return model.predict(X), chances[:, order]
    if len(order) < 3:
        chances = model.predict_proba(X)
    else:
        pairwise = np.clip(expit(-model.probB_ - model.probA_ * model._map(X)), 1e-7, 1 - 1e-7)
        wins, (first, second) = np.zeros((X.shape[0], len(order), len(order))), np.triu_indices(len(order), 1)
        wins[:, first, second], wins[:, second, first] = pairwise, 1 - pairwise
        chances = _couple_roughly(wins[:, order][:, :, order])[:, np.argsort(order)]
    return model.classes_[order][chances[:, order].argmax(axis=1)], chances[:, order]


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


def _features(model: Any, lines: Lines, path: str) -> Matrix:
    if getattr(model, "kernel", None) == "precomputed":
        return kernel_rows(lines, model.n_features_in_, path)
    return columns_of(lines, path, model._is_zero_based, None)[0]


def run(flags: dict[str, Any], data: str, model_path: str, output: str) -> None:
    """Write a prediction for each row, and print the score."""
    terminal.check_output(output, data, model_path)
    model = load_libsvm_model(model_path, zero_based=True)
    classifies, is_one_class, extras = hasattr(model, "classes_"), hasattr(model, "offset_"), _extras(model)
    if flags["b"] and not _has_probabilities(model):
        raise UsageError("the model has no probabilities: train it with -b 1")
    notices = []
    if flags["b"] and "probA" in extras:
        notices += [
            "Each prediction is off by a Laplace-distributed error z,",
            f"of density e^(-|z|/sigma)/(2sigma), with sigma={extras['probA'][0]:g}",
        ]
    elif not flags["b"] and _has_probabilities(model) and model._is_zero_based:
        notices += ["The model has probabilities, which -b 1 would write."]
    truths, predictions = [], []
    with written(output) as stream:
        if flags["b"] and (classifies or is_one_class):
            labels = " ".join(map(str, model.classes_[file_order(model)])) if classifies else ""
            stream.write(f"labels {labels}\n".encode() if classifies else b"label normal outlier\n")
        for lines in lots_of(data):
            X, chances = _features(model, lines, data), np.empty((len(lines.bare), 0))
            predicted, chances = (
                class_probabilities(model, X) if flags["b"] and classifies else (model.predict(X), chances)
            )
            if flags["b"] and is_one_class:
                normal = np.clip(
                    np.searchsorted(extras["prob_density_marks"], model.decision_function(X), "right") / 10,
                    0.001,
                    0.999,
                )
                chances = np.c_[normal, 1 - normal]
            rows = zip(predicted.tolist(), chances.tolist(), strict=True)
            stream.write(
                "".join(
                    " ".join([f"{value:.17g}", *(f"{each:g}" for each in row)]) + "\n" for value, row in rows
                ).encode()
            )
            truths.append(lines.bare)
            predictions.append(predicted)
    y, predicted = np.concatenate(truths), np.concatenate(predictions)
    if classifies or is_one_class:
        right = int((y == predicted).sum())
        notices.append(
            f"Accuracy = {100 * right / len(y):g}% ({right}/{len(y)})" + " (classification)" * model._is_zero_based
        )
    else:
        error, correlation = regression_scores(y, predicted)
        notices += [
            f"Mean squared error = {error:g} (regression)",
            f"Squared correlation coefficient = {correlation:g} (regression)",
        ]
    if not flags["q"]:
        click.echo("\n".join(notices), err=output == "-")
