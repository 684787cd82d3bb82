"""Run scikit-learn's steps on made-up rows, to learn what they do through their public methods alone."""

import copy
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from sklearn import config_context

from mercer._runtime.types import Array, Matrix


@contextmanager
def quietly() -> Iterator[None]:
    """Keep what made-up rows draw from a step, and the user's global settings, out of a trial."""
    with (
        warnings.catch_warnings(action="ignore"),
        np.errstate(all="ignore"),
        config_context(transform_output="default"),
    ):
        yield


def transformed(step: Any, rows: Array, **parameters: object) -> Matrix:
    """Return what a fitted step makes of some rows, as an array or a sparse matrix, with some parameters changed."""
    vars(step := copy.copy(step)).update(parameters)
    vars(step).pop("_sklearn_output_config", None)
    with quietly():
        return step.transform(rows.copy())


def object_rows(columns: Sequence[Sequence[object] | Array], places: Sequence[int]) -> Array:
    """Return a row for each place, of each column's value there. A short column starts again."""
    rows = np.empty((len(places), len(columns)), object)
    for j, column in enumerate(columns):
        rows[:, j] = np.fromiter((column[place % len(column)] for place in places), object, len(places))
    return rows


def is_nan(value: object) -> bool:
    """Return whether a category is NaN."""
    return isinstance(value, float | np.floating) and bool(np.isnan(value))
