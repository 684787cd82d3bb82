"""The records of the automatic model, and of what a table's model remembers of its training rows."""

import numpy as np

from mercer._exchange.records.record import AnyRecord, Fields, Keys, Record, need
from mercer._tabular.auto.blend import Blend
from mercer._tabular.auto.power import NAMES, Power
from mercer._tabular.auto.warp import Warp
from mercer._tabular.intervals import Intervals
from mercer._tabular.profile import Profile
from mercer.rkhs import Function


def _is_vector(value: object, kinds: str = "f", least: int = 0) -> bool:
    return isinstance(value, np.ndarray) and value.ndim == 1 and value.dtype.kind in kinds and len(value) >= least


def _read_warp(fields: Fields) -> Warp:
    warp = Warp(fields["factors"], fields["curved"], fields["knots"], fields["heights"])
    need(_is_vector(warp.factors) and _is_vector(warp.curved, "i"), "a warp")
    need(((warp.curved >= 0) & (warp.curved < len(warp.factors))).all(), "a warp's list of curves")
    for _, knots, heights in zip(warp.curved, warp.knots, warp.heights, strict=True):
        need(_is_vector(knots, least=2) and _is_vector(heights) and len(knots) == len(heights), "a warp's curve")
    return warp


def _read_power(fields: Fields) -> Power:
    need(all(isinstance(each, float) for each in fields.values()) and fields["exponent"] in NAMES, "the target's power")
    return Power(*(fields[key] for key in ("exponent", "origin", "unit", "center", "spread", "highest", "factor")))


def _read_blend(fields: Fields) -> Blend:
    blend = Blend(*(fields[key] for key in ("warps", "functions", "intercept", "power", "classes", "leanings")))
    need(_is_vector(blend.intercept) and blend.warps, "a blend")
    for warp, function in zip(blend.warps, blend.functions, strict=True):
        need(isinstance(warp, Warp) and isinstance(function, Function), "a member of a blend")
        need(len(warp.factors) == blend.n_features_in_ and function.centers.shape[1] == warp.width, "a member's width")
        need(function.coef.shape[1:] == blend.intercept.shape, "a member's number of outputs")
    if blend.classes is None:
        need(isinstance(blend.power, Power) and len(blend.intercept) == 1, "the target's power")
    else:
        need(blend.power is None and _is_vector(blend.classes, "i") and _is_vector(blend.leanings), "the classes")
        need(len(blend.classes) == len(fields["leanings"]) == max(len(blend.intercept), 2), "the number of classes")
    return blend


def _read_intervals(fields: Fields) -> Intervals:
    need(all(_is_vector(each, least=1) for each in fields.values()), "the intervals")
    need(len(fields["estimates"]) == len(fields["sizes"]), "the intervals")
    return Intervals(fields["estimates"], fields["sizes"], fields["ratios"])


def _read_profile(fields: Fields) -> Profile:
    profile = Profile(fields["summary"], fields["ranges"], fields["is_filled"], fields["intervals"])
    need(_is_vector(profile.summary, least=2) and _is_vector(profile.is_filled, "b"), "the profile")
    need(profile.ranges.shape == (len(profile.is_filled), 2) and profile.ranges.dtype.kind == "f", "the profile")
    need(isinstance(profile.intervals, Intervals | None), "the intervals")
    return profile


RECORDS: list[AnyRecord] = [
    Record(
        "blend.Blend",
        Blend,
        Keys("warps functions intercept power classes leanings"),
        lambda blend: {
            "warps": blend.warps,
            "functions": blend.functions,
            "intercept": blend.intercept,
            "power": blend.power,
            "classes": blend.classes,
            "leanings": blend.leanings,
        },
        _read_blend,
    ),
    Record(
        "blend.Power",
        Power,
        Keys("exponent origin unit center spread highest factor"),
        lambda power: {
            "exponent": power.exponent,
            "origin": power.origin,
            "unit": power.unit,
            "center": power.center,
            "spread": power.spread,
            "highest": power.highest,
            "factor": power.factor,
        },
        _read_power,
    ),
    Record(
        "blend.Warp",
        Warp,
        Keys("factors curved knots heights"),
        lambda warp: {"factors": warp.factors, "curved": warp.curved, "knots": warp.knots, "heights": warp.heights},
        _read_warp,
    ),
    Record(
        "table.Intervals",
        Intervals,
        Keys("estimates sizes ratios"),
        lambda intervals: {"estimates": intervals.estimates, "sizes": intervals.sizes, "ratios": intervals.ratios},
        _read_intervals,
    ),
    Record(
        "table.Profile",
        Profile,
        Keys("summary ranges is_filled intervals"),
        lambda profile: {
            "summary": profile.summary,
            "ranges": profile.ranges,
            "is_filled": profile.is_filled,
            "intervals": profile.intervals,
        },
        _read_profile,
    ),
]
