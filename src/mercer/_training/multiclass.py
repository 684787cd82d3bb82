"""How several classes become two-class problems, and how their scores become classes again."""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from mercer._runtime.types import Flags, Floats, Index, Matrix
from mercer._solvers.platt import couple
from mercer._training.labels import rank_last

#: The rows of one problem and their signs, or the constant score of a problem with nothing to learn.
Split = tuple[Index, Floats] | float


class Scheme(ABC):
    """A scheme for classes of which `has_weight` have weight. Rows are sorted by class."""

    def __init__(self, has_weight: Flags) -> None:
        self.has_weight = has_weight

    @abstractmethod
    def splits(self, members: list[Index]) -> list[Split]:
        """State one split for each output, given each class's rows."""

    @abstractmethod
    def name(self, output: int, classes: list[object]) -> str:
        """Say which classes an output separates."""

    @abstractmethod
    def class_scores(self, values: Floats) -> Floats:
        """Turn outputs into one score for each class."""

    @abstractmethod
    def probabilities(self, chances: Floats) -> Floats:
        """Turn each output's chance of its positive side into one for each class."""

    def winners(self, values: Floats, precedence: Index | None = None) -> Index:
        """Turn outputs into class numbers. `precedence` is an order of the classes for LIBSVM's rule on ties."""
        return self.class_scores(values).argmax(axis=1)

    @abstractmethod
    def is_ambiguous(self, values: Floats, error_bound: Floats) -> Flags:
        """Flag the rows whose winner could change if each output were off by up to its doubt."""

    def dual_coef(self, table: Matrix, n_support: Index) -> Floats:
        """Lay out a table of centres by outputs as `dual_coef_`."""
        return table.T.toarray()


class Binary(Scheme):
    """Two classes, of which the second is positive."""

    def splits(self, members: list[Index]) -> list[Split]:
        return [(np.concatenate(members), np.repeat([-1.0, 1.0], [len(rows) for rows in members]))]

    def name(self, output: int, classes: list[object]) -> str:
        return f"classes {classes[0]!r} and {classes[1]!r}"

    def class_scores(self, values: Floats) -> Floats:
        return values

    def winners(self, values: Floats, precedence: Index | None = None) -> Index:
        return (values >= 0 if precedence is None or precedence[1] else values > 0).astype(np.intp)

    def is_ambiguous(self, values: Floats, error_bound: Floats) -> Flags:
        return near_zero(values, error_bound)

    def probabilities(self, chances: Floats) -> Floats:
        return couple(chances[:, None], 2)[:, ::-1]


class OneVsRest(Scheme):
    """One output for each class, against all the others."""

    def splits(self, members: list[Index]) -> list[Split]:
        rows = np.concatenate(members)
        codes = np.repeat(np.arange(len(members)), [len(rows) for rows in members])
        return [
            (rows, np.where(codes == c, 1.0, -1.0)) if has_weight else -1.0
            for c, has_weight in enumerate(self.has_weight)
        ]

    def name(self, output: int, classes: list[object]) -> str:
        return f"class {classes[output]!r} and the rest"

    def class_scores(self, values: Floats) -> Floats:
        return rank_last(values, self.has_weight)

    def is_ambiguous(self, values: Floats, error_bound: Floats) -> Flags:
        return _overlap((values - error_bound)[:, self.has_weight], (values + error_bound)[:, self.has_weight])

    def probabilities(self, chances: Floats) -> Floats:
        chances = np.maximum(chances, 1e-16) * self.has_weight
        return chances / chances.sum(axis=1, keepdims=True)


class OneVsOne(Scheme):
    """One output for each pair of classes, positive for the earlier one. The pairs vote."""

    def __init__(self, has_weight: Flags) -> None:
        super().__init__(has_weight)
        self.first, self.second = np.triu_indices(len(has_weight), 1)
        self.contested = has_weight[self.first] & has_weight[self.second]

    def splits(self, members: list[Index]) -> list[Split]:
        plus = [np.ones(len(rows)) for rows in members]
        minus = [-signs for signs in plus]
        return [
            (np.concatenate([members[a], members[b]]), np.concatenate([plus[a], minus[b]]))
            if contested
            else float(self.has_weight[a]) - float(self.has_weight[b])
            for a, b, contested in zip(self.first, self.second, self.contested, strict=True)
        ]

    def name(self, output: int, classes: list[object]) -> str:
        return f"classes {classes[self.first[output]]!r} and {classes[self.second[output]]!r}"

    @cached_property
    def _incidence(self) -> Matrix:
        """Classes by pairs: 1 for a contested pair's first class, and -1 for its second."""
        pairs = np.flatnonzero(self.contested)
        places = np.concatenate([self.first[pairs], self.second[pairs]]), np.tile(pairs, 2)
        if len(self.has_weight) > 16:
            return sp.csr_array((np.repeat([1.0, -1.0], len(pairs)), places), (len(self.has_weight), len(self.first)))
        incidence = np.zeros((len(self.has_weight), len(self.first)))  # which is quicker to make and to use
        incidence[places] = np.repeat([1.0, -1.0], len(pairs))
        return incidence

    def _votes(self, first_wins: Flags) -> Floats:
        as_second = np.where(self.has_weight, np.cumsum(self.has_weight) - 1, -1)
        return (self._incidence @ first_wins.T).T + as_second

    def winners(self, values: Floats, precedence: Index | None = None) -> Index:
        if precedence is None:
            return self._votes(values > 0).argmax(axis=1)
        rank = np.argsort(precedence)
        votes = self._votes((values > 0) | ((values == 0) & (rank[self.first] > rank[self.second])))
        return precedence[votes[:, precedence].argmax(axis=1)]

    def is_ambiguous(self, values: Floats, error_bound: Floats) -> Flags:
        open_votes = (abs(self._incidence) @ near_zero(values, error_bound).T).T
        votes = self._votes(values > 0)
        return _overlap(votes - open_votes, votes + open_votes)

    def class_scores(self, values: Floats) -> Floats:
        confidence = (self._incidence @ values.T).T
        return self._votes(values >= 0) + confidence / (3 * (np.abs(confidence) + 1))

    def probabilities(self, chances: Floats) -> Floats:
        result = np.zeros((len(chances), len(self.has_weight)))
        result[:, self.has_weight] = couple(chances[:, self.contested], int(self.has_weight.sum()))
        return result

    def dual_coef(self, table: Matrix, n_support: Index) -> Floats:
        """Give each centre one row for each rival class, as LIBSVM does."""
        entries = table.tocoo()
        own = np.repeat(np.arange(len(n_support)), n_support)[entries.row]
        rival = self.first[entries.col] + self.second[entries.col] - own
        layout = np.zeros((len(n_support) - 1, table.shape[0]))
        layout[rival - (rival > own), entries.row] = entries.data
        return layout


def near_zero(values: Floats, error_bound: Floats) -> Flags:
    """Flag the values whose sign is in doubt."""
    return np.abs(values) <= error_bound


def _overlap(least: Floats, most: Floats) -> Flags:
    """Flag the rows in which more than one score could be the highest."""
    return (most >= least.max(axis=1, keepdims=True)).sum(axis=1) > 1


def scheme_for(multi_class: str, has_weight: Flags) -> Scheme:
    """Return the scheme that `multi_class` names. The joint forms score classes as one-vs-rest does."""
    return (Binary if len(has_weight) == 2 else OneVsOne if multi_class == "ovo" else OneVsRest)(has_weight)
