"""The records of scikit-learn's imputers."""

from typing import Any

import numpy as np
from sklearn import impute

from mercer._exchange.records.record import AnyRecord, Fields, Keys, need
from mercer._exchange.records.scikit.step import Step, prime, spread_rows
from mercer._exchange.trials import is_nan
from mercer._runtime.types import Array


def _with_gaps(step: Any, rows: Array, marked: Array | None) -> Array:
    """Return a row as it is, and one in which every value that may be missing is."""
    rows = np.repeat(rows[:1], 2, axis=0)
    missing = np.nan if rows.dtype.kind == "f" and not np.isscalar(step.missing_values) else step.missing_values
    rows = rows.astype(float) if rows.dtype.kind != "O" and is_nan(missing) else rows
    rows[1, slice(None) if marked is None else marked] = missing
    return rows


def _marked(imputer: Any) -> Array | None:
    return imputer.indicator_.features_ if imputer.add_indicator else None


def _simple_rows(step: Any) -> Array:
    return _with_gaps(step, np.ones((1, step.n_features_in_), object if step._fit_dtype.kind in "OU" else float), None)


def _write_simple(step: Any) -> Fields:
    return {"marked": _marked(step), "like": np.zeros(0, step._fit_dtype)}


def _rebuild_simple(step: Any, state: Fields) -> None:
    dtype = state["like"].dtype
    prime(step, np.ones((1, state["n_features_in_"]), dtype if dtype.kind in "biuf" else object))
    if step.add_indicator:
        step.indicator_.features_ = state["marked"]


def _rebuild_neighbours(step: Any, state: Fields) -> None:
    need(isinstance(state["training_rows"], np.ndarray), "an imputer's rows")
    prime(step, state["training_rows"])


def _indicator_rows(step: Any) -> Array:
    is_text = step.missing_values is None or isinstance(step.missing_values, str)
    return _with_gaps(step, np.ones((1, step.n_features_in_), object if is_text else float), step.features_)


_STEPS = [
    Step(
        "SimpleImputer",
        impute.SimpleImputer,
        "missing_values strategy fill_value copy add_indicator keep_empty_features",
        Keys("statistics_ marked like"),
        _write_simple,
        _rebuild_simple,
        _simple_rows,
    ),
    Step(
        "KNNImputer",
        impute.KNNImputer,
        "missing_values n_neighbors weights metric copy add_indicator keep_empty_features",
        Keys("training_rows"),
        lambda step: {"training_rows": step._fit_X},
        _rebuild_neighbours,
        # With nothing known of a row it gets the means, so no tie between neighbours can change the witness.
        lambda step: _with_gaps(step, spread_rows(step), None),
    ),
    Step(
        "MissingIndicator",
        impute.MissingIndicator,
        "missing_values features sparse error_on_new",
        Keys("features_"),
        rebuild=lambda step, state: prime(step, state["witness"]["rows"]),
        rows=_indicator_rows,
    ),
]
RECORDS: list[AnyRecord] = [*map(Step.record, _STEPS)]
