"""LIBSVM's model files. They order classes by first appearance, and a pair's score is for its earlier class."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from mercer._estimators.svm.novelty import OneClassSVM
from mercer._estimators.svm.nu_svc import NuSVC
from mercer._estimators.svm.svc import SVC
from mercer._estimators.svm.svr import SVR, NuSVR
from mercer._files.streams import FileFormatError
from mercer._files.svmlight import columns_of, format_rows
from mercer._libsvm.header import ModelText, format_header, integer_labels
from mercer._runtime.types import Floats, Index, Matrix
from mercer._training.multiclass import OneVsOne, OneVsRest, scheme_for
from mercer.kernels import RBF, Linear, Polynomial, Sigmoid
from mercer.kernels._external import Precomputed, as_kernel
from mercer.rkhs import Function

TYPES: dict[str, Any] = {"c_svc": SVC, "nu_svc": NuSVC, "one_class": OneClassSVM, "epsilon_svr": SVR, "nu_svr": NuSVR}
#: Each kernel's class, our name for it, and its parameters.
KERNELS = {
    "linear": (Linear, "linear", ()),
    "polynomial": (Polynomial, "poly", ("degree", "gamma", "coef0")),
    "rbf": (RBF, "rbf", ("gamma",)),
    "sigmoid": (Sigmoid, "sigmoid", ("gamma", "coef0")),
    "precomputed": (Precomputed, "precomputed", ()),
}
_KEYS = "svm_type kernel_type degree gamma coef0 nr_class total_sv rho label probA probB prob_density_marks nr_sv"


def assemble(model: Any, function: Function, intercept: Floats, n_features: int) -> Any:
    """Give an unfitted kernel machine all that a file can say of it."""
    count = function.coef.shape[0]
    model.kernel_, model.function_, model.intercept_ = function.kernel, function, intercept
    model.support_ = (function.centers if function.centers.ndim == 1 else np.arange(count)).astype(np.int32)
    model.n_support_, model.n_features_in_ = np.array([count], np.int32), n_features
    model.n_iter_, model.fit_status_ = 0, 0
    if isinstance(model, OneClassSVM):
        model.offset_ = -intercept
    return model


def constant_classifier(model: Any, label: Any, n_features: int) -> Any:
    """Make an unfitted classifier always predict one label, as LIBSVM does after training on one class."""
    kernel = as_kernel(model.kernel, model.degree, model.gamma, model.coef0)
    centers = np.empty(0, np.intp) if isinstance(kernel, Precomputed) else sp.csr_array((0, n_features))
    assemble(model, Function(kernel, centers, np.empty((0, 1))), np.zeros(1), n_features)
    model.classes_, model.class_weight_, model._scheme = np.array([label]), np.ones(1), OneVsRest(np.ones(1, bool))
    model.probA_ = model.probB_ = np.zeros(int(model.probability))
    return model


def _pair_number(a: Index, b: Index, n_classes: int) -> Index:
    low, high = np.minimum(a, b), np.maximum(a, b)
    return low * (2 * n_classes - low - 3) // 2 + high - 1


def _pairs(order: Index, n_classes: int) -> tuple[Index, Floats]:
    """For each pair of the classes in this order, return its place among the sorted pairs, and its sign there."""
    first, second = (order[side] for side in np.triu_indices(len(order), 1))
    return _pair_number(first, second, n_classes), np.where(first < second, 1.0, -1.0)


def read_libsvm(text: ModelText, n_features: int | None, zero_based: bool | str) -> Any:
    """Return the estimator that a LIBSVM model describes."""
    text.allow(_KEYS.split())
    kind = TYPES[text.word("svm_type", TYPES)]
    _, name, needed = KERNELS[text.word("kernel_type", KERNELS)]
    params = {key: (text.integers if key == "degree" else text.reals)(key, 1)[0].item() for key in needed}
    if params.get("gamma", 0) < 0:
        raise text.fault("gamma", "is negative")
    model, count = kind(kernel=name, **params), int(text.integers("total_sv", 1)[0])
    n_classes = text.n_classes() if kind in (SVC, NuSVC) else int(text.integers("nr_class", 1, 2, 2)[0])
    rho = text.reals("rho", n_classes * (n_classes - 1) // 2, may_be_infinite=True)
    coef = text.table(count, n_classes - 1, "total_sv")
    centers, base = (
        (_serial_numbers(text), 0)
        if name == "precomputed"
        else columns_of(text.body, text.name, zero_based, n_features)
    )
    model._is_zero_based = not base
    width = centers.shape[1] if centers.ndim == 2 else max(int(centers.max(initial=0)) + 1, n_features or 0)
    kernel = as_kernel(name, model.degree, params.get("gamma", 1.0), model.coef0)
    if kind not in (SVC, NuSVC):
        extra, size = ("prob_density_marks", 10) if kind is OneClassSVM else ("probA", 1)
        model._libsvm_extras = {extra: text.reals(extra, size)} if extra in text else {}
        return assemble(model, Function(kernel, centers, coef[:, 0]), -rho, width)
    labels, counts = text.labels(), text.integers("nr_sv", n_classes)
    if counts.sum() != count:
        raise text.fault("nr_sv", f"sums to {counts.sum()}, but total_sv is {count}")
    model.probability = "probA" in text or "probB" in text
    if n_classes == 1:
        return constant_classifier(model, labels[0], width)
    order = np.argsort(np.argsort(labels))  # of the sorted classes
    (places, sign), owner = _pairs(order, n_classes), np.repeat(np.arange(n_classes), counts)
    turn = -1.0 if n_classes == 2 else 1.0  # a two-class score is for the later class
    rows, columns = coef.nonzero()
    pair = _pair_number(owner[rows], columns + (columns >= owner[rows]), n_classes)
    table = sp.csr_array((turn * sign[pair] * coef[rows, columns], (rows, places[pair])), (count, len(rho)))
    by_class, back = np.argsort(order[owner], kind="stable"), np.argsort(places)
    function = Function(
        kernel, centers[by_class], table[by_class].toarray().ravel() if n_classes == 2 else table[by_class]
    )
    assemble(model, function, (-turn * sign * rho)[back], width)
    model.classes_, model.class_weight_, model._precedence = np.sort(labels), np.ones(n_classes), order
    model.n_support_, model._scheme = (
        counts[np.argsort(labels)].astype(np.int32),
        scheme_for("ovo", np.ones(n_classes, bool)),
    )
    model.probA_ = text.reals("probA", len(rho))[back] if model.probability else np.empty(0)
    model.probB_ = (sign * text.reals("probB", len(rho)))[back] if model.probability else np.empty(0)
    return model


def _serial_numbers(text: ModelText) -> Index:
    body = text.body
    if (wrong := body.n_pairs != 1).any() or (
        wrong := (body.indices != 0) | (body.values % 1 != 0) | (body.values < 1) | (body.values >= 2**31)
    ).any():
        raise FileFormatError(f"{text.name}, line {body.numbers[wrong][0]}: a precomputed kernel needs 0:<row number>.")
    return body.values.astype(np.intp) - 1


def in_file_order(model: Any) -> tuple[Index, Index, Matrix, Floats, Index]:
    """Return a classifier's classes and centres in a file's order, and each pair's coefficients, rho and output."""
    n_classes = len(model.classes_)
    order = np.arange(n_classes) if model._precedence is None else model._precedence
    order = order[model._scheme.has_weight[order]]
    places, sign = _pairs(order, n_classes)
    sign *= -1 if n_classes == 2 else 1
    starts = np.append(0, model.n_support_.cumsum())
    rows = np.concatenate([np.arange(starts[c], starts[c + 1]) for c in order])
    return (
        order,
        rows,
        model.function_._table[rows][:, places].multiply(sign).tocsr(),
        -sign * model.intercept_[places],
        places,
    )


def write_libsvm(model: Any, stream: Any, base: int) -> None:
    """Write a fitted kernel machine, whose column 0 gets the index `base`."""
    kernel, function = model.kernel_, model.function_
    name = next((name for name, (kind, _, _) in KERNELS.items() if type(kernel) is kind), None)
    if name is None or np.ndim(getattr(kernel, "gamma", 0)) or np.ndim(getattr(kernel, "sigma", 0)):
        raise ValueError(f"LIBSVM has only the kernels {', '.join(KERNELS)}, not {kernel!r}. Use mercer.save.")
    params = {key: getattr(kernel, key) for key in KERNELS[name][2]}
    if name == "rbf" and kernel.sigma is not None:
        params["gamma"] = 1 / (2 * kernel.sigma**2)
    header: dict[str, Any] = {
        "svm_type": next(key for key, kind in TYPES.items() if isinstance(model, kind)),
        "kernel_type": name,
    } | params
    rows = np.arange(function.coef.shape[0])
    if not hasattr(model, "classes_"):
        coef = function.coef[:, None]
        header |= {"nr_class": 2, "total_sv": len(rows), "rho": -model.intercept_} | vars(model).get(
            "_libsvm_extras", {}
        )
    else:
        if len(model.classes_) > 2 and not (isinstance(model._scheme, OneVsOne) and sp.issparse(function.coef)):
            raise ValueError("LIBSVM has only one-vs-one models that are not compressed. Use mercer.save.")
        order, rows, table, rho, _ = in_file_order(model)
        header |= {
            "nr_class": len(order),
            "total_sv": len(rows),
            "rho": rho,
            "label": integer_labels(model.classes_)[order],
        }
        if len(model.probA_):
            places, sign = _pairs(order, len(model.classes_))
            header |= {"probA": model.probA_[places], "probB": sign * model.probB_[places]}
        header["nr_sv"] = model.n_support_[order]
        coef = OneVsOne(np.ones(len(order), bool)).dual_coef(table, header["nr_sv"]).T
    if name == "precomputed":
        vectors, base = sp.csr_array(function.centers[rows, None] + 1.0), 0
    else:
        vectors = sp.csr_array(function.centers[rows], dtype=np.float64)
    if int(vectors.indices.max(initial=0)) + base >= 2**31:
        raise ValueError(f"LIBSVM's indices end at {2**31 - 1}, but the model has {vectors.shape[1]} features.")
    stream.write(format_header(header, "SV"))
    for line in format_rows(
        (" ".join(f"{each + 0:.17g}" for each in row) for row in coef.tolist()), vectors, base, " \n"
    ):
        stream.write(line)
