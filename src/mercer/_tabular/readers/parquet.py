"""Read Parquet."""

import itertools
from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa

from mercer._files.streams import FileFormatError, Source, quoted
from mercer._runtime.types import Index
from mercer._tabular.readers.guards import blaming, check_size, most_bytes
from mercer._tabular.readers.layout import Expected, plain
from mercer._tabular.readers.lots import from_frames, lot_cells
from mercer._tabular.readers.table import (
    CELL_BYTES,
    Options,
    Table,
    distinct_names,
    from_arrow,
)


def _lengths(array: pa.Array) -> Index:
    """Return the length of each list, or -1 for a null."""
    import pyarrow.compute

    return pyarrow.compute.list_value_length(array).fill_null(-1).to_numpy()


def _width(array: pa.Array) -> int:
    """Return the one length of a column's lists of numbers, or 0 if it holds anything else."""
    is_list = pa.types.is_list(kind := array.type) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)
    if not is_list or not (pa.types.is_floating(kind.value_type) or pa.types.is_integer(kind.value_type)):
        return 0
    lengths = set(_lengths(array).tolist()) - {-1}
    return lengths.pop() if len(lengths) == 1 else 0


def _elements(array: pa.Array, width: int, source: Source, name: str, n_before: int) -> list[pa.Array]:
    """Return a column for each place in the lists."""
    lengths = _lengths(array)
    if (wrong := (lengths >= 0) & (lengths != width)).any():
        raise FileFormatError(
            f"{source.name}, row {n_before + np.argmax(wrong) + 1}, column {quoted(name)}: a list of "
            f"{lengths[wrong][0]} numbers, where the other rows have {width}."
        )
    values, starts = array.flatten(), width * (np.cumsum(lengths >= 0) - 1)
    return [values.take(pa.array(starts + j, mask=lengths < 0)) for j in range(width)]


def read(source: Source, options: Options, expected: Expected) -> Table:
    """Open the table."""
    import pyarrow.parquet

    with blaming(source, "Parquet"):
        file = pyarrow.parquet.ParquetFile(source.seekable())
        fields = [field for field in file.schema_arrow if not field.name.startswith("__index_level_")]
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        chunks = [group.column(j) for group in groups for j in range(group.num_columns)]
        size = sum(max(each.total_uncompressed_size, CELL_BYTES * each.num_values) for each in chunks)
        check_size(source, size, len(fields))
        # Rows then share their texts. Arrow cannot do that for the delta encodings.
        spelt_out = {each.path_in_schema for each in chunks if any("DELTA" in name for name in each.encodings)}
        shared = {each.path_in_schema for each in chunks if each.has_dictionary_page} - spelt_out
        shared &= {field.name for field in fields}
        file = pyarrow.parquet.ParquetFile(source.seekable(), metadata=file.metadata, read_dictionary=shared)
        # Any other text may be as long as its whole chunk, in every row.
        texts = [each for each in chunks if "BYTE_ARRAY" in each.physical_type and each.path_in_schema not in shared]
        longest = max([1, *(each.total_uncompressed_size for each in texts), *(each.length for each in file.schema)])
        width = max(len(fields), sum(each.num_values for each in chunks) // max(file.metadata.num_rows, 1))
        step = min(lot_cells(width) // width, most_bytes(source) // longest) + 1
        batches = file.iter_batches(step, columns=[field.name for field in fields])
        first = list(itertools.islice(batches, 1))
        for batch in first:
            batch.validate(full=True)
        # A column that is asked for by its own name stays one column.
        widths = [
            _width(first[0][j]) if first and plain(field.name) not in expected.names else 0
            for j, field in enumerate(fields)
        ]
    check_size(source, 0, sum(widths))
    spread = [
        (f"{field.name}{j + 1}" if width else field.name, field)
        for field, width in zip(fields, widths, strict=True)
        for j in range(width or 1)
    ]
    names = distinct_names([name for name, _ in spread])
    kinds = frozenset(
        name for name, (_, field) in zip(names, spread, strict=True) if pa.types.is_dictionary(field.type)
    )
    notes = [
        f"The lists in {quoted(field.name)} are read as {width} columns."
        if width
        else f"The column {quoted(field.name)} holds {field.type}, and is read as text."
        for field, width in zip(fields, widths, strict=True)
        if pa.types.is_nested(field.type)
    ]

    def frames() -> Iterator[pd.DataFrame]:
        n_rows = 0
        for batch in itertools.chain(first, batches):
            batch.validate(full=True)
            check_size(source, CELL_BYTES * len(batch) * len(names))
            arrays = [
                part
                for array, field, width in zip(batch.columns, fields, widths, strict=True)
                for part in (_elements(array, width, source, field.name, n_rows) if width else [array])
            ]
            n_rows += len(batch)
            yield from_arrow(pa.RecordBatch.from_arrays(arrays, names))
        if n_rows != file.metadata.num_rows:
            raise ValueError(f"it has {n_rows} rows, but states {file.metadata.num_rows}")

    return Table(
        source.name, names, True, from_frames(frames(), source, "Parquet", options, has_nulls=True), notes, kinds
    )
