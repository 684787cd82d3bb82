"""The automatic model, and its parts against naive formulas."""

import io
import json
import time
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from commands import mercer as command
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_friedman1
from sklearn.linear_model import Ridge
from sklearn.metrics import log_loss, recall_score
from sklearn.utils.estimator_checks import parametrize_with_checks

import mercer
from mercer import TableClassifier, TableRegressor
from mercer import kernels as k
from mercer._tabular.auto import relevance
from mercer._tabular.auto.members import Member
from mercer._tabular.auto.mixing import mix, squared_loss
from mercer._tabular.auto.power import Power, candidate_powers
from mercer._tabular.auto.warp import Warp
from mercer._training.nystroem_ridge import nystroem_ridge


def test_the_leave_one_out_error_is_that_of_refits_and_has_their_slope():
    rng = np.random.default_rng(0)
    values, targets, weight = k.RBF()(rng.normal(size=(12, 2))), rng.normal(size=(12, 3)), rng.uniform(0.5, 2, 12)

    def by_refits(values):
        total = 0
        for row in range(12):
            rest = np.delete(np.arange(12), row)
            coef = np.linalg.solve(values[np.ix_(rest, rest)] + np.diag(0.2 / weight[rest]), targets[rest])
            total += weight[row] * ((targets[row] - values[row, rest] @ coef) ** 2).sum()
        return total

    error, slopes = relevance.left_out_error(values, targets, weight, 0.2)
    change = 1e-6 * ((change := rng.normal(size=(12, 12))) + change.T)
    assert_allclose(error, by_refits(values))
    assert_allclose(2 * np.vdot(slopes, change), by_refits(values + change) - by_refits(values - change), rtol=1e-5)


@pytest.mark.parametrize("family", relevance.FAMILIES.values(), ids=relevance.FAMILIES)
def test_a_warp_has_the_distances_and_the_slopes_that_it_was_learnt_by(family):
    rng, rows = np.random.default_rng(0), np.arange(40)
    parts = [rng.lognormal(size=(40, 2)), np.eye(3)[rows % 3], sp.random(40, 600, 0.02, random_state=0).toarray()]
    X, columns = sp.csr_array(np.hstack(parts)), np.repeat([0, 1, 2, 3], [1, 1, 3, 600])
    pieces, pull = relevance._Pieces(X, columns, family), (pull := rng.normal(size=(40, 40))) + pull.T
    rises = pieces.first_rises * rng.uniform(0.2, 0.6, len(pieces.first_rises))
    points, change = pieces.points(rises, rows), 1e-6 * rng.normal(size=len(rises))
    for given in (X, X.toarray()):
        assert_allclose(family.kernel(pieces.warp(rises)(given)), family.kernel(points), atol=1e-7)
    slopes = pieces.slopes(rises, rows, points, 2 * family.kernel._gradient(points, points, pull, None).rows)
    up, down = (np.vdot(pull, family.kernel(pieces.warp(rises * np.exp(each))(X))) for each in (change, -change))
    assert_allclose(2 * slopes @ change, up - down, rtol=1e-4)


def test_a_warp_goes_on_past_its_knots_and_carries_over_to_new_categories():
    warp = Warp(np.array([2.0, 4, 0]), np.array([2]), [np.array([0.0, 1, 3])], [np.array([0.0, 10, 11])])
    assert_allclose(warp(np.array([[1, 0, -1], [0, 1, 2], [0, 1, 5.0]])), [[-10, 2, 0], [10.5, 0, 4], [12, 0, 4]])
    wider = warp.carried(np.array([0, -1, 1, 2]), np.array([0, 0, 0, 1]))
    assert_allclose(wider(np.array([[1, 1, 1, 2.0]])), [[10.5, 2, 3, 4]])


def test_ridge_on_landmarks_is_ridge_on_nystroem_features(monkeypatch):
    monkeypatch.setattr("mercer._training.nystroem_ridge._BATCH_VALUES", 1500)
    rng, kernel = np.random.default_rng(0), k.Laplacian(gamma=0.3)
    X, targets, weight = rng.normal(size=(300, 3)), 50 + rng.normal(size=(300, 2)), rng.uniform(0.1, 3, 300)
    function, intercept, used = nystroem_ridge(kernel, X.__getitem__, targets, weight, 0.5, 30, np.inf)
    features = mercer.Nystroem(kernel, n_components=30).fit(function.centers).transform(X)
    assert (used, len(function.centers)) == (300, 30)
    assert_allclose(function(X) + intercept, Ridge(0.5).fit(features, targets, weight).predict(features), rtol=1e-8)
    assert 0 < nystroem_ridge(kernel, X.__getitem__, targets, weight, 0.5, 30, 0)[2] < 300


@pytest.mark.parametrize("shift", [0, -1, -1e3])
def test_powers_go_there_and_back(shift):
    y = np.append(np.random.default_rng(0).lognormal(size=300, sigma=2), 1) + shift
    for power in candidate_powers(y):
        assert_allclose([power(y).mean(), power(y).std()], [0, 1], atol=1e-9)
        assert_allclose(power.inverse(power(y)), y, rtol=1e-9, atol=1e-9)
        assert np.isfinite(power.inverse(np.array([-1e6, 1e6]))).all()
    assert candidate_powers(y)[0].exponent == 0
    assert candidate_powers(-y) == [Power.fit(-y, 1.0)]


def test_a_useless_member_gets_no_share_and_equal_ones_share_alike():
    truth, noise, first, second = np.random.default_rng(0).normal(size=(4, 500, 1))
    usual, weight = np.array([0.5, 0.5]), np.ones(500)
    assert_allclose(mix(np.array([truth + first / 9, noise]), truth, weight, usual, squared_loss)[0], [1, 0], atol=0.03)
    factors = mix(truth + np.array([first, second]) / 9, truth, weight, usual, squared_loss)[0]
    assert_allclose(factors, usual, atol=0.05)


def test_it_finds_the_columns_that_matter():
    X, y = make_friedman1(1100, 25, noise=0.5, random_state=0)
    model = TableRegressor().fit(X[:600], y[:600])
    plain = mercer.KernelRidgeCV([0.01, 0.1, 1], kernel="rbf", gamma=0.1, fit_intercept=True).fit(X[:600], y[:600])
    assert 1 - model.score(X[600:], y[600:]) < (1 - plain.score(X[600:], y[600:])) / 4
    assert set(np.argsort(model.feature_importances_)[-5:]) == set(range(5))
    assert model.feature_importances_[:5].sum() > 0.98
    assert_allclose(model.feature_importances_.sum(), 1)
    assert_allclose(model.predict(X), TableRegressor(n_jobs=1).fit(X[:600], y[:600]).predict(X), atol=1e-7)


def shops(size, seed=0):
    rng = np.random.default_rng(seed)
    town, area, is_new = rng.choice(["Oslo", "Lima", "Pune"], size), rng.lognormal(size=size), rng.random(size) < 0.5
    words = rng.choice(
        [f"w{a}{b}" for a in "abcdefghijklmnopqrstuvwxyz" for b in "abcdefghijklmnopqrstuvwxy"], (size, 6)
    )
    frame = pd.DataFrame(
        {
            "town": town,
            "area": np.where(rng.random(size) < 0.05, np.nan, area),
            "opened": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, size), "D"),
            "advert": [
                f"{' '.join(each)} {'brand new' if new else 'well worn'}"
                for each, new in zip(words, is_new, strict=True)
            ],
        }
    )
    return frame, np.log(area) + 1.5 * (town == "Oslo") + 2 * is_new + 0.2 * rng.normal(size=size)


@pytest.mark.filterwarnings("ignore:.*did not see")
def test_a_raw_frame_with_a_skewed_target_and_its_intervals():
    (X, level), (new, truth) = shops(900), shops(2000, 1)
    model = TableRegressor(metric="mae").fit(X, np.exp(level))
    assert model.report_["blend"]["target_transform"] == "logarithm"
    assert [column["use"] for column in model.report_["columns"]] == ["categorical", "numeric", "date", "text"]
    assert model.report_["features"] > 500
    estimates = model.predict(new)
    assert np.std(np.log(estimates) - truth) < 0.45
    assert model.feature_importances_[2] < 0.01 < model.feature_importances_[[0, 1, 3]].min()
    for coverage in (0.5, 0.9):
        low, high = model.predict_interval(new, coverage).T
        assert np.mean((low <= np.exp(truth)) & (np.exp(truth) <= high)) == pytest.approx(coverage, abs=0.07)
    assert_allclose(model.predict(pl.from_pandas(new[:5].iloc[:, ::-1].assign(more=1))), estimates[:5])
    mercer.save(model, stream := io.BytesIO())
    loaded = mercer.load(io.BytesIO(stream.getvalue()))
    assert_array_equal(loaded.predict_interval(new[:9]), model.predict_interval(new[:9]))
    assert loaded.report_ == model.report_
    with pytest.raises(ValueError, match=r"180 held-out rows, which allow a coverage of at most 0\.9944"):
        model.predict_interval(new, 0.999)


@pytest.mark.parametrize("target", ["plain", "root", "logarithm", "two", "three"])
def test_onnx_agrees_with_predict_even_beyond_the_range_of_training(target):
    runtime, (X, level) = pytest.importorskip("onnxruntime"), shops(150)
    X, level = X[["town", "area"]], np.log(X.area.fillna(1)) + (X.town == "Oslo")
    targets = {"plain": -level, "root": (level + 3) ** 2, "logarithm": np.exp(2 * level), "two": level > 0}
    y = targets.get(target, np.digitize(level, [0, 1]) * 10)
    model = TableClassifier(class_weight="balanced") if target in ("two", "three") else TableRegressor()
    model.set_params(holdout=0).fit(X, y)
    new = X.assign(area=1.5 * X.area - 1)
    mercer.io.dump_onnx(model, stream := io.BytesIO())
    session = runtime.InferenceSession(stream.getvalue())
    first, *others = session.run(None, {"town": new.town.to_numpy(object), "area": new.area.to_numpy()})
    assert_allclose(first, model.predict(new), rtol=1e-8, atol=1e-8)
    if others:
        assert_allclose(others[1], model.predict_proba(new), atol=1e-9)


@pytest.mark.usefixtures("in_scratch")
def test_the_commands_take_a_saved_estimator():
    X, level = shops(120)
    X, y = X[["town", "area"]], np.where(level > 1.5, "dear", "cheap")
    mercer.save(model := TableClassifier(holdout=0).fit(X, y), "model")
    X.assign(y=y).to_csv("new.csv", index=False)
    assert command("predict model new.csv").out.split()[1:] == model.predict(X).tolist()
    assert f"Accuracy: {model.score(X, y):.4f}" in command("score model new.csv -t y").out
    assert "Model: a blend" in command("inspect model").out
    assert "cannot hold a blend" in command("export model -o text", status=1).err
    command("export model --encoded -o model.onnx")
    X[["area"]].assign(x=level, y=y).to_csv("new.csv", index=False)
    command("fit new.csv -t y -o model --model auto --drop area")
    command("plot model")
    X[["area"]].assign(x=level, y=y).dropna().to_csv("new.csv", index=False)
    command("fit new.csv -t y -o model --model auto")
    command("plot model new.csv")


@pytest.mark.usefixtures("in_scratch")
@pytest.mark.parametrize("width", [6, 3000])
def test_svmlight_files(width):
    X = sp.random(300, width, min(0.5, 12 / width), random_state=0).toarray()
    X[::2, 0] = 1
    mercer.io.dump_svmlight_file(X, np.arange(300) % 2, "data")
    assert json.loads(command("fit data --model auto -o model --json").out)["held_out"]["score"] > 0.95


def rare(size, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(size, 3))
    chance = 1 / (1 + np.exp(3.5 - 2 * X[:, 0]))
    return X, np.where(rng.random(size) < chance, "NA", "=no"), chance


@pytest.mark.filterwarnings("ignore:The model is no better")
def test_probabilities_are_calibrated_and_labels_follow_what_is_asked():
    (X, y, _), (new, truth, chance) = rare(700, 0), rare(3000, 1)
    plain, *others = (
        TableClassifier(holdout=0, **options).fit(X, y)
        for options in [{}, {"metric": "balanced_accuracy"}, {"class_weight": "balanced"}, {"class_weight": {"NA": 9}}]
    )
    assert log_loss(truth, plain.predict_proba(new)) < 1.12 * log_loss(truth, chance)
    assert recall_score(truth, plain.predict(new), pos_label="NA") < 0.5
    for model in others:
        assert recall_score(truth, model.predict(new), pos_label="NA") > 0.62
        assert_array_equal(model.predict_proba(new), plain.predict_proba(new))


def test_weights_count_and_a_class_without_any_is_never_given():
    x = np.tile(np.linspace(0, 1, 40), 3)[:, None]
    y, weight = np.repeat(["a", "b", "c"], 40), np.r_[np.where(x[:40, 0] < 0.5, 20, 0.05), np.ones(40), np.zeros(40)]
    model = TableClassifier(holdout=0).fit(x, y, weight)
    assert model.predict([[0.1], [0.9]]).tolist() == ["a", "b"]
    assert_array_equal(model.predict_proba([[0.1], [0.9]])[:, 2], 0)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_last_fit_learns_what_only_the_first_or_the_latest_rows_have():
    rng, step = np.random.default_rng(0), np.arange(300)
    y = np.where(step < 30, 3, np.where(step > 260, 2, step % 2))
    X = pd.DataFrame({"x": y + rng.normal(size=300) / 9, "t": step})
    assert TableClassifier(time="t").fit(X, y).score(X, y) > 0.98
    X = X.assign(late=np.where(step > 245, rng.normal(size=300), np.nan))
    y = X.x + 3 * X.late.fillna(0)
    assert TableRegressor(time="t").fit(X, y).score(X[250:], y[250:]) > 0.95


@pytest.mark.filterwarnings("ignore:.*gives away")
@pytest.mark.usefixtures("in_scratch")
def test_durations_and_columns_without_text_names():
    a, b = np.random.default_rng(0).uniform(0, 9000, (2, 100))
    X = pd.DataFrame({10: pd.to_timedelta(a, "s"), 20: b})
    assert TableRegressor().fit(X, a).score(X[[20, 10]], a) > 0.99
    mercer.save(TableRegressor().fit(np.c_[a, b], a), "model")
    np.savetxt("data", np.c_[a, a, b], delimiter=",")
    assert json.loads(command("score model data -t 1 --json").out)["score"] > 0.99


def test_many_rows_go_through_landmarks():
    X, y = make_friedman1(9000, 6, noise=0.5, random_state=0)
    with warnings.catch_warnings(action="ignore"):  # of a busy machine
        model = TableRegressor(max_time=5).fit(X[:8000], y[:8000])
    assert all(each["nystroem"] for each in model.report_["blend"]["members"] if each["loss"] == "squared")
    assert model.score(X[8000:], y[8000:]) > 0.7


def test_a_late_fit_does_less_and_says_so(monkeypatch):
    monkeypatch.setattr("mercer._training.nystroem_ridge._BATCH_VALUES", 5000)
    ticks = iter(range(0, 10**9, 100))
    monkeypatch.setattr(time, "monotonic", lambda: next(ticks))
    X, y = make_friedman1(800, random_state=0)
    with pytest.warns(UserWarning, match="cut short"):
        model = TableRegressor(holdout=0).fit(X, y)
    assert {each["centers"] for each in model.report_["blend"]["members"]} == {50}


def test_an_svm_that_is_short_of_time_takes_a_sample_with_every_class():
    codes = np.r_[np.arange(3000) % 2, 2]
    X, warp = (
        codes[:, None] + np.random.default_rng(0).normal(size=(3001, 1)) / 20,
        Warp(np.full(1, 3.0), np.zeros(0, int), [], []),
    )
    fit = Member("Laplacian", warp, 0.01, "hinge").fit(X, np.eye(3)[codes], np.ones(3001), 0.0, np.inf)
    assert_array_equal((fit.function(warp(X)) + fit.intercept).argmax(axis=1), codes)
    assert (
        len(Member("Laplacian", warp, 1e3, "absolute", 1e-3).fit(X, X, np.ones(3001), 0.0, np.inf).function.coef) <= 501
    )


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
@pytest.mark.parametrize("size", [2, 3, 5, 30])
def test_few_rows_at_any_scale(size, scale):
    x = np.linspace(1, 2, size)[:, None]
    estimates = TableRegressor().fit(scale * x, scale * x[:, 0]).predict(scale * x) / scale
    assert_allclose(estimates, x[:, 0], atol=0.3 if size < 30 else 0.02)
    assert_allclose(TableRegressor().fit(scale * x, np.full(size, scale)).predict(scale * x), scale)
    assert TableClassifier().fit(scale * x, x[:, 0] > 1.5).predict(scale * x)[[0, -1]].tolist() == [False, True]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": "r2"}, "not for classification"),
        ({"group": "shop"}, "no column 'shop'"),
        ({"time": 7}, "none at the position 7"),
        ({"time": "town"}, "column 'town'"),
        ({"kinds": {"town": "word"}}, "a dict from columns"),
        ({"kinds": dict.fromkeys(range(4), "drop")}, "No column is left"),
        ({"holdout": 1}, "a share from 0 to 0.9"),
    ],
)
def test_bad_parameters(options, message):
    X, level = shops(30)
    with pytest.raises(ValueError, match=message):
        TableClassifier(**options).fit(X, level > 1)


@pytest.fixture
def few_steps(monkeypatch):
    monkeypatch.setattr(relevance, "STEPS", 4)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.usefixtures("few_steps")
@parametrize_with_checks(
    [TableClassifier(), TableRegressor()],
    expected_failed_checks=lambda _: {"check_sample_weight_equivalence_on_dense_data": "folds are drawn by row"},
)
def test_estimator_checks(estimator, check):
    check(estimator)
