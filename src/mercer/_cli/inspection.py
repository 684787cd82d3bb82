"""`mercer inspect`: what a model is, and how `mercer fit` came to it."""

import dataclasses
import math
import textwrap
from typing import Any

from mercer._cli import terminal
from mercer._cli.inputs import open_model
from mercer._estimators.base import Estimator
from mercer._exchange.libsvm import metadata_of
from mercer._tabular.auto.blend import Blend
from mercer._tabular.metrics import METRICS
from mercer._tabular.model import TableModel

_USES = {
    "numeric": "Numbers (--numeric)",
    "categorical": "Categories (--categorical)",
    "text": "Free text (--text)",
    "date": "Dates (--date)",
    "weight": "Weights (--weight)",
    "margin": "Margins (--margin)",
    "group": "Groups (--group)",
    "drop": "Left out (--drop)",
}
_MOST_LISTED, _MOST_RANKED = 20, 10


def inspect(model: str, as_json: bool) -> None:
    """Print a model's description."""
    description = describe(open_model(model))
    terminal.show(terminal.as_json(description, 2).splitlines() if as_json else description_lines(description))


def describe(model: Any) -> dict[str, Any]:
    """Return the report of the fit, if there is one, and the facts of the estimator under "model"."""
    estimator = model.estimator_ if isinstance(model, TableModel) else getattr(model, "best_estimator_", model)
    if isinstance(estimator, Blend):
        known = {"features": estimator.n_features_in_, "classes": getattr(model, "classes_", None)}
        return model.report_ | {"model": known | {"name": "Blend", "probabilities": hasattr(model, "predict_proba")}}
    if hasattr(model, "steps"):
        names = [step if isinstance(step, str) else type(step).__name__ for _, step in model.steps if step is not None]
        return {"model": describe(model.steps[-1][1])["model"] | {"name": f"Pipeline of {', '.join(names)}"}}
    if not isinstance(estimator, Estimator):
        return {"model": {"name": type(model).__name__, "formula": None if hasattr(model, "fit") else repr(model)}}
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
    title = ", ".join(filter(None, [model["name"], _cell(shown), "not fitted" * (not model.get("fitted", True))]))
    lines += _blend(description) if "blend" in description else [f"Model: {title}"]
    facts = {
        "Kernel": model.get("formula"),
        "Features": model.get("features"),
        "Classes": None if model.get("classes") is None else _listed(model["classes"]),
        "Support vectors": model.get("support_vectors"),
        "Probabilities": "yes" if model.get("probabilities") else None,
        "Solver": model.get("convergence") and "{reason}, with a gap of {gap:.2g}".format(**model["convergence"]),
    }
    lines += [f"  {name}: {value}" for name, value in facts.items() if value is not None]
    lines += _importances(description)
    if held_out := description.get("held_out"):
        lines += ["", *score_lines(held_out), *["The model itself is fitted on all rows."] * ("file" not in held_out)]
    return lines + [f"Warning: {warning}" for warning in description.get("warnings", [])]


def _decisions(report: dict[str, Any]) -> list[str]:
    lines = [f"Read {report['rows']} rows from {report['file']}.", *(f"  {note}" for note in report["notes"])]
    if report["task"] == "novelty":
        lines.append("Task: flagging unusual rows (--model)")
    else:
        lines.append(
            f"Task: {report['task']} of {report['target'] or 'y'}, since {report['task_reason']} (--task)".replace(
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


def _blend(report: dict[str, Any]) -> list[str]:
    lines, blend = [], report["blend"]
    for member in blend["members"]:
        centers = f"{member['centers']} {'Nystroem landmarks' if member['nystroem'] else 'centres'}"
        lines.append(f"  {member['share']:4.0%} {member['kernel']} kernel, {member['loss']} loss, {centers}")
    if blend["target_transform"]:
        lines.append(f"  Fitted to the {blend['target_transform']} of the target, which is skewed.")
    return [f"Model: a blend, weighed on {blend['folds']} folds of {blend['rows']} rows (--model auto)", *lines]


def importance_ranking(report: dict[str, Any]) -> list[tuple[str, float]]:
    """Return the columns that matter most, with their shares."""
    shares = [(each["name"], each["importance"]) for each in report.get("columns", []) if "importance" in each]
    return sorted(shares, key=lambda pair: -pair[1])[:_MOST_RANKED] if len(shares) > 1 else []


def _importances(report: dict[str, Any]) -> list[str]:
    ranking = [(terminal.printable(name)[:30], share) for name, share in importance_ranking(report)]
    width = max((len(name) for name, _ in ranking), default=0)
    lines = [f"  {name:{width}} {share:4.0%} {'#' * round(40 * share)}".rstrip() for name, share in ranking]
    return ["", "Columns that matter most, by how much they move the output:", *lines] * bool(lines)


def _figure(name: str, value: float) -> str:
    if math.isnan(value):
        return "undefined"
    return f"{value:.4g}" if name in ("rmse", "mae") else f"{value:.4f}"


def _beside(name: str, scores: dict[str, Any]) -> str:
    ends = " to ".join(_figure(name, end) for end in scores.get("interval") or [])
    interval = f"95% interval {ends}" if ends else "too few independent rows for an interval"
    return f"{interval}; a constant guess gets {_figure(name, scores['baseline'])}"


def score_lines(held_out: dict[str, Any]) -> list[str]:
    """Put the scores on some rows into words."""
    name, rows = held_out["metric"], f"{held_out['rows']} rows"
    title = "share flagged" if name == "flagged" else METRICS[name].title
    if "file" in held_out:
        lines = [f"{title[0].upper()}{title[1:]}: {_figure(name, held_out['score'])}, on {rows} of {held_out['file']}"]
    else:
        rows = f"the latest {rows} by {held_out['time']}" if held_out.get("time") else rows
        rows += f" of other groups of {held_out['group']}" if held_out.get("group") else ""
        rows += "," * (rows[-4:] != "rows") + " that nothing was fitted on (--holdout)"
        lines = [f"Held-out {title}: {_figure(name, held_out['score'])}, on {rows}"]
    if "scores" in held_out:
        lines.append(f"  {_beside(name, held_out)}")
        others = {other: each for other, each in held_out["scores"].items() if other != name}
        for other, each in others.items():
            lines.append(f"  Also {METRICS[other].title} {_figure(other, each['score'])}: {_beside(other, each)}")
    elif name == "r2":  # as the first format's reports have it
        lines.append(f"  Root mean squared error {held_out['rmse']:.4g}, mean absolute error {held_out['mae']:.4g}")
    elif name == "accuracy":
        lines.append(f"  Always guessing the commonest class scores {held_out['baseline']:.4f}.")
    if held_out.get("repeats"):
        lines.append(f"  {held_out['repeats']} of the rows have the same features as a training row.")
    if "residuals" in held_out:
        lines.append(f"  Residuals: {', '.join(f'{key} {value:.3g}' for key, value in held_out['residuals'].items())}")
    if "confusion" in held_out:
        labels = [terminal.printable(label)[:20] for label in held_out["labels"]]
        lines += _confusion(labels, held_out["confusion"]) + _rare_classes(labels, held_out["confusion"])
    return lines


def _rare_classes(labels: list[str], counts: list[list[int]]) -> list[str]:
    absent = [label for label, row in zip(labels, counts, strict=True) if not any(row)]
    missed = [label for k, (label, row) in enumerate(zip(labels, counts, strict=True)) if any(row) and not row[k]]
    lines = [f"  Classes with no row here, of which the scores say nothing: {_listed(absent)}"] * bool(absent)
    return lines + [f"  Classes that were never found (see --balanced, --metric): {_listed(missed)}"] * bool(missed)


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
