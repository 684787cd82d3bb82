"""A root or a logarithm of a skewed target, and the way back."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import boxcox, inv_boxcox

from mercer._runtime.types import Floats

NAMES = {1.0: None, 0.5: "square root", 0.0: "logarithm"}
#: A target is skewed from this skewness on.
_SKEWED = 0.5


@dataclass(frozen=True)
class Power:
    """Box and Cox's transform of (y - origin) / unit, less `center`, over `spread`.

    Attributes
    ----------
    highest : float
        The most that is transformed back, since a small excess of a logarithm would be a huge one of the target.
    factor : float
        Corrects what is transformed back, which estimates a median, to a mean.
    """

    exponent: float
    origin: float
    unit: float
    center: float = 0.0
    spread: float = 1.0
    highest: float = np.inf
    factor: float = 1.0

    @classmethod
    def fit(cls, y: Floats, exponent: float) -> Self:
        """Return the transform that standardises these targets."""
        lowest, origin = float(y.min()), 0.0
        if exponent != 1 and lowest <= 0:
            origin = lowest - float(np.median(y[y > lowest]) - lowest) / 10 * (exponent == 0)
        values = (plain := cls(exponent, origin, float(np.abs(y - origin).max()) or 1.0))(y)
        center, spread = float(values.mean()), float(values.std()) or 1.0
        highest = np.inf if exponent else (float(values.max()) - center) / spread + 0.5
        return replace(plain, center=center, spread=spread, highest=highest)

    def __call__(self, y: Floats) -> Floats:
        sizes = (y - self.origin) / self.unit
        return ((sizes if self.exponent == 1 else boxcox(sizes, self.exponent)) - self.center) / self.spread

    def inverse(self, values: Floats) -> Floats:
        """Return estimates of the target."""
        sizes = np.minimum(values, self.highest) * self.spread + self.center
        if self.exponent != 1:
            sizes = inv_boxcox(np.maximum(sizes, -1 / self.exponent if self.exponent else -np.inf), self.exponent)
        return self.origin + self.factor * self.unit * sizes

    def unbiased(self, values: Floats, y: Floats, weight: Floats) -> Self:
        """Return the transform whose estimates from these held-out values have the targets' mean."""
        found = weight @ (replace(self, factor=1.0).inverse(values) - self.origin)
        return replace(self, factor=float(weight @ (y - self.origin) / found)) if self.exponent != 1 and found else self

    def covering(self, y: Floats) -> Self:
        """Return the same transform, able to give back as much as these targets."""
        return replace(self, highest=max(self.highest, float(self(y.max())) + 0.5))


def candidate_powers(y: Floats) -> list[Power]:
    """Return the transforms worth trying, from that which leaves the least skew."""
    if np.mean((plain := Power.fit(y, 1.0))(y) ** 3) < _SKEWED:
        return [plain]
    return sorted((Power.fit(y, exponent) for exponent in NAMES), key=lambda power: abs(np.mean(power(y) ** 3)))
