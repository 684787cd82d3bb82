"""Whatever an estimator is given either takes effect, or is named in a warning or an error."""

import functools
import pickle
import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from reference import blobs
from sklearn.base import clone

import mercer
from mercer import SVC, SVCCV, SVR, KernelRidge, LinearSVC, LinearSVR, Nystroem, OnlineSVC
from mercer import kernels as k

MODELS = [SVC(), SVR(), LinearSVC(), LinearSVR(), KernelRidge(), OnlineSVC(), SVCCV(Cs=[1], gammas=[1])]


@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
@pytest.mark.parametrize("name", ["X", "y", "sample_weight"])
def test_a_masked_value_is_refused_and_an_empty_mask_is_not(model, name):
    X, y = blobs()
    plain = {"X": X, "y": y, "sample_weight": np.ones(60)}
    masked = plain | {name: np.ma.array(plain[name], mask=False)}
    assert_array_equal(*(clone(model).fit(**data).predict(X) for data in (plain, masked)))
    masked[name][7] = np.ma.masked
    with pytest.raises(ValueError, match=f"{name} has a masked value at row 7"):
        clone(model).fit(**masked)


@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame, sp.csr_array, np.ndarray.tolist])
def test_integers_that_float64_rounds_are_named(form):
    X, y = np.arange(8)[:, None], np.arange(8) % 2
    with pytest.warns(UserWarning, match=f"X has integers over 2.53, such as {2**53 + 1}"):
        KernelRidge(kernel="rbf").fit(form(2**53 + X), y)
    with pytest.warns(UserWarning, match="y has integers over 2.53"):
        SVR().fit(form(X), 2**53 + y)
    assert SVC(gamma=2.0**-20, C=9).fit(form(2**53 + 2**11 * X), y).score(form(2**53 + 2**11 * X), y) == 1


def test_large_integer_labels_stay_apart():
    X, y = blobs()
    assert_array_equal(SVC().fit(X, 2**53 + y).predict(X), 2**53 + SVC().fit(X, y).predict(X))


def test_a_column_of_text_is_named():
    X, y = blobs()
    with pytest.raises(ValueError, match="The column 'city' of X does not hold numbers"):
        SVC().fit(pd.DataFrame({"size": X[:, 0], "city": "Oslo"}), y)


@pytest.mark.parametrize("make", [SVC, SVR, functools.partial(Nystroem, n_components=9)])
def test_an_edited_fitted_kernel_is_named_and_not_used(make, tmp_path):
    X, y = blobs()
    model = make(kernel=k.RBF(gamma=0.5) + k.Linear()).fit(X, y)
    method = "predict" if hasattr(model, "predict") else "transform"
    before = getattr(model, method)(X)
    model.kernel_.k1.gamma = 9.0
    with pytest.warns(UserWarning, match="kernel_ has been changed"):
        assert_array_equal(getattr(model, method)(X), before)
    mercer.save(model, tmp_path / "model")
    with warnings.catch_warnings(action="ignore"):
        assert_array_equal(getattr(mercer.load(tmp_path / "model"), method)(X), before)


@pytest.mark.parametrize("options", [{}, {"kernel": "rbf", "gamma": 0.5}])
def test_a_changed_class_weight_applies_to_later_batches(options):
    X, y = blobs()
    changed, weighted = (OnlineSVC(**options).partial_fit(X, y, classes=[0, 1]) for _ in range(2))
    changed.set_params(class_weight={1: 7}).partial_fit(X, y)
    assert_allclose(
        changed.decision_function(X), weighted.partial_fit(X, y, sample_weight=1 + 6 * y).decision_function(X)
    )
    with pytest.raises(ValueError, match="needs all the data"):
        changed.set_params(class_weight="balanced").partial_fit(X, y)


@pytest.mark.parametrize(
    "options", [{}, {"kernel": "linear", "learning_rate": "constant"}, {"kernel": "poly", "gamma": 1}]
)
@pytest.mark.parametrize("width", [3, 900])
def test_a_failed_batch_changes_nothing(options, width):
    X, y = blobs(20)
    X = sp.csr_array(np.pad(X, [(0, 0), (0, width - 3)]))
    model, twin = (OnlineSVC(**options).partial_fit(X, y, classes=[0, 1]) for _ in range(2))
    with pytest.raises((ValueError, OverflowError), match=r"overflow|not finite|too large"):
        model.partial_fit(X * 1e300, 1 - y, sample_weight=1e300)
    assert_array_equal(*(each.partial_fit(X, y).decision_function(X) for each in (model, twin)))
    assert model.t_ == 40


@pytest.mark.parametrize("part", [lambda model: model, lambda model: model.function_])
def test_a_pickle_of_another_version_warns(part, monkeypatch):
    pickled = pickle.dumps(part(SVC().fit(*blobs())))
    monkeypatch.setattr("mercer._runtime.pickles.__version__", "99")
    with pytest.warns(UserWarning, match="this is version 99.*mercer.save"):
        pickle.loads(pickled)


def peak_bytes(action):
    action()
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("model", [LinearSVC(), LinearSVR(), OnlineSVC()], ids=lambda model: type(model).__name__)
def test_one_sparse_row_reads_only_its_own_weights(model):
    X = sp.random_array((30, 200_000), density=1e-4, format="csr", random_state=0)
    model.fit(X, np.arange(30) % 3)
    assert peak_bytes(lambda: model.predict(X[[4]])) < 100_000
    assert_allclose(model.predict(X[[4]]), model.predict(X.toarray())[[4]])


def test_one_long_string_does_not_pad_the_others():
    texts = ["abcab", "bcbca"] * 500 + ["abc" * 5000]
    assert peak_bytes(lambda: k.Spectrum(k=2)(texts, texts[:2])) < 5e6
