"""Decide, hold out, search, score and fit. Everything that is learnt for the score is learnt without its rows."""

import re
import time
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
from sklearn.base import clone
from sklearn.metrics import confusion_matrix, r2_score

from mercer._estimators.base import Estimator
from mercer._estimators.search.folds import Dataset
from mercer._files.streams import quoted
from mercer._points.validation import distinct_rows
from mercer._runtime.types import Floats, Index
from mercer._tabular.decisions import Role, Target, read_target, role_of
from mercer._tabular.encoders import Category, Encoder, Number, Pairs, Text
from mercer._tabular.model import TableModel, encode
from mercer._tabular.readers.cells import Column
from mercer._tabular.readers.table import Rows, Table
from mercer._tabular.tuning import Recipe, base_model, deal, tune

_LEAST_HELD_OUT = 2
_PLOTTED_ROWS = 500


@dataclass
class Choices:
    """The user's choices about the table. Columns are given by name or position."""

    target: str | None = None
    task: str | None = None
    weight: str | None = None
    margin: str | None = None
    kinds: list[tuple[str, str]] = field(default_factory=list)
    scale: str | None = None
    impute: str = "median"
    holdout: float = 0.2
    missing: tuple[str, ...] = ()


def fit_table(table: Table, choices: Choices, recipe: Recipe) -> TableModel:
    """Return the model of all rows, with the report."""
    began, is_novelty = time.monotonic(), recipe.model in ("one-class", "svdd")
    wanted = {
        "target": choices.target or ("label" if table.is_sparse else None),
        "weight": choices.weight,
        "margin": choices.margin,
    }
    if wanted["target"] is None and not is_novelty:
        raise ValueError(f"Say which column of {table.name} to predict, with --target. {table.listing()}")
    special = {use: table.find(name) for use, name in wanted.items() if name is not None}
    given = [(place, Role(use)) for use, place in special.items()] + [
        (table.find(name), Role(kind, "as asked")) for name, kind in choices.kinds
    ]
    if len(forced := dict(given)) < len(set(given)):
        twice = next(place for place, role in given if forced[place] != role)
        raise ValueError(f"The column {quoted(table.names[twice])} is given two uses.")
    rows = table.whole()
    roles = [
        forced.get(j) or role_of(column, column.name in table.categorical) for j, column in enumerate(rows.columns)
    ]
    if is_novelty:
        target = Target("novelty", "as asked", np.zeros(len(rows)), np.ones(len(rows), bool))
    else:
        column = rows.columns[special["target"]]
        target = read_target(column, choices.task or ("classification" if column.name in table.categorical else None))
    weight, margin = (
        _per_row(rows.columns[special[use]], use, target) if use in special else None for use in ("weight", "margin")
    )
    weight = np.ones(len(rows)) if weight is None else weight
    used = np.flatnonzero(target.known & (weight > 0))
    notes = table.notes + _left_out(rows.columns[0].lines, target, weight)
    as_numbers = ("numeric", "weight", "margin", *["target"] * (target.task == "regression"))
    notes += _rounded([column for column, role in zip(rows.columns, roles, strict=True) if role.kind in as_numbers])
    if target.labels and len(left := np.unique(target.y[used])) < 2:
        raise ValueError(f"The rows with a weight above 0 have {len(left)} class, and a classifier needs two.")
    if len(used) < 2:
        raise ValueError(f"{table.name} has {len(used)} rows to learn from, and at least 2 are needed.")
    base, scaling = base_model(recipe, target.task, margin is not None), choices.scale or _scaling(rows)

    def prepare(learnt_from: Index) -> tuple[list[Encoder], Dataset]:
        encoders, columns = _fit_encoders(rows, roles, learnt_from, scaling, choices.impute)
        return encoders, Dataset(encode(encoders, columns, rows), target.y, weight, margin)

    random = np.random.default_rng(recipe.seed)
    is_held_out = deal(target.y[used], target.task == "classification", random) >= 1 - choices.holdout - 1e-12 * bool(
        choices.holdout
    )
    if is_held_out.sum() < _LEAST_HELD_OUT:
        notes += ["There are too few rows to hold any out."] * bool(choices.holdout)
        is_held_out[:] = False
    train, test = used[~is_held_out], used[is_held_out]
    encoders, sample = prepare(train)
    labels = dict(zip(np.unique(target.y[target.known]).tolist(), target.labels or [], strict=bool(target.labels)))
    try:
        best, search = tune(base, sample.take(train), recipe, target.task)
    except ValueError as error:  # the estimator knows the classes only by number
        raise ValueError(
            re.sub(r"class (-?\d+)", lambda match: f"class {labels.get(int(match[1]), match[1])!r}", str(error))
        ) from error
    notes += ["There are too few rows for a search."] * (recipe.search and not search and not is_novelty)
    held_out = None
    if len(test):
        held_out = _score(sample.take(train).fit(clone(best)), sample, train, test, target.task, labels)
        encoders, sample = prepare(used)
    extras = {"probability": recipe.probability, "verbose": recipe.verbose}
    final = sample.take(used).fit(
        clone(best).set_params(**{key: value for key, value in extras.items() if hasattr(best, key)})
    )
    by_name = {encoder.name: encoder for encoder in encoders}
    report = {
        "file": table.name,
        "rows": len(rows),
        "rows_used": len(used),
        "notes": notes,
        "target": (target_name := table.names[special["target"]] if "target" in special else None),
        "task": target.task,
        "task_reason": target.reason,
        "columns": [
            {
                "name": name,
                "use": role.kind,
                "reason": role.reason,
                "features": by_name[name].width if name in by_name else 0,
            }
            for name, role in zip(table.names, roles, strict=True)
        ],
        "features": sum(encoder.width for encoder in encoders),
        "scale": scaling,
        "impute": choices.impute,
        "search": search,
        "held_out": held_out,
        "seconds": time.monotonic() - began,
    }
    typed = [labels[label] for label in final.classes_.tolist()] if labels else None
    spelling = list(choices.missing), rows.decimal
    return TableModel(
        final, encoders, table.names, target_name, typed, table.has_header, *spelling, report, rows.date_order
    )


def _per_row(column: Column, use: str, target: Target) -> Floats:
    values = column.numbers()
    if (wrong := target.known & (np.isnan(values) | ((values < 0) & (use == "weight")))).any():
        raise column.fault(
            np.argmax(wrong), f"is no {use}: each row needs a number{' of at least 0' * (use == 'weight')}."
        )
    return values


def _left_out(lines: Index, target: Target, weight: Floats) -> list[str]:
    reasons = {"no target": ~target.known, "weight 0": target.known & (weight == 0)}
    notes = [
        f"Left out {rows.sum()} rows with {why}, the first at line {lines[rows][0]}."
        for why, rows in reasons.items()
        if rows.any()
    ]
    folded = Counter(label.casefold() for label in target.labels or [])
    if twins := [label for label in target.labels or [] if folded[label.casefold()] > 1][:4]:
        notes.append(
            f"The labels {', '.join(map(quoted, twins))} differ only in letter case, and count as different classes."
        )
    return notes


def _rounded(columns: list[Column]) -> list[str]:
    names = [quoted(column.name) for column in columns if column.long_integers().any()]
    return [f"Integers over 2^53 are rounded to floats in {', '.join(names[:10])}."] * bool(names)


def _scaling(rows: Rows) -> str:
    """Leave the features of an svmlight file alone if they look scaled already."""
    if rows.pairs is None:
        return "standard"
    return "none" if np.abs(rows.pairs.values).max(initial=0) <= 1 else "range"


def _fit_encoders(
    rows: Rows, roles: list[Role], some: Index, scaling: str, imputing: str
) -> tuple[list[Encoder], list[Column]]:
    if rows.pairs:
        return [Pairs.fit(rows.pairs, some, scaling)], []
    encoders: list[Encoder] = []
    columns = [
        (column, role.kind)
        for column, role in zip(rows.columns, roles, strict=True)
        if role.kind in ("numeric", "date", "categorical", "text")
    ]
    for column, kind in columns:
        if kind == "categorical":
            encoders.append(Category.fit(column.name, column.categories()[some]))
        elif kind == "text":
            encoders.append(Text.fit(column.name, column.texts()[some]))
        else:
            values = column.days() if kind == "date" else column.numbers()
            encoders.append(Number.fit(column.name, kind == "date", values[some], scaling, imputing))
    if not encoders:
        dropped = [
            f"{quoted(column.name)} is {role.reason}"
            for column, role in zip(rows.columns, roles, strict=True)
            if role.kind == "drop"
        ]
        raise ValueError(
            f"No column is left to learn from{': ' * bool(dropped)}{', '.join(dropped[:5])}. See --numeric, "
            "--categorical and --text."
        )
    return encoders, [column for column, _ in columns]


def _score(
    model: Estimator, sample: Dataset, train: Index, test: Index, task: str, labels: dict[int, str]
) -> dict[str, object]:
    y, weight, predicted = sample.y[test], sample.weight[test], model.predict(sample.X[test])
    places = distinct_rows(sample.X)[1]
    scores: dict[str, object] = {"rows": len(test), "repeats": int(np.isin(places[test], places[train]).sum())}
    if task == "novelty":
        return scores | {"metric": "flagged", "score": float(np.average(predicted < 0, weights=weight))}
    if task == "classification":
        classes, codes = np.unique(sample.y[train], return_inverse=True)
        commonest = classes[np.bincount(codes, sample.weight[train]).argmax()]
        return scores | {
            "metric": "accuracy",
            "score": float(np.average(predicted == y, weights=weight)),
            "baseline": float(np.average(y == commonest, weights=weight)),
            "labels": list(labels.values()),
            "confusion": confusion_matrix(y, predicted, labels=list(labels)).tolist(),
        }
    residuals, shown = y - predicted, slice(None, None, len(y) // _PLOTTED_ROWS + 1)
    return scores | {
        "metric": "r2",
        "score": float(r2_score(y, predicted, sample_weight=weight)),
        "rmse": float(np.average(residuals**2, weights=weight) ** 0.5),
        "mae": float(np.average(np.abs(residuals), weights=weight)),
        "residuals": dict(
            zip(
                ["min", "25%", "median", "75%", "max"],
                np.quantile(residuals, [0, 0.25, 0.5, 0.75, 1]).tolist(),
                strict=True,
            )
        ),
        "actual": y[shown].tolist(),
        "predicted": predicted[shown].tolist(),
    }
