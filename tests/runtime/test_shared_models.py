"""Threads that share an estimator see a whole model, and lose no batch."""

import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from reference import blobs, rbf
from sklearn.base import clone

import mercer
from mercer import SVC, SVCCV, SVR, GaussianProcessRegressor, KernelRidge, LinearSVC, OneClassSVM, OnlineSVC

MODELS = [
    SVC(probability=True, random_state=0),
    SVR(),
    OneClassSVM(),
    LinearSVC(),
    KernelRidge(),
    GaussianProcessRegressor(optimizer=None, alpha=0.1),
    SVCCV(Cs=[1, 2], gammas=[0.5], cv=2),
    OnlineSVC(max_iter=3),
    OnlineSVC(kernel="rbf", gamma=0.5, max_iter=3),
]


@pytest.fixture(autouse=True)
def switch_threads_often():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(before)


def outputs(model, X):
    return getattr(model, "decision_function", model.predict)(X)


@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
def test_readers_and_two_fitters_see_one_of_the_whole_models(model):
    sets, (Z, _) = [blobs(40, 2, seed=1), blobs(70, 3, seed=2)], blobs(9)
    wanted = [outputs(clone(model).fit(*data), Z) for data in sets]
    shared, seen = clone(model).fit(*sets[0]), []
    with ThreadPoolExecutor(2) as pool:
        fits = [pool.submit(lambda data=data: [shared.fit(*data) for _ in range(6)]) for data in sets]
        while not all(fit.done() for fit in fits):
            seen += [outputs(shared, Z), outputs(pickle.loads(pickle.dumps(shared)), Z)]
        assert all(fit.result()[0] is shared for fit in fits)
    for values in [*seen, outputs(shared, Z)]:
        assert any(values.shape == each.shape and np.allclose(values, each) for each in wanted)


def test_a_fit_under_way_keeps_no_reader_waiting():
    (X, y), is_fitting, has_read = blobs(), threading.Event(), threading.Event()

    def kernel(A, B):
        if A.shape[1] == 2:
            is_fitting.set()
            assert has_read.wait(60)
        return rbf(A, B)

    model = SVC(kernel=kernel).fit(X, y)
    before = model.decision_function(X)
    with ThreadPoolExecutor(1) as pool:
        fit = pool.submit(model.fit, X[:, :2], y)
        assert is_fitting.wait(60)
        during = model.decision_function(X)
        has_read.set()
    assert_array_equal(during, before)
    assert fit.result().n_features_in_ == 2


@pytest.mark.parametrize("options", [{}, {"kernel": "rbf", "gamma": 0.5}])
@pytest.mark.parametrize("form", [np.asarray, lambda X: sp.hstack([sp.csr_array(X), sp.csr_array((5, 99))], "csr")])
def test_no_batch_is_lost(options, form, tmp_path):
    X, y = blobs(5)
    X, model, alone = form(X), OnlineSVC(**options), OnlineSVC(**options)
    model.partial_fit(X, y, classes=[0, 1])
    with ThreadPoolExecutor(3) as pool:
        steps = [pool.submit(model.partial_fit, X, y) for _ in range(59)]
        mercer.save(model, tmp_path / "model")
        assert all(step.result() is model for step in steps)
    saved = mercer.load(tmp_path / "model")
    for _ in range(60):
        if alone.partial_fit(X, y, classes=[0, 1]).t_ == saved.t_:
            assert_allclose(saved.decision_function(X), alone.decision_function(X))
    assert (model.t_, saved.t_ % 5) == (300, 0)
    assert_allclose(model.decision_function(X), alone.decision_function(X))
