"""The kernels of LIBSVM."""

from typing import Any, ClassVar, Self

from mercer._runtime.parameters import FINITE, GAMMA, NONE, POSITIVE, ParameterError, integer
from mercer.kernels._base import ATOM, POWER, PRODUCT, Kernel, show


class Linear(Kernel):
    """k(x, z) = x'z."""

    def formula(self, pairs: Any, xp: Any) -> Any:
        return pairs.dot

    def _text(self) -> tuple[str, int]:
        return "x'z", PRODUCT

    def _is_definite(self) -> bool:
        return True


class Polynomial(Kernel):
    """k(x, z) = (gamma x'z + coef0)^degree.

    Parameters
    ----------
    degree : int, default=3
    gamma : float, "scale" or "auto", default=1.0
    coef0 : float, default=0.0
        The kernel is positive semi-definite if this is at least 0.
    """

    _rules: ClassVar = {"degree": integer(0), "gamma": GAMMA, "coef0": FINITE}

    def __init__(self, *, degree: int = 3, gamma: float | str = 1.0, coef0: float = 0.0) -> None:
        self.degree, self.gamma, self.coef0 = degree, gamma, coef0
        self._check_parameters()

    def formula(self, pairs: Any, xp: Any) -> Any:
        return (self.gamma * pairs.dot + self.coef0) ** self.degree

    def _text(self) -> tuple[str, int]:
        return f"({_affine(self.gamma, self.coef0)})^{self.degree}", POWER

    def _is_definite(self) -> bool:
        return self.coef0 >= 0


class RBF(Kernel):
    """k(x, z) = exp(-gamma |x - z|^2) = exp(-|x - z|^2 / (2 sigma^2)).

    Give `gamma` or `sigma`; with neither, gamma is 1. `set_params` with one clears the other.

    Parameters
    ----------
    gamma : float, "scale" or "auto", optional
    sigma : float, optional
    """

    _rules: ClassVar = {"gamma": GAMMA | NONE, "sigma": POSITIVE | NONE}

    def __init__(self, *, gamma: float | str | None = None, sigma: float | None = None) -> None:
        self.gamma = 1.0 if gamma is None and sigma is None else gamma
        self.sigma = sigma
        self._check_parameters()

    def set_params(self, **params: Any) -> Self:
        if params.get("gamma") is not None or params.get("sigma") is not None:
            params = {"gamma": None, "sigma": None} | params
            RBF(gamma=params["gamma"], sigma=params["sigma"])
        return super().set_params(**params)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if self.gamma is not None and self.sigma is not None:
            raise ParameterError(f"RBF takes gamma or sigma, not both. Got {self.gamma!r} and {self.sigma!r}.")

    def _rate(self) -> Any:
        if self.sigma is not None:
            return 0.5 / self.sigma / self.sigma
        return 1.0 if self.gamma is None else self.gamma

    def formula(self, pairs: Any, xp: Any) -> Any:
        return xp.exp(-self._rate() * pairs.squared_distance)

    def _text(self) -> tuple[str, int]:
        if self.sigma is not None:
            return f"exp(-|x - z|^2 / (2 * {show(self.sigma)}^2))", ATOM
        return f"exp(-{_factor(self._rate())}|x - z|^2)", ATOM

    def _is_definite(self) -> bool:
        return True


class Sigmoid(Kernel):
    """k(x, z) = tanh(gamma x'z + coef0), which is not positive semi-definite in general.

    Parameters
    ----------
    gamma : float, "scale" or "auto", default=1.0
    coef0 : float, default=0.0
    """

    _rules: ClassVar = {"gamma": GAMMA, "coef0": FINITE}

    def __init__(self, *, gamma: float | str = 1.0, coef0: float = 0.0) -> None:
        self.gamma, self.coef0 = gamma, coef0
        self._check_parameters()

    def formula(self, pairs: Any, xp: Any) -> Any:
        return xp.tanh(self.gamma * pairs.dot + self.coef0)

    def _text(self) -> tuple[str, int]:
        return f"tanh({_affine(self.gamma, self.coef0)})", ATOM


def _factor(gamma: Any) -> str:
    return "" if gamma == 1 else f"{show(gamma)} "


def _affine(gamma: Any, coef0: float) -> str:
    return f"{_factor(gamma)}x'z" + (f" {'+' if coef0 > 0 else '-'} {show(abs(coef0))}" if coef0 else "")
