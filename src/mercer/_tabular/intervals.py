"""Prediction intervals by split conformal calibration (Lei, G'Sell, Rinaldo, Tibshirani and Wasserman, 2018)."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from mercer._runtime import parameters as p
from mercer._runtime.types import Floats

#: The size of errors is followed over at most these ranges of the estimate, each with at least these rows.
_MOST_RANGES, _RANGE_ROWS = 5, 100
#: The most ratios that are kept. More would not change a coverage by a fifth of a percent.
_MOST_RATIOS = 2000


@dataclass
class Intervals:
    """Errors have about the `sizes` at some `estimates`. `ratios` has held-out errors over their sizes, sorted."""

    estimates: Floats
    sizes: Floats
    ratios: Floats

    @classmethod
    def calibrate(cls, y: Floats, estimates: Floats) -> Self:
        """Learn from rows that the model was not fitted on."""
        errors, count = np.abs(y - estimates), int(np.clip(len(y) // _RANGE_ROWS, 1, _MOST_RANGES))
        ranges = np.array_split(np.argsort(estimates, kind="stable"), count)
        knots, first = np.unique([np.median(estimates[rows]) for rows in ranges], return_index=True)
        sizes = np.array([errors[ranges[k]].mean() for k in first]) + (errors.mean() / 10 or 1.0)
        ratios = np.sort(errors / np.interp(estimates, knots, sizes))
        if len(ratios) > _MOST_RATIOS:
            ratios = np.quantile(ratios, np.arange(1, _MOST_RATIOS + 1) / (_MOST_RATIOS + 1), method="higher")
        return cls(knots, sizes, ratios)

    def reach(self, coverage: float) -> float:
        """Return the ratio that a new row's stays within with this probability."""
        p.Rule("a number between 0 and 1", lambda value: p.POSITIVE.accepts(value) and value < 1).check(
            "a prediction interval", "coverage", coverage
        )
        if (rank := math.ceil((len(self.ratios) + 1) * coverage - 1e-9)) > len(self.ratios):
            raise ValueError(
                f"The model was calibrated on {len(self.ratios)} held-out rows, which allow a coverage of at most "
                f"{math.floor(1e4 * len(self.ratios) / (len(self.ratios) + 1)) / 1e4}, not {coverage}."
            )
        return float(self.ratios[max(rank, 1) - 1])

    def around(self, estimates: Floats, coverage: float) -> Floats:
        """Return each estimate's lower and upper end."""
        reach = self.reach(coverage) * np.interp(estimates, self.estimates, self.sizes)
        return np.column_stack([estimates - reach, estimates + reach])
