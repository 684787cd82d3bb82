"""The factorisation and the marginal likelihood of a Gaussian process (Rasmussen and Williams, 2006, 5.4)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from mercer._gram.base import Gram
from mercer._runtime.types import Floats
from mercer._solvers.spectral.dense import EPSILON, cholesky, invert, solve_factored
from mercer._solvers.spectral.ridge import DIRECT_TOLERANCE, scaled_matrix

#: What to try adding to the diagonal, as shares of its mean. More would change the model, and not only its rounding.
_JITTERS = np.array([0, 1e-12, 1e-10, 1e-8, 1e-6])
#: If rounding is over this share of a pivot, which is a posterior variance, deviations and likelihood are in doubt.
_PIVOT_TOLERANCE = 1e-2


@dataclass
class Posterior:
    """The lower Cholesky factor of K + noise + jitter, its solution for the targets, and their likelihood.

    It `is_accurate` unless the rounding of the kernel values shows in the mean or the variances.
    """

    factor: Floats
    coef: Floats
    jitter: float
    likelihood: float
    is_accurate: bool

    @classmethod
    def of(cls, gram: Gram, targets: Floats, noise: Floats) -> Self:
        """Factorise, with the least jitter that will do. Raises `LinAlgError` if a little will not."""
        rows = np.arange(len(targets))
        for jitter in np.abs(gram.diagonal).mean() * _JITTERS:
            try:
                factor = cholesky(scaled_matrix(gram, rows, np.ones((1, 1)), noise + jitter))
            except np.linalg.LinAlgError:
                continue
            coef = np.ascontiguousarray(solve_factored(factor, targets))
            volume = np.log(factor.diagonal()).sum() + len(rows) / 2 * np.log(2 * np.pi)
            likelihood = float(-(targets * coef).sum() / 2 - targets.shape[1] * volume)
            blur = EPSILON * gram.scale.max() * np.linalg.norm(gram.scale[:, None] * coef, axis=0)
            is_accurate = (blur <= DIRECT_TOLERANCE * np.abs(targets).max(axis=0)).all() and (
                EPSILON * gram.diagonal <= _PIVOT_TOLERANCE * factor.diagonal() ** 2
            ).all()
            return cls(factor, coef, float(jitter), likelihood, bool(is_accurate))
        raise np.linalg.LinAlgError(f"even with a jitter of {jitter:.3g}")

    def gradient_weights(self) -> Callable[[slice], Floats]:
        """Return a way to any strip of the W for which the likelihood changes by sum_ij W[i, j] dK[i, j]."""
        inverse = invert(self.factor, both=True).T  # its upper triangle

        def strip(some: slice) -> Floats:
            rows, weight = np.arange(len(inverse))[some], inverse[some] + inverse[:, some].T
            weight[np.arange(len(rows)), rows] /= 2
            return (self.coef[some] @ self.coef.T - self.coef.shape[1] * weight) / 2

        return strip
