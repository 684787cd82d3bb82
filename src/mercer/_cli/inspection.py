"""`mercer inspect`: what a model is, and how `mercer fit` came to it."""

import dataclasses
import textwrap
from typing import Any

from mercer._cli import terminal
from mercer._cli.inputs import open_model
from mercer._estimators.base import Estimator
from mercer._exchange.libsvm import metadata_of
from mercer._tabular.model import TableModel

_USES = {
    "numeric": "Numbers (--numeric)",
    "categorical": "Categories (--categorical)",
    "text": "Free text (--text)",
    "date": "Dates (--date)",
    "weight": "Weights (--weight)",
    "margin": "Margins (--margin)",
    "drop": "Left out (--drop)",
}
_MOST_LISTED = 20


def inspect(model: str, as_json: bool) -> None:
    """Print a model's description."""
    description = describe(open_model(model))
    terminal.show(terminal.as_json(description, 2).splitlines() if as_json else description_lines(description))


def describe(model: Any) -> dict[str, Any]:
    """Return the report of the fit, if there is one, and the facts of the estimator under "model"."""
    estimator = model.estimator_ if isinstance(model, TableModel) else getattr(model, "best_estimator_", model)
    if not isinstance(estimator, Estimator):
        return {"model": {"name": type(model).__name__, "formula": repr(model)}}
    parameters, unknown = (
        estimator.get_params(deep=False),
        not hasattr(estimator, "convergence_") and metadata_of(estimator).any_width,
    )
    facts = {
        "name": type(model if hasattr(model, "best_estimator_") else estimator).__name__,
        "formula": repr(estimator.kernel_) if hasattr(estimator, "kernel_") else None,
        "parameters": {} if unknown else parameters,
        "fitted": hasattr(estimator, "intercept_") or hasattr(estimator, "components_"),
        "features": getattr(estimator, "n_features_in_", None),
        "classes": getattr(model, "classes_", None),
        "support_vectors": len(estimator.support_) if hasattr(estimator, "support_") else None,
        "probabilities": hasattr(estimator, "predict_proba"),
        "convergence": dataclasses.asdict(estimator.convergence_) if hasattr(estimator, "convergence_") else None,
    }
    return getattr(model, "report_", {}) | {"model": facts}


def _listed(names: Any) -> str:
    more = f", and {len(names) - _MOST_LISTED} more" * (len(names) > _MOST_LISTED)
    return ", ".join(map(str, names[:_MOST_LISTED])) + more


def _cell(values: dict[str, Any]) -> str:
    return ", ".join(
        f"{name} = {value:.4g}" if isinstance(value, float) else f"{name} = {value}" for name, value in values.items()
    )


def description_lines(description: dict[str, Any]) -> list[str]:
    """Put a description into words."""
    lines = _decisions(description) if "columns" in description else []
    model = description["model"]
    shown = {key: value for key, value in model.get("parameters", {}).items() if key in ("C", "nu", "alpha", "epsilon")}
    lines.append(
        "Model: "
        f"{', '.join(filter(None, [model['name'], _cell(shown)]))}{'' if model.get('fitted', True) else ', not fitted'}"
    )
    facts = {
        "Kernel": model["formula"],
        "Features": model.get("features"),
        "Classes": None if model.get("classes") is None else _listed(model["classes"]),
        "Support vectors": model.get("support_vectors"),
        "Probabilities": "yes" if model.get("probabilities") else None,
        "Solver": model.get("convergence") and "{reason}, with a gap of {gap:.2g}".format(**model["convergence"]),
    }
    lines += [f"  {name}: {value}" for name, value in facts.items() if value is not None]
    return lines + (["", *_scores(description["held_out"])] if description.get("held_out") else [])


def _decisions(report: dict[str, Any]) -> list[str]:
    lines = [f"Read {report['rows']} rows from {report['file']}.", *(f"  {note}" for note in report["notes"])]
    if report["task"] == "novelty":
        lines.append("Task: flagging unusual rows (--model)")
    else:
        lines.append(
            f"Task: {report['task']} of {report['target']}, since {report['task_reason']} (--task)".replace(
                "since as asked", "as asked"
            )
        )
    for use, title in _USES.items():
        names = [
            f"{each['name']} ({each['reason']})" if use == "drop" else each["name"]
            for each in report["columns"]
            if each["use"] == use
        ]
        lines += textwrap.wrap(f"{title}: {_listed(names)}", 110, initial_indent="  ", subsequent_indent="    ") * bool(
            names
        )
    lines.append(f"  Scaling: {report['scale']} (--scale). A missing number becomes the {report['impute']} (--impute).")
    if search := report["search"]:
        lines.append(
            f"Search: {len(search['cells'])} settings on {search['folds']} folds of {search['rows']} rows "
            "(--no-search, -C, --gamma)"
        )
        lines.append(f"  Best: {_cell(search['best'])}, which scored {search['score']:.4f} on those folds")
    return lines


def _scores(held_out: dict[str, Any]) -> list[str]:
    name = {"accuracy": "accuracy", "r2": "R^2", "flagged": "share flagged"}[held_out["metric"]]
    lines = [
        f"Held-out {name}: {held_out['score']:.4f}, on {held_out['rows']} rows that nothing was fitted on (--holdout)"
    ]
    if held_out["repeats"]:
        lines.append(f"  {held_out['repeats']} of them have the same features as a training row.")
    if held_out["metric"] == "r2":
        lines.append(f"  Root mean squared error {held_out['rmse']:.4g}, mean absolute error {held_out['mae']:.4g}")
        lines.append(f"  Residuals: {', '.join(f'{key} {value:.3g}' for key, value in held_out['residuals'].items())}")
    elif held_out["metric"] == "accuracy":
        lines.append(f"  Always guessing the commonest class scores {held_out['baseline']:.4f}.")
        lines += _confusion([terminal.printable(label)[:20] for label in held_out["labels"]], held_out["confusion"])
    return [*lines, "The model itself is fitted on all rows."]


def _confusion(labels: list[str], counts: list[list[int]]) -> list[str]:
    if len(labels) > _MOST_LISTED:
        errors = sorted(
            (-count, a, b)
            for a, row in zip(labels, counts, strict=True)
            for b, count in zip(labels, row, strict=True)
            if count and a != b
        )
        return [f"  {-count} rows of {a} were taken for {b}" for count, a, b in errors[:5]]
    table = [
        ["true \\ predicted", *labels],
        *([label, *map(str, row)] for label, row in zip(labels, counts, strict=True)),
    ]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return ["  " + "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in table]
