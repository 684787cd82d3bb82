"""How each kind of column becomes features. Encoders are plain data, so that a model file can hold them."""

import unicodedata
from collections import Counter
from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.sparse as sp
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.preprocessing import normalize

from mercer._files.scanner import Lines
from mercer._runtime.lazy import cached_property
from mercer._runtime.types import Array, Floats, Index, Matrix
from mercer._tabular.readers.cells import Column, number

MOST_CATEGORIES = 500
_MOST_TERMS = 50_000
#: Words, and single signs such as a currency's. A run of digits is a word, and `_shapes` gives it a likeness.
_WORD = r"\w+|[^\w\s]"


@dataclass
class Number:
    """(value - center) / scale, with `fill` for a missing value. A date is its days since 1970."""

    name: str
    is_date: bool
    fill: float
    center: float
    scale: float
    marks_missing: bool  # with a second feature

    @classmethod
    def fit(cls, name: str, is_date: bool, values: Floats, scaling: str, imputing: str) -> Self:
        """Learn from the training rows."""
        known = values[~np.isnan(values)] if not np.isnan(values).all() else np.zeros(1)
        size = float(np.abs(known).max()) or 1.0  # so that nothing overflows
        fill = float(np.median(known) if imputing == "median" else (known / size).mean() * size)
        center, scale = {
            "standard": ((known / size).mean() * size, (known / size).std() * size),
            "range": (known.min() / 2 + known.max() / 2, known.max() / 2 - known.min() / 2),
            "none": (0, 1),
        }[scaling]
        varies = known.min() < known.max()
        return cls(
            name, is_date, fill, float(center), float(scale) if varies else 1.0, bool(np.isnan(values).mean() > 0.02)
        )

    @property
    def width(self) -> int:
        return 1 + self.marks_missing

    def values(self, column: Column) -> Floats:
        """Return the numbers or the days of some rows, with NaN for the missing ones."""
        return column.days() if self.is_date else column.numbers()

    def encode(self, column: Column) -> Matrix:
        """Return the features of some rows."""
        values = self.values(column)
        if np.isnan(self.fill) and np.isnan(values).any():
            raise column.fault(
                np.argmax(np.isnan(values)), "is missing, and this model has no value to put in its place."
            )
        scaled = (np.where(np.isnan(values), self.fill, values) - self.center) / self.scale
        return np.column_stack([scaled, np.isnan(values)][: self.width])


@dataclass
class Category:
    """A feature for each category, where "" stands for a missing value. Any other gives zeros."""

    name: str
    categories: list[str]

    @classmethod
    def fit(cls, name: str, keys: Array) -> Self:
        """Learn from the training rows."""
        counts, spellings = Counter(keys), dict[str, str]()
        for key in sorted(counts, key=lambda key: (-counts[key], key)):
            spellings.setdefault(in_any_case(key), key)
        return cls(name, sorted(list(spellings.values())[:MOST_CATEGORIES]))

    @property
    def width(self) -> int:
        return len(self.categories)

    @cached_property
    def _places(self) -> dict[str | float, int]:
        likenesses = [_likeness(key) for key in self.categories]
        counts = Counter(likenesses)
        loose = {likeness: place for place, likeness in enumerate(likenesses) if counts[likeness] == 1}
        return loose | {key: place for place, key in enumerate(self.categories)}

    def places(self, column: Column) -> Index:
        """Return each row's category, in another spelling if need be, or -1 for an unseen one."""
        keys = column.categories()
        found = {key: self._places.get(key, self._places.get(_likeness(key), -1)) for key in set(keys)}
        return np.array([found[key] for key in keys], np.intp)

    def encode(self, column: Column) -> Matrix:
        """Return the features of some rows."""
        places = self.places(column)
        seen = places >= 0
        return sp.csr_array((np.ones(seen.sum()), places[seen], np.append(0, seen.cumsum())), (len(places), self.width))


def in_any_case(key: str) -> str:
    """Fold the case of a category, unless it is so short that case may be all that sets codes apart."""
    return key.casefold() if len(key) > 2 else key


def _likeness(key: str) -> str | float:
    """Return what a category shares with its other spellings: its number, or its letters in any case."""
    value = number(key, ".") if len(key) < 16 else None
    return key.casefold() if value is None else value


def _shapes(text: str) -> str:
    """Fold the case, and make numbers of the same length alike."""
    return unicodedata.normalize("NFKC", text).casefold().translate(_ZEROS)


_ZEROS = str.maketrans("123456789", "0" * 9)


def _counter(by_characters: bool, **options: object) -> CountVectorizer:
    if by_characters:
        return CountVectorizer(analyzer="char", ngram_range=(2, 4), preprocessor=str.casefold, **options)
    return CountVectorizer(token_pattern=_WORD, preprocessor=_shapes, **options)


@dataclass
class Text:
    """TF-IDF of words, or of runs of characters in text without spaces, scaled to length 1."""

    name: str
    by_characters: bool
    terms: list[str]
    weights: Floats

    @classmethod
    def fit(cls, name: str, texts: Array) -> Self:
        """Learn from the training rows. A term must occur in two of them."""
        by_characters = sum(" " in text for text in texts) < 0.2 * sum(map(bool, texts))
        analyse = _counter(by_characters).build_analyzer()
        counts = Counter(term for text in texts for term in set(analyse(text)))
        terms = sorted(
            sorted((term for term in counts if counts[term] > 1), key=lambda term: (-counts[term], term))[:_MOST_TERMS]
        ) or [""]
        return cls(
            name,
            by_characters,
            terms,
            1 + np.log((1 + len(texts)) / (1 + np.array([counts[term] for term in terms]))),
        )

    @property
    def width(self) -> int:
        return len(self.terms)

    @cached_property
    def _counter(self) -> CountVectorizer:
        return _counter(self.by_characters, vocabulary=self.terms)

    def encode(self, column: Column) -> Matrix:
        """Return the features of some rows."""
        counts = sp.csr_array(self._counter.transform(column.texts()), dtype=np.float64)
        counts.data = (1 + np.log(counts.data)) * self.weights[counts.indices]
        return normalize(counts)


@dataclass
class Pairs:
    """The features of an svmlight file that training saw, each divided by a scale, which keeps them sparse."""

    name: str
    indices: Index
    scales: Floats
    base: int

    @classmethod
    def fit(cls, pairs: Lines, rows: Index, scaling: str) -> Self:
        """Learn from the training rows."""
        used = np.repeat(np.isin(np.arange(len(pairs.numbers)), rows), pairs.n_pairs)
        indices, places = np.unique(pairs.indices[used] if used.any() else [1], return_inverse=True)
        sizes = np.zeros(len(indices))
        if scaling != "none" and used.any():
            np.maximum.at(sizes, places, np.abs(pairs.values[used]))
        return cls("index:value", indices, np.where(sizes > 0, sizes, 1.0), int(indices[0] > 0))

    @property
    def width(self) -> int:
        return len(self.indices)

    def encode(self, pairs: Lines) -> Matrix:
        """Return the features of some rows."""
        places = np.minimum(np.searchsorted(self.indices, pairs.indices), self.width - 1)
        seen = self.indices[places] == pairs.indices
        indptr = np.append(0, seen.cumsum())[np.append(0, pairs.n_pairs.cumsum())]
        entries = (pairs.values / self.scales[places])[seen], places[seen], indptr
        return sp.csr_array(entries, (len(pairs.numbers), self.width))


Encoder = Number | Category | Text | Pairs


def feature_columns(encoders: list[Encoder], splits_pairs: bool = False) -> Index:
    """Return the column of each feature. With `splits_pairs`, a narrow svmlight file has a column for each."""
    if splits_pairs and isinstance(encoders[0], Pairs) and encoders[0].width <= MOST_CATEGORIES:
        return np.arange(encoders[0].width)
    return np.repeat(np.arange(len(encoders)), [encoder.width for encoder in encoders])


def keeping_scales(old: list[Encoder], new: list[Encoder]) -> list[Encoder]:
    """Return the new encoders of categories and of text, and the old ones of numbers."""
    return [after if isinstance(after, Category | Text) else before for before, after in zip(old, new, strict=True)]


def feature_sources(old: list[Encoder], new: list[Encoder]) -> Index:
    """Return the place of each of the new encoders' features among those of the old, or -1."""

    def keys(encoders: list[Encoder]) -> list[tuple[int, object]]:
        return [
            (place, key)
            for place, each in enumerate(encoders)
            for key in getattr(each, "categories", getattr(each, "terms", range(each.width)))
        ]

    places = {key: place for place, key in enumerate(keys(old))}
    return np.array([places.get(key, -1) for key in keys(new)], np.intp)


def join_features(parts: list[Matrix]) -> Matrix:
    """Put columns' features side by side: dense, unless that would be mostly zeros."""
    if sum(part.shape[1] for part in parts if sp.issparse(part)) > 300:
        return sp.hstack([sp.csr_array(part) for part in parts], format="csr")
    return np.hstack([part.toarray() if sp.issparse(part) else part for part in parts])
