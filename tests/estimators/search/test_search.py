"""The searches give `GridSearchCV`'s scores."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import sklearn
from numpy.testing import assert_allclose
from reference import blobs, rbf
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV, GroupKFold, ShuffleSplit

from mercer import SVC, SVCCV, SVR, SVRCV
from mercer import kernels as k

CS, GAMMAS = [10, 0.1, 1], [0.05, 0.5]


def assert_same_search(ours, theirs, atol=1e-6):
    for fold in range(theirs.n_splits_):
        assert_allclose(*(search.cv_results_[f"split{fold}_test_score"] for search in (ours, theirs)), atol=atol)
    assert ours.best_score_ == pytest.approx(theirs.best_score_, abs=atol)


def mean_margin(model, X, y):
    return model.decision_function(X)[np.arange(len(y)), y].mean() - 1e-3 * model.function_.norm().sum()


@pytest.mark.parametrize(
    ("options", "search", "form"),
    [
        ({}, {}, np.asarray),
        ({"class_weight": "balanced", "kernel": "poly", "coef0": 1}, {"scoring": "f1_macro"}, sp.csr_array),
        ({"multi_class": "ovr"}, {"scoring": mean_margin, "cv": ShuffleSplit(3, random_state=0)}, pd.DataFrame),
        ({"multi_class": "crammer_singer"}, {"scoring": mean_margin, "cv": 3}, np.asarray),
        ({"cache_size": 0.01}, {"cv": [(np.arange(90) // 2, np.arange(45, 90))]}, np.asarray),
    ],
)
def test_classification(options, search, form):
    X, y = blobs(90, 3)
    ours = SVCCV(Cs=CS, gammas=GAMMAS, tol=1e-9, **options, **search).fit(form(X), y)
    theirs = GridSearchCV(SVC(tol=1e-9, **options), {"C": CS, "gamma": GAMMAS}, **search).fit(form(X), y)
    assert_same_search(ours, theirs)
    assert ours.cv_results_.keys() == theirs.cv_results_.keys()
    assert (ours.cv_results_["params"], ours.best_params_) == (theirs.cv_results_["params"], theirs.best_params_)
    assert_allclose(ours.decision_function(form(X)), theirs.decision_function(form(X)))


@pytest.mark.parametrize("kernel", ["linear", "precomputed", rbf, k.RBF(gamma="scale"), k.Laplacian() + k.White()])
def test_kernels_without_a_gamma_to_search(kernel):
    X, y = blobs(70)
    X, common = rbf(X, X) if kernel == "precomputed" else X + 100, {"kernel": kernel, "tol": 1e-9}
    ours = SVRCV(Cs=CS, epsilons=[0.1], **common).fit(X, y)
    assert_same_search(ours, GridSearchCV(SVR(**common), {"C": CS}).fit(X, y))


def test_regression_with_groups_and_weights():
    X, _ = blobs(80)
    y, fit = np.sin(X[:, 0]), {"groups": np.arange(80) % 7, "sample_weight": np.arange(80) % 3}
    ours = SVRCV(Cs=CS, gammas=GAMMAS, epsilons=[0.01, 0.2], cv=GroupKFold(3), tol=1e-9).fit(X, y, **fit)
    grid = {"C": CS, "gamma": GAMMAS, "epsilon": [0.01, 0.2]}
    with sklearn.config_context(enable_metadata_routing=True):  # before 1.7, only this weighs the scores
        weighted = SVR(tol=1e-9).set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
        theirs = GridSearchCV(weighted, grid, cv=GroupKFold(3)).fit(X, y, **fit)
    assert_same_search(ours, theirs)


def test_float32_and_shared_products_at_size():
    X, y = blobs(2000, d=120, separation=3)
    grid = {"C": [0.5, 4], "gamma": [0.002, 0.01]}
    ours = SVCCV(Cs=grid["C"], gammas=grid["gamma"], cv=3, scoring="roc_auc").fit(X, y)
    assert_same_search(ours, GridSearchCV(SVC(), grid, cv=3, scoring="roc_auc").fit(X, y), atol=1e-4)


def test_kernel_values_are_computed_once_for_all_folds_and_cs():
    (X, y), counted = blobs(300), []
    SVCCV(Cs=CS, kernel=lambda A, B: counted.append(len(A) * len(B)) or rbf(A, B)).fit(X, y)
    assert sum(counted) < 3 * 300**2


@pytest.mark.parametrize("scale", [1, 1e5])
def test_the_automatic_grid_follows_the_data_and_widens(scale, capsys):
    X = np.random.default_rng(0).uniform(0, 6, (500, 2))
    y = np.floor(X).sum(axis=1) % 2  # a chequerboard, far finer than the median distance
    model = SVCCV(cv=3, verbose=True).fit(scale * X, y)
    gammas = model.cv_results_["param_gamma"]
    assert model.best_score_ > 0.8
    assert gammas.min() < model.best_params_["gamma"] < gammas.max()
    assert "100%" in capsys.readouterr().err


def test_max_time_keeps_the_best_so_far():
    X, y = blobs(200, separation=4)
    with pytest.warns(ConvergenceWarning, match="stopped at max_time"):
        model = SVCCV(Cs=CS, gammas=GAMMAS, max_time=1e-9).fit(X, y)
    assert 1 <= len(model.cv_results_["params"]) < 6
    assert model.best_estimator_.convergence_.converged
    assert model.score(X, y) > 0.9
