"""The shape of the record of each of scikit-learn's steps, which must open under its later versions.

A record holds documented parameters and attributes, and what else it needs under keys of our own. Where it can, reading
has the installed version make its own private state, by a fit on made-up rows. A fitted step also carries a witness:
a few rows, and what it made of them when it was saved. One that now makes something else of them is refused.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp
import sklearn

from mercer._exchange.records.record import AnyRecord, Fields, Keys, Record, UnsavableError, VersionError, need
from mercer._exchange.records.scikit.named import as_data
from mercer._exchange.records.transformers import output_of, set_output
from mercer._exchange.trials import quietly, transformed
from mercer._files.streams import one_line
from mercer._runtime.types import Array, Floats, Matrix

#: The most rows of a witness, and the values above which it has fewer.
_ROWS, _VALUES = 8, 2**14
#: Neither changes a result. A pipeline's memory is a folder of pickles, at which a file must never point a fit.
_DROPPED = "memory", "force_int_remainder_cols"
_COLUMNS = "n_features_in_ feature_names_in_"
_NOTHING, _WITNESS = Keys(""), Keys("rows width sums sizes texts")
#: Versions agree on a sum within this share of its terms, which leaves room for a step that was fitted in float32.
_TOLERANCE = 1e-5


def spread_rows(step: Any, center: Floats | float = 0.0, spread: Floats | float = 1.0) -> Floats:
    """Return a few rows of a step's width, that lie from `center` to `center + spread`."""
    shape = max(min(_ROWS, _VALUES // step.n_features_in_), 1), step.n_features_in_
    return np.nan_to_num(center + spread * (np.arange(1, np.prod(shape) + 1).reshape(shape) * 0.618034 % 1))


def prime(step: Any, X: object, y: object = None, **parameters: object) -> None:
    """Fit a step on made-up rows, with some of its parameters changed meanwhile."""
    before = {name: getattr(step, name) for name in parameters}
    vars(step).update(parameters)
    with quietly():
        step.fit(X, y)
    vars(step).update(before)


@dataclass(frozen=True)
class Step:
    """One class of scikit-learn's.

    Attributes
    ----------
    name, kind, parameters
        Its name in a file, its class and its constructor's arguments, of which a version may lack some.
    attributes
        What a fit leaves. Those that end in an underscore are public attributes. `write_private` gives the others.
    rebuild
        Makes the private state from all of those, before the public attributes are set.
    rows
        Gives a fitted step's witness.
    """

    name: str
    kind: type
    parameters: str
    attributes: Keys = _NOTHING
    write_private: Callable[[Any], Fields] = lambda step: {}
    rebuild: Callable[[Any, Fields], None] = lambda step, state: None
    rows: Callable[[Any], Array] | None = spread_rows

    def record(self) -> AnyRecord:
        """Return its record."""
        keys = Keys("defaults fitted scikit_learn", f"{self.parameters} output")
        return Record(f"sklearn.{self.name}", self.kind, keys, self._write, self._read)

    @property
    def _state(self) -> Keys:
        required = f"{self.attributes.required} {'witness' if self.rows else ''}"
        return Keys(required, f"{self.attributes.optional} {_COLUMNS}")

    def _write(self, step: Any) -> Fields:
        fields: Fields = {"defaults": [], "scikit_learn": sklearn.__version__}
        for name, parameter in inspect.signature(self.kind).parameters.items():
            value = getattr(step, name)
            is_default = value is parameter.default or (type(value) in (int, float, str) and value == parameter.default)
            if name not in self.parameters.split():
                if not (is_default or name in _DROPPED):
                    raise UnsavableError(f"has the parameter {name}, of which this version of mercer has no record")
            elif not (is_default and isinstance(value, str) and value in ("deprecated", "warn")):
                fields[name] = as_data(value)
                fields["defaults"] += [name] * is_default
        state = {key: vars(step)[key] for key in self._state.names if key.endswith("_") and key in vars(step)}
        if state:
            try:
                state |= self.write_private(step) | ({"witness": _witness(step, self.rows(step))} if self.rows else {})
                self._restore(self.kind(**step.get_params(deep=False)), state, sklearn.__version__)
            except Exception as error:  # such as a step that was edited after its fit
                raise UnsavableError(f"is a {self.name} that would not open again: {one_line(error)}") from error
        return fields | {"fitted": state} | output_of(step)

    def _read(self, fields: Fields) -> object:
        given, known = fields.keys() & self.parameters.split(), inspect.signature(self.kind).parameters.keys()
        if lost := sorted(given - known - set(fields["defaults"])):
            raise _version_error(self.name, fields["scikit_learn"], f"has no parameter {lost[0]}")
        step = self.kind(**{name: fields[name] for name in given & known})
        if fields["fitted"]:
            self._state.check(fields["fitted"], f"a fitted {self.name}")
            self._restore(step, fields["fitted"], fields["scikit_learn"])
        set_output(step, fields)
        return step

    def _restore(self, step: Any, state: Fields, version: str) -> None:
        if witness := state.get("witness"):
            _WITNESS.check(witness, "a witness")
            rows = witness["rows"]
            need(rows.ndim == 2 and len(rows) <= _ROWS and rows.shape[1] == state["n_features_in_"], "a witness")
            need(np.dtype(getattr(step, "dtype", None)).kind in "biufO", "a step's dtype")
        try:
            self.rebuild(step, state)
            vars(step).update({key: value for key, value in state.items() if key.endswith("_")})
            if self.rows and not _agree(_witness(step, state["witness"]["rows"]), state["witness"]):
                raise ValueError(f"a {self.name} does not give the results that it gave when it was saved")
        except Exception as error:
            if version == sklearn.__version__:
                raise
            raise _version_error(self.name, version, f"cannot restore it ({one_line(error)})") from error


def _version_error(name: str, version: str, what: str) -> VersionError:
    return VersionError(
        f"a {name} of scikit-learn {version[:20]}, and version {sklearn.__version__} {what}. Upgrade mercer, or "
        f"install scikit-learn {version[:20]}"
    )


def _witness(step: Any, rows: Array) -> Fields:
    """Return some rows, and a weighted sum of what the step makes of each."""
    result: Matrix = transformed(step, rows)
    if result.dtype.kind not in "biuf":
        texts = [[str(value) for value in row] for row in result]
        return {"rows": rows, "width": result.shape[1], "sums": np.zeros(0), "sizes": np.zeros(0), "texts": texts}
    result = sp.coo_array(result.astype(float))
    terms = np.nan_to_num(result.data, nan=0.5, posinf=2, neginf=-2) * (2 + np.cos(result.col))
    sums, sizes = (np.bincount(result.row, each, len(rows)) for each in (terms, np.abs(terms)))
    return {"rows": rows, "width": int(result.shape[1]), "sums": sums, "sizes": sizes, "texts": None}


def _agree(now: Fields, then: Fields) -> bool:
    is_close = np.isclose(now["sums"], then["sums"], rtol=0, atol=_TOLERANCE * (then["sizes"] + _TOLERANCE))
    return (now["width"], now["texts"]) == (then["width"], then["texts"]) and bool(is_close.all())
