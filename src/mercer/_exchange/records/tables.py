"""The records of what `mercer fit` saves."""

from mercer._exchange.records.record import AnyRecord, Keys, Record
from mercer._tabular.encoders import Category, Number, Pairs, Text
from mercer._tabular.model import TableModel

RECORDS: list[AnyRecord] = [
    Record(
        "TableModel",
        TableModel,
        Keys("estimator encoders columns target labels has_header missing decimal report", "date_order"),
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
