"""LIBLINEAR's model files: a line of weights for each feature, and a last one for the constant feature."""

from typing import IO

import numpy as np

from mercer._files.streams import FileFormatError
from mercer._libsvm.header import ModelText, format_header, integer_labels
from mercer._libsvm.libsvm import bare_model
from mercer._libsvm.model import LiblinearModel, LibsvmMetadata, LibsvmModel
from mercer._points.validation import to_dense, widened
from mercer._runtime.deferred import sp
from mercer._training.model import LinearClassifierModel, LinearModel, OneClassModel
from mercer.kernels import Linear
from mercer.rkhs import Function

_CLASSIFIERS = (
    "MCSVM_CS",
    "L1R_L2LOSS_SVC",
    "L2R_L1LOSS_SVC_DUAL",
    "L2R_L2LOSS_SVC_DUAL",
    "L2R_L2LOSS_SVC",
    "L2R_LR",
    "L1R_LR",
    "L2R_LR_DUAL",
)
_SOLVERS = (*_CLASSIFIERS, "L2R_L2LOSS_SVR", "L2R_L2LOSS_SVR_DUAL", "L2R_L1LOSS_SVR_DUAL", "ONECLASS_SVM")
_MOST_ADDED_WEIGHTS = 2**27


def read_liblinear(text: ModelText, n_features: int | None) -> LiblinearModel | LibsvmModel:
    """Return a model with the scores and the predictions of a LIBLINEAR file. A one-class model has a kernel."""
    text.allow(["solver_type", "nr_class", "label", "nr_feature", "bias", "rho"])
    solver = text.word("solver_type", _SOLVERS)
    n_classes, width, bias = text.n_classes(), int(text.integers("nr_feature", 1, 1)[0]), text.reals("bias", 1)[0]
    n_outputs = 1 if solver not in _CLASSIFIERS or (n_classes == 2 and solver != "MCSVM_CS") else n_classes
    weights = text.table(width + int(bias >= 0), n_outputs, "nr_feature").T
    if len(text.body.indices):
        raise FileFormatError(f"{text.name}, line {text.body.line_of(0)}: weights have no indices.")
    with np.errstate(over="ignore"):
        coef, intercept = weights[:, :width], weights[:, width:].sum(axis=1) * bias
    if n_features is not None and not width <= n_features <= width + _MOST_ADDED_WEIGHTS:
        raise text.fault("nr_feature", f"is {width}, but n_features is {n_features}")
    if solver == "ONECLASS_SVM":
        wide = widened(sp.csr_array(coef), n_features or 0)
        plane = bare_model(Function(Linear(), wide, np.ones(1)), -text.reals("rho", 1))
        return LibsvmModel("one_class", OneClassModel(**vars(plane)), wide.shape[1], LibsvmMetadata())
    coef = np.pad(coef, [(0, 0), (0, (n_features or width) - width)])
    if solver not in _CLASSIFIERS:
        return LiblinearModel(solver, LinearModel(coef[0], intercept), bool(bias >= 0), LibsvmMetadata())
    labels = text.labels()
    order = np.argsort(np.argsort(labels))
    if n_classes == 2:  # only the first score counts, even where there are two, and it is for the first label
        sign = 1.0 if order[0] else -1.0
        coef, intercept = sign * coef[:1], sign * intercept[:1]
    else:
        coef, intercept = coef[np.argsort(labels)], intercept[np.argsort(labels)]
    model = LinearClassifierModel(coef, intercept, np.sort(labels), np.ones(n_classes, bool), order)
    return LiblinearModel(
        solver, model, bool(bias >= 0), LibsvmMetadata(tie_order=order, extras={"solver_type": solver})
    )


def write_liblinear(given: LiblinearModel, stream: IO[bytes]) -> None:
    """Write a linear model."""
    model, coef = given.model, np.atleast_2d(to_dense(given.model.coef))
    weights, labels = np.column_stack([coef, np.broadcast_to(model.intercept, len(coef))]), None
    if isinstance(model, LinearClassifierModel):
        if (order := model.tie_order) is None:  # the order in which ties go as ours do
            order = np.array([1, 0]) if len(coef) == 1 else np.flatnonzero(model.has_weight)
        labels = integer_labels(model.classes)[order]
        if len(order) == 2:
            weights = weights * (1 if order[0] else -1) if len(coef) == 1 else weights[order[:1]] - weights[order[1:]]
            weights = np.vstack([weights, -weights]) if given.solver_type == "MCSVM_CS" else weights
        else:
            weights = weights[order]
    classes = {"nr_class": 2 if labels is None else len(labels), "label": labels}
    features = {"nr_feature": coef.shape[1], "bias": 1 if given.fit_intercept else -1}
    stream.write(format_header({"solver_type": given.solver_type, **classes, **features}, "w"))
    for row in (weights if given.fit_intercept else weights[:, :-1]).T.tolist():
        stream.write("".join(f"{each + 0:.17g} " for each in row).encode() + b"\n")
