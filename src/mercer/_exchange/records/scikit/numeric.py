"""The records of scikit-learn's steps from numbers to numbers."""

import math
import operator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.interpolate import BSpline
from sklearn import decomposition, feature_selection, preprocessing

from mercer._exchange.records.record import AnyRecord, Fields, Keys, by_arguments, need
from mercer._exchange.records.scikit.step import Step, prime, spread_rows
from mercer._runtime.types import Floats

#: Memory: the most features that a few bytes of a file can stand for.
_MOST_FEATURES = 2**22
_MOST_DEGREE = 100


def _or(value: Floats | None, default: float) -> Floats | float:
    return default if value is None else value


def _between(step: Any, low: Floats, high: Floats) -> Floats:
    """Return rows that reach a little past both ends of the training rows."""
    return spread_rows(step, low - (high - low) / 8, (high - low) * 1.25)


def _within(step: Any, knots: list[Floats]) -> Floats:
    """Return rows between each column's first and last knot. Those of a constant column may be infinite."""
    low, high = np.nan_to_num(np.array([each[[0, -1]] for each in knots], float), posinf=1, neginf=0).T
    return spread_rows(step, low, high - low)


def _write_power(step: Any) -> Fields:
    return {"mean": step._scaler.mean_, "scale": step._scaler.scale_} if step.standardize else {}


def _rebuild_power(step: Any, state: Fields) -> None:
    if step.standardize:
        step._scaler = preprocessing.StandardScaler(copy=False).set_output(transform="default")
        prime(step._scaler, state["witness"]["rows"])
        step._scaler.mean_, step._scaler.scale_, step._scaler.var_ = state["mean"], state["scale"], state["scale"] ** 2


def _rebuild_polynomial(step: Any, state: Fields) -> None:
    width, degree = state["n_features_in_"], int(np.max(step.degree))
    need(0 <= degree <= _MOST_DEGREE, f"a polynomial's degree, of at most {_MOST_DEGREE},")
    most = sum(math.comb(width if step.interaction_only else width + k - 1, k) for k in range(degree + 1))
    need(most <= _MOST_FEATURES, f"a polynomial, of at most {_MOST_FEATURES} features,")
    prime(step, state["witness"]["rows"])
    need(step.n_output_features_ == state["n_output_features_"], "n_output_features_")


def _rebuild_bins(step: Any, state: Fields) -> None:
    counts = state["n_bins_"]
    need(np.array_equal(counts + 1, [len(edges) for edges in state["bin_edges_"]]), "n_bins_")
    rows = np.array([counts * 0, counts > 1], float)  # a constant column gets one bin
    prime(step, rows, n_bins=np.maximum(counts, 2), strategy="uniform", subsample=None)


def _read_spline(fields: Fields) -> BSpline:
    """Check a spline ourselves, since its constructor refuses the equal knots of a constant column."""
    knots, coef = (np.ascontiguousarray(fields[key], float) for key in ("t", "c"))
    degree = operator.index(fields["k"])
    need(knots.ndim == 1 and np.isfinite(knots).all() and (np.diff(knots) >= 0).all(), "a spline's list of knots")
    need(coef.ndim == 2 and 0 <= degree < len(coef) == len(knots) - degree - 1, "a spline's degree")
    return BSpline.construct_fast(knots, coef, degree, fields["extrapolate"])


def _rebuild_splines(step: Any, state: Fields) -> None:
    splines = state["bsplines_"]
    need(all(isinstance(each, BSpline) and each.k == step.degree for each in splines), "bsplines_")
    need(len(splines) == state["n_features_in_"] and len({each.c.shape for each in splines}) == 1, "bsplines_")
    need(state["n_features_out_"] <= len(splines) * splines[0].c.shape[1], "n_features_out_")


_PCA = "components_ explained_variance_ explained_variance_ratio_ singular_values_"
_STEPS = [
    Step("Binarizer", preprocessing.Binarizer, "threshold copy", rows=lambda s: spread_rows(s, s.threshold - 0.5)),
    Step("Normalizer", preprocessing.Normalizer, "norm copy"),
    Step(
        "FunctionTransformer",
        preprocessing.FunctionTransformer,
        "func inverse_func validate accept_sparse check_inverse feature_names_out kw_args inv_kw_args",
        rows=None,
    ),
    Step(
        "StandardScaler",
        preprocessing.StandardScaler,
        "copy with_mean with_std",
        Keys("mean_ var_ scale_ n_samples_seen_"),
        rows=lambda step: spread_rows(step, _or(step.mean_, 0), _or(step.scale_, 1)),
    ),
    Step(
        "MinMaxScaler",
        preprocessing.MinMaxScaler,
        "feature_range copy clip",
        Keys("min_ scale_ data_min_ data_max_ data_range_ n_samples_seen_"),
        rows=lambda step: _between(step, step.data_min_, step.data_max_),
    ),
    Step(
        "MaxAbsScaler",
        preprocessing.MaxAbsScaler,
        "copy clip",
        Keys("scale_ max_abs_ n_samples_seen_"),
        rows=lambda step: _between(step, -step.scale_, step.scale_),
    ),
    Step(
        "RobustScaler",
        preprocessing.RobustScaler,
        "with_centering with_scaling quantile_range copy unit_variance",
        Keys("center_ scale_"),
        rows=lambda step: spread_rows(step, _or(step.center_, 0), _or(step.scale_, 1)),
    ),
    Step(
        "QuantileTransformer",
        preprocessing.QuantileTransformer,
        "n_quantiles output_distribution ignore_implicit_zeros subsample random_state copy",
        Keys("n_quantiles_ quantiles_ references_"),
        rows=lambda step: _between(step, step.quantiles_[0], step.quantiles_[-1]),
    ),
    Step(
        "PowerTransformer",
        preprocessing.PowerTransformer,
        "method standardize copy",
        Keys("lambdas_", "mean scale"),
        _write_power,
        _rebuild_power,
        lambda step: spread_rows(step, 0.5 if step.method == "box-cox" else -1, 3),
    ),
    Step(
        "PolynomialFeatures",
        preprocessing.PolynomialFeatures,
        "degree interaction_only include_bias order",
        Keys("n_output_features_"),
        rebuild=_rebuild_polynomial,
        rows=lambda step: spread_rows(step, 0.5)[:1],
    ),
    Step(
        "KBinsDiscretizer",
        preprocessing.KBinsDiscretizer,
        "n_bins encode strategy quantile_method dtype subsample random_state",
        Keys("bin_edges_ n_bins_"),
        rebuild=_rebuild_bins,
        rows=lambda step: _within(step, step.bin_edges_),
    ),
    Step(
        "SplineTransformer",
        preprocessing.SplineTransformer,
        "n_knots degree knots extrapolation include_bias order handle_missing sparse_output",
        Keys("bsplines_ n_features_out_"),
        rebuild=_rebuild_splines,
        rows=lambda step: _within(step, [each.t[each.k : len(each.t) - each.k] for each in step.bsplines_]),
    ),
    Step(
        "PCA",
        decomposition.PCA,
        "n_components copy whiten svd_solver tol iterated_power n_oversamples power_iteration_normalizer random_state",
        Keys(f"{_PCA} mean_ n_components_ n_samples_ noise_variance_"),
        rows=lambda step: spread_rows(step, step.mean_, np.sqrt(step.explained_variance_.sum())),
    ),
    Step(
        "TruncatedSVD",
        decomposition.TruncatedSVD,
        "n_components algorithm n_iter n_oversamples power_iteration_normalizer random_state tol",
        Keys(_PCA),
    ),
    Step("VarianceThreshold", feature_selection.VarianceThreshold, "threshold", Keys("variances_")),
    Step("SelectKBest", feature_selection.SelectKBest, "score_func k", Keys("scores_ pvalues_")),
    Step("SelectPercentile", feature_selection.SelectPercentile, "score_func percentile", Keys("scores_ pvalues_")),
]
RECORDS: list[AnyRecord] = [
    replace(by_arguments("scipy.BSpline", BSpline, "t c k extrapolate"), read=_read_spline),
    *map(Step.record, _STEPS),
]
