"""What the records of several estimators check or carry alike."""

import numpy as np

from mercer._exchange.records.record import Fields, need
from mercer._libsvm.model import LibsvmMetadata
from mercer.kernels import Kernel
from mercer.rkhs import Function

#: The optional keys of an estimator that came from a file of LIBSVM's or LIBLINEAR's.
LIBSVM = "any_width is_zero_based precedence libsvm_extras"
#: The optional keys that describe the training rows' columns.
FEATURES = "n_features_in_ feature_names_in_"


def write_libsvm(metadata: LibsvmMetadata | None) -> Fields:
    """Return those of the keys `LIBSVM` that a model's file has told."""
    if metadata is None:
        return {}
    fields = {
        "any_width": metadata.any_width,
        "is_zero_based": metadata.is_zero_based,
        "precedence": metadata.tie_order,
        "libsvm_extras": metadata.extras,
    }
    return {key: value for key, value in fields.items() if value is not None}


def read_libsvm(state: Fields) -> LibsvmMetadata | None:
    """Take them back."""
    if state.keys().isdisjoint(LIBSVM.split()):
        return None
    return LibsvmMetadata(
        state.get("any_width", False), state.get("is_zero_based"), state.get("precedence"), state.get("libsvm_extras")
    )


def check_classes(state: Fields) -> None:
    """Check the labels, and their order in LIBSVM's file."""
    classes, order = state["classes_"], state.get("precedence")
    need(classes.ndim == 1 and len(classes), "classes_")
    need(order is None or isinstance(order, np.ndarray), "the order of classes")
    need(order is None or np.array_equal(np.sort(order), np.arange(len(classes))), "the order of classes")


def check_kernel(state: Fields) -> None:
    """Check that `kernel_` is one of ours."""
    need(isinstance(state["kernel_"], Kernel), "kernel_")


def check_function(state: Fields) -> None:
    """Check that there is an intercept for each output."""
    need(isinstance(state["function_"], Function), "function_")
    need(isinstance(state["intercept_"], np.ndarray | np.number | float), "intercept_")
    need(np.size(state["intercept_"]) == len(state["function_"]._sums), "intercept_")
