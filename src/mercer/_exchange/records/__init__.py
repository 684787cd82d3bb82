"""One record for each type that a model file can hold. Their names and keys are the format.

A class or a private attribute may be renamed freely, since no name here is taken from one.
"""

import inspect

from mercer._estimators.base import Estimator
from mercer._estimators.pairwise import additive_chi2
from mercer._exchange.records import approximation, functions, kernels, linear, regression, search, svm, tables
from mercer._exchange.records.estimator import CONVERGENCE
from mercer._exchange.records.record import AnyRecord, Fields, Keys, UnknownNameError
from mercer._tabular.model import TableModel
from mercer.kernels import FeatureMap, Kernel
from mercer.rkhs import Function

_FAMILIES = (approximation, functions, kernels, linear, regression, search, svm, tables)
RECORDS: dict[str, AnyRecord] = {record.name: record for family in _FAMILIES for record in family.RECORDS}
RECORDS[CONVERGENCE.name] = CONVERGENCE
_BY_CLASS = {record.kind: record for record in RECORDS.values()}
#: The one function that a file can name. It is ours, and stands behind `kernel="additive_chi2"`.
_ADDITIVE_CHI2 = "additive_chi2"


def is_model(value: object) -> bool:
    """Return whether a value can be a file's whole content."""
    return isinstance(value, Estimator | Kernel | Function | TableModel)


def is_estimator(name: str) -> bool:
    """Return whether a record is an estimator's."""
    return name in RECORDS and issubclass(RECORDS[name].kind, Estimator)


def nests(name: str) -> bool:
    """Return whether a record counts towards the limit on nesting."""
    return name.startswith("kernel.")


def write(value: object, path: str) -> tuple[str, Fields]:
    """Return a value's name and fields, or say why it has none. `path` is where it is in the model."""
    if value is additive_chi2:
        return _ADDITIVE_CHI2, {}
    if record := _BY_CLASS.get(type(value)):
        return record.name, record.write(value)
    own = value.phi if type(value) is FeatureMap else value
    what = f"the function {own.__name__}" if inspect.isroutine(own) else f"an object of the class {type(own).__name__}"
    advice = "Save its best_estimator_" if path.split(".")[1:2] in (["scoring"], ["cv"]) else "Use mercer's own kernels"
    raise TypeError(
        f"The model cannot be saved, because {path} is {what}. A model file holds only data, so that opening it "
        f"runs no code. {advice}, or use pickle, whose files open only in the same version."
    )


def read(name: str, fields: Fields) -> object:
    """Build a value from its name and fields."""
    if name == _ADDITIVE_CHI2:
        Keys("").check(fields, name)
        return additive_chi2
    if name not in RECORDS:
        raise UnknownNameError(f"the type {name[:60]!r}")
    RECORDS[name].keys.check(fields, name)
    return RECORDS[name].read(fields)
