"""The `key value...` lines that open the model files of LIBSVM and LIBLINEAR, and the numbers after them."""

import itertools
import math
from collections.abc import Collection, Mapping

import numpy as np
from numpy.typing import ArrayLike

from mercer._files import limits
from mercer._files.scanner import Lines, pieces, scan
from mercer._files.streams import FileFormatError, Source, quoted
from mercer._runtime.types import Array, Floats, Index

_MOST_KEYS = 30
#: The keys with a number for each pair of classes. Any other has at most one for each class.
_PAIRWISE = ("rho", "probA", "probB")
_MOST_BYTES_A_CLASS = 32


class ModelText:
    """A model file's header, and its `body`, which follows the line `SV` or `w`, once `table` has read it."""

    body: Lines

    def __init__(self, source: Source) -> None:
        self.name, self._keys = source.name, dict[str, tuple[int, str]]()
        lots = pieces(source)
        for number, text in lots:
            start = 0
            while start < len(text):
                end = text.index(b"\n", start) + 1
                key, values, *_ = *text[start:end].decode(errors="replace").split(maxsplit=1), "", ""
                if not self._keys and key not in ("svm_type", "solver_type"):
                    raise FileFormatError(f"{self.name} is no LIBSVM or LIBLINEAR model: it starts with {quoted(key)}.")
                if key in ("SV", "w") and not values:
                    self._rest = itertools.chain([(number + 1, text[end:])], lots)
                    return
                if key in self._keys or number > _MOST_KEYS:
                    raise FileFormatError(f"{self.name}, line {number}: {quoted(key)} is out of place in the header.")
                if key not in _PAIRWISE and end - start > _MOST_BYTES_A_CLASS * limits.CLASSES:
                    raise FileFormatError(f"{self.name}, line {number}: the line of {quoted(key)} is far too long.")
                self._keys[key], start, number = (number, values), end, number + 1
        raise FileFormatError(f"{self.name} is cut short: its header does not end.")

    def __contains__(self, key: str) -> bool:
        return key in self._keys

    def fault(self, key: str, what: str) -> FileFormatError:
        """Return an error about a line of the header."""
        return FileFormatError(f"{self.name}, line {self._keys[key][0]}: {key} {what}.")

    def allow(self, keys: Collection[str]) -> None:
        """Refuse any other key."""
        for key, (number, _) in self._keys.items():
            if key and key not in keys:
                raise FileFormatError(f"{self.name}, line {number}: the key {quoted(key)} is unknown.")

    def _values(self, key: str, count: int) -> list[str]:
        if key not in self._keys:
            raise FileFormatError(f"{self.name} has no {key} in its header.")
        if len(values := self._keys[key][1].split(maxsplit=count)) != count:
            found = len(values) if len(values) < count else f"more than {count}"
            raise self.fault(key, f"has {found} values, and needs {count}")
        return values

    def word(self, key: str, options: Collection[str]) -> str:
        """Return a key's value, which is one of these."""
        if (word := self._values(key, 1)[0]) not in options:
            raise self.fault(key, f"is {quoted(word)}, not one of {', '.join(options)}")
        return word

    def reals(self, key: str, count: int, may_be_infinite: bool = False) -> Floats:
        """Return a key's numbers."""
        numbers = np.empty(len(values := self._values(key, count)))
        for place, text in enumerate(values):
            try:
                numbers[place] = float(text)
            except ValueError:
                numbers[place] = math.nan
            if math.isnan(numbers[place]) or (math.isinf(numbers[place]) and not may_be_infinite):
                raise self.fault(key, f"has {quoted(text)}, which is not a finite number")
        return numbers

    def integers(self, key: str, count: int, least: int = 0, most: int = 2**31 - 1) -> Index:
        """Return a key's whole numbers."""
        numbers = self.reals(key, count)
        if (wrong := (numbers % 1 != 0) | (numbers < least) | (numbers > most)).any():
            raise self.fault(key, f"has {numbers[wrong][0]:g}, which is not a whole number from {least} to {most}")
        return numbers.astype(np.int64)

    def n_classes(self) -> int:
        """Return `nr_class`."""
        return int(self.integers("nr_class", 1, 1, limits.CLASSES)[0])

    def labels(self) -> Index:
        """Return the classes, in the file's order."""
        labels = self.integers("label", self.n_classes(), -(2**31))
        if len(np.unique(labels)) < len(labels):
            raise self.fault("label", "names a class twice")
        return labels

    def table(self, n_lines: int, width: int, key: str) -> Floats:
        """Read the body, and return its bare numbers, of which each line has `width`. `key` sets `n_lines`."""
        parts, count = [], 0
        for first, piece in self._rest:
            parts.append(scan(piece, first, self.name))
            if (count := count + len(parts[-1].numbers)) > n_lines:
                raise self.fault(key, f"calls for {n_lines} lines after the header, but there are more")
        self.body = Lines.join(parts)
        if len(self.body.numbers) != n_lines:
            raise self.fault(key, f"calls for {n_lines} lines after the header, but there are {len(self.body.numbers)}")
        if (wrong := self.body.n_bare != width).any():
            line, count = self.body.numbers[wrong][0], self.body.n_bare[wrong][0]
            raise FileFormatError(f"{self.name}, line {line}: {count} coefficients, where {width} are needed.")
        return self.body.bare.reshape(n_lines, width)


def format_header(entries: Mapping[str, ArrayLike | None], last: str) -> bytes:
    """Return the lines of the entries that are not None, and then the line `last`."""
    lines = [
        " ".join([key, *([value] if isinstance(value, str) else (f"{each:.17g}" for each in np.ravel(value).tolist()))])
        for key, value in entries.items()
        if value is not None
    ]
    return "\n".join([*lines, last, ""]).encode()


def integer_labels(classes: Array) -> Index:
    """Return the classes as the 32-bit integers that the formats need."""
    if classes.dtype.kind not in "biuf" or (classes % 1 != 0).any() or (np.abs(classes * 1.0) >= 2**31).any():
        raise ValueError(
            f"The format's labels are 32-bit integers, but the classes are {quoted(classes.tolist())}. "
            "Train on class numbers, or use mercer.save."
        )
    return classes.astype(np.int64)
