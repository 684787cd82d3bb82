"""A kernel's free parameters as one vector of logarithms, `theta`, with bounds."""

import copy
import itertools
import math
from collections.abc import Iterator
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from sklearn.gaussian_process.kernels import Kernel as TheirKernel

from mercer._runtime.parameters import ParameterError
from mercer._runtime.types import Floats
from mercer.kernels import Kernel
from mercer.kernels._foreign import Foreign, is_foreign, translate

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
        self.shapes = {name: np.shape(value) for name, value in self.values.items()}
        self.names = [name for name, value in self.values.items() for _ in range(np.size(value))]
        self.theta = np.log(np.concatenate([np.empty(0), *map(np.ravel, self.values.values())]))
        limits = [_check_bounds(name, given.get(name, _DEFAULT_BOUNDS), value) for name, value in self.values.items()]
        self.bounds = np.log(np.vstack([np.empty((0, 2)), *limits]))

    def values_at(self, theta: Floats) -> dict[str, Floats]:
        """Return the parameters, by the names that our own form of the kernel has for them."""
        values, ends = np.exp(theta), itertools.accumulate(map(math.prod, self.shapes.values()))
        pairs = zip(self.shapes.items(), ends, strict=True)
        return {name: values[end - shape[0] : end] if shape else values[end - 1] for (name, shape), end in pairs}

    def kernel_at(self, theta: Floats) -> AnyKernel:
        """Return a copy of the kernel with these parameters."""
        changes = {name: value if value.ndim else float(value) for name, value in self.values_at(theta).items()}
        return copy.copy(self.kernel).set_params(**changes)

    def gradient(self, gradient: dict[str, Floats]) -> Floats:
        """Lay out derivatives by name as `theta` is."""
        return np.concatenate([np.empty(0), *(np.ravel(gradient.get(name, 0.0)) for name in self.shapes)])


class ForeignHyperparameters(Hyperparameters):
    """Those of one of scikit-learn's kernels, which carries its own bounds."""

    kernel: TheirKernel

    def __init__(self, kernel: TheirKernel, bounds: Bounds) -> None:
        if bounds is not None:
            raise ParameterError("bounds is for mercer's kernels. Give scikit-learn's their own *_bounds.")
        self.kernel, self.theta, self.bounds = kernel, kernel.theta, np.reshape(kernel.bounds, (-1, 2))
        free = [each for each in kernel.hyperparameters if not each.fixed]
        self.names = [each.name for each in free for _ in range(each.n_elements)]
        self.shapes = dict(_free_shapes(kernel, translate(kernel), ""))

    def kernel_at(self, theta: Floats) -> AnyKernel:
        return self.kernel.clone_with_theta(theta)


def _free_shapes(theirs: TheirKernel, ours: Kernel, prefix: str) -> Iterator[tuple[str, tuple[int, ...]]]:
    if isinstance(ours, Foreign):
        yield prefix + "theta", theirs.theta.shape
    elif parts := ours._parts():
        for name, part in parts.items():
            yield from _free_shapes(getattr(theirs, name), part, f"{prefix}{name}__")
    else:
        names = [name for name in ours.get_params() if name not in ("gamma", "nu")]
        for name, each in zip(names, theirs.hyperparameters, strict=True):
            if not each.fixed:
                yield prefix + name, np.shape(getattr(ours, name))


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
