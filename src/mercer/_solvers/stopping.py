"""The stopping and callback policy that the kernel and linear solvers share.

A solver reports to its callback only once it has taken a step, and takes one round even if the
deadline has passed, so that there is always a usable model. It stops for one of five reasons:
"converged", "callback", "max_iter", "max_time", or "precision" if rounding hides further progress.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from mercer._solvers.limits import Limits

S = TypeVar("S")

#: Called after each round with the gap and a way to get the solution so far. True stops the solve.
RoundCallback = Callable[[float, Callable[[], S]], bool]


@dataclass(frozen=True)
class Stopping(Generic[S]):
    """The limits and the callback of one solve. Each method returns a reason to stop, or None."""

    limits: Limits
    callback: RoundCallback[S] | None = None

    def by_callback(self, gap: float, solution: Callable[[str], S]) -> str | None:
        """Report a round. `solution` makes the solution so far from a reason, if the callback asks for it."""
        return "callback" if self.callback and self.callback(gap, lambda: solution("callback")) else None

    def by_limits(self, steps: int) -> str | None:
        """Check the limits before a round. Only a limit of 0 steps prevents the first."""
        return self.limits.reached(steps) if steps or not self.limits.max_steps else None

    def before_round(self, steps: int, gap: float, solution: Callable[[str], S]) -> str | None:
        """Report the last round, if there was one, and check the limits."""
        return (self.by_callback(gap, solution) if steps else None) or self.by_limits(steps)


def final_reason(gap: float, noise: float, tolerance: float, stop: str | None) -> str | None:
    """Return "converged" if a verified KKT gap and its rounding error are both within tolerance, else `stop`."""
    return "converged" if gap <= tolerance and noise <= tolerance else stop
