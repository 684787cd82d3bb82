"""The records of scikit-learn's encoders of categories.

Each is primed on the numbers of its categories, which gives it the private tables that the categories themselves would.
"""

from typing import Any

import numpy as np
from sklearn import preprocessing

from mercer._exchange.records.record import AnyRecord, Fields, Keys, need
from mercer._exchange.records.scikit.step import Step, prime
from mercer._exchange.trials import is_nan, object_rows
from mercer._runtime.types import Array

#: Memory: the most cells of the table on which an encoder is primed.
_MOST_CELLS = 2**25


def _rows(step: Any) -> Array:
    return object_rows(step.categories_, [0, 1, 2, 3, 7, 100, -2, -1])


def _write_infrequent(step: Any) -> Fields:
    """Return the places of each column's infrequent categories, or None if the encoder makes none so."""
    if not hasattr(step, "infrequent_categories_"):
        return {"infrequent": None}
    flags = []
    for categories, rare in zip(step.categories_, step.infrequent_categories_, strict=True):
        names = set(map(repr, [] if rare is None else rare))  # since NaN does not equal itself
        flags.append(np.array([repr(each) in names for each in categories]))
    return {"infrequent": flags}


def _codes(state: Fields) -> list[Array]:
    """Return the numbers that stand for each column's categories."""
    need(len(state["categories_"]) == state["n_features_in_"], "categories_")
    need(all(isinstance(each, np.ndarray) and each.ndim == 1 for each in state["categories_"]), "categories_")
    return [
        np.append(np.arange(len(each) - 1.0), np.nan if is_nan(each[-1]) else len(each))
        for each in state["categories_"]
    ]


def _prime(step: Any, state: Fields, **parameters: object) -> None:
    """Show the encoder each frequent category once, and no infrequent one."""
    codes, infrequent = _codes(state), state["infrequent"]
    shown = [each[~flags] for each, flags in zip(codes, infrequent, strict=True)] if infrequent else []
    need((height := max([1, *map(len, shown)])) * len(codes) <= _MOST_CELLS, "the number of categories")
    rows = np.full((height, len(codes)), -1.0)
    for j, each in enumerate(shown):
        rows[: len(each), j] = each
    prime(step, rows, categories=codes, min_frequency=1 if infrequent else None, max_categories=None, **parameters)


def _rebuild_one_hot(step: Any, state: Fields) -> None:
    drop = step.drop
    if not (drop is None or isinstance(drop, str)):
        drop = [codes[place] for codes, place in zip(_codes(state), state["drop_idx_"], strict=True)]
    _prime(step, state, handle_unknown="ignore", drop=drop)


def _rebuild_target(step: Any, state: Fields) -> None:
    codes = _codes(state)
    prime(step, np.zeros((2, len(codes))), [0.0, 1.0], categories=codes, target_type="continuous", smooth=1.0)


_STEPS = [
    Step(
        "OneHotEncoder",
        preprocessing.OneHotEncoder,
        "categories drop sparse_output dtype handle_unknown min_frequency max_categories feature_name_combiner",
        Keys("categories_ drop_idx_ infrequent"),
        _write_infrequent,
        _rebuild_one_hot,
        _rows,
    ),
    Step(
        "OrdinalEncoder",
        preprocessing.OrdinalEncoder,
        "categories dtype handle_unknown unknown_value encoded_missing_value min_frequency max_categories",
        Keys("categories_ infrequent"),
        _write_infrequent,
        lambda step, state: _prime(step, state, handle_unknown="use_encoded_value", unknown_value=-1),
        _rows,
    ),
    Step(
        "TargetEncoder",
        preprocessing.TargetEncoder,
        "categories target_type smooth cv shuffle random_state",
        Keys("categories_ encodings_ target_type_ target_mean_", "classes_"),
        rebuild=_rebuild_target,
        rows=_rows,
    ),
]
RECORDS: list[AnyRecord] = [*map(Step.record, _STEPS)]
