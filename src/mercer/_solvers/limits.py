"""When any solver stops."""

import math
import time
from dataclasses import dataclass

#: More steps than any solver takes, with room to add to it in an int64.
NO_STEP_LIMIT = 2**62
#: Correctness: stands in for a divisor of 0, and is too small to change any other.
TINY = 1e-300


@dataclass(frozen=True)
class Limits:
    """When to stop, and what a solver may use."""

    tol: float
    max_steps: int = NO_STEP_LIMIT
    deadline: float = math.inf
    shrinking: bool = True
    spare_bytes: float = 0.0
    #: Whether to end with a Newton step, which usually lands on the optimum itself.
    polish: bool = False

    def reached(self, steps: int) -> str | None:
        """Name the limit that has been reached, if any."""
        if steps >= self.max_steps:
            return "max_iter"
        return "max_time" if time.monotonic() > self.deadline else None
