"""`mercer export` and `mercer encode`."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from mercer._cli import terminal
from mercer._cli.inputs import open_model, table_for
from mercer._cli.predict import encoded_lots
from mercer._estimators.base import Estimator
from mercer._exchange.libsvm import dump_libsvm_model, metadata_of
from mercer._exchange.onnx.export import dump_onnx, export_notes
from mercer._files.output import format_suffix, is_standard_output, written
from mercer._files.svmlight import exact, format_rows
from mercer._tabular.auto.blend import Blend
from mercer._tabular.encoders import Pairs
from mercer._tabular.model import TableModel
from mercer._tabular.readers.table import Rows


def export(model: str, output: str, format: str | None, encoded: bool, as_json: bool) -> None:
    """Write the model in another format, and say what it takes."""
    terminal.check_output(output, model)
    given, format = open_model(model), format or ("onnx" if format_suffix(output) == ".onnx" else "libsvm")
    if not (hasattr(given, "predict") or (format == "onnx" and hasattr(given, "transform"))):
        raise ValueError(f"{model} holds a {type(given).__name__}, and only models that predict can be exported.")
    if not isinstance(given, Estimator | TableModel) and (encoded or format == "libsvm"):
        raise ValueError(
            f"{model} holds a {type(given).__name__}, which can be exported only whole and as ONNX: mercer export "
            f"{model} -o model.onnx"
        )
    if format == "libsvm" and isinstance(getattr(given, "estimator_", None), Blend):
        raise ValueError(f"LIBSVM's format cannot hold a blend. Use ONNX: mercer export {model} -o model.onnx")
    notes = []
    if isinstance(given, TableModel) and (encoded or format == "libsvm"):
        if not _changes_nothing(given):
            notes.append(f"The preprocessing is not in it. Prepare its rows with: mercer encode {model} DATA")
        numbers = [str(label) for label in getattr(given.estimator_, "classes_", [])]
        if numbers != (labels := given._labels or []):
            notes.append(f"Its labels are numbers: {', '.join(map(' is '.join, zip(numbers, labels, strict=True)))}.")
        given = given.estimator_
    if format == "onnx":
        dump_onnx(given, output)
        notes += export_notes(given)
    else:
        dump_libsvm_model(given, output, zero_based=bool(metadata_of(given).is_zero_based))
    as_json = as_json and not is_standard_output(output)
    if as_json:
        terminal.show([terminal.as_json({"output": output, "format": format, "notes": notes})])
    for note in notes * (not as_json):
        terminal.say(f"note: {note}")


def _changes_nothing(model: TableModel) -> bool:
    encoder = model._encoders[0]
    return (
        isinstance(encoder, Pairs)
        and encoder.indices[-1] == encoder.width
        and bool(encoder.base and (encoder.scales == 1).all())
    )


def encode(model: str, data: str, output: str, **flags: Any) -> None:
    """Write each row's features, after its target as the estimator knows it, or 0."""
    terminal.check_output(output, model, data)
    given = open_model(model)
    with table_for(given, data, flags, keeps_empty_rows=False) as table, written(output) as stream:
        fitted, lots = encoded_lots(given, table)
        by_name = fitted._has_header == table.has_header and (table.has_header or table.names == fitted._columns)
        place = table.matches(fitted._target or "label") if by_name or table.is_sparse else []
        for rows, X in lots:
            heads = list(map(exact, _targets(fitted, rows, place)))
            heads = rows.pairs.with_qids(heads) if rows.pairs else heads
            stream.write(b"".join(format_rows(heads, sp.csr_array(X), 1)))
    for note in [] if table.is_sparse else table.notes:
        terminal.say(f"note: {note}")


def _targets(model: TableModel, rows: Rows, place: list[int]) -> list[float]:
    if not place:
        return [0.0] * len(rows)
    if rows.pairs:
        return rows.pairs.labels().tolist()
    if model._labels is None:
        return np.nan_to_num(rows.columns[place[0]].numbers()).tolist()
    column = rows.columns[place[0]]
    places = model._class_places(column)
    if (unknown := (places < 0) & (column.texts() != "")).any():
        raise column.fault(np.argmax(unknown), "is not one of the model's classes.")
    classes = model.estimator_.classes_
    return np.where(places < 0, 0, classes[places] if classes.dtype.kind in "biuf" else places).tolist()
