"""svmlight files: a label and `index:value` pairs on each line."""

from collections.abc import Iterable, Iterator
from typing import Literal, cast, overload

import numpy as np
import scipy.sparse as sp
from numpy.typing import DTypeLike

from mercer._files.output import written
from mercer._files.scanner import Lines, pieces, scan
from mercer._files.streams import FileFormatError, Source, opened
from mercer._points.validation import check_rows
from mercer._points.weights import check_per_row
from mercer._runtime import parameters as p
from mercer._runtime.types import Array, ArrayLike, File, Floats, Index, Matrix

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


def columns_of(lines: Lines, name: str, zero_based: bool | str, n_features: int | None) -> tuple[Matrix, int]:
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
    return lines.matrix(base, n_features), base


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
    X, y = columns_of(lines, source.name, zero_based, n_features)[0], lines.bare
    with np.errstate(all="ignore"):
        X = X.astype(dtype, copy=False)
        if (lost := ~np.isfinite(X.data) if X.dtype.kind == "f" else X.data != lines.values).any():
            entry = np.argmax(lost)
            raise FileFormatError(f"{source.name}, line {lines.line_of(entry)}: {lines.values[entry]} is no {X.dtype}.")
    labels = [tuple(sorted(part.tolist())) for part in np.split(y, lines.n_bare.cumsum())[:-1]] if multilabel else y
    if not query_id:
        return X, labels
    if 0 < (absent := lines.qids < 0).sum() < len(absent):
        raise FileFormatError(f"{source.name}, line {lines.numbers[np.argmax(absent)]}: the qid is missing.")
    return X, labels, lines.qids[~absent].astype(np.int64)


def exact(number: float) -> str:
    """Return the shortest text that reads back as this number."""
    return repr(number).removesuffix(".0")


def format_rows(heads: Iterable[str], X: Matrix, base: int, end: str = "\n") -> Iterator[bytes]:
    """Yield a line for each head and row of a CSR matrix."""
    for row, head in enumerate(heads):
        entries = slice(X.indptr[row], X.indptr[row + 1])
        pairs = zip(X.indices[entries].tolist(), X.data[entries].tolist(), strict=True)
        yield (" ".join([head, *(f"{index + base}:{exact(value)}" for index, value in pairs)]) + end).encode()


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
        A path is written atomically, and compressed if it ends in .gz, .bz2 or .xz.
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
    matrix = sp.csr_array(check_rows(X), dtype=np.float64, copy=True)
    matrix.eliminate_zeros()
    n_rows, width = matrix.shape
    if multilabel:
        marks = sp.csr_array(check_rows(y, "y") != 0)
        if marks.shape[0] != n_rows:
            raise ValueError(f"X and y have inconsistent numbers of samples: {n_rows} and {marks.shape[0]}.")
        heads = [",".join(map(str, labels)) for labels in np.split(marks.indices, marks.indptr[1:-1])]
    else:
        heads = [exact(label) for label in check_per_row(np.ravel(cast(Array, y)), n_rows, "y").tolist()]
    if query_id is not None:
        if (qids := np.asarray(query_id)).shape != (n_rows,) or qids.dtype.kind not in "iu" or qids.min() < 0:
            raise ValueError(f"query_id must have an integer of at least 0 for each of the {n_rows} rows.")
        heads = [f"{head} qid:{qid}" for head, qid in zip(heads, qids.tolist(), strict=True)]
    # Written zeros keep what would be lost: an empty last column, an empty first one at base 0, and an empty line.
    zeros = [(0, column) for column in {width - 1, 0 if zero_based else width - 1} if column not in matrix.indices]
    zeros += [(row, width - 1) for row in np.flatnonzero(np.diff(matrix.indptr) == 0).tolist() if not heads[row]]
    if zeros:
        entries, (rows, columns) = matrix.tocoo(), np.transpose(zeros)
        places = np.append(entries.row, rows), np.append(entries.col, columns)
        matrix = sp.csr_array((np.append(entries.data, np.zeros(len(rows))), places), matrix.shape)
    with written(f) as stream:
        stream.write("".join(f"# {line}\n" for line in (comment or "").splitlines()).encode())
        for line in format_rows(heads, matrix, int(not zero_based)):
            stream.write(line)
