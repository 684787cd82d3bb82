"""A low-rank factor of a kernel matrix, by randomly pivoted Cholesky.

Each pivot is drawn in proportion to what the earlier ones leave of the diagonal. Drawing many at
once and thinning them by rejection gives the same distribution with matrix products (Epperly, Tropp
and Webber, 2024, "Embrace rejection").
"""

import numpy as np

from mercer._gram.base import Gram
from mercer._runtime.threads import check_cancelled
from mercer._runtime.types import Floats, Index
from mercer._solvers.spectral.dense import lift, product, solve_lower

#: Speed: the pivots that are drawn at a time, enough for matrix products to pay.
_PROPOSALS = 160
#: Correctness: a diagonal entry below this share of the largest is rounding, and is never a pivot.
LEAST_PIVOT = 1e-12


def pivoted_cholesky(
    gram: Gram, rows: Index, root: Floats, rank: int, enough: float, random: np.random.Generator | np.random.RandomState
) -> tuple[Floats, Index]:
    """Return F, of shape (at most rank, n_rows), with F'F close to SKS for S = diag(root), and the pivots.

    It stops early once the missing trace is `enough`, or lost in rounding.
    """
    factor, pivots = np.empty((rank, len(rows))), np.empty(0, np.intp)
    missing = gram.diagonal[rows] * root**2
    floor = LEAST_PIVOT * missing.max()
    while (done := len(pivots)) < rank and (missing := np.where(missing > floor, missing, 0)).sum() > max(enough, 0):
        check_cancelled()
        drawn = random.choice(len(rows), _PROPOSALS, p=missing / missing.sum())
        known = factor[:done, drawn]
        left = gram.block(rows[drawn], rows[drawn]) * root[drawn] * root[drawn, None] - known.T @ known
        lift(left, missing[drawn])
        kept, triangle = _thin(left, np.maximum(random.random(_PROPOSALS) * missing[drawn], floor), rank - done)
        missing[drawn[0]] *= len(kept) > 0  # only rounding rejects the first
        if len(kept):
            new = drawn[kept]
            lines = gram.block(rows, rows[new]).T * root[new, None] * root
            lift(lines, missing[new])
            lines -= product(known[:, kept].T, factor[:done])
            lines = factor[done : done + len(new)] = solve_lower(triangle, lines)
            missing -= np.einsum("ij,ij->j", lines, lines)
            missing[new], pivots = 0, np.append(pivots, new)
    return factor[: len(pivots)], pivots


def _thin(left: Floats, thresholds: Floats, most: int) -> tuple[Index, Floats]:
    """Keep each proposal whose diagonal, less what those kept so far explain, is still over its threshold."""
    kept: list[int] = []
    columns = np.zeros(left.shape)
    for k in range(len(left)):
        earlier = columns[:, : len(kept)]
        if len(kept) < most and (size := left[k, k] - earlier[k] @ earlier[k]) > thresholds[k]:
            columns[k:, len(kept)] = (left[k:, k] - earlier[k:] @ earlier[k]) / np.sqrt(size)
            kept.append(k)
    return np.array(kept, np.intp), columns[kept, : len(kept)]
