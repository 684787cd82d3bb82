"""scikit-learn's imputers and encoders, whose columns may be text. There "" stands for a missing value."""

from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from sklearn import impute, preprocessing

from mercer._exchange.onnx.columns import Column, Refusal, Text, as_matrix, as_text, split
from mercer._exchange.onnx.graph import Node
from mercer._exchange.trials import is_nan, object_rows, transformed
from mercer._runtime.types import Array, Floats


def _is_absent(value: object) -> bool:
    return value is None or value is pd.NA or is_nan(value)


def _gaps(X: Node, missing: object) -> Node:
    """Flag the missing numbers."""
    if isinstance(missing, str):
        raise Refusal(f"looks for the text {missing!r} among numbers")
    return X.graph("Not", X.graph("Equal", X, X)) if _is_absent(missing) else X.graph("Equal", X, np.float64(missing))  # type: ignore[arg-type]


def _text_gaps(text: Text, missing: object) -> Node:
    if not (_is_absent(missing) or isinstance(missing, str)):
        raise Refusal(f"looks for the number {missing!r} in text")
    return text.strings.graph("Equal", text.strings, np.array("" if _is_absent(missing) else missing, object))


def _imputed(step: Any, columns: list[Column]) -> list[Column]:
    fills, missing = step.statistics_, step.missing_values
    kept = [j for j, fill in enumerate(fills) if step.keep_empty_features or not is_nan(fill)]
    marked = step.indicator_.features_.tolist() if step.add_indicator else []
    filled: dict[int, Column] = {}
    marks: dict[int, Column] = {}
    if numeric := [j for j in sorted({*kept, *marked}) if not isinstance(fills[j], str)]:
        if not all(isinstance(fills[j], Real | np.bool_) for j in numeric):
            raise Refusal("fills in values that are neither numbers nor text")
        gaps = _gaps(X := as_matrix([columns[j] for j in numeric]), missing)
        X = X.graph("Where", gaps, fills[numeric].astype(float), X)
        filled |= zip(numeric, split(X, len(numeric)), strict=True)
        marks |= zip(numeric, split(gaps.real(), len(numeric)), strict=True) if marked else ()
    for j in sorted(set(kept) - set(numeric)):
        gaps = _text_gaps(text := as_text(columns[j]), missing)
        strings = gaps.graph("Where", gaps, np.array(fills[j], object), text.strings)
        filled[j] = Text(strings, text.is_filled or (_is_absent(missing) and fills[j] != ""))
        marks |= {j: split(gaps.real(), 1)[0]} if j in marked else {}
    return [filled[j] for j in kept] + [marks[j] for j in marked]


def _indicated(step: Any, columns: list[Column]) -> list[Column]:
    chosen = [columns[j] for j in step.features_]
    return split(_gaps(as_matrix(chosen), step.missing_values).real(), len(chosen)) if chosen else []


def _matches(column: Column, categories: Array) -> Node:
    """Flag each row's category."""
    known = [each for each in categories if not _is_absent(each)]
    if len(categories) - len(known) > 1:
        raise Refusal("has both None and NaN as categories, which ONNX cannot tell apart")
    if all(isinstance(each, str) for each in known) and (known or categories.dtype == object):
        text = as_text(column)
        if "" in known and (text.is_filled or len(known) < len(categories)):
            raise Refusal('has "" as a category, beside missing values, for which "" stands in ONNX')
        if text.is_filled and len(known) < len(categories):
            raise Refusal("gets missing values of a kind that its imputer let through, such as None beside NaN")
        names = np.array(["" if _is_absent(each) else str(each) for each in categories], object)
        return text.strings.graph("Equal", text.strings, names)
    if not all(isinstance(each, Real | np.bool_) and abs(float(each)) < 2**53 for each in known):
        raise Refusal("has categories that are neither all text nor all numbers that a double holds exactly")
    x, is_absent = as_matrix([column]), np.array(list(map(_is_absent, categories)))
    matches = x.graph("Equal", x, np.where(is_absent, np.nan, categories).astype(float))
    return x.graph("Or", matches, x.graph("And", _gaps(x, None), is_absent)) if is_absent.any() else matches


def _answers(step: Any, **parameters: object) -> Any:
    """Ask an encoder what it makes of an unknown value, in row 0, and of each category after that."""
    knows_all = getattr(step, "handle_unknown", None) == "error"
    lists = [[each[0] if knows_all else "\0unknown", *each] for each in step.categories_]
    return transformed(step, object_rows(lists, range(max(map(len, lists)))), **parameters)


def _looked_up(step: Any, j: int, column: Column, table: Floats) -> Node:
    """Return each row's entry of a table like `_answers`. Where the encoder would raise, the index is out of bounds."""
    count = len(step.categories_[j])
    places = (_matches(column, step.categories_[j]).real() @ np.arange(1.0, count + 1)[:, None]).reshape(-1)
    if getattr(step, "handle_unknown", None) == "error":
        places = places.graph("Where", places.graph("Equal", places, 0), count + 1, places)
    return places.graph("Gather", table[: count + 1], places.cast(np.int64))


def _coded(step: Any, columns: list[Column]) -> list[Column]:
    tables = np.split(_answers(step).astype(float), len(columns), axis=1)
    parts = [split(_looked_up(step, j, columns[j], table), table.shape[1]) for j, table in enumerate(tables)]
    return [column for part in parts for column in part]


def _one_hot(step: Any, columns: list[Column]) -> list[Column]:
    answers, start, result = _answers(step, sparse_output=True).tocsc(), 0, []
    infrequent = getattr(step, "infrequent_categories_", [None] * len(columns))
    for j, column in enumerate(columns):
        merged = 0 if infrequent[j] is None else len(infrequent[j]) - 1
        width = len(step.categories_[j]) - merged - (step.drop_idx_ is not None and step.drop_idx_[j] is not None)
        numbers = np.arange(1.0, width + 1)  # and 0 for a row of zeros
        if width:
            hot = _looked_up(step, j, column, (answers[:, start : start + width] @ numbers)[:, None])
            result += split(hot.graph("Equal", hot, numbers).real(), width)
        start += width
    return result


ENCODERS: dict[type, Callable[[Any, list[Column]], list[Column]]] = {
    impute.SimpleImputer: _imputed,
    impute.MissingIndicator: _indicated,
    preprocessing.OneHotEncoder: _one_hot,
    preprocessing.OrdinalEncoder: _coded,
    preprocessing.TargetEncoder: _coded,
}
