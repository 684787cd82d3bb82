import numpy as np
import pytest
import sklearn.svm
from numpy.testing import assert_allclose, assert_array_equal
from reference import blobs
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.exceptions import NotFittedError

from mercer import SVC, NuSVC
from mercer._solvers.platt import couple, fit_sigmoid


def test_the_sigmoid_minimises_platts_weighted_loss():
    rng = np.random.default_rng(0)
    positive, weight = rng.random(80) < 0.3, rng.uniform(0.1, 3, 80)
    score = 50 * (rng.normal(size=80) + positive) + 7
    plus, minus = weight[positive].sum(), weight[~positive].sum()
    target = np.where(positive, (plus + 1) / (plus + 2), 1 / (minus + 2))

    def loss(theta):
        logit = theta[0] * score + theta[1]
        return weight @ (target * np.logaddexp(0, -logit) + (1 - target) * np.logaddexp(0, logit))

    best = minimize(loss, [0, 0], method="Nelder-Mead", options={"xatol": 1e-9, "fatol": 1e-13}).x
    assert_allclose(fit_sigmoid(score, positive, weight), best, rtol=1e-4)


def test_coupling_recovers_consistent_probabilities():
    chances = np.random.default_rng(0).dirichlet(np.ones(5), 20)
    first, second = np.triu_indices(5, 1)
    assert_allclose(couple(chances[:, first] / (chances[:, first] + chances[:, second]), 5), chances, atol=1e-9)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("k", [2, 4])
@pytest.mark.parametrize("cls", [SVC, NuSVC])
def test_probabilities_are_close_to_libsvms(cls, k):
    X, y = blobs(1200, k, d=5, separation=3)
    ours, theirs = (c(probability=True, random_state=0).fit(X, y) for c in (cls, getattr(sklearn.svm, cls.__name__)))
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=0.04)
    assert_allclose([ours.probA_, ours.probB_], [theirs.probA_, theirs.probB_], atol=0.15, rtol=0.1)
    assert_array_equal(ours.decision_function(X), cls().fit(X, y).decision_function(X))


def test_scores_are_held_out():
    """A model that memorises random labels must not claim to know them."""
    X, y = blobs(300, d=10, separation=1e-9)
    model = SVC(C=1e3, gamma=0.3, probability=True, random_state=0).fit(X, y)
    assert model.score(X, y) == 1
    assert np.abs(model.predict_proba(X) - 0.5).max() < 0.2


def test_weights_move_the_probabilities():
    X, y = blobs(1000, separation=1e-9)
    model = SVC(probability=True, random_state=0).fit(X, y, np.where(y, 4, 1))
    assert model.predict_proba(X)[:, 1].mean() == pytest.approx(0.8, abs=0.02)


@pytest.mark.parametrize("n", [2, 3, 4, 7, 12, 40])
@pytest.mark.parametrize("seed", range(3))
def test_probability_never_falls_as_the_score_rises(n, seed):
    X, y = blobs(n, separation=0.3, seed=seed)
    model = SVC(probability=True, random_state=seed).fit(X, y)
    new = blobs(50, seed=9)[0]
    values, chances = model.decision_function(new), model.predict_proba(new)
    assert (np.diff(chances[np.argsort(values), 1]) >= 0).all()
    assert_allclose(chances[:, 0], expit(model.probA_ * values - model.probB_), atol=1e-7)


def test_one_vs_rest_probabilities_are_seeded_and_sum_to_one():
    X, y = blobs(150, 3, separation=5)
    first, second = (SVC(probability=True, multi_class="ovr", random_state=1).fit(X, y) for _ in range(2))
    assert_array_equal(first.predict_proba(X), second.predict_proba(X))
    assert_allclose(np.exp(first.predict_log_proba(X)).sum(axis=1), 1)
    assert np.mean(first.predict_proba(X).argmax(axis=1) == first.predict(X)) > 0.95


def test_probabilities_must_be_asked_for_before_fitting():
    X, y = blobs()
    model = SVC().fit(X, y)
    assert not hasattr(model, "predict_proba")
    with pytest.raises(NotFittedError):
        model.set_params(probability=True).predict_proba(X)
