"""The same arguments, attributes and models as scikit-learn."""

import inspect

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import sklearn.svm
from numpy.testing import assert_allclose, assert_array_equal
from reference import blobs, dense, rbf
from sklearn.multiclass import OneVsRestClassifier
from sklearn.utils.estimator_checks import parametrize_with_checks

import mercer

NAMES = ["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM"]


@pytest.mark.parametrize("name", [*NAMES, "LinearSVC", "LinearSVR", "l1_min_c"])
def test_same_arguments_and_defaults(name):
    ours, theirs = (inspect.signature(getattr(module, name)).parameters for module in (mercer, sklearn.svm))
    expected = {key: False if key == "probability" else value.default for key, value in theirs.items()}
    assert {key: ours[key].default for key in theirs} == expected


@pytest.mark.parametrize("container", [np.asarray, sp.csr_matrix])
@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly"])
@pytest.mark.parametrize(("name", "n_classes"), [(name, 2) for name in NAMES] + [("SVC", 4), ("NuSVC", 3)])
def test_same_model_in_the_same_layout(name, n_classes, kernel, container):
    X, y = blobs(80, n_classes, d=5, separation=3)
    X = container(X + 0.7)
    y = X @ np.arange(5.0) / 5 + y if "SVR" in name else y
    ours, theirs = (getattr(m, name)(kernel=kernel, coef0=1, tol=1e-9).fit(X, y) for m in (mercer, sklearn.svm))
    for attribute in ["support_", "n_support_", "support_vectors_", "dual_coef_", "intercept_", "coef_", "offset_"]:
        assert hasattr(ours, attribute) == hasattr(theirs, attribute)
        if hasattr(theirs, attribute):
            mine, expected = getattr(ours, attribute), getattr(theirs, attribute)
            assert (type(mine), mine.dtype) == (type(expected), expected.dtype)
            assert_allclose(dense(mine), dense(expected), atol=2e-3, rtol=1e-3)
    assert (ours.shape_fit_, ours.fit_status_, np.shape(ours.n_iter_)) == (
        theirs.shape_fit_,
        0,
        np.shape(theirs.n_iter_),
    )
    new = container(blobs(50, d=5, seed=1)[0])
    assert_allclose(ours.predict(new), theirs.predict(new), atol=1e-3)
    for shape in ("ovr", "ovo") if "SVR" not in name else ():
        ours.decision_function_shape = theirs.decision_function_shape = shape
        assert_allclose(ours.decision_function(new), theirs.decision_function(new), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("options", [{"class_weight": "balanced"}, {"class_weight": {"b": 5}}, {"break_ties": True}])
def test_options_mean_the_same(options):
    X, y = blobs(100, 5, d=2, separation=1)
    y = np.array(list("abcde"))[np.where(np.arange(100) < 30, 0, y)]
    ours, theirs = (m.SVC(tol=1e-9, gamma="auto", **options).fit(X, y) for m in (mercer, sklearn.svm))
    new = np.random.default_rng(0).normal(size=(500, 2))
    assert_array_equal(ours.predict(new), theirs.predict(new))
    assert_allclose(ours.class_weight_, theirs.class_weight_)


def test_one_vs_rest():
    X, y = blobs(90, 4)
    ours = mercer.SVC(multi_class="ovr", tol=1e-9).fit(X, y)
    theirs = OneVsRestClassifier(sklearn.svm.SVC(tol=1e-9)).fit(X, y)
    assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-5)
    is_clear = np.diff(np.sort(theirs.decision_function(X)))[:, -1] > 1e-5  # two margins of -1 tie
    assert is_clear.mean() > 0.9
    assert_array_equal(ours.predict(X)[is_clear], theirs.predict(X)[is_clear])
    by_hand = ours.kernel_(X, ours.support_vectors_) @ ours.dual_coef_.T + ours.intercept_
    assert_allclose(by_hand, ours.decision_function(X), atol=1e-12)


def wide_indices(X):
    X = sp.csr_array(X)
    X.indices, X.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    return X


FORMS = [
    np.asfortranarray,
    np.float32,
    np.int16,
    sp.coo_array,
    sp.csc_matrix,
    wide_indices,
    pd.DataFrame,
    np.ndarray.tolist,
]


@pytest.mark.parametrize("form", FORMS)
def test_input_forms_mix_freely(form):
    X, y = blobs(60, 3)
    X = np.round(2 * X)
    plain, other = mercer.SVC().fit(X, y), mercer.SVC().fit(form(X), y)
    assert_allclose(other.decision_function(X), plain.decision_function(X), atol=1e-9)
    assert_allclose(plain.decision_function(form(X)), plain.decision_function(X), atol=1e-12)


def test_feature_names_are_checked():
    X, y = blobs()
    frame = pd.DataFrame(X, columns=list("abc"))
    model = mercer.SVC().fit(frame, y)
    with pytest.raises(ValueError, match="feature names should match"):
        model.predict(frame[list("cba")])
    assert not hasattr(model.fit(X, y), "feature_names_in_")


@pytest.mark.parametrize("n_classes", [2, 3])
def test_precomputed_and_callable_kernels(n_classes):
    X, y = blobs(1500, n_classes)
    sizes = []

    def counted(A, B):
        sizes.append(len(A) * len(B))
        return rbf(A, B)

    expected = mercer.SVC(gamma=0.5, tol=1e-8).fit(X, y).decision_function(X[:9])
    stored = mercer.SVC(kernel="precomputed", tol=1e-8).fit(rbf(X, X), y)
    assert_allclose(stored.decision_function(rbf(X[:9], X)), expected, atol=1e-5)
    called = mercer.SVC(kernel=counted, tol=1e-8).fit(X, y)
    assert max(sizes) <= 512**2
    sizes.clear()
    assert_allclose(called.decision_function(X[:9]), expected, atol=1e-5)
    assert sum(sizes) == 9 * len(called.support_)


def test_a_callable_takes_any_samples():
    def shared_letters(A, B):
        return [[len(set(a) & set(b)) for b in B] for a in A]

    model = mercer.SVC(kernel=shared_letters).fit(["abc", "abd", "xyz", "xyw"], [0, 0, 1, 1])
    assert model.predict(["ab", "zy"]).tolist() == [0, 1]


def expected_failures(estimator):
    if isinstance(estimator, mercer.NuSVC):
        return {"check_class_weight_classifiers": "its weights make nu infeasible"}
    if isinstance(estimator, mercer.OnlineSVC):
        names = (f"check_sample_weight_equivalence_on_{form}_data" for form in ("dense", "sparse"))
        return dict.fromkeys(names, "the model depends on the order of the rows")
    return {}


ESTIMATORS = [getattr(mercer, name)(tol=1e-10) for name in [*NAMES, "SVDD"] if name != "NuSVC"]
ESTIMATORS += [mercer.NuSVC(nu=0.35, tol=1e-10)]  # the weights of the equivalence checks allow at most 0.35
ESTIMATORS += [mercer.SVC(multi_class="ovr", kernel=mercer.kernels.RBF(gamma="scale") + 1, tol=1e-10)]
ESTIMATORS += [
    mercer.Nystroem(n_components=1),
    mercer.SVC(multi_class="crammer_singer", tol=1e-10),
    mercer.LinearSVC(tol=1e-10),
    mercer.LinearSVC(tol=1e-10, penalty="l1"),
    mercer.LinearSVC(tol=1e-10, multi_class="weston_watkins"),
    mercer.LinearSVR(tol=1e-10),
    mercer.OnlineSVC(),
    mercer.SVCCV(Cs=[0.5, 5], gammas=[0.5], cv=2, tol=1e-10),
    mercer.SVRCV(Cs=[0.5, 5], gammas=[0.1], epsilons=[0.1], cv=2, tol=1e-10),
    mercer.KernelRidge(),
    mercer.KernelRidge(kernel="rbf", fit_intercept=True, solver="cg", tol=1e-12),
    mercer.KernelRidgeCV(kernel="rbf"),
    mercer.GaussianProcessRegressor(),
    mercer.OnlineSVC(kernel="rbf", budget=50, multi_class="crammer_singer"),
]


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks(ESTIMATORS, expected_failed_checks=expected_failures)
def test_estimator_checks(estimator, check):
    check(estimator)
