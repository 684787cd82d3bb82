"""The factorisation and the marginal likelihood of a Gaussian process (Rasmussen and Williams, 2006, 5.4)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.linalg

from mercer._gram.base import Gram
from mercer._runtime.threads import lend_threads
from mercer._runtime.types import Floats
from mercer._solvers.spectral.ridge import scaled_matrix

#: What to try adding to the diagonal, as shares of its mean. More would change the model, and not only its rounding.
_JITTERS = np.array([0, 1e-12, 1e-10, 1e-8, 1e-6])


@dataclass
class Posterior:
    """The lower Cholesky factor of K + noise + jitter, its solution for the targets, and their likelihood."""

    factor: Floats
    coef: Floats
    jitter: float
    likelihood: float

    @classmethod
    def of(cls, gram: Gram, targets: Floats, noise: Floats) -> Self:
        """Factorise, with the least jitter that will do. Raises `LinAlgError` if a little will not."""
        rows = np.arange(len(targets))
        for jitter in np.abs(gram.diagonal).mean() * _JITTERS:
            matrix = scaled_matrix(gram, rows, np.ones((1, 1)))
            matrix.flat[:: len(rows) + 1] += noise + jitter
            with lend_threads():
                factor, failed = scipy.linalg.lapack.dpotrf(matrix.T, lower=True, overwrite_a=True)
            if not failed:
                coef = scipy.linalg.cho_solve((factor, True), targets, check_finite=False)
                volume = np.log(factor.diagonal()).sum() + len(rows) / 2 * np.log(2 * np.pi)
                return cls(factor, coef, float(jitter), float(-(targets * coef).sum() / 2 - targets.shape[1] * volume))
        raise np.linalg.LinAlgError(f"even with a jitter of {jitter:.3g}")

    def gradient_weights(self) -> Callable[[slice], Floats]:
        """Return a way to any strip of the W for which the likelihood changes by sum_ij W[i, j] dK[i, j]."""
        with lend_threads():
            inverse = scipy.linalg.lapack.dpotri(self.factor, lower=True)[0].T  # its upper triangle

        def strip(some: slice) -> Floats:
            rows, weight = np.arange(len(inverse))[some], inverse[some] + inverse[:, some].T
            weight[np.arange(len(rows)), rows] /= 2
            return (self.coef[some] @ self.coef.T - self.coef.shape[1] * weight) / 2

        return strip
