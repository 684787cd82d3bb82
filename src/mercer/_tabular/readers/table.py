"""A table of any format, as named columns that come some rows at a time."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa

from mercer._files.scanner import Lines
from mercer._files.streams import FileFormatError, quoted
from mercer._files.svmlight import exact
from mercer._points.losses import EXACT_INTEGERS
from mercer._runtime.lazy import cached_property
from mercer._runtime.types import Array
from mercer._tabular.readers import dates
from mercer._tabular.readers.cells import Column
from mercer._tabular.readers.conventions import DateOrders, agreed
from mercer._tabular.readers.layout import plain

#: A float, or a reference to a text.
CELL_BYTES = 8
_LONG_CODE = re.compile(r"\n\d{16,}\n")


@dataclass(frozen=True)
class Options:
    """What the user says about a file. None means that it is to be found out. See `read_table`."""

    format: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header: bool | None = None
    sheet: str | None = None
    missing: tuple[str, ...] = ()
    skip_rows: int = 0
    date_order: str | None = None


@dataclass
class Rows:
    """Some rows. Those of an svmlight file have the one column "label", and `pairs`."""

    columns: list[Column]
    pairs: Lines | None = None

    def __len__(self) -> int:
        return len(self.columns[0].values)

    @property
    def decimal(self) -> str | None:
        """The decimal mark that a model should expect of later files."""
        marks = {column.decimal for column in self.columns}
        return "," if "," in marks else agreed(marks)

    @property
    def date_order(self) -> str | None:
        """The order of day and month that a model should expect of later files."""
        return agreed(column.date_order for column in self.columns)

    def size(self) -> int:
        """Return about how many bytes the cells take."""
        characters = sum(sum(map(len, column.values.tolist())) for column in self.columns if column.is_text)
        return CELL_BYTES * len(self) * len(self.columns) + characters

    @classmethod
    def of_frame(
        cls, frame: pd.DataFrame, place: str, first: int = 1, options: Options | None = None, has_nulls: bool = False
    ) -> Self:
        """Convert a data frame, whose rows are numbered from `first`.

        The date order of `options` is for a frame that does not show its own.
        """
        options = options or Options()
        return cls(DateOrders(usual=options.date_order).settle(columns_of(frame, place, first, options, has_nulls)))

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        """Put lots of rows together."""
        lines = np.concatenate([part.columns[0].lines for part in parts])
        columns = []
        for pieces in zip(*(part.columns for part in parts), strict=True):
            is_text = any(piece.is_text for piece in pieces)
            values = [piece.texts() if is_text and not piece.is_text else piece.values for piece in pieces]
            columns.append(replace(pieces[-1], values=np.concatenate(values), lines=lines))
        return cls(columns, parts[0].pairs and Lines.join([part.pairs for part in parts if part.pairs]))


def columns_of(frame: pd.DataFrame, place: str, first: int, options: Options, has_nulls: bool = False) -> list[Column]:
    """Return the columns of a data frame, whose rows are numbered from `first`."""
    lines, names = np.arange(len(frame)) + first, distinct_names([str(name).strip() for name in frame.columns])
    return [
        Column(name, _values(series), lines, place, options.decimal, options.missing, has_nulls=has_nulls)
        for name, (_, series) in zip(names, frame.items(), strict=True)
    ]


def from_arrow(table: pa.Table | pa.RecordBatch) -> pd.DataFrame:
    """Convert Arrow's columns, without turning integers into floats where some are missing."""
    fields = [  # polars numbers its categories without a sign, which older versions of Arrow cannot convert
        field.with_type(pa.dictionary(pa.int64(), field.type.value_type, field.type.ordered))
        if pa.types.is_dictionary(field.type) and pa.types.is_unsigned_integer(field.type.index_type)
        else field
        for field in table.schema
    ]
    return table.cast(pa.schema(fields)).to_pandas(ignore_metadata=True, integer_object_nulls=True)


def _values(series: pd.Series) -> Array:
    """Return floats where they hold the values exactly, and otherwise text."""
    if series.dtype.kind == "f" or (series.dtype.kind in "iu" and _fit_floats(series)):
        return series.to_numpy(np.float64, na_value=np.nan)
    if isinstance(series.dtype, pd.CategoricalDtype):  # so that the rows share each text
        return np.array([*map(as_text, series.cat.categories), ""], object)[series.cat.codes.to_numpy()]
    absent = series.isna().to_numpy()
    return np.array(
        [as_text(value) if not gap else "" for value, gap in zip(series.tolist(), absent, strict=True)], object
    )


def _fit_floats(integers: pd.Series) -> bool:
    values = integers.to_numpy(getattr(integers.dtype, "numpy_dtype", None), na_value=0)
    return int(values.min(initial=0)) >= -EXACT_INTEGERS and int(values.max(initial=0)) <= EXACT_INTEGERS


def as_text(value: object) -> str:
    """Return the text of a typed cell."""
    if isinstance(value, float):
        return exact(float(value))
    text = "" if value is None else value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    return text.strip().removesuffix(" 00:00:00" if hasattr(value, "isoformat") else "")


def distinct_names(names: list[str]) -> list[str]:
    """Name the unnamed columns by position, and number the repeats of a name."""
    result: dict[str, None] = {}
    for position, name in enumerate(names, 1):
        name = " ".join(name.split()) or str(position)
        while name in result:
            name = f"{name} ({position})"
        result[name] = None
    return list(result)


@dataclass
class Table:
    """`lots` can be read once. `notes` says what was decided, and grows as they are read."""

    name: str
    names: list[str]
    has_header: bool
    lots: Iterator[Rows]
    notes: list[str] = field(default_factory=list)
    categorical: frozenset[str] = frozenset()  # where the format says so
    is_sparse: bool = False
    check_size: Callable[[int], None] = lambda size: None  # refuses more bytes than the file can account for

    def whole(self) -> Rows:
        """Read all the rows."""
        parts, size = [], 0
        for part in filter(len, self.lots):
            self.check_size(size := size + part.size())
            parts.append(part)
        if not parts:
            raise FileFormatError(f"{self.name} has no rows of data.")
        return Rows.join(parts)

    def matches(self, wanted: str) -> list[int]:
        """Return the places of the columns with this name, or failing that with one like it."""
        alike = self._places_by_plain_name.get(plain(wanted), [])
        return [place for place in alike if self.names[place] == wanted] or alike

    @cached_property
    def _places_by_plain_name(self) -> dict[str, list[int]]:
        places: dict[str, list[int]] = {}
        for place, name in enumerate(self.names):
            places.setdefault(plain(name), []).append(place)
        return places

    def find(self, wanted: str) -> int:
        """Return the place of a column, given its name or its position: from 1, or from -1 for the last."""
        if len(found := self.matches(wanted)) == 1:
            return found[0]
        if found:
            raise ValueError(f"{quoted(wanted)} could be any of {[self.names[j] for j in found]} in {self.name}.")
        if wanted.removeprefix("-").isdecimal():
            if 0 < abs(position := int(wanted)) <= len(self.names):
                return position - 1 if position > 0 else len(self.names) + position
            raise ValueError(
                f"{self.name} has no column {wanted}: positions run from 1 to {len(self.names)}, and -1 is the last."
            )
        raise ValueError(f"{self.name} has no column {quoted(wanted)}. {self.listing()}")

    def listing(self) -> str:
        """Say which columns there are."""
        if not self.has_header:
            return f"It has no header, so its columns go by position, from 1 to {len(self.names)}."
        return f"It has {', '.join(map(quoted, self.names[:30]))}{', ...' * (len(self.names) > 30)}."


def to_frame(rows: Rows, text: frozenset[str], notes: list[str]) -> pd.DataFrame:
    """Return a data frame with numbers and dates where there are such, but for the columns `text`."""
    data = {}
    for column in rows.columns:
        if column.name not in text and column.holds_numbers() and not _has_long_integers(column):
            numbers = column.numbers()
            is_whole = (numbers == np.round(numbers)).all() and (np.abs(numbers) <= EXACT_INTEGERS).all()
            data[column.name] = numbers.astype(np.int64) if is_whole else numbers
            continue
        texts = column.texts() if column.name in text else _respelt(column, notes)
        data[column.name] = pd.Series(texts, dtype=str).mask(lambda texts: texts == "")
    return pd.DataFrame(data)


def _respelt(column: Column, notes: list[str]) -> Array:
    """Return a column's texts, with its dates in ISO 8601. What looks like dates or amounts and is not gets a note."""
    texts = column.texts()
    if not column.holds_dates():
        if column.holds_amounts():
            notes.append(f"The column {quoted(column.name)} has numbers with units or other signs, and stays text.")
    elif not all(dates.is_iso(text) or not text for text in texts):
        try:
            texts = dates.to_iso(column.days())
        except FileFormatError as error:
            notes.append(f"{error} The column stays text.")
    return texts


def _has_long_integers(column: Column) -> bool:
    """Return whether floats would lose the last digits of the column's identifiers."""
    is_code = column.is_text and bool(_LONG_CODE.search("\n".join(["", *column.values.tolist(), ""])))
    return is_code or bool(column.long_integers().any())
