"""The least time a fit could take: the kernel values that its solution needs, at this machine's best rates."""

import functools
import timeit

import numpy as np
import scipy.sparse as sp

from mercer import kernels
from mercer._runtime.threads import thread_limit


@functools.cache
def rates():
    """Return the seconds, in float32 on all cores, for a multiply-add in a matrix product and for an `exp`."""
    rng = np.random.default_rng(0)
    matrix, rows = rng.random((3000, 3000), np.float32), np.arange(12_000)
    multiply_add = min(timeit.repeat(lambda: matrix @ matrix, number=1, repeat=3)) / 3000**3
    gram = kernels.RBF()._gram(rng.random((len(rows), 1)), rows).as_float32()  # with one feature, `exp` is nearly all
    with thread_limit():
        exp = min(timeit.repeat(lambda: gram.matmul(rows, rows, rng.random(len(rows))), number=1, repeat=5))
    return multiply_add, exp / len(rows) ** 2


def values_needed(model, y):
    """Count the pairs of a support vector and a row of one of its subproblems, each pair once."""
    if not hasattr(model, "classes_"):
        return len(model.support_) * (len(y) - len(model.support_) / 2)
    sizes, used = np.unique(y, return_counts=True)[1], sp.csr_array(model.dual_coef_).toarray() != 0
    owner = np.repeat(np.arange(len(sizes)), model.n_support_)
    # vectors[a, b] counts the support vectors of class a that meet the rows of class b.
    vectors = np.array([np.insert(used[:, owner == a].sum(axis=1), a, n) for a, n in enumerate(model.n_support_)])
    return (vectors * sizes).sum() - (vectors * vectors.T).sum() / 2


def floor(model, X, y):
    """Return the seconds for those values, at one multiply-add for each entry that differs from its column's median."""
    length = X.nnz / X.shape[0] if sp.issparse(X) else (X[:2000] != np.median(X[:2000], axis=0)).sum(axis=1).mean()
    multiply_add, exp = rates()
    return values_needed(model, y) * (length * multiply_add + exp * (model.kernel == "rbf"))
