"""What a dual problem refuses."""

import dataclasses

import numpy as np
import pytest

from mercer._solvers.dual.problem import Problem

ARRAYS = np.arange(3), np.ones(3), np.zeros(3), np.ones(3)


@pytest.mark.parametrize(
    ("name", "value"),
    [("totals", (0.5, 0.5, 0.5)), ("group", np.array([0, 1, 2], np.int8)), ("group", np.array([0, 1, -1], np.int8))],
)
def test_a_third_group_is_refused(name, value):
    fields = {"totals": (0.5, 0.5), "group": np.array([0, 1, 1], np.int8)}
    with pytest.raises(ValueError, match="at most 2 groups"):
        Problem(*ARRAYS, **fields | {name: value})
    problem = Problem(*ARRAYS, **fields)
    with pytest.raises(ValueError, match="at most 2 groups"):
        dataclasses.replace(problem, **{name: value})
    with pytest.raises(dataclasses.FrozenInstanceError):
        setattr(problem, name, value)
    assert getattr(problem, name) is fields[name]
