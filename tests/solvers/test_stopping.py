"""The stopping and callback policy that the solvers share."""

import pytest

from mercer._solvers.limits import Limits
from mercer._solvers.stopping import Stopping, final_reason


@pytest.mark.parametrize(
    ("limits", "steps", "reason"),
    [
        (Limits(0.1), 5, None),
        (Limits(0.1, max_steps=5), 5, "max_iter"),
        (Limits(0.1, max_steps=0), 0, "max_iter"),
        (Limits(0.1, deadline=-1), 0, None),
        (Limits(0.1, deadline=-1), 1, "max_time"),
    ],
)
def test_only_a_limit_of_no_steps_prevents_the_first_round(limits, steps, reason):
    assert Stopping(limits).before_round(steps, 1.0, str) == reason


def test_the_callback_follows_a_step_and_outranks_the_limits():
    calls = []

    def callback(gap, solution):
        calls.append((gap, solution()))
        return gap < 0.5

    stopping = Stopping(Limits(0.1, max_steps=2), callback)
    reasons = [stopping.before_round(steps, gap, str.upper) for steps, gap in enumerate([0.2, 0.9, 0.8, 0.3])]
    assert reasons == [None, None, "max_iter", "callback"]
    assert calls == [(0.9, "CALLBACK"), (0.8, "CALLBACK"), (0.3, "CALLBACK")]


def test_convergence_needs_both_the_gap_and_its_rounding_error_within_tolerance():
    assert final_reason(0.1, 0.1, 0.1, "max_iter") == "converged"
    assert final_reason(0.2, 0.0, 0.1, "max_iter") == "max_iter"
    assert final_reason(0.0, 0.2, 0.1, None) is None
