import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from reference import blobs, rbf
from sklearn import config_context
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from mercer import SVC, SVDD, SVR, NuSVC, NuSVR, OneClassSVM
from mercer.weighting import replicate, subselect

MODELS = [
    SVC(),
    SVC(class_weight="balanced", multi_class="ovr"),
    NuSVC(nu=0.3, class_weight="balanced"),
    SVR(),
    NuSVR(),
    OneClassSVM(),
    SVDD(),
]


def scores(model, X):
    return model.decision_function(X) if hasattr(model, "decision_function") else model.predict(X)


@pytest.mark.parametrize("kernel", ["rbf", "sparse", "precomputed", rbf])
@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_weight_k_is_k_copies(model, kernel):
    X, y = blobs(50, 3)
    weight = np.random.default_rng(0).integers(0, 4, 50)
    X[np.argmin(weight)] = 1e6
    copies = np.repeat(np.arange(50), weight)
    model = clone(model).set_params(kernel="rbf" if kernel == "sparse" else kernel, tol=1e-10)
    given = {"precomputed": rbf(X, X), "sparse": sp.csr_array(X * (X > 0))}.get(kernel, X)
    seen = given[:, copies] if kernel == "precomputed" else given
    weighted, repeated = clone(model).fit(given, y, weight), clone(model).fit(seen[copies], y[copies])
    assert_allclose(scores(weighted, given), scores(repeated, seen), atol=1e-7)
    assert (weight[weighted.support_] > 0).all()
    if kernel in ("rbf", rbf):
        assert_array_equal(weighted.support_vectors_, X[weighted.support_])


@pytest.mark.parametrize("model", [SVC(), SVC(multi_class="ovr", class_weight="balanced"), NuSVC()], ids=repr)
@pytest.mark.parametrize("gone", [[0], [1, 4]])
def test_a_class_without_weight_stays_but_scores_lowest(model, gone):
    X, y = blobs(100, 5)
    kept, live = ~np.isin(y, gone), ~np.isin(np.arange(5), gone)
    model = clone(model).set_params(probability=True, tol=1e-9)
    ours, absent = clone(model).fit(X, y, kept), clone(model).fit(X[kept], y[kept])
    values = ours.decision_function(X)
    assert ours.classes_.tolist() == list(range(5))
    assert_allclose(values[:, live], absent.decision_function(X), atol=1e-6)
    assert (values[:, ~live].max(axis=1) < values[:, live].min(axis=1)).all()
    assert_array_equal(ours.predict(X), absent.predict(X))
    assert not ours.predict_proba(X)[:, ~live].any()


def test_negative_weights_count_as_zero_with_a_warning():
    X, y = blobs()
    weight = np.where(np.arange(60) % 7 == 3, -1.0, 1.0)
    with pytest.warns(UserWarning, match="negative in 9 rows, first in row 3") as caught:
        model = SVC().fit(X, y, weight)
    assert caught[0].filename == __file__
    assert_array_equal(model.decision_function(X), SVC().fit(X, y, weight > 0).decision_function(X))


def test_weights_and_margins_are_routed():
    X, y = blobs()
    weight, margin = np.random.default_rng(0).uniform(0.5, 2, (2, 60))
    with config_context(enable_metadata_routing=True):
        model = SVC().set_fit_request(sample_weight=True, margin=True)
        routed = make_pipeline(FunctionTransformer(), model).fit(X, y, sample_weight=weight, margin=margin)
    assert_array_equal(routed.decision_function(X), SVC().fit(X, y, weight, margin).decision_function(X))


def test_replicate():
    X, y, weight = np.arange(6.0).reshape(3, 2), ["a", "b", "c"], [2, 0, 1.0]
    for form, back in [(np.asarray, np.asarray), (sp.coo_array, sp.csr_array.toarray), (pd.DataFrame, np.asarray)]:
        rows, labels = replicate(form(X), y, weight)
        assert_array_equal(back(rows), X[[0, 0, 2]])
        assert labels.tolist() == ["a", "a", "c"]


@pytest.mark.parametrize(
    ("bad", "message"), [(0.5, "row 1 has 0.5"), (-1, "row 1 has -1"), (1e15, "GB"), (np.nan, "NaN")]
)
def test_replicate_refuses(bad, message):
    with pytest.raises(ValueError, match=message):
        replicate(np.eye(2), [0, 1], [1, bad])


@pytest.mark.parametrize("size", [None, 1, 8, 19, 50])
def test_subselect_is_unbiased_for_every_row(size):
    weight = np.r_[0, 30, np.random.default_rng(0).uniform(0.5, 3, 19)]
    rows, totals, random = np.arange(21), np.zeros((1500, 21)), np.random.RandomState(0)
    for total in totals:
        _, kept, new = subselect(rows[:, None], rows, weight, size, random_state=random)
        assert size is None or len(kept) == min(size, 20)
        total[kept] = new
    assert (np.abs(totals.mean(axis=0) - weight) <= 4.5 * totals.std(axis=0) / np.sqrt(1500) + 1e-9).all()
    first, second = (subselect(rows[:, None], rows, weight, size, random_state=3)[1] for _ in range(2))
    assert_array_equal(first, second)
