import numpy as np
import pytest
from numpy.testing import assert_array_equal

from mercer._solvers.dual import selection
from mercer._solvers.dual.problem import State


@pytest.mark.parametrize("n_groups", [1, 2])
@pytest.mark.parametrize("levels", [1, 3, 10**9])
def test_the_worst_violators_are_those_that_a_sort_finds(n_groups, levels):
    rng = np.random.default_rng(levels)
    for size in rng.integers(2, 3000, 30):
        coef, group = rng.integers(2, size=size).astype(float), rng.integers(n_groups, size=size).astype(np.int8)
        residual = np.exp(rng.integers(levels, size=size) / levels * 30) + 1 - coef
        state = State(coef, residual, np.zeros(size), np.ones(size), group, n_groups)
        active, marked = np.flatnonzero(rng.random(size) < 0.8), rng.random(size) < 0.1
        extremes, before, each = np.empty((n_groups, 2)), marked.copy(), int(rng.integers(1, 200))
        selection.kkt_gap(active, state, extremes)
        count = selection.mark_worst(active, state, extremes, 0.0, 2 * n_groups * each, marked)
        assert count == (marked & ~before).sum()
        for g, (top, bottom) in enumerate(extremes):
            for side, sign, limit in ((0, 1, bottom), (1, -1, -top)):
                own = active[(group[active] == g) & (coef[active] == side) & ~before[active]]
                keys = np.sort(sign * residual[own])[::-1]
                assert_array_equal(np.sort(sign * residual[own[marked[own]]])[::-1], keys[keys > limit][:each])


def test_the_closest_variables_are_marked_by_their_normalised_values():
    rng = np.random.default_rng(0)
    scale, near, seeds, marked = rng.uniform(1, 5, 900), np.arange(100, 900), np.array([3, 7]), np.zeros(900, bool)
    values = rng.normal(size=(2, 800))
    closeness = (values / scale[seeds, None]).max(axis=0) / scale[near]
    assert selection.mark_closest(values, seeds, near, scale, 50, marked) == 50
    assert_array_equal(np.flatnonzero(marked), np.sort(near[np.argsort(-closeness)[:50]]))
