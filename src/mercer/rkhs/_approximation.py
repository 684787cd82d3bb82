"""Greedy choice of the centres that best span a function."""

import numpy as np

from mercer._gram.base import Gram
from mercer._runtime.deferred import linalg
from mercer._runtime.threads import check_cancelled, lend_threads
from mercer._runtime.types import Floats, Index

#: The centres on a shortlist, and the share of the best gain that one of them must offer.
_SHORTLIST, _NEARLY = 128, 0.8


def greedy_span(gram: Gram, values: Floats, count: int) -> tuple[Index, Floats]:
    """Return up to `count` centres, in order, and the coefficients of the projection on them.

    `values` has the function at each centre, a column for each output. Each step takes the centre
    that lowers the squared RKHS error most (orthogonal least squares, by pivoted Cholesky), until
    the rest add nothing but rounding. Columns are made for a shortlist of the best at once, in one matrix product, and
    a step keeps to that list while its best is nearly the best of all.
    """
    everything = np.arange(len(values))
    factor, coordinates = np.empty((count, len(values))), np.empty((count, values.shape[1]))
    # Each centre's value at itself, without any noise that `diagonal` would count.
    missing = np.concatenate(
        [gram.block(rows, rows).diagonal() for rows in np.array_split(everything, len(values) // 64 + 1)]
    )
    floor, residual, chosen = 1e-11 * missing, values.copy(), list[int]()
    shortlist, columns, since = everything[:0], factor[:0], 0
    while (done := len(chosen)) < count and (usable := missing > np.abs(floor)).any():
        check_cancelled()
        gains = np.where(usable, np.einsum("ij,ij->i", residual, residual) / np.where(usable, missing, 1), -1)
        if not gains[shortlist].max(initial=-1) >= _NEARLY * gains.max():
            shortlist, since = np.argsort(-gains, kind="stable")[: min(_SHORTLIST, 4 * (count - done))], done
            columns = gram.block(everything, shortlist).T
            with lend_threads():
                columns -= factor[:done, shortlist].T @ factor[:done]
        chosen.append(pick := int(shortlist[place := np.argmax(gains[shortlist])]))
        factor[done] = (columns[place] - factor[since:done, pick] @ factor[since:done]) / np.sqrt(missing[pick])
        coordinates[done] = residual[pick] / np.sqrt(missing[pick])
        residual -= np.outer(factor[done], coordinates[done])
        missing -= factor[done] ** 2
        missing[pick] = 0
    coef = linalg.solve_triangular(factor[:done, chosen], coordinates[:done])
    order = np.argsort(chosen)
    return np.array(chosen, np.intp)[order], coef[order]
