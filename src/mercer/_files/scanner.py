"""Lines of bare numbers followed by `index:value` pairs: the body of svmlight files and of LIBSVM's models.

Compiled code finds the tokens, and Arrow, or Python if they are few, turns them into correctly rounded floats.
"""

import codecs
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import Self

import numpy as np

from mercer._files import limits
from mercer._files.streams import FileFormatError, Source, quoted
from mercer._points.entries import FEW_CELLS
from mercer._points.losses import EXACT_INTEGERS
from mercer._runtime.compiler import compiled, helper
from mercer._runtime.deferred import pa, sp
from mercer._runtime.signatures import Bytes, Int32s, Ints, Ints2D, Out
from mercer._runtime.types import Array, Flags, Floats, Index, Matrix

_PIECE_BYTES = 2**21
#: Python converts this many numbers far sooner than Arrow is imported.
_FEW_TOKENS = 2**16
_LEAST_QID = -(2**63)
_BARE, _MOST_INDEX = -1, limits.FEATURE_INDEX
_NEWLINE, _SPACE, _HASH, _PLUS, _COMMA, _MINUS, _ZERO, _COLON, _Q, _I, _D = b"\n #+,-0:qid"
_FAULTS = (
    "",
    "is not of the form index:value",
    "has an index that is not a whole number of at least 0",
    f"has an index over the limit of {_MOST_INDEX:.0e}",
    "has a qid that is not a 64-bit integer",
)


@dataclass
class Lines:
    """The lines that are not blank. Indices are as written, and sorted within each line."""

    numbers: Index
    n_bare: Index
    bare: Floats
    has_qid: Flags
    qids: Index
    n_pairs: Index
    indices: Index
    values: Floats
    long_bare: Array  # the text of each number that `is_long`, in order
    long_values: Array

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        """Put pieces of a file together."""
        return (
            parts[0]
            if len(parts) == 1
            else cls(*map(np.concatenate, zip(*(vars(p).values() for p in parts), strict=True)))
        )

    def matrix(self, base: int, width: int | None = None, may_be_dense: bool = False) -> Matrix:
        """Return the pairs as CSR, or as an array if that may be and is small. Index `base` is column 0."""
        width = max(int(self.indices.max(initial=0)) + 1 - base, 1) if width is None else width
        if may_be_dense and max(len(self.numbers), 1) * width <= FEW_CELLS:
            rows = np.zeros((len(self.numbers), width))
            rows[np.repeat(np.arange(len(rows)), self.n_pairs), self.indices - base] = self.values
            return rows
        kind = np.int32 if max(width, len(self.values)) < 2**31 else np.int64
        indptr = np.append(0, self.n_pairs.cumsum()).astype(kind)
        return sp.csr_matrix((self.values, (self.indices - base).astype(kind), indptr), (len(self.numbers), width))

    def labels(self) -> Array:
        """Return `bare`, as Python's numbers if floats would round an integer among them."""
        return _unrounded(self.bare, self.long_bare)

    def exact_values(self, are_integers: bool = False) -> Array:
        """Return `values`, as Python's numbers if floats would round an integer among them."""
        return _unrounded(self.values, self.long_values, are_integers)

    def with_qids(self, labels: list[str]) -> list[str]:
        """Return what stands before each line's pairs, given its label as text."""
        rows = zip(labels, self.has_qid.tolist(), self.qids.tolist(), strict=True)
        return [f"{label} qid:{qid}" if has_qid else label for label, has_qid, qid in rows]

    def line_of(self, entry: int | np.integer) -> int:
        """Return the number of the line that holds a pair."""
        return int(self.numbers[np.searchsorted(self.n_pairs.cumsum(), entry, side="right")])


def is_long(numbers: Floats) -> Flags:
    """Flag the floats that may be an integer's neighbour."""
    return (numbers >= EXACT_INTEGERS) | (numbers <= -EXACT_INTEGERS)


def _unrounded(numbers: Floats, texts: Array, are_integers: bool = False) -> Array:
    result = numbers
    for place, text in zip(np.flatnonzero(is_long(numbers)).tolist(), texts, strict=True):
        typed, number = Decimal(text.decode()), float(numbers[place])
        # With an exponent, and the digits that the float itself prints, it is that float.
        printed = Decimal(repr(number)), Decimal(f"{number:.{len(typed.as_tuple().digits) - 1}e}")
        is_float = not are_integers and b"e" in text.lower() and typed in printed
        if typed != number and not is_float and typed == typed.to_integral_value():
            result = numbers.astype(object) if result is numbers else result
            result[place] = int(typed)
    return result


def pieces(source: Source, first_line: int = 1) -> Iterator[tuple[int, bytes]]:
    """Yield the rest of a file as whole lines that end in newlines, each lot with the number of its first."""
    encoding, rest = source.encoding(), b""
    decoder = None if encoding in ("utf-8", "cp1252") else codecs.getincrementaldecoder(encoding)("replace")
    while True:
        data = source.stream.read(max(_PIECE_BYTES, len(rest)))
        text = rest + (decoder.decode(data).encode() if decoder else data) + b"\n" * (not data)
        if b"\r" in text:
            waiting = b"\r" * text.endswith(b"\r")  # for the newline that may follow it
            text = text.removesuffix(waiting).replace(b"\r\n", b"\n").replace(b"\r", b"\n") + waiting
        cut = text.rfind(b"\n") + 1
        if (text.find(b"\n") if cut else len(text)) > limits.LINE_BYTES:
            raise source.too_long(first_line)
        if cut:
            yield first_line, text[:cut]
        if not data:
            source.ends_within_line = bool(rest.strip()) and not rest.endswith(b"\r")
            return
        first_line, rest = first_line + text.count(b"\n"), text[cut:]


def scan(text: bytes, first_line: int, name: str, lists: bool = False) -> Lines:
    """Read whole lines. With `lists`, commas also separate the bare numbers."""
    data, room = np.frombuffer(text, np.uint8), len(text) // 2 + 2
    digits, ends = np.empty(len(text), np.uint8), np.zeros(room, np.int32)
    indices, starts, table = (
        np.empty(room, np.int64),
        np.empty(room, np.int32),
        np.empty((text.count(b"\n"), 5), np.int64),
    )
    n_lines, n_tokens, is_sorted, fault, place = _scan(data, lists, digits, ends, indices, starts, table)

    def error(place: int, what: str) -> FileFormatError:
        start = max(text.rfind(b"\n", 0, place), text.rfind(b" ", 0, place), text.rfind(b"\t", 0, place)) + 1
        token, line = (text[start : start + 200].split() or [b""])[0], first_line + text.count(b"\n", 0, place)
        hint = " Decimals need a point, and lists of labels need multilabel=True." if b"," in token else ""
        return FileFormatError(f"{name}, line {line}: {quoted(token)} {what}.{hint}")

    numbers, bad = _floats(digits, ends[: n_tokens + 1])
    if bad is not None:
        raise error(
            int(starts[bad]), "is not a finite number" if indices[bad] == _BARE else "has no finite number as its value"
        )
    if fault:
        raise error(place, _FAULTS[fault])
    is_pair, (offsets, n_bare, has_qid, qids, n_pairs) = indices[:n_tokens] != _BARE, table[:n_lines].T.copy()
    pairs = np.flatnonzero(is_pair)
    if not is_sorted:
        owners = np.repeat(np.arange(n_lines), n_pairs)
        pairs = pairs[np.lexsort((indices[pairs], owners))]
        if (twice := (np.diff(indices[pairs]) == 0) & (np.diff(owners) == 0)).any():
            raise error(int(starts[pairs[np.argmax(twice) + 1]]), "repeats an index of its line")
    bare, values = numbers[~is_pair], numbers[pairs]
    long_bare, long_values = (
        np.array([digits[ends[token] : ends[token + 1]].tobytes() for token in some.tolist()], object)
        for some in (np.flatnonzero(~is_pair)[is_long(bare)], pairs[is_long(values)])
    )
    return Lines(
        first_line + offsets, n_bare, bare, has_qid > 0, qids, n_pairs, indices[pairs], values, long_bare, long_values
    )


def _floats(digits: Index, ends: Index) -> tuple[Floats, int | None]:
    """Convert the tokens that lie between these places, or find the first that is not a finite number."""
    count, texts = len(ends) - 1, digits[ends[0] : ends[-1]]
    try:
        if count > _FEW_TOKENS:
            tokens = pa.Array.from_buffers(pa.string(), count, [None, pa.py_buffer(ends), pa.py_buffer(digits)])
            # Arrow's own `to_numpy` would import pandas.
            numbers = np.frombuffer(tokens.cast(pa.float64()).buffers()[1], np.float64, count)
        else:
            text = texts.tobytes().replace(b"_", b"?")  # which Python alone allows between digits
            numbers = np.array([float(text[a:b]) for a, b in itertools.pairwise((ends - ends[0]).tolist())])
    except ValueError:
        if count == 1:
            return np.empty(0), 0
        half = count // 2
        bad = _floats(digits, ends[: half + 1])[1]
        return np.empty(0), half + (_floats(digits, ends[half:])[1] or 0) if bad is None else bad
    finite = np.isfinite(numbers)
    return numbers, None if finite.all() else int(np.argmin(finite))


@helper
def _read_qid(data: Index, at: int) -> tuple[int, int, bool]:
    """Return the integer at a place, where it ends, and whether the whole token is one of 64 bits."""
    is_negative, negated = data[at] == _MINUS, 0  # the negative range is the larger
    if is_negative or data[at] == _PLUS:
        at += 1
    first = at
    while _ZERO <= data[at] < _ZERO + 10:
        digit = int(data[at]) - _ZERO
        if negated < (_LEAST_QID + digit + 9) // 10:
            return 0, at, False
        negated, at = negated * 10 - digit, at + 1
    if at == first or (data[at] > _SPACE and data[at] != _HASH) or (negated == _LEAST_QID and not is_negative):
        return 0, at, False
    return negated if is_negative else -negated, at, True


@compiled
def _scan(
    data: Bytes,
    lists: bool,
    digits: Out[Bytes],
    ends: Out[Int32s],
    indices: Out[Ints],
    starts: Out[Int32s],
    table: Out[Ints2D],
) -> tuple[int, int, bool, int, int]:
    """Copy each number's characters to `digits`. `data` ends in a newline, which stops every inner loop.

    Return the numbers of lines and tokens, whether indices rise, and any fault with its place.
    """
    at = line = n_lines = n_tokens = used = n_bare = n_pairs = 0
    has_qid, qid, last, is_sorted = False, 0, -1, True
    while at < len(data):
        byte = data[at]
        if byte == _NEWLINE:
            if n_bare or n_pairs or has_qid:
                table[n_lines, 0], table[n_lines, 1], table[n_lines, 2] = line, n_bare, has_qid
                table[n_lines, 3], table[n_lines, 4] = qid, n_pairs
                n_lines += 1
            at, line, n_bare, n_pairs, has_qid, last = at + 1, line + 1, 0, 0, False, -1
            continue
        if byte == _SPACE or 9 <= byte <= 12 or (lists and byte == _COMMA and n_bare and not n_pairs):
            at += 1
            continue
        if byte == _HASH:
            while data[at] != _NEWLINE:
                at += 1
            continue
        start, index = at, 0
        if byte == _Q and data[at + 1] == _I and data[at + 2] == _D and data[at + 3] == _COLON:
            if has_qid or n_pairs:
                return n_lines, n_tokens, is_sorted, 1, start
            qid, at, has_qid = _read_qid(data, at + 4)
            if not has_qid:
                return n_lines, n_tokens, is_sorted, 4, start
            continue
        while _ZERO <= data[at] < _ZERO + 10:
            index = index * 10 + (int(data[at]) - _ZERO) if index <= _MOST_INDEX // 10 else _MOST_INDEX + 1
            at += 1
        if data[at] == _COLON and at > start:
            if index > _MOST_INDEX:
                return n_lines, n_tokens, is_sorted, 3, start
            at, is_sorted, last, n_pairs = at + 1, is_sorted and index > last, index, n_pairs + 1
        else:
            at, index, n_bare = start, _BARE, n_bare + 1
        at += data[at] == _PLUS and data[at + 1] != _MINUS and data[at + 1] != _PLUS
        while not (data[at] == _SPACE or 9 <= data[at] <= 12 or data[at] == _HASH):
            if index == _BARE and data[at] == _COLON:
                return n_lines, n_tokens, is_sorted, 2, start
            if lists and index == _BARE and data[at] == _COMMA and at > start:
                break
            digits[used] = data[at]
            at, used = at + 1, used + 1
        if index == _BARE and (n_pairs or has_qid):
            return n_lines, n_tokens, is_sorted, 1, start
        indices[n_tokens], starts[n_tokens], ends[n_tokens + 1] = index, start, used
        n_tokens += 1
        if data[at] == _COMMA:
            at += 1
    return n_lines, n_tokens, is_sorted, 0, 0
