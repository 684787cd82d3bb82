"""Python values as JSON and arrays. Anything but a plain JSON value is an object with a "type"."""

import datetime
import math
import os
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp

from mercer._devices.names import device_name, is_torch_device
from mercer._exchange import records
from mercer._exchange.records.record import Fields, Keys, need
from mercer._files import limits
from mercer._points.validation import check_items
from mercer._runtime.types import Array, Matrix

#: The memory of each number of a range that is made into a list.
_RANGE_ITEM_BYTES = 48


class Packer:
    """Describes values, and collects their `arrays` by name."""

    def __init__(self) -> None:
        self.arrays: dict[str, Array] = {}
        self._nesting = 0

    def pack_model(self, model: object) -> object:
        """Describe what `save` was given."""
        if not records.is_model(model):
            raise TypeError(
                "mercer.save writes mercer's own estimators, kernels and functions, and scikit-learn's pipelines of "
                f"them, not {type(model).__name__}.{' Save its best_estimator_.' * hasattr(model, 'best_estimator_')}"
            )
        return self._pack(model, type(model).__name__)

    def _pack(self, value: object, path: str) -> object:
        if isinstance(value, np.generic) and not isinstance(value, str):
            return {"type": "scalar", "array": self._array(np.asarray(value), path)}
        if isinstance(value, float) and not math.isfinite(value):
            return {"type": "float", "text": repr(value)}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if is_torch_device(value):
            return device_name(value)
        if isinstance(value, list):
            return [self._pack(item, path) for item in value]
        if isinstance(value, np.ndarray) and not np.ma.isMaskedArray(value):
            return self._array(value, path)
        if type(value) is tuple and len(value) > 1 and isinstance(value[0], str):  # as a pipeline's steps are
            path = f"{path}[{value[0]!r}]"
        name, fields = _plain_fields(value) or records.write(value, path)
        self._nesting += (nests := records.nests(name))
        if self._nesting > limits.KERNEL_NESTING:
            raise ValueError(f"A saved kernel may be nested at most {limits.KERNEL_NESTING} deep.")
        packed: dict[str, object] = {"type": name}
        for key, item in fields.items():
            packed[key] = self._pack(item, f"{path}.{key}" if name not in _PLAIN else path)
        self._nesting -= nests
        return packed

    def _array(self, array: Array, path: str) -> object:
        if array.dtype.kind not in "biufUSMm":
            return {"type": "objects", "shape": list(array.shape), "items": self._pack(array.ravel().tolist(), path)}
        self.arrays[name := f"arrays/{len(self.arrays)}.npy"] = np.asarray(array)
        return {"type": "array", "name": name}


def _plain_fields(value: Any) -> tuple[str, Fields] | None:
    pandas = sys.modules.get("pandas")
    if type(value) is tuple:
        return "tuple", {"items": list(value)}
    if isinstance(value, dict):
        return "dict", {"keys": list(value), "values": list(value.values())}
    if isinstance(value, slice | range):
        return type(value).__name__, {"start": value.start, "stop": value.stop, "step": value.step}
    if np.ma.isMaskedArray(value):
        return "masked", {"data": np.ma.getdata(value), "mask": np.ma.getmaskarray(value)}
    if sp.issparse(value):
        matrix = value.tocsr()
        arrays = {"data": matrix.data, "indices": matrix.indices, "indptr": matrix.indptr}
        return "csr", arrays | {"shape": list(map(int, matrix.shape)), "is_matrix": sp.isspmatrix(value)}
    if isinstance(value, np.random.RandomState):
        state = value.get_state(legacy=False)
        return ("random_state", {"state": state}) if state["bit_generator"] == "MT19937" else None
    if pandas and isinstance(value, pandas.DataFrame):
        return "frame", {"names": value.columns.tolist(), "columns": [column.to_numpy() for _, column in value.items()]}
    if pandas and isinstance(value, pandas.Series | pandas.Index):
        return "series", {"values": value.to_numpy()}
    if pandas and (value is pandas.NA or value is pandas.NaT):
        return "float", {"text": "nan"}
    if isinstance(value, datetime.date):
        return "date", {"text": value.isoformat()}
    return None


def _objects(shape: list[int], items: list[object]) -> Array:
    return np.fromiter(items, object, len(items)).reshape(shape)


def _csr(data: Array, indices: Array, indptr: Array, shape: list[int], is_matrix: bool) -> Matrix:
    return check_items((sp.csr_matrix if is_matrix else sp.csr_array)((data, indices, indptr), tuple(shape)))


def _random_state(state: Fields) -> np.random.RandomState:
    if not 0 <= state["state"]["pos"] <= 624:  # which NumPy does not check
        raise ValueError("a random state is out of range")
    (random := np.random.RandomState()).set_state(state)
    return random


def _frame(names: list[object], columns: list[Array]) -> Any:
    import pandas

    need(all(isinstance(column, np.ndarray) and column.ndim == 1 for column in columns), "a frame's column")
    return pandas.DataFrame(dict(enumerate(columns))).set_axis(names, axis=1)


def _range(start: int, stop: int, step: int) -> range:
    if len(values := range(start, stop, step)) > 2**26:
        raise ValueError("a range has an absurd length")
    return values


#: The keys of each plain type, and what builds it from their values, in that order.
_PLAIN: dict[str, tuple[Keys, Callable[..., object]]] = {
    "csr": (Keys("data indices indptr shape is_matrix"), _csr),
    "date": (Keys("text"), lambda text: (datetime.datetime if "T" in text else datetime.date).fromisoformat(text)),
    "dict": (Keys("keys values"), lambda keys, values: dict(zip(keys, values, strict=True))),
    "float": (Keys("text"), float),
    "frame": (Keys("names columns"), _frame),
    "masked": (Keys("data mask"), np.ma.MaskedArray),
    "objects": (Keys("shape items"), _objects),
    "random_state": (Keys("state"), _random_state),
    "range": (Keys("start stop step"), _range),
    "scalar": (Keys("array"), lambda array: array[()]),
    "series": (Keys("values"), lambda values: _frame([None], [values]).iloc[:, 0]),
    "slice": (Keys("start stop step"), slice),
    "tuple": (Keys("items"), tuple),
}
#: The type of each key whose value those go through, so that a few bytes cannot stand for a long one.
_HOLDS: dict[str, type] = dict.fromkeys(["columns", "items", "keys", "names", "shape"], list) | dict.fromkeys(
    ["array", "data", "indices", "indptr", "mask"], np.ndarray
)


class Unpacker:
    """Builds values from their descriptions. Only the types listed here and in `records` can come out.

    `spend` hears of memory that the description's size does not show, before it is taken.
    """

    def __init__(self, read_array: Callable[[str], Array], spend: Callable[[int], None]) -> None:
        self._read_array, self._spend = read_array, spend

    def unpack_model(self, content: object) -> object:
        """Build what `load` returns."""
        if not records.is_model(model := self._unpack(content, 0)):
            raise ValueError(f"it holds a {type(model).__name__}")
        return model

    def _unpack(self, packed: object, nesting: int, is_kept: bool = False) -> object:
        """Build a value. One that `is_kept` is within an estimator's parameter, which loading does not look into."""
        if isinstance(packed, list):
            return [self._unpack(item, nesting, is_kept) for item in packed]
        if not isinstance(packed, dict):
            return packed
        if (name := packed["type"]) == "array":
            Keys("type name").check(packed, name)
            return self._read_array(packed["name"])
        if (nesting := nesting + records.nests(name)) > limits.KERNEL_NESTING:
            raise ValueError(f"a kernel is nested beyond the limit of {limits.KERNEL_NESTING}")
        fields = {}
        for key, item in packed.items():
            if key != "type":
                keeps = is_kept if name in _PLAIN else records.is_estimator(name) and key != "fitted"
                fields[key] = self._unpack(item, nesting, keeps)
        if name not in _PLAIN:
            return records.read(name, fields)
        keys, build = _PLAIN[name]
        keys.check(fields, name)
        need(all(isinstance(item, _HOLDS.get(key, object)) for key, item in fields.items()), f"a {name}")
        value = build(*(fields[key] for key in keys.names))
        if isinstance(value, range) and not is_kept:
            self._spend(_RANGE_ITEM_BYTES * len(value))
        return value
