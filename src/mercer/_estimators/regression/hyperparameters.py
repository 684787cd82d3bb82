"""A kernel's free parameters as one vector of logarithms, `theta`, with bounds."""

import copy
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from sklearn.gaussian_process.kernels import Kernel as TheirKernel

from mercer._runtime.parameters import ParameterError
from mercer._runtime.types import Floats
from mercer.kernels import Kernel
from mercer.kernels._foreign import Foreign, is_foreign

AnyKernel: TypeAlias = Kernel | TheirKernel
Bounds: TypeAlias = dict[str, ArrayLike] | str | None
_DEFAULT_BOUNDS = (1e-5, 1e5)


class Hyperparameters:
    """Those of one of our kernels, whose `bounds` are by parameter name."""

    def __init__(self, kernel: Kernel, bounds: Bounds) -> None:
        self.kernel, values = kernel, kernel._tunable()
        given = dict.fromkeys(values, "fixed") if isinstance(bounds, str) else bounds or {}
        if unknown := given.keys() - values.keys():
            raise ParameterError(f"bounds names {min(unknown)!r}, but the kernel can tune only {list(values)}.")
        self.values = {name: value for name, value in values.items() if not _is_fixed(given.get(name))}
        self.names = [name for name, value in self.values.items() for _ in range(np.size(value))]
        self.theta = np.log(np.concatenate([np.empty(0), *map(np.ravel, self.values.values())]))
        limits = [_check_bounds(name, given.get(name, _DEFAULT_BOUNDS), value) for name, value in self.values.items()]
        self.bounds = np.log(np.vstack([np.empty((0, 2)), *limits]))

    def kernel_at(self, theta: Floats) -> AnyKernel:
        """Return a copy of the kernel with these parameters."""
        values, names = np.exp(theta), np.array(self.names)
        changes = {
            name: values[names == name] if np.ndim(old) else float(values[names == name][0])
            for name, old in self.values.items()
        }
        return copy.copy(self.kernel).set_params(**changes)

    def gradient(self, kernel: Kernel, gradient: dict[str, Floats]) -> Floats:
        """Lay out derivatives by name as `theta` is."""
        return np.concatenate([np.empty(0), *(np.ravel(gradient[name]) for name in self.values)])


class ForeignHyperparameters(Hyperparameters):
    """Those of one of scikit-learn's kernels, which carries its own bounds."""

    kernel: TheirKernel

    def __init__(self, kernel: TheirKernel, bounds: Bounds) -> None:
        if bounds is not None:
            raise ParameterError("bounds is for mercer's kernels. Give scikit-learn's their own *_bounds.")
        self.kernel, self.theta, self.bounds = kernel, kernel.theta, np.reshape(kernel.bounds, (-1, 2))
        self.names = [each.name for each in kernel.hyperparameters if not each.fixed for _ in range(each.n_elements)]

    def kernel_at(self, theta: Floats) -> AnyKernel:
        return self.kernel.clone_with_theta(theta)

    def gradient(self, kernel: Kernel, gradient: dict[str, Floats]) -> Floats:
        return np.concatenate([np.empty(0), *_free_gradient(self.kernel, kernel, gradient, "")])


def _free_gradient(theirs: TheirKernel, ours: Kernel, gradient: dict[str, Floats], prefix: str) -> list[Floats]:
    if isinstance(ours, Foreign):
        return [gradient[prefix + "theta"]]
    if parts := ours._parts():
        return [
            each
            for name, part in parts.items()
            for each in _free_gradient(getattr(theirs, name), part, gradient, f"{prefix}{name}__")
        ]
    names = [name for name in ours.get_params() if name not in ("gamma", "nu")]
    pairs = zip(names, theirs.hyperparameters, strict=True)
    return [np.ravel(gradient.get(prefix + name, 0.0)) for name, each in pairs if not each.fixed]


def hyperparameters_of(kernel: AnyKernel, bounds: Bounds) -> Hyperparameters:
    """Describe a kernel of either kind."""
    return (ForeignHyperparameters if is_foreign(kernel) else Hyperparameters)(kernel, bounds)


def _is_fixed(bounds: object) -> bool:
    return isinstance(bounds, str) and bounds == "fixed"


def _check_bounds(name: str, bounds: ArrayLike, value: Floats | float) -> Floats:
    try:
        limits = np.broadcast_to(np.asarray(bounds, float), (np.size(value), 2))
    except ValueError:
        limits = np.zeros((1, 2))
    if not (
        np.shape(bounds)[-1:] == (2,)
        and ((limits[:, 0] > 0) & (limits[:, 0] <= limits[:, 1]) & (limits[:, 1] < np.inf)).all()
    ):
        raise ParameterError(f"bounds[{name!r}] must be 'fixed' or (low, high), with 0 < low <= high. Got {bounds!r}.")
    return limits
