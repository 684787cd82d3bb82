"""What the records of several estimators check or carry alike."""

import numpy as np

from mercer._estimators.base import Estimator
from mercer._exchange.records.record import Fields, need
from mercer.kernels import Kernel
from mercer.rkhs import Function

#: The optional keys of an estimator that came from a file of LIBSVM's or LIBLINEAR's.
LIBSVM = "any_width is_zero_based precedence libsvm_extras"
#: The optional keys that describe the training rows' columns.
FEATURES = "n_features_in_ feature_names_in_"


def write_libsvm(estimator: Estimator) -> Fields:
    """Return the keys `LIBSVM` that an estimator has."""
    names = {
        "any_width": "_any_width",
        "is_zero_based": "_is_zero_based",
        "precedence": "_precedence",
        "libsvm_extras": "_libsvm_extras",
    }
    return {key: vars(estimator)[name] for key, name in names.items() if name in vars(estimator)}


def read_libsvm(estimator: Estimator, state: Fields) -> None:
    """Take them back."""
    estimator.__dict__.update({f"_{key}": state[key] for key in LIBSVM.split() if key in state})


def check_classes(state: Fields) -> None:
    """Check the labels, and their order in LIBSVM's file."""
    classes, order = state["classes_"], state.get("precedence")
    need(classes.ndim == 1 and len(classes), "classes_")
    need(order is None or np.array_equal(np.sort(order), np.arange(len(classes))), "the order of classes")


def check_kernel(state: Fields) -> None:
    """Check that `kernel_` is one of ours."""
    need(isinstance(state["kernel_"], Kernel), "kernel_")


def check_function(state: Fields) -> None:
    """Check that there is an intercept for each output."""
    need(isinstance(state["function_"], Function), "function_")
    need(np.size(state["intercept_"]) == len(state["function_"]._sums), "intercept_")
