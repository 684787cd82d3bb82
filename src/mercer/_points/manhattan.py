"""The derivatives of a weighted sum of Manhattan distances, which no matrix product gives."""

import numpy as np

from mercer._runtime import vectors as v
from mercer._runtime.compiler import compiled
from mercer._runtime.signatures import Doubles2D, Out
from mercer._runtime.threads import for_slices
from mercer._runtime.types import Floats

#: About what one feature of one pair takes. It affects only speed.
_NANOSECONDS = 0.25


def manhattan_gradient(X: Floats, Z: Floats, weight: Floats) -> tuple[Floats, Floats]:
    """Differentiate sum_ik weight[i, k] |X[i] - Z[k]|_1 by X, and by the logarithm of a factor on each feature."""
    X, features, weight = (np.ascontiguousarray(each, np.float64) for each in (X, Z.T, weight))
    signs, lengths = np.empty(X.shape), np.empty(X.shape)

    def work(rows: slice) -> None:
        _sum_signs(X[rows], features, weight[rows], signs[rows], lengths[rows])

    for_slices(work, len(X), X.size * len(Z) * _NANOSECONDS, 1)
    return signs, lengths.sum(axis=0)


@compiled
def _sum_signs(
    X: Doubles2D, features: Doubles2D, weight: Doubles2D, signs: Out[Doubles2D], lengths: Out[Doubles2D]
) -> None:
    count, step = weight.shape[1], v.lanes(weight)
    whole = count // step * step
    for i in range(len(X)):
        for j in range(X.shape[1]):
            sign = length = 0.0
            if whole:
                zero = sign_sums = length_sums = v.full_like(v.load(weight, 0), 0)
                for at in range(0, whole, step):
                    excess, pull = v.load(features, j * count + at) - X[i, j], v.load(weight, i * count + at)
                    terms = v.where(excess < zero, pull, zero) - v.where(zero < excess, pull, zero)
                    sign_sums, length_sums = sign_sums + terms, length_sums - terms * excess
                sign, length = v.total(sign_sums), v.total(length_sums)
            for k in range(whole, count):
                term = weight[i, k] * np.sign(X[i, j] - features[j, k])
                sign, length = sign + term, length + term * (X[i, j] - features[j, k])
            signs[i, j], lengths[i, j] = sign, length
