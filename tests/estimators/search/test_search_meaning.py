"""A search means what fitting each candidate on each fold means, whatever it is given."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import sklearn
from numpy.testing import assert_allclose
from reference import blobs
from sklearn.base import clone
from sklearn.gaussian_process import kernels as scikit
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from mercer import SVC, SVCCV, SVR, SVRCV
from mercer import kernels as k


def checksum(model, X, y, sample_weight=None):
    """A score that any change of the outputs changes."""
    method = next(name for name in ("predict_proba", "decision_function", "predict") if hasattr(model, name))
    values = getattr(model, method)(X)
    return float(np.sin(np.arange(values.size)) @ values.ravel())


def random_options(rng, classifies):
    choices = {
        "kernel": ["rbf", "poly", "linear"],
        "degree": [2, 3],
        "coef0": [0.5, 1.0],
        "shrinking": [True, False],
    }
    if classifies:
        choices |= {
            "class_weight": [None, "balanced", {0: 3.0}],
            "multi_class": ["ovo", "ovr"],
            "probability": [False, True],
            "random_state": [3, np.random.RandomState(3)],
            "decision_function_shape": ["ovr"],
        }
    return {name: values[rng.integers(len(values))] for name, values in choices.items()} | {"tol": 1e-9}


@pytest.mark.parametrize("seed", range(24))
def test_scores_are_those_of_refitting(seed):
    rng, classifies = np.random.default_rng(seed), seed % 3 > 0
    X, y = blobs(70, rng.integers(2, 4), seed=seed)
    y, weight = y if classifies else y + X[:, 0], rng.integers(0, 4, 70) if seed % 2 else np.ones(70)
    options, folds = random_options(rng, classifies), list(KFold(3, shuffle=True, random_state=seed).split(X))
    axes = {"Cs": 10.0 ** rng.uniform(-3, 1, 3), "gammas": None if options["kernel"] == "linear" else [0.1, 0.4]} | (
        {} if classifies else {"epsilons": [0.1]}
    )
    search = (SVCCV if classifies else SVRCV)(cv=folds, scoring=checksum, **axes, **options)
    model, results = (SVC if classifies else SVR)(**options), clone(search).fit(X, y, weight)
    for fold, (train, test) in enumerate(folds):
        fits = [
            clone(model).set_params(**each).fit(X[train], y[train], weight[train])
            for each in results.cv_results_["params"]
        ]
        scores = [checksum(fit, X[test], y[test]) for fit in fits]
        assert_allclose(results.cv_results_[f"split{fold}_test_score"], scores, atol=1e-4)
    best = clone(model).set_params(**results.best_params_).fit(X, y, weight)
    assert checksum(results, X, y) == pytest.approx(checksum(best, X, y), abs=1e-4)


@pytest.mark.parametrize("n", [77, 131, 700])
@pytest.mark.parametrize("start", [None, 1e-5])
def test_balanced_weights_at_a_small_C_put_the_intercept_in_the_middle(n, start):
    X, y = blobs(2 * n)
    X, y = X[keep := (y == 0) | (np.arange(2 * n) < 0.7 * n)], y[keep]
    model = SVC(gamma=0.5, class_weight="balanced", warm_start=True)
    if start:
        model.set_params(C=start).fit(X, y)
    for C in (1e-4, 3e-4, 1e-3):
        values = model.set_params(C=C).fit(X, y).decision_function(X)
        assert values[y == 1].max() == pytest.approx(-values[y == 0].min(), abs=1e-6)


def test_class_weights_with_the_default_score_warn():
    X, y = blobs()
    search = SVCCV(Cs=[1], gammas=[1], class_weight={1: 5})
    with pytest.warns(UserWarning, match="plain accuracy"):
        default = search.fit(X, y).best_score_
    assert search.set_params(scoring="accuracy").fit(X, y).best_score_ == default


def test_gammas_reach_scikit_learns_kernel():
    X, y = blobs()
    searches = (
        SVCCV(Cs=[1], gammas=[0.1, 9], kernel=kernel, scoring=checksum, tol=1e-9) for kernel in (scikit.RBF(), "rbf")
    )
    assert_allclose(*(search.fit(X, y).cv_results_["mean_test_score"] for search in searches), atol=1e-6)


def test_calibration_keeps_groups_together():
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(40), 6)
    X, y = rng.normal(size=(40, 5))[groups] + rng.normal(size=(240, 5)) / 100, groups % 2  # nothing to learn
    search = SVCCV(Cs=[10], gammas=[0.5], cv=GroupKFold(3), probability=True, random_state=0).fit(X, y, groups=groups)
    leaky, Z, z = clone(search.best_estimator_).fit(X, y), rng.normal(size=(400, 5)), np.arange(400) % 2
    assert log_loss(z, search.predict_proba(Z)) < 0.8 < log_loss(z, leaky.predict_proba(Z))


@pytest.mark.parametrize("cls", [SVCCV, SVRCV])
def test_groups_are_routed_as_to_a_grid_search(cls):
    (X, y), groups = blobs(90), np.arange(90) % 9
    ours = cls(Cs=[1, 10], gammas=[0.5], cv=GroupKFold(3), tol=1e-9, **({"epsilons": [0.1]} if cls is SVRCV else {}))
    theirs = GridSearchCV((SVC if cls is SVCCV else SVR)(gamma=0.5, tol=1e-9), {"C": [1, 10]}, cv=GroupKFold(3))
    with sklearn.config_context(enable_metadata_routing=True):
        pipelines = (make_pipeline(StandardScaler(), search) for search in (ours, theirs))
        runs = [
            cross_validate(each, X, y, cv=GroupKFold(3), params={"groups": groups}, return_estimator=True)
            for each in pipelines
        ]
    assert_allclose(*([fit[-1].best_score_ for fit in run["estimator"]] for run in runs), atol=1e-6)


@pytest.mark.parametrize("library", ["pandas", "polars", "arrow"])
def test_column_names_reach_the_kernel(library):
    X, y = blobs()
    columns = dict(zip("abc", X.T, strict=True))
    frame = {"pandas": pd.DataFrame, "arrow": pa.table}.get(library) or pytest.importorskip("polars").DataFrame
    by_name, by_place = (SVCCV(Cs=[1, 9], kernel=k.RBF(gamma=0.5).on(some), tol=1e-9) for some in (["c", "a"], [2, 0]))
    assert_allclose(
        *(fit.cv_results_["mean_test_score"] for fit in (by_name.fit(frame(columns), y), by_place.fit(X, y)))
    )
    assert_allclose(by_name.decision_function(frame(columns)), by_place.decision_function(X), atol=1e-7)
