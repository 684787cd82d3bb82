"""The kernel parameters of the estimators that, in scikit-learn, name their kernels as `pairwise_kernels` does."""

import functools
from typing import cast

from mercer._estimators.rules import DICT, RULES
from mercer._points.metrics import CHI_SQUARED
from mercer._runtime import parameters as p
from mercer._runtime.types import Floats, Matrix
from mercer.kernels import ChiSquared, Cosine, Kernel, Laplacian
from mercer.kernels._external import NAMES, KernelLike, as_kernel
from mercer.kernels._foreign import is_foreign
from mercer.kernels._gradient import distance_matrix

_MORE_NAMES = ("polynomial", "laplacian", "cosine", "chi2", "additive_chi2")
PAIRWISE_RULES = RULES | {
    "degree": p.number("a whole number of at least 0", lambda value: value >= 0 and value % 1 == 0),
    "gamma": p.GAMMA | p.NONE,
    "kernel": p.one_of(*NAMES, *_MORE_NAMES) | p.Rule("a Kernel or a function", callable),
    "kernel_params": DICT | p.NONE,
}


def additive_chi2(X: Matrix, Z: Matrix) -> Floats:
    """Return minus the chi-squared distances."""
    return -distance_matrix(ChiSquared()._check_input(X), ChiSquared()._check_input(Z, "Z"), CHI_SQUARED)


def pairwise_kernel(
    kernel: KernelLike, gamma: float | str | None, degree: float, coef0: float, params: dict[str, object] | None
) -> Kernel:
    """Interpret the parameters. `params` go to a function."""
    if isinstance(kernel, str) and kernel in _MORE_NAMES:
        laplacian, chi2 = (
            Laplacian(gamma="auto" if gamma is None else gamma),
            ChiSquared(gamma=1.0 if gamma is None else gamma),
        )
        kernel = ("poly", laplacian, Cosine(), chi2, additive_chi2)[_MORE_NAMES.index(kernel)]
    elif params and not (isinstance(kernel, str | Kernel) or is_foreign(kernel)):
        kernel = functools.partial(kernel, **params)
    if isinstance(kernel, str) and kernel == "poly":
        PAIRWISE_RULES["degree"].check("the polynomial kernel", "degree", degree)
        degree = int(degree)
    return as_kernel(kernel, cast(int, degree), "auto" if gamma is None else gamma, coef0)
