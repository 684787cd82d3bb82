"""`mercer svm-predict`, for the models of LIBSVM and of LIBLINEAR."""

from collections.abc import Iterator

import click
import numpy as np

from mercer._cli import terminal
from mercer._cli.libsvm.data import kernel_rows, lots_of, regression_scores
from mercer._cli.libsvm.flags import Flags, UsageError
from mercer._cli.libsvm.probabilities import class_probabilities, file_order
from mercer._files.output import written
from mercer._files.scanner import Lines
from mercer._files.streams import opened
from mercer._files.svmlight import columns_of
from mercer._libsvm.model import LiblinearModel, LibsvmMetadata, LibsvmModel
from mercer._libsvm.text import read_model
from mercer._runtime.threads import thread_limit
from mercer._runtime.types import Array, Floats, Matrix
from mercer._training.model import ClassifierModel, KernelModel, LinearClassifierModel, LinearModel, OneClassModel

_CLASSIFIERS = ClassifierModel, LinearClassifierModel
#: The most scores or probabilities that are held at once, whatever the number of classes.
_OUTPUT_CELLS = 2**18


def _has_probabilities(given: LibsvmModel | LiblinearModel) -> bool:
    if isinstance(given, LiblinearModel):
        return "_LR" in given.solver_type
    return bool(len(given.model.prob_a) if isinstance(given.model, ClassifierModel) else given.metadata.extras)


def _batches(
    given: LibsvmModel | LiblinearModel, lines: Lines, path: str, with_chances: bool
) -> Iterator[tuple[Array, Floats]]:
    """Yield some rows' predictions, and their probabilities if those are wanted and the model has them."""
    if isinstance(given, LibsvmModel) and not given.model.kernel._has_points:
        X = kernel_rows(lines, given.n_features, path)
    else:
        X = columns_of(lines, path, bool(given.metadata.is_zero_based), None, may_be_dense=True)[0]
    model, X = given.with_rows(X)
    step = _OUTPUT_CELLS // (len(model.classes) if isinstance(model, _CLASSIFIERS) else 1) + 1
    for start in range(0, X.shape[0], step):
        yield _predict(model, given.metadata, X[start : start + step], with_chances)


def _predict(
    model: KernelModel | LinearModel, metadata: LibsvmMetadata, X: Matrix, with_chances: bool
) -> tuple[Array, Floats]:
    if with_chances and isinstance(model, _CLASSIFIERS):
        return class_probabilities(model, X)
    if with_chances and isinstance(model, OneClassModel):
        marks = (metadata.extras or {})["prob_density_marks"]
        normal = np.clip(np.searchsorted(marks, model.outputs(X), "right") / 10, 0.001, 0.999)
        return model.predict(X), np.c_[normal, 1 - normal]
    return model.predict(X), np.empty((X.shape[0], 0))


def run(flags: Flags, data: str, model_path: str, output: str) -> None:
    """Write a prediction for each row, and print the score."""
    terminal.check_output(output, data, model_path)
    with opened(model_path) as source:
        given = read_model(source, None, zero_based=True, may_be_dense=True)
    model, extras, is_libsvm = given.model, given.metadata.extras or {}, bool(given.metadata.is_zero_based)
    if flags["b"] and not _has_probabilities(given):
        raise UsageError("the model has no probabilities: train it with -b 1")
    notices = []
    if flags["b"] and "probA" in extras:
        notices += [
            "Each prediction is off by a Laplace-distributed error z,",
            f"of density e^(-|z|/sigma)/(2sigma), with sigma={extras['probA'][0]:g}",
        ]
    elif not flags["b"] and _has_probabilities(given) and is_libsvm:
        notices += ["The model has probabilities, which -b 1 would write."]
    truths, predictions = [], []
    with written(output) as stream, thread_limit():
        if flags["b"] and isinstance(model, _CLASSIFIERS):
            stream.write(f"labels {' '.join(map(str, model.classes[file_order(model)]))}\n".encode())
        elif flags["b"] and isinstance(model, OneClassModel):
            stream.write(b"label normal outlier\n")
        for lines in lots_of(data):
            for predicted, chances in _batches(given, lines, data, bool(flags["b"])):
                rows = zip(predicted.tolist(), chances.tolist(), strict=True)
                texts = (" ".join([f"{value:.17g}", *(f"{each:g}" for each in row)]) + "\n" for value, row in rows)
                stream.write("".join(texts).encode())
                predictions.append(predicted)
            truths.append(lines.bare)
    y, predicted = np.concatenate(truths), np.concatenate(predictions)
    if isinstance(model, (*_CLASSIFIERS, OneClassModel)):
        right = int((y == predicted).sum())
        notices.append(f"Accuracy = {100 * right / len(y):g}% ({right}/{len(y)})" + " (classification)" * is_libsvm)
    else:
        error, correlation = regression_scores(y, predicted)
        notices += [
            f"Mean squared error = {error:g} (regression)",
            f"Squared correlation coefficient = {correlation:g} (regression)",
        ]
    if not flags["q"]:
        click.echo("\n".join(notices), err=output == "-")
