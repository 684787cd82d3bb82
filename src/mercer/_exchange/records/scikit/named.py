"""The few functions and types that a step's parameter may be. A file picks one from this table, and imports nothing."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn import feature_selection

from mercer._exchange.records.record import AnyRecord, Fields, Keys, Record, UnknownNameError

_NUMPY = (
    "absolute arcsinh cbrt cos exp exp2 expm1 log log10 log1p log2 negative reciprocal sin sinh sqrt square tanh "
    "bool_ datetime64 float16 float32 float64 floating int8 int16 int32 int64 integer number object_ str_ uint8"
)
_SCORES = "chi2 f_classif f_regression mutual_info_classif mutual_info_regression r_regression"
_OBJECTS: dict[str, object] = (
    {f"numpy.{name}": getattr(np, name) for name in _NUMPY.split()}
    | {f"sklearn.{name}": getattr(feature_selection, name) for name in _SCORES.split()}
    | {"bool": bool, "float": float, "int": int, "object": object, "str": str}
    | {"pandas.NA": pd.NA, "pandas.CategoricalDtype": pd.CategoricalDtype}
)
_NAMES = {id(value): name for name, value in _OBJECTS.items()}


@dataclass
class _Named:
    name: str


def as_data(value: Any) -> object:
    """Return a parameter with the objects of the table as their names, and pandas' lists as Python's."""
    if isinstance(value, np.dtype) and id(value.type) in _NAMES:
        value = value.type
    if id(value) in _NAMES:
        return _Named(_NAMES[id(value)])
    if isinstance(value, pd.Index | pd.Series):
        return value.tolist()
    if isinstance(value, set | frozenset):
        return sorted(value)
    return type(value)(map(as_data, value)) if type(value) in (list, tuple) else value


def _read(fields: Fields) -> Any:
    if fields["name"] not in _OBJECTS:
        raise UnknownNameError(f"the name {str(fields['name'])[:60]!r}")
    return _OBJECTS[fields["name"]]


RECORDS: list[AnyRecord] = [Record("named", _Named, Keys("name"), vars, _read)]
