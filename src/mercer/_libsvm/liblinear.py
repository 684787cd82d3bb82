"""LIBLINEAR's model files: a line of weights for each feature, and a last one for the constant feature."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from mercer._estimators.linear.svc import LinearSVC
from mercer._estimators.linear.svr import LinearSVR
from mercer._estimators.svm.novelty import OneClassSVM
from mercer._files.streams import FileFormatError
from mercer._libsvm.header import ModelText, format_header, integer_labels
from mercer._libsvm.libsvm import assemble
from mercer._points.validation import to_dense, widened
from mercer.kernels import Linear
from mercer.rkhs import Function

#: The estimator that scores as each solver's models do. The first solver that fits an estimator is written.
_SOLVERS: dict[str, tuple[Any, dict[str, Any]]] = {
    "MCSVM_CS": (LinearSVC, {"multi_class": "crammer_singer"}),
    "L1R_L2LOSS_SVC": (LinearSVC, {"penalty": "l1"}),
    "L2R_L1LOSS_SVC_DUAL": (LinearSVC, {"loss": "hinge"}),
    "L2R_L2LOSS_SVC_DUAL": (LinearSVC, {}),
    "L2R_L2LOSS_SVC": (LinearSVC, {}),
    "L2R_LR": (LinearSVC, {}),
    "L1R_LR": (LinearSVC, {"penalty": "l1"}),
    "L2R_LR_DUAL": (LinearSVC, {}),
    "L2R_L2LOSS_SVR": (LinearSVR, {"loss": "squared_epsilon_insensitive"}),
    "L2R_L2LOSS_SVR_DUAL": (LinearSVR, {"loss": "squared_epsilon_insensitive"}),
    "L2R_L1LOSS_SVR_DUAL": (LinearSVR, {}),
    "ONECLASS_SVM": (OneClassSVM, {"kernel": "linear"}),
}
_MOST_ADDED_WEIGHTS = 2**27


def read_liblinear(text: ModelText, n_features: int | None) -> Any:
    """Return an estimator with the scores and the predictions of a LIBLINEAR model."""
    text.allow(["solver_type", "nr_class", "label", "nr_feature", "bias", "rho"])
    solver = text.word("solver_type", _SOLVERS)
    kind, params = _SOLVERS[solver]
    n_classes, width, bias = text.n_classes(), int(text.integers("nr_feature", 1, 1)[0]), text.reals("bias", 1)[0]
    n_outputs = 1 if kind is not LinearSVC or (n_classes == 2 and solver != "MCSVM_CS") else n_classes
    if len(text.body.indices):
        raise FileFormatError(f"{text.name}, line {text.body.line_of(0)}: weights have no indices.")
    weights = text.table(width + int(bias >= 0), n_outputs, "nr_feature").T
    with np.errstate(over="ignore"):
        coef, intercept = weights[:, :width], weights[:, width:].sum(axis=1) * bias
    if n_features is not None and not width <= n_features <= width + _MOST_ADDED_WEIGHTS:
        raise text.fault("nr_feature", f"is {width}, but n_features is {n_features}")
    model, coef = kind(**params), widened(sp.csr_array(coef), n_features or 0)
    if kind is OneClassSVM:
        return assemble(model, Function(Linear(), coef, np.ones(1)), -text.reals("rho", 1), coef.shape[1])
    model.fit_intercept, model.n_features_in_, model.n_iter_ = bool(bias >= 0), coef.shape[1], 0
    model.coef_, model.intercept_ = coef.toarray(), intercept
    if kind is LinearSVR:
        model.coef_ = model.coef_[0]
        return model
    labels = text.labels()
    if n_classes == 1:
        raise text.fault("nr_class", "is 1, which leaves nothing to tell apart")
    order = model._precedence = np.argsort(np.argsort(labels))
    model.classes_, model._has_weight, model._libsvm_extras = (
        np.sort(labels),
        np.ones(n_classes, bool),
        {"solver_type": solver},
    )
    if n_classes == 2:  # only the first score counts, even where there are two, and it is for the first label
        sign = 1.0 if order[0] else -1.0
        model.coef_, model.intercept_ = sign * model.coef_[:1], sign * intercept[:1]
    else:
        model.coef_, model.intercept_ = model.coef_[np.argsort(labels)], intercept[np.argsort(labels)]
    return model


def write_liblinear(model: Any, stream: Any) -> None:
    """Write a fitted linear model."""
    coef = np.atleast_2d(to_dense(model.coef_))
    weights, labels = np.column_stack([coef, np.broadcast_to(model.intercept_, len(coef))]), None
    kind = LinearSVR if isinstance(model, LinearSVR) else LinearSVC
    solver = vars(model).get("_libsvm_extras", {}).get("solver_type") or next(
        name
        for name, (each, params) in _SOLVERS.items()
        if each is kind and all(getattr(model, key, None) == value for key, value in params.items())
    )
    if kind is LinearSVC:
        order, has_weight = model._precedence, vars(model).get("_has_weight", vars(model).get("_seen"))
        if order is None:  # the order in which ties go as ours do
            order = np.array([1, 0]) if len(coef) == 1 else np.flatnonzero(has_weight | ~has_weight.any())
        labels = integer_labels(model.classes_)[order]
        if len(order) == 2:
            weights = weights * (1 if order[0] else -1) if len(coef) == 1 else weights[order[:1]] - weights[order[1:]]
            weights = np.vstack([weights, -weights]) if solver == "MCSVM_CS" else weights
        else:
            weights = weights[order]
    header = {"solver_type": solver, "nr_class": 2 if labels is None else len(labels), "label": labels}
    stream.write(format_header(header | {"nr_feature": coef.shape[1], "bias": 1 if model.fit_intercept else -1}, "w"))
    for row in (weights if model.fit_intercept else weights[:, :-1]).T.tolist():
        stream.write("".join(f"{each + 0:.17g} " for each in row).encode() + b"\n")
