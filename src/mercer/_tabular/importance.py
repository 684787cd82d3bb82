"""How much each column matters to a model: the squared change in its output when that column is drawn from another row.

That is Sobol's total effect, by Jansen's estimator. It needs no labels, so few rows give it well.
"""

from collections.abc import Callable

import numpy as np
import scipy.sparse as sp

from mercer._runtime.types import Floats, Index, Matrix

#: The most rows that are changed for each column, and the fewest that are worth it.
_MOST_ROWS, LEAST_ROWS = 400, 8
#: The most features of changed rows that are held at a time.
_BATCH_VALUES = 2**22


def importances(output: Callable[[Matrix], Floats], X: Matrix, columns: Index, affordable: float) -> Floats | None:
    """Return each column's share, unless that would take `output` for more than the `affordable` number of rows."""
    count, random = int(columns.max()) + 1, np.random.default_rng(0)
    if affordable < LEAST_ROWS * count:
        return None
    size = int(min(affordable / count, _MOST_ROWS))
    order = np.resize(random.permutation(X.shape[0]), size)
    rows, others = X[order], X[(order + random.integers(1, X.shape[0], size)) % X.shape[0]]
    stack, effects = sp.vstack if sp.issparse(X) else np.vstack, np.zeros(count)
    before = output(rows).reshape(size, -1)
    unit = float(np.abs(before).max()) or 1.0
    for some in np.array_split(np.arange(count), min(count, count * rows.size // _BATCH_VALUES + 1)):
        changed = stack([rows * (columns != column) + others * (columns == column) for column in some])
        effects[some] = (((output(changed).reshape(len(some), size, -1) - before) / unit) ** 2).sum(axis=(1, 2))
    return effects / (effects.sum() or 1.0)
