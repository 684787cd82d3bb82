"""The records of what joins steps. They have no witness, since each of their steps has its own."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn import compose, pipeline
from sklearn.dummy import DummyRegressor

from mercer._exchange.records.record import AnyRecord, Fields, Keys, Record, need, public_attributes
from mercer._exchange.records.scikit.named import as_data
from mercer._exchange.records.scikit.step import Step, prime
from mercer._files import limits


def _write_columns(step: Any) -> Fields:
    """Return each fitted transformer, with the columns that it got. The remainder's follow from the others'."""
    return {
        "parts": [
            (name, part, None if name == "remainder" else as_data(columns))
            for name, part, columns in step.transformers_
        ]
    }


def _rebuild_columns(step: Any, state: Fields) -> None:
    width, names, parts = state["n_features_in_"], state.get("feature_names_in_"), state["parts"]
    need(0 < width <= limits.COLUMNS and width * len(parts) <= 8 * limits.COLUMNS, "the number of columns")
    need(not any(callable(columns) for _, _, columns in parts), "a list of columns")
    row = np.zeros((1, width))
    prime(
        step,
        row if names is None else pd.DataFrame(row, columns=names),
        transformers=[(name, "drop", columns) for name, _, columns in parts if name != "remainder"],
        remainder="drop" if isinstance(step.remainder, str) and step.remainder == "drop" else "passthrough",
        n_jobs=None,
        verbose=False,
    )
    need([each[0] for each in step.transformers_] == [each[0] for each in parts], "a list of transformers")
    step.transformers_ = [
        (name, part, columns) for (name, _, columns), (_, part, _) in zip(step.transformers_, parts, strict=True)
    ]


def _rebuild_target(step: Any, state: Fields) -> None:
    y = np.zeros(2) if state["is_flat"] else np.zeros((2, 1))
    prime(step, np.zeros((2, 1)), y, regressor=DummyRegressor(), transformer=None, func=None, inverse_func=None)


_SELECTOR = "pattern dtype_include dtype_exclude"
_STEPS = [
    Step("Pipeline", pipeline.Pipeline, "steps transform_input verbose", rows=None),
    Step(
        "FeatureUnion",
        pipeline.FeatureUnion,
        "transformer_list n_jobs transformer_weights verbose verbose_feature_names_out",
        rows=None,
    ),
    Step(
        "ColumnTransformer",
        compose.ColumnTransformer,
        "transformers remainder sparse_threshold n_jobs transformer_weights verbose verbose_feature_names_out",
        Keys("parts sparse_output_ output_indices_"),
        _write_columns,
        _rebuild_columns,
        None,
    ),
    Step(
        "TransformedTargetRegressor",
        compose.TransformedTargetRegressor,
        "regressor transformer func inverse_func check_inverse",
        Keys("regressor_ transformer_ is_flat"),
        lambda step: {"is_flat": step._training_dim == 1},
        _rebuild_target,
        None,
    ),
]
RECORDS: list[AnyRecord] = [
    Record(
        "sklearn.make_column_selector",
        compose.make_column_selector,
        Keys(_SELECTOR),
        lambda selector: {key: as_data(value) for key, value in public_attributes(selector, _SELECTOR).items()},
        lambda fields: compose.make_column_selector(**fields),
    ),
    *map(Step.record, _STEPS),
]
