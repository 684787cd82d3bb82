"""The records of what `mercer fit` saves."""

import numpy as np

from mercer._exchange.records import blends
from mercer._exchange.records.estimator import estimator_record
from mercer._exchange.records.record import AnyRecord, Fields, Keys, Record, need
from mercer._tabular.auto.blend import Blend
from mercer._tabular.encoders import Category, Number, Pairs, Text
from mercer._tabular.estimators import TableClassifier, TableRegressor
from mercer._tabular.model import TableModel

_PARAMETERS = "metric max_time holdout group time kinds random_state n_jobs verbose"
_FITTED = "model feature_importances_ n_features_in_"


def _read_estimator(estimator: TableClassifier | TableRegressor, state: Fields) -> None:
    need(isinstance(model := state["model"], TableModel) and isinstance(model.estimator_, Blend), "the model")
    codes, count = getattr(model.estimator_, "classes_", np.empty(0)), len(state.get("classes_", ()))
    need(bool(len(codes)) == bool(count) and ((codes >= 0) & (codes < count)).all(), "classes_")
    estimator._model, estimator.report_ = model, model.report_


RECORDS: list[AnyRecord] = [
    estimator_record(
        "TableClassifier",
        TableClassifier,
        Keys(f"class_weight {_PARAMETERS}"),
        Keys(f"classes_ {_FITTED}", "feature_names_in_"),
        lambda estimator: {"model": estimator._model},
        _read_estimator,
    ),
    estimator_record(
        "TableRegressor",
        TableRegressor,
        Keys(_PARAMETERS),
        Keys(_FITTED, "feature_names_in_"),
        lambda estimator: {"model": estimator._model},
        _read_estimator,
    ),
    *blends.RECORDS,
    Record(
        "TableModel",
        TableModel,
        Keys("estimator encoders columns target labels has_header missing decimal report", "date_order profile"),
        lambda model: (
            {
                "estimator": model.estimator_,
                "encoders": model._encoders,
                "columns": model._columns,
                "target": model._target,
                "labels": model._labels,
                "has_header": model._has_header,
                "missing": model._missing,
                "decimal": model._decimal,
                "report": model.report_,
            }
            | ({"date_order": model._date_order} if model._date_order else {})
            | ({"profile": model._profile} if model._profile else {})
        ),
        lambda fields: TableModel(
            estimator_=fields["estimator"],
            _encoders=fields["encoders"],
            _columns=fields["columns"],
            _target=fields["target"],
            _labels=fields["labels"],
            _has_header=fields["has_header"],
            _missing=fields["missing"],
            _decimal=fields["decimal"],
            report_=fields["report"],
            _date_order=fields.get("date_order"),
            _profile=fields.get("profile"),
        ),
    ),
    Record(
        "encoder.Category",
        Category,
        Keys("name categories"),
        lambda encoder: {"name": encoder.name, "categories": encoder.categories},
        lambda fields: Category(fields["name"], fields["categories"]),
    ),
    Record(
        "encoder.Number",
        Number,
        Keys("name is_date fill center scale marks_missing"),
        lambda encoder: {
            "name": encoder.name,
            "is_date": encoder.is_date,
            "fill": encoder.fill,
            "center": encoder.center,
            "scale": encoder.scale,
            "marks_missing": encoder.marks_missing,
        },
        lambda fields: Number(
            fields["name"],
            fields["is_date"],
            fields["fill"],
            fields["center"],
            fields["scale"],
            fields["marks_missing"],
        ),
    ),
    Record(
        "encoder.Pairs",
        Pairs,
        Keys("name indices scales base"),
        lambda encoder: {
            "name": encoder.name,
            "indices": encoder.indices,
            "scales": encoder.scales,
            "base": encoder.base,
        },
        lambda fields: Pairs(fields["name"], fields["indices"], fields["scales"], fields["base"]),
    ),
    Record(
        "encoder.Text",
        Text,
        Keys("name by_characters terms weights"),
        lambda encoder: {
            "name": encoder.name,
            "by_characters": encoder.by_characters,
            "terms": encoder.terms,
            "weights": encoder.weights,
        },
        lambda fields: Text(fields["name"], fields["by_characters"], fields["terms"], fields["weights"]),
    ),
]
