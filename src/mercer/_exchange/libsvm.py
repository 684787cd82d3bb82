"""Open and write the model files of LIBSVM and LIBLINEAR."""

from typing import Any

from mercer._estimators.linear.machine import LinearMachine
from mercer._estimators.linear.online import OnlineSVC
from mercer._files.streams import Source, opened, written
from mercer._files.svmlight import BASE
from mercer._libsvm.header import ModelText
from mercer._libsvm.liblinear import read_liblinear, write_liblinear
from mercer._libsvm.libsvm import TYPES, read_libsvm, write_libsvm
from mercer._runtime import parameters as p


def load_libsvm_model(f: Any, *, n_features: int | None = None, zero_based: bool | str = "auto") -> Any:
    """Open a model of LIBSVM or LIBLINEAR as a fitted estimator that predicts as they do.

    Parameters
    ----------
    f : path or file object
    n_features : int, optional
        LIBSVM does not store it. Without it the model, like LIBSVM's, takes rows with further
        features, and sparse rows with fewer.
    zero_based : bool or "auto", default="auto"
        Whether column 0 of the rows to predict is index 0. "auto" takes it to be index 1 unless a
        support vector has an index 0. LIBLINEAR's models are always one-based.

    Returns
    -------
    SVC, NuSVC, OneClassSVM, SVR, NuSVR, LinearSVC or LinearSVR
        Parameters that the file does not hold, such as C, keep their defaults.
    """
    BASE.check("load_libsvm_model", "zero_based", zero_based)
    (p.integer(1) | p.NONE).check("load_libsvm_model", "n_features", n_features)
    with opened(f) as source:
        return read_text_model(source, n_features, zero_based)


def read_text_model(source: Source, n_features: int | None, zero_based: bool | str) -> Any:
    """Read a model of either library."""
    text = ModelText(source)
    model = read_libsvm(text, n_features, zero_based) if "svm_type" in text else read_liblinear(text, n_features)
    model._any_width = n_features is None
    return model


def dump_libsvm_model(model: Any, f: Any, *, zero_based: bool = False) -> None:
    """Write a fitted model for LIBSVM, or a linear one for LIBLINEAR.

    Parameters
    ----------
    model : estimator
        `SVC`, `NuSVC`, `OneClassSVM`, `SVR` or `NuSVR` with one of LIBSVM's kernels, a search for
        one, `LinearSVC`, `LinearSVR` or a linear `OnlineSVC`. Labels must be integers.
    f : path or file object
        A path is written atomically.
    zero_based : bool, default=False
        Whether column 0 becomes index 0, which LIBLINEAR does not allow.
    """
    p.BOOLEAN.check("dump_libsvm_model", "zero_based", zero_based)
    model = getattr(model, "best_estimator_", model)
    if hasattr(model, "_check_fitted"):
        model._check_fitted()
    is_linear = isinstance(model, LinearMachine) or (isinstance(model, OnlineSVC) and hasattr(model, "coef_"))
    if not (is_linear or isinstance(model, tuple(TYPES.values()))):
        raise ValueError(f"Neither LIBSVM nor LIBLINEAR has a model like this {type(model).__name__}. Use mercer.save.")
    if is_linear and zero_based:
        raise ValueError("LIBLINEAR's models are always one-based.")
    with written(f) as stream:
        if is_linear:
            write_liblinear(model, stream)
        else:
            write_libsvm(model, stream, int(not zero_based))
