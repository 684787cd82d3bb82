"""The likelihood of a Gaussian process's training data, as a function of its kernel."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from mercer._devices import to_device
from mercer._gram.stored import PrecomputedGram
from mercer._points.columns import without_empty_columns
from mercer._points.validation import take_rows
from mercer._runtime.threads import for_each
from mercer._runtime.types import Floats, Samples
from mercer._solvers.spectral.gaussian import Posterior
from mercer.kernels import Kernel
from mercer.kernels._on_points import KernelOnPoints, Parameters
from mercer.kernels._training import KernelOverflowError, training_gram

#: The kernel values that one task differentiates at a time. It affects only speed and memory.
_STRIP_VALUES = 2**18


@dataclass(frozen=True)
class Observations:
    """Checked rows, their targets as columns, and the variance of each row's known noise."""

    X: Samples
    targets: Floats
    noise: Floats
    device: str = "cpu"

    def posterior(self, kernel: Kernel) -> Posterior:
        """Condition a kernel on the observations. Raises `LinAlgError` if it is not positive definite on them."""
        gram = training_gram(kernel, self.X, np.arange(len(self.targets)))
        try:
            return Posterior.of(to_device(gram, self.device), self.targets, self.noise)
        except OverflowError:
            raise KernelOverflowError.of(kernel, "Scale the features.") from None
        except np.linalg.LinAlgError as error:
            raise np.linalg.LinAlgError(
                f"The kernel {kernel!r} is not positive definite on X, {error}. "
                "Raise alpha, or see mercer.kernels.check_kernel."
            ) from None

    def on_points(self, kernel: Kernel, free: Collection[str]) -> KernelOnPoints | None:
        """Return a kernel in the form that `likelihood` takes, if it has one on these rows."""
        return KernelOnPoints.of(kernel, self.X, free) if self.device == "cpu" else None

    def likelihood(self, kernel: KernelOnPoints, parameters: Parameters) -> tuple[float, Parameters]:
        """Return the log likelihood and its `gradient`. Raises `LinAlgError` or `OverflowError` if there is none."""
        matrix, gradient = kernel.at(parameters)
        posterior = Posterior.of(PrecomputedGram(matrix, np.arange(len(matrix))), self.targets, self.noise)
        return posterior.likelihood, gradient(posterior.gradient_weights()(slice(None)))

    def gradient(self, kernel: Kernel, posterior: Posterior) -> dict[str, Floats]:
        """Return the likelihood's derivative by the logarithm of each tunable parameter."""
        size, weights = len(self.targets), posterior.gradient_weights()
        step = max(_STRIP_VALUES // size, 64) if kernel._is_thread_safe else size
        parts: list[dict[str, Floats | float]] = [{}] * -(-size // step)
        X, has_places = self.X, kernel._needs_originals or any(np.ndim(each) for each in kernel._tunable().values())
        if sp.issparse(X) and not has_places:  # derivatives make the rows dense
            X = without_empty_columns(X)[0]

        def strip(task: int) -> None:
            rows = np.arange(size)[some := slice(task * step, (task + 1) * step)]
            parts[task] = kernel._gradient(take_rows(X, rows), X, weights(some), rows).parameters

        for_each(strip, len(parts))
        return {name: np.asarray(sum(part[name] for part in parts)) for name in parts[0]}
