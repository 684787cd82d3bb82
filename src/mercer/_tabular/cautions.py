"""Reasons to doubt a held-out score: a column that gives away the target, and a model that has learnt little."""

from typing import Any

import numpy as np
import pandas as pd

from mercer._files.streams import quoted
from mercer._runtime.types import Array, Floats
from mercer._tabular.examples import Examples
from mercer._tabular.metrics import METRICS

#: A column gives the target away if it alone leaves less than this share of the variation.
_LEAK = 0.01
_LEAST_ROWS, _MOST_ROWS, _FEW_VALUES = 20, 20_000, 20
#: A class counts as never found if at least this many of its rows were held out.
_MISSED_ROWS = 3


def differences(y: Array, others: Array, is_classes: bool) -> Floats:
    """Return 1 where two classes differ, or the squares of the differences between standardised targets."""
    return (y != others).astype(float) if is_classes else (y - others) ** 2


def standardised(y: Array, is_classes: bool) -> Array:
    """Return classes as they are, and numbers at a scale whose squares do not overflow."""
    return y if is_classes else (scaled := y / (np.abs(y).max() or 1.0)) - scaled.mean()


def leaks(examples: Examples) -> list[str]:
    """Name the columns whose order alone puts like targets side by side. In a series, time does that fairly."""
    rows, is_classes = np.random.default_rng(0).permutation(examples.used)[:_MOST_ROWS], bool(examples.target.labels)
    y, names = standardised(examples.target.y[rows], is_classes), []
    if len(rows) < _LEAST_ROWS or not (usual := differences(y[1:], y[:-1], is_classes).mean()):
        return []
    n_classes = len(examples.target.labels or ())
    for column, kind in examples.features:
        if kind not in ("numeric", "categorical") or column.name == examples.name_of("time"):
            continue
        values = column.numbers()[rows] if kind == "numeric" else pd.factorize(column.categories()[rows])[0]
        values = np.nan_to_num(values, nan=np.inf)[order := np.argsort(values, kind="stable")]
        changes, is_tie = differences(y[order][1:], y[order][:-1], is_classes), values[1:] == values[:-1]
        # Among many values, equal ones may only be repeats of a row or a group. Each class may take one boundary.
        if kind == "numeric" and (~is_tie).sum() > max(_FEW_VALUES, n_classes):
            left = (changes.sum() - max(n_classes - 1, 0)) / (~is_tie).sum()
        else:
            left = (
                changes[is_tie].mean() if is_tie.mean() > 0.5 and (~is_tie).sum() <= _FEW_VALUES + n_classes else usual
            )
        names += [column.name] * bool(left < _LEAK * usual)
    return [
        f"The column {quoted(name)} alone gives away the target. If it is not known when a prediction is needed, "
        "leave it out with --drop."
        for name in names[:5]
    ]


def weaknesses(held_out: dict[str, Any], is_balanced: bool) -> list[str]:
    """Say where the model does no better than a guess."""
    found = []
    if held_out.get("beats_baseline") is False:
        title, score, baseline = METRICS[held_out["metric"]].title, held_out["score"], held_out["baseline"]
        is_ahead = METRICS[held_out["metric"]].sign * (score - baseline) > 0
        if not (is_balanced and held_out["scores"]["balanced_accuracy"]["beats_baseline"]):
            found.append(
                f"The model is no better than the baseline{', as far as these rows can tell' * is_ahead}: its {title} "
                f"is {score:.4g}, and that of a constant guess {baseline:.4g}."
            )
    elif (r2 := held_out["scores"].get("r2", {}).get("score", 0)) < 0:
        found.append(f"R^2 is {r2:.4g}: on these rows, the model does worse than their own mean would.")
    elif held_out.get("median_error", 0) > held_out.get("median_error_baseline", np.inf) > 0:
        found.append(
            f"The typical error, {held_out['median_error']:.4g}, is worse than that of guessing the median, "
            f"{held_out['median_error_baseline']:.4g}. If the target is skewed, try --model auto --metric mae."
        )
    counts = np.array(held_out.get("confusion", np.empty((0, 0))))
    if len(missed := np.flatnonzero((counts.sum(axis=1) >= _MISSED_ROWS) & (counts.diagonal() == 0))):
        names = ", ".join(quoted(held_out["labels"][place]) for place in missed[:5]) + ", ..." * (len(missed) > 5)
        advice = " For rare classes, see --balanced and --metric." * (not is_balanced)
        found.append(f"No held-out row of {names} was found.{advice}")
    return found
