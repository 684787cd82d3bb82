"""The classes that a model file can hold, by their names there, and the fields of each.

These names are the file format. If a class or an attribute is renamed, its name here stays.
"""

import dataclasses
import inspect
from typing import Any

import numpy as np
import sklearn.gaussian_process.kernels
import sklearn.model_selection

from mercer import kernels
from mercer._estimators.base import Estimator
from mercer._estimators.convergence import Convergence
from mercer._estimators.pairwise import additive_chi2
from mercer._exchange import fitted
from mercer._tabular import encoders
from mercer._tabular.model import TableModel
from mercer.kernels import _algebra, _external, _foreign
from mercer.rkhs import Function


def _named(prefix: str, module: Any, names: str) -> dict[str, Any]:
    return {prefix + name: getattr(module, name) for name in names.split()}


_KERNELS = (
    _named("kernel.", kernels, "ChiSquared Constant Cosine Laplacian Linear Matern Periodic Polynomial RBF")
    | _named("kernel.", kernels, "RationalQuadratic Sigmoid Spectrum White")
    | _named("kernel.", _algebra, "Normalized On Power Product Sum")
    | _named("kernel.", _foreign, "DotProduct ExpSineSquared Foreign")
    | _named("kernel.", _external, "Called Precomputed")
    | _named(
        "kernel.sklearn.",
        sklearn.gaussian_process.kernels,
        "ConstantKernel DotProduct ExpSineSquared Exponentiation Matern PairwiseKernel Product RBF "
        "RationalQuadratic Sum WhiteKernel",
    )
)
_SPLITTERS = _named(
    "splitter.",
    sklearn.model_selection,
    "GroupKFold GroupShuffleSplit KFold LeaveOneGroupOut LeaveOneOut LeavePGroupsOut LeavePOut PredefinedSplit "
    "RepeatedKFold RepeatedStratifiedKFold ShuffleSplit StratifiedGroupKFold StratifiedKFold StratifiedShuffleSplit "
    "TimeSeriesSplit",
)
_DATA = {"Convergence": Convergence, "TableModel": TableModel} | _named(
    "encoder.", encoders, "Category Number Pairs Text"
)
_CLASSES = _KERNELS | _SPLITTERS | _DATA | fitted.ESTIMATORS | {"Function": Function}
_NAMES = {kind: name for name, kind in _CLASSES.items()}


def is_model(value: Any) -> bool:
    """Return whether a value can be a file's whole content."""
    return isinstance(value, Estimator | kernels.Kernel | Function | TableModel)


def nests(name: str) -> bool:
    """Return whether a record counts towards the limit on nesting."""
    return name in _KERNELS


def describe(value: Any, path: str) -> tuple[str, dict[str, Any]]:
    """Return a value's name and fields, or say why it has none. `path` is where it is in the model."""
    if value is additive_chi2:
        return "additive_chi2", {}
    if (name := _NAMES.get(type(value))) is None:
        own = value.phi if type(value) is kernels.FeatureMap else value
        what = (
            f"the function {own.__name__}" if inspect.isroutine(own) else f"an object of the class {type(own).__name__}"
        )
        advice = (
            "Save its best_estimator_" if path.split(".")[1:2] in (["scoring"], ["cv"]) else "Use mercer's own kernels"
        )
        raise TypeError(
            f"The model cannot be saved, because {path} is {what}. A model file holds only data, so that opening it "
            f"runs no code. {advice}, or use pickle, whose files open only in the same version."
        )
    if name in fitted.ESTIMATORS:
        return name, value.get_params(deep=False) | {"fitted": fitted.state_of(value)}
    if name in _KERNELS:
        return name, value.get_params(deep=False) | ({"frame_names": value._names} if name == "kernel.On" else {})
    if name in _SPLITTERS:
        given = vars(value) | getattr(value, "cvargs", {})
        return name, {key: given[key] for key in inspect.signature(type(value)).parameters}
    if name in _DATA:
        return name, {field.name.strip("_"): getattr(value, field.name) for field in dataclasses.fields(value)}
    return name, {
        "kernel": value.kernel,
        "centers": value.centers,
        "coef": value.coef,
        "approximation_error": value.approximation_error,
        "sums": value._sums,
        "squared_norms": vars(value).get("_squared_norms") if isinstance(value.kernel, _external.Precomputed) else None,
    }


def build(name: str, fields: dict[str, Any]) -> Any:
    """Build a record from its fields."""
    if name == "additive_chi2":
        return additive_chi2
    if name not in _CLASSES:
        raise ValueError(f"there is no record of the type {name!r}")
    kind: Any = _CLASSES[name]
    if name in fitted.ESTIMATORS:
        state = fields.pop("fitted")
        return fitted.restore(kind(**fields), state)
    if name in _DATA:
        return kind(**{field.name: fields[field.name.strip("_")] for field in dataclasses.fields(kind)})
    if name == "Function":
        return _function(**fields)
    names = fields.pop("frame_names", None)
    value = kind(**fields)
    if kind is _algebra.On:
        value._names = names
    elif kind is kernels.RBF:
        value.gamma = fields["gamma"]  # which the constructor may fill in
    return value


def _function(
    kernel: Any, centers: Any, coef: Any, approximation_error: Any, sums: Any, squared_norms: Any
) -> Function:
    if np.shape(sums) != (coef.shape[1:] or (1,)):
        raise ValueError("a function's sums do not match its outputs")
    function = Function(kernel, centers, coef)
    function.approximation_error, function._sums = approximation_error, np.asarray(sums, np.float64)
    if squared_norms is not None:
        function._squared_norms = squared_norms
    return function
