"""svmlight files: a label and `index:value` pairs on each line."""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Literal, cast, overload

import numpy as np
from numpy.typing import DTypeLike

from mercer._files.output import written
from mercer._files.scanner import Lines, is_long, pieces, scan
from mercer._files.streams import FileFormatError, Source, opened
from mercer._points.entries import Entries
from mercer._points.losses import refuse_masked
from mercer._points.validation import check_rows
from mercer._points.weights import check_per_row
from mercer._runtime import parameters as p
from mercer._runtime.deferred import pa, sp
from mercer._runtime.types import Array, ArrayLike, File, Floats, Index, Matrix
from mercer._runtime.warn import warn

BASE = p.BOOLEAN | p.one_of("auto")
#: A label for each row, or several if they were asked for.
Labels = Floats | list[tuple[float, ...]]


def read_pieces(source: Source, multilabel: bool = False) -> Iterator[Lines]:
    """Yield a file's rows, some at a time."""
    for first_line, text in pieces(source):
        lines = scan(text, first_line, source.name, multilabel)
        if not multilabel and (wrong := lines.n_bare != 1).any():
            row = int(np.argmax(wrong))
            where = f"{source.name}, line {lines.numbers[row]}"
            if not lines.n_bare[row]:
                raise FileFormatError(f"{where}: the label is missing.")
            token = text.split(b"\n")[lines.numbers[row] - first_line].split()[1].decode(errors="replace")
            raise FileFormatError(f"{where}: {token!r} is not of the form index:value.")
        yield lines


def columns_of(
    lines: Lines, name: str, zero_based: bool | str, n_features: int | None, may_be_dense: bool = False
) -> tuple[Matrix, int]:
    """Return the pairs as a matrix, and the index of its first column."""
    has_zero = bool(len(lines.indices)) and lines.indices.min() == 0
    base = int(not (has_zero if zero_based == "auto" else zero_based))
    if has_zero and base:
        raise FileFormatError(f"{name}, line {lines.line_of(np.argmin(lines.indices))}: index 0 in a one-based file.")
    if n_features is not None and (beyond := lines.indices - base >= n_features).any():
        entry = np.argmax(beyond)
        raise FileFormatError(
            f"{name}, line {lines.line_of(entry)}: index {lines.indices[entry]} is beyond n_features={n_features}."
        )
    return lines.matrix(base, n_features, may_be_dense), base


@overload
def load_svmlight_file(
    f: File,
    *,
    n_features: int | None = ...,
    dtype: DTypeLike = ...,
    multilabel: Literal[False] = ...,
    zero_based: bool | str = ...,
    query_id: Literal[False] = ...,
) -> tuple[Matrix, Floats]: ...
@overload
def load_svmlight_file(
    f: File,
    *,
    n_features: int | None = ...,
    dtype: DTypeLike = ...,
    multilabel: bool = ...,
    zero_based: bool | str = ...,
    query_id: bool = ...,
) -> tuple[Matrix, Labels] | tuple[Matrix, Labels, Index]: ...
def load_svmlight_file(
    f: File,
    *,
    n_features: int | None = None,
    dtype: DTypeLike = np.float64,
    multilabel: bool = False,
    zero_based: bool | str = "auto",
    query_id: bool = False,
) -> tuple[Matrix, Labels] | tuple[Matrix, Labels, Index]:
    r"""Read an svmlight (LIBSVM) data file.

    Parameters
    ----------
    f : path or file object
        It may be compressed. "-" is standard input.
    n_features : int, optional
        By default, as many as the largest index needs.
    dtype : data type, default=np.float64
    multilabel : bool, default=False
        Whether a row has a list of labels, such as `0,2`.
    zero_based : bool or "auto", default="auto"
        "auto" takes the file to be one-based unless it has an index 0.
    query_id : bool, default=False
        Whether to return the `qid` of each row too.

    Returns
    -------
    X : CSR matrix of shape (n_samples, n_features)
    y : ndarray of shape (n_samples,), or a list of tuples if `multilabel`
        Of float64, or of 64-bit integers if floats would round a label.
    query_id : ndarray of shape (n_samples,)
        Only if asked for. It is empty if the file has none.

    See Also
    --------
    dump_svmlight_file : Write such a file.

    Examples
    --------
    >>> from io import StringIO
    >>> from mercer.io import load_svmlight_file
    >>> X, y = load_svmlight_file(StringIO("1 1:0.5 3:2\n-1 2:4\n"))
    >>> X.toarray().tolist(), y.tolist()
    ([[0.5, 0.0, 2.0], [0.0, 4.0, 0.0]], [1.0, -1.0])
    """
    BASE.check("load_svmlight_file", "zero_based", zero_based)
    (p.integer(1) | p.NONE).check("load_svmlight_file", "n_features", n_features)
    with opened(f) as source:
        lines = Lines.join(list(read_pieces(source, multilabel)))
    X = _as_type(columns_of(lines, source.name, zero_based, n_features)[0], np.dtype(dtype), lines, source.name)
    if multilabel:
        parts = np.split(lines.labels(), lines.n_bare.cumsum())[:-1]
        labels: Labels = [tuple(sorted(part.tolist())) for part in parts]
    else:
        labels = _label_array(lines, source.name)
    if not query_id:
        return X, labels
    if lines.has_qid.any() and not lines.has_qid.all():
        raise FileFormatError(f"{source.name}, line {lines.numbers[np.argmin(lines.has_qid)]}: the qid is missing.")
    return X, labels, lines.qids[lines.has_qid]


def _misfits(numbers: Array, dtype: DTypeLike) -> Array:
    """Flag the numbers that a type of integers cannot hold."""
    return (numbers % 1 != 0) | (numbers < np.iinfo(dtype).min) | (numbers >= np.iinfo(dtype).max + 1)


def _as_type(X: Matrix, dtype: np.dtype[np.generic], lines: Lines, name: str) -> Matrix:
    values = lines.exact_values(are_integers=dtype.kind in "iu")
    with np.errstate(all="ignore"):
        X = X.astype(dtype, copy=False)
    if dtype.kind in "iu":
        lost = _misfits(values, dtype)
    else:
        lost = ~np.isfinite(X.data) if dtype.kind == "f" else X.data != values
    if lost.any():
        entry = np.argmax(lost)
        raise FileFormatError(f"{name}, line {lines.line_of(entry)}: {values[entry]} is no {dtype}.")
    if dtype.kind in "iu":
        X.data = values.astype(dtype)
    elif note := rounding_note(lines, values):
        warn(f"{name}: {note} To keep it, give dtype=np.int64.")
    return X


def rounding_note(lines: Lines, exact_values: Array) -> str | None:
    """Name the first value that is an integer which floats round, if any is."""
    if exact_values is lines.values:
        return None
    entry = np.argmax(exact_values != lines.values)
    return f"The integer {exact_values[entry]} at line {lines.line_of(entry)} is rounded to a float."


def _label_array(lines: Lines, name: str) -> Array:
    if (labels := lines.labels()) is lines.bare:
        return labels
    for dtype in (np.int64, np.uint64):
        if not _misfits(labels, dtype).any():
            return labels.astype(dtype)
    row = np.argmax(labels != lines.bare)
    warn(f"{name}, line {lines.numbers[row]}: the label {labels[row]} is rounded, as not all are 64-bit integers.")
    return lines.bare


def exact(number: float) -> str:
    """Return the shortest text that reads back as this number."""
    return repr(number).removesuffix(".0")


def format_rows(
    heads: Iterable[str], X: Matrix, base: int, end: str = "\n", values: Array | None = None
) -> Iterator[bytes]:
    """Yield a line for each head and row of a matrix. `values` stands in for those of its entries."""
    entries = Entries.of(X)
    values, starts = entries.values if values is None else values, entries.starts(X.shape[0]).tolist()
    for head, (first, last) in zip(heads, itertools.pairwise(starts), strict=True):
        pairs = zip(entries.columns[first:last].tolist(), values[first:last].tolist(), strict=True)
        yield (" ".join([head, *(f"{index + base}:{exact(value)}" for index, value in pairs)]) + end).encode()


def _rounded(given: Matrix) -> Matrix:
    """Return real numbers as floats, to be checked as such. `_with_integers` undoes the rounding."""
    if sp.issparse(given):
        return given.astype(np.float64) if given.dtype.kind in "iu" else given
    with suppress(TypeError, ValueError, OverflowError):
        if (array := np.asarray(given)).dtype.kind in "iufO":
            return array.astype(np.float64, copy=False)
    return given


def _with_integers(floats: Floats, given: Array) -> Array:
    """Return floats as Python's numbers, with each long one that was given as an integer put back."""
    numbers = floats.astype(object)
    for place in np.flatnonzero(is_long(floats)):
        if isinstance(given[place], int | np.integer):
            numbers[place] = int(given[place])
    return numbers


def _given_entries(X: ArrayLike, matrix: Matrix) -> Array:
    """Return what `X` itself has at the entries of its copy in floats."""
    rows, columns = matrix.tocoo().coords
    if sp.issparse(X):
        return np.asarray(sp.csr_array(X)[rows, columns]).ravel()
    if hasattr(X, "iloc"):  # as one array, a frame's columns would share a type
        return cast(Matrix, X).to_numpy(object)[rows, columns]
    if hasattr(X, "__arrow_c_stream__"):
        return np.array([column.to_pylist() for column in pa.table(X).columns], object)[columns, rows]
    return np.asarray(X, X.dtype if isinstance(X, np.ndarray) else object)[rows, columns]


def _label_texts(y: ArrayLike, n_rows: int, multilabel: bool) -> list[str]:
    if not multilabel:
        if np.ndim(cast(Array, y)) > 1 and np.size(cast(Array, y)) not in np.shape(cast(Array, y)):
            raise ValueError(f"y has shape {np.shape(cast(Array, y))}. Several labels to a row need multilabel=True.")
        labels = check_per_row(np.ravel(cast(Array, _rounded(y))), n_rows, "y")
        if is_long(labels).any():
            labels = _with_integers(labels, np.asarray(y, object).ravel())
        return list(map(exact, labels.tolist()))
    marks = sp.csr_array(check_rows(y, "y"), copy=True)
    marks.eliminate_zeros()
    if marks.shape[0] != n_rows:
        raise ValueError(f"X and y have inconsistent numbers of samples: {n_rows} and {marks.shape[0]}.")
    if len(other := marks.data[marks.data != 1]):
        raise ValueError(f"With multilabel=True, y marks each row's labels with 0 and 1, but it has {other[0]:g}.")
    return [",".join(map(str, labels)) for labels in np.split(marks.indices, marks.indptr[1:-1])]


def dump_svmlight_file(
    X: ArrayLike,
    y: ArrayLike,
    f: File,
    *,
    zero_based: bool = False,
    comment: str | None = None,
    query_id: ArrayLike | None = None,
    multilabel: bool = False,
) -> None:
    """Write an svmlight (LIBSVM) data file that reads back exactly, its number of columns included.

    Parameters
    ----------
    X : {array-like, sparse matrix} of shape (n_samples, n_features)
    y : array-like of shape (n_samples,), or an indicator matrix if `multilabel`
    f : path or file object
        A path is written atomically, and compressed if it ends in .gz, .bz2, .xz, .zst or .zip.
    zero_based : bool, default=False
    comment : str, optional
        For the top of the file. LIBSVM's own programs refuse comments.
    query_id : array-like of shape (n_samples,), optional
    multilabel : bool, default=False

    See Also
    --------
    load_svmlight_file : Read such a file.

    Examples
    --------
    >>> from io import StringIO
    >>> from mercer.io import dump_svmlight_file
    >>> file = StringIO()
    >>> dump_svmlight_file([[0.5, 0.0, 2.0], [0.0, 4.0, 0.0]], [1, -1], file)
    >>> file.getvalue().splitlines()
    ['1 1:0.5 3:2', '-1 2:4']
    """
    p.BOOLEAN.check("dump_svmlight_file", "zero_based", zero_based)
    for name, given in {"X": X, "y": y, "query_id": query_id}.items():
        refuse_masked(given, name)
    matrix = sp.csr_array(check_rows(_rounded(X)), dtype=np.float64, copy=True)
    matrix.eliminate_zeros()
    n_rows, width = matrix.shape
    heads = _label_texts(y, n_rows, multilabel)
    if query_id is not None:
        if (qids := np.asarray(query_id)).shape != (n_rows,) or qids.dtype.kind not in "iu" or qids.max() >= 2**63:
            raise ValueError(f"query_id must have a signed 64-bit integer for each of the {n_rows} rows.")
        heads = [f"{head} qid:{qid}" for head, qid in zip(heads, qids.tolist(), strict=True)]
    # Written zeros keep what would be lost: an empty last column, an empty first one at base 0, and an empty line.
    zeros = [(0, column) for column in {width - 1, 0 if zero_based else width - 1} if column not in matrix.indices]
    zeros += [(row, width - 1) for row in np.flatnonzero(np.diff(matrix.indptr) == 0).tolist() if not heads[row]]
    if zeros:
        entries, (rows, columns) = matrix.tocoo(), np.transpose(zeros)
        places = np.append(entries.row, rows), np.append(entries.col, columns)
        matrix = sp.csr_array((np.append(entries.data, np.zeros(len(rows))), places), matrix.shape)
    values = _with_integers(matrix.data, _given_entries(X, matrix)) if is_long(matrix.data).any() else None
    with written(f) as stream:
        stream.write("".join(f"# {line}\n" for line in (comment or "").splitlines()).encode())
        for line in format_rows(heads, matrix, int(not zero_based), values=values):
            stream.write(line)
