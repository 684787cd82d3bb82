import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from reference import blobs, rbf
from sklearn.base import clone

from mercer import SVC, LinearSVC, OnlineSVC
from mercer import kernels as k

FORMS = ["ovr", "weston_watkins", "crammer_singer"]


def naive(form, X, y, weight, margin, alpha, eta):
    """Yield the iterates, straight from the subgradient's formula."""
    n_classes = y.max() + 1
    W = np.zeros((n_classes, X.shape[1]))
    for t, (x, label, w, m) in enumerate(zip(X, y, weight, margin, strict=True), 1):
        scores, gradient = W @ x, alpha * W
        rivals = [c for c in range(n_classes) if c != label and scores[label] - scores[c] < m]
        if form == "ovr":
            sign = np.where(np.arange(n_classes) == label, 1, -1)
            gradient -= np.outer(w * sign * (sign * scores < m), x)
        else:
            for c in rivals if form == "weston_watkins" else sorted(rivals, key=lambda c: -scores[c])[:1]:
                gradient[label] -= w * x
                gradient[c] += w * x
        W = W - (eta or 1 / (alpha * t)) * gradient
        yield W


@pytest.mark.parametrize("kernel", ["linear", 1 * k.Linear()], ids=["weights", "centres"])
@pytest.mark.parametrize("average", [False, True])
@pytest.mark.parametrize("eta", [0, 0.9])
@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("form", FORMS)
def test_each_step_follows_the_formula(form, n_classes, eta, average, kernel):
    X, y = blobs(45, n_classes)
    weight, margin = np.random.default_rng(0).uniform(0.5, 2, (2, 45))
    iterates = np.array(list(naive(form, np.c_[X, np.ones(45)], y, weight, margin, 0.4, eta)))
    rate = {"learning_rate": "constant", "eta0": eta} if eta else {}
    model = OnlineSVC(alpha=0.4, multi_class=form, average=average, kernel=kernel, **rate)
    for t in range(45):
        model.partial_fit(X[[t]], y[[t]], range(n_classes), weight[[t]], margin[[t]])
        W = np.average(iterates[: t + 1], axis=0, weights=np.arange(1, t + 2)) if average else iterates[t]
        W = W if n_classes > 2 else W[1:] if form == "ovr" else W[1:] - W[:1]
        values = X @ model.coef_.T if kernel == "linear" else model.function_(X).reshape(45, -1)
        assert_allclose(values + model.intercept_, np.c_[X, np.ones(45)] @ W.T, atol=1e-8)


@pytest.mark.parametrize("form", FORMS)
def test_the_objective_converges_as_one_over_t(form):
    """With steps of 1 / (alpha t), the weighted average is within 4 G^2 / (alpha T) of the optimum."""
    X, y = blobs(200, 3)
    alpha, full, own = 0.05, np.c_[X, np.ones(200)], y[:, None] == np.arange(3)

    def objective(model):
        W = np.c_[model.coef_, model.intercept_]
        scores = full @ W.T
        slack = np.maximum(0, 1 - (2 * own - 1) * scores if form == "ovr" else ~own * (1 + scores - scores[own, None]))
        return alpha * (W**2).sum() / 2 + (slack.max(axis=1) if form == "crammer_singer" else slack.sum(axis=1)).mean()

    best = objective(LinearSVC(loss="hinge", multi_class=form, C=1 / (alpha * 200), tol=1e-10).fit(X, y))
    excess = {}
    for steps in (1000, 100_000):
        draws = [np.random.default_rng(seed).integers(200, size=steps) for seed in range(8)]
        models = [OnlineSVC(alpha=alpha, multi_class=form).partial_fit(X[rows], y[rows], [0, 1, 2]) for rows in draws]
        excess[steps] = np.mean([objective(model) for model in models]) - best
        assert 0 < excess[steps] < 4 * (full**2).sum(axis=1).mean() / (alpha * steps)
    assert excess[100_000] < excess[1000] / 40


STREAMS = [
    OnlineSVC(),
    OnlineSVC(multi_class="crammer_singer", learning_rate="constant", alpha=1, average=True),
    OnlineSVC(kernel="rbf", alpha=0.01),
    OnlineSVC(kernel=rbf, alpha=0.01, budget=20, multi_class="weston_watkins"),
    OnlineSVC(kernel="rbf", alpha=0.1, budget=20, learning_rate="constant", eta0=0.3),
]


@pytest.mark.parametrize("model", STREAMS, ids=lambda model: repr(model).split(" at 0x")[0])
def test_cuts_pickles_storage_and_absent_rows_change_nothing(model):
    X, y = blobs(1500, 3)
    weight = np.arange(1500) % 5 > 0
    whole, cut = clone(model).partial_fit(X[weight], y[weight], [0, 1, 2]), clone(model)
    for number, rows in enumerate(np.split(np.arange(1500), [1, 2, 9, 300, 301, 1100])):
        cut.partial_fit(sp.csr_array(X[rows]) if number % 2 else X[rows], y[rows], [0, 1, 2], weight[rows])
        cut = pickle.loads(pickle.dumps(cut))
    once = clone(model).set_params(max_iter=1, shuffle=False).fit(X, y, weight)
    for other in (cut, once):
        assert other.t_ == 1200
        assert_allclose(other.decision_function(X), whole.decision_function(X), atol=1e-9)


def test_a_budget_bounds_memory_and_keeps_most_accuracy():
    X = np.random.default_rng(0).normal(size=(12_000, 2))
    y = (X**2).sum(axis=1) > 1.4
    model, sizes = OnlineSVC(kernel="rbf", gamma=1, alpha=1e-3, budget=40), []
    for rows in np.split(np.arange(10_000), 5):
        sizes.append(len(pickle.dumps(model.partial_fit(X[rows], y[rows], [False, True]))))
    assert len(model.function_.centers) == 40
    assert max(sizes) < 1.05 * min(sizes)
    assert model.score(X[10_000:], y[10_000:]) > 0.95


def test_the_kernel_model_approaches_the_exact_one_without_repeating_centres():
    X, y = blobs(100)
    model = OnlineSVC(kernel="rbf", gamma=0.5, alpha=0.01, max_iter=300, fit_intercept=False).fit(X, y)
    exact = SVC(gamma=0.5, C=1, fit_intercept=False).fit(X, y)
    assert len(model.function_.centers) <= 100
    assert_allclose(model.decision_function(X), exact.decision_function(X), atol=0.05)


@pytest.mark.parametrize("options", [{}, {"kernel": "rbf", "budget": 30}], ids=str)
def test_a_constant_step_follows_drift(options):
    X, y = blobs(4000, separation=5)
    X -= X.mean(axis=0)
    model = OnlineSVC(learning_rate="constant", eta0=0.03, alpha=0.05, **options).partial_fit(X, y, [0, 1])
    assert model.partial_fit(X[:600], 1 - y[:600]).score(X, 1 - y) > 0.85


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, X, y: OnlineSVC().partial_fit(X, y), "needs classes"),
        (lambda m, X, y: OnlineSVC(kernel="rbf", gamma="scale").partial_fit(X, y, [0, 1]), "needs all the data"),
        (lambda m, X, y: OnlineSVC(learning_rate="constant", alpha=1, eta0=1).fit(X, y), "eta0 must be under"),
        (lambda m, X, y: m.partial_fit(X, y + (np.arange(60) == 7) * 5), "at row 7, which is not in classes"),
        (lambda m, X, y: m.partial_fit(X[:, :2], y), "2 features"),
        (lambda m, X, y: m.set_params(alpha=1).partial_fit(X, y), "alpha has changed"),
    ],
)
def test_bad_calls_lose_nothing(call, message):
    X, y = blobs()
    model = OnlineSVC().fit(X, y)
    before = model.coef_
    with pytest.raises(ValueError, match=message):
        call(model, X, y)
    assert_array_equal(model.coef_, before)
