"""Read the arrays of an npz file as columns."""

import math

import numpy as np
import pandas as pd

from mercer._files import limits
from mercer._files.archives import read_array
from mercer._files.streams import FileFormatError, Source, quoted
from mercer._tabular.readers.guards import blaming, check_size, checked_archive
from mercer._tabular.readers.layout import Expected
from mercer._tabular.readers.lots import from_frames, lot_cells
from mercer._tabular.readers.table import (
    Options,
    Table,
    distinct_names,
)


def read(source: Source, options: Options, expected: Expected) -> Table:
    """Open the table."""
    with blaming(source, "npz"):
        archive = checked_archive(source)
        arrays = {name.removesuffix(".npy"): read_array(archive, name) for name in archive.namelist()}
        if not (largest := max(arrays.values(), key=np.size)).size:
            raise FileFormatError(f"{source.name} has no rows of data.")
        n_rows = len(largest)
        used = {name: array for name, array in arrays.items() if array.ndim and len(array) == n_rows}
        if any(name.endswith("train") for name in used):  # test rows may be as many, yet are other rows
            used = {name: array for name, array in used.items() if not name.endswith("test")}
        check_size(source, 0, sum(math.prod(array.shape[1:]) for array in used.values()))
        blocks = [
            pd.DataFrame(array if array.dtype.names else {name: array})
            if array.ndim == 1
            else pd.DataFrame(array.reshape(n_rows, -1)).rename(
                columns=lambda j, name=name: f"{name}{j + 1}" if arrays[name].size > n_rows else name
            )
            for name, array in used.items()
        ]
        frame = pd.concat(blocks, axis=1)
    step, others = lot_cells(limits.COLUMNS) // frame.shape[1] + 1, [name for name in arrays if name not in used]
    notes = [f"Left out the arrays {', '.join(map(quoted, others))}, which are not of the same rows."] * bool(others)
    lots = from_frames((frame.iloc[start : start + step] for start in range(0, n_rows, step)), source, "npz", options)
    return Table(source.name, distinct_names(list(frame.columns)), True, lots, notes)
