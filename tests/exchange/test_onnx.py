"""Exported graphs give the models' outputs in onnxruntime."""

import numpy as np
import onnx
import pandas as pd
import pytest
from commands import mercer as command
from numpy.testing import assert_allclose, assert_array_equal
from onnx.reference import ReferenceEvaluator
from reference import blobs
from specimens import TABLE

import mercer
from mercer import kernels as k

onnxruntime = pytest.importorskip("onnxruntime", reason="onnxruntime has no build for this Python")

pytestmark = pytest.mark.usefixtures("in_scratch")


def run(inputs):
    command("export model -o model.onnx")
    onnx.checker.check_model("model.onnx", full_check=True)
    session = onnxruntime.InferenceSession("model.onnx")
    return dict(zip([each.name for each in session.get_outputs()], session.run(None, inputs), strict=True))


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize(
    "model",
    [
        mercer.SVC(probability=True),
        mercer.SVC(kernel="poly", coef0=1, break_ties=True),
        mercer.SVC(kernel="linear", multi_class="ovr", probability=True),
        mercer.SVC(kernel=k.Matern() + 0.5 * k.RationalQuadratic(alpha=0.7), multi_class="crammer_singer"),
        mercer.NuSVC(probability=True, nu=0.6),
        mercer.SVCCV(Cs=[1], gammas=[0.1]),
        mercer.LinearSVC(),
        mercer.OnlineSVC(),
        mercer.OnlineSVC(kernel="rbf"),
    ],
    ids=repr,
)
def test_classifiers(model, n_classes):
    X, y = blobs(150, n_classes)
    labels = np.array(["d", "é", "b", "a"])[y] if n_classes == 4 else y * 5
    mercer.save(model.fit(X[:90], labels[:90], (y[:90] != 2) * 1.0), "model")
    results = run({"X": X})
    assert_array_equal(results["label"], model.predict(X))
    assert_allclose(results["scores"], model.decision_function(X), rtol=1e-9, atol=1e-7)
    if hasattr(model, "predict_proba"):
        assert_allclose(results["probabilities"], model.predict_proba(X), atol=1e-9)


@pytest.mark.parametrize(
    "model",
    [
        mercer.SVR(),
        mercer.SVR(epsilon=1e3),
        mercer.NuSVR(kernel="sigmoid", gamma=1e-9, coef0=-1),
        mercer.LinearSVR(penalize_intercept=False),
        mercer.KernelRidge(kernel="rbf"),
        mercer.GaussianProcessRegressor(k.RBF(), alpha=0.1, optimizer=None),
        mercer.OneClassSVM(),
        mercer.SVDD(),
    ],
    ids=repr,
)
@pytest.mark.filterwarnings("ignore:The kernel is not positive")
def test_other_models_far_from_the_origin(model):
    X = blobs(150)[0]
    y = X[:, :2] if isinstance(model, mercer.KernelRidge) else X[:, 0]
    mercer.save(model.fit(X[:90] + 1e3, y[:90]), "model")
    results = run({"X": (new := X[90:] + 1e3)})
    assert_allclose(results.get("prediction", results.get("label")), model.predict(new), atol=1e-8)
    if "scores" in results:
        assert_allclose(results["scores"], model.decision_function(new), atol=1e-8)


def test_a_table_model_brings_its_preprocessing():
    table = TABLE[["a", "b", "kind"]].assign(label=np.where(TABLE.a > 0.6, "yes", "no"))
    table.to_csv("data", index=False)
    command("fit data -t label -o model --no-search")
    table.loc[0, "kind"] = "unseen"
    results = run({"a": table.a.to_numpy(), "b": table.b.to_numpy(), "kind": table.kind.to_numpy(object)})
    with pytest.warns(UserWarning, match="1 rows have a value of 'kind'"):
        labels, chances = mercer.load("model").predict(table), mercer.load("model").predict_proba(table)
    assert_array_equal(results["label"], labels)
    assert_allclose(results["probabilities"], chances, atol=1e-9)


@pytest.mark.parametrize("kernel", [k.Matern(nu=0.8), k.Matern(nu=0.8, length_scale=[1, 2, 3])], ids=repr)
def test_what_onnx_cannot_hold_is_refused_by_name(kernel):
    mercer.save(mercer.SVC(kernel=k.RBF() + kernel).fit(*blobs()), "model")
    assert f"cannot compute the kernel {kernel!r}" in command("export model -o model.onnx", status=1).err


KERNELS = [
    k.RBF(),
    k.Matern(nu=0.5),
    2 * k.RBF(sigma=[1, 2, 3]) + k.White(noise=0.1),
    k.Matern(length_scale=[1, 2, 3]) * k.Periodic(period=2.5).on([0]) + k.Constant(value=3),
    (k.RationalQuadratic().on([0, -1]) + k.White(noise=0.5)).normalized() ** 3,
    k.Laplacian(gamma=[1, 2, 0.5]),
    k.ChiSquared() + k.Cosine(),
    k.Linear().on(slice(1, 3)) + k.Laplacian(),
]


@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
@pytest.mark.parametrize(("offset", "apart"), [(0, 0), (1.7e9, 0), (0, 1e8)])
def test_an_export_predicts_as_its_model_does(kernel, offset, apart):
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 3, (60, 3))
    y = np.sin(X[:, :2]) + X[:, 2:]
    X[:, 0] += offset + apart * rng.integers(0, 3, 60)
    process = mercer.GaussianProcessRegressor(kernel, alpha=0.1, optimizer=None, normalize_y=True).fit(X[:40], y[:40])
    mercer.save(process, "model")
    assert_allclose(run({"X": X})["prediction"], process.predict(X), atol=1e-6 if apart else 1e-10, rtol=0)
    mercer.save(ball := mercer.SVDD(kernel=kernel).fit(X[:40]), "model")
    assert_allclose(run({"X": X})["scores"], ball.decision_function(X), atol=1e-6 if apart else 1e-10, rtol=0)


@pytest.mark.parametrize(
    "model",
    [
        mercer.SVR(kernel=k.Linear() + k.RBF()),
        mercer.SVDD(kernel="linear"),
        mercer.KernelRidge(fit_intercept=True),
        mercer.KernelRidge(kernel=(k.Linear() + k.RBF()).on([0, 1]), fit_intercept=True),
    ],
    ids=repr,
)
def test_dot_products_of_timestamps(model):
    X = blobs(60)[0]
    y, X = X[:, 0] + np.sin(X[:, 1]), X + 1.7e9
    mercer.save(model.fit(X, y), "model")
    results = run({"X": X})
    expected = model.decision_function(X) if "scores" in results else model.predict(X)
    assert_allclose(results.get("scores", results.get("prediction")), expected, atol=1e-5, rtol=0)


SPELLINGS = {
    "red": ["Red", "RED", " red\t", "\uff52ed", "re d", "reds"],
    "Straße": ["STRASSE", "strasse", "stra\u1e9ee"],
    "café": ["CAFE\u0301", "Café\xa0", "cafe"],
    "a": ["\uff41"],
    "A": ["A "],
    "Na": ["na", "NA"],
    "c++ (x|y)": ["C++ (X|Y)", "c (x"],
    "": ["?", " null ", "  ", "none", "-999"],
    "5": ["5.0", "+5", "05", "5.", "50", "5.01"],
    "-0.25": ["-.25", "-0.250", "0.25"],
    "007": ["7", "7.0"],
    "3.1": ["3.100"],
    "3.10": ["+3.1"],
}


def test_a_table_model_takes_the_spellings_that_predict_does():
    kinds = list(SPELLINGS) * 4
    table = pd.DataFrame({"kind": kinds, "x": np.arange(52.0) % 5, "y": np.arange(52) % 13 * 1.5})
    table.to_csv("data", index=False)
    command("fit data -t y -o model --no-search --categorical kind --missing -999")
    kinds = np.array([each for kind, others in SPELLINGS.items() for each in (kind, *others)], object)
    x = np.where(np.arange(len(kinds)) % 7, 1.0, -999)
    with pytest.warns(UserWarning, match="training did not see"):
        expected = mercer.load("model").predict(pd.DataFrame({"kind": kinds, "x": x}))
    for results in (
        run({"kind": kinds, "x": x})["prediction"],
        ReferenceEvaluator("model.onnx").run(None, {"kind": kinds, "x": x})[0],
    ):
        assert kinds[np.abs(results - expected) > 1e-9].tolist() == []
    assert "categories of 'kind' are numbers" in command("export model -o model.onnx").err
