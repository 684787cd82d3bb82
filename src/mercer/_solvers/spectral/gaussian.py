"""The factorisation and the marginal likelihood of a Gaussian process (Rasmussen and Williams, 2006, 5.4)."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy.linalg

from mercer._devices import to_device
from mercer._points.validation import count_rows, take_rows
from mercer._runtime.threads import for_each, lend_threads
from mercer._runtime.types import Floats
from mercer._solvers.spectral.ridge import scaled_matrix
from mercer.kernels import Kernel

_TILE_VALUES = 2**18


@dataclass
class Posterior:
    """The lower Cholesky factor of K + noise + jitter, its solution for the targets, and their likelihood."""

    factor: Floats
    coef: Floats
    jitter: float
    likelihood: float

    @classmethod
    def of(cls, kernel: Kernel, X: Any, targets: Floats, noise: Floats, device: str) -> Self:
        """Factorise, with the least jitter that will do. Raises `LinAlgError` if a little will not."""
        rows = np.arange(len(targets))
        gram = to_device(kernel._gram(X, rows), device)
        for jitter in np.abs(gram.diagonal).mean() * np.array([0, 1e-12, 1e-10, 1e-8, 1e-6]):
            matrix = scaled_matrix(gram, rows, np.ones((1, 1)))
            matrix.flat[:: len(rows) + 1] += noise + jitter
            with lend_threads():
                factor, failed = scipy.linalg.lapack.dpotrf(matrix.T, lower=True, overwrite_a=True)
            if not failed:
                coef = scipy.linalg.cho_solve((factor, True), targets, check_finite=False)
                volume = np.log(factor.diagonal()).sum() + len(rows) / 2 * np.log(2 * np.pi)
                return cls(factor, coef, float(jitter), float(-(targets * coef).sum() / 2 - targets.shape[1] * volume))
        raise np.linalg.LinAlgError(
            f"The kernel {kernel!r} is not positive definite on X, even with a jitter of {jitter:.3g}. "
            "Raise alpha, or see mercer.kernels.check_kernel."
        )

    def gradient(self, kernel: Kernel, X: Any) -> dict[str, Any]:
        """Return the likelihood's derivative by the logarithm of each tunable parameter.

        It is sum_ij W[i, j] dK[i, j] for one matrix W, which the kernel contracts a strip at a time.
        """
        size = count_rows(X)
        with lend_threads():
            inverse = scipy.linalg.lapack.dpotri(self.factor, lower=True)[0].T  # its upper triangle
        step = max(_TILE_VALUES // size, 64) if kernel._is_thread_safe else size
        parts: list[dict[str, Any]] = [{}] * -(-size // step)

        def strip(task: int) -> None:
            some = slice(task * step, (task + 1) * step)
            rows = np.arange(size)[some]
            weight = inverse[some] + inverse[:, some].T
            weight[np.arange(len(rows)), rows] /= 2
            weight = (self.coef[some] @ self.coef.T - self.coef.shape[1] * weight) / 2
            parts[task] = kernel._gradient(take_rows(X, rows), X, weight, rows).parameters

        for_each(strip, len(parts))
        return {name: sum(part[name] for part in parts) for name in parts[0]}
