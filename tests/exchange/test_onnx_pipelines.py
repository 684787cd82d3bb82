"""`dump_onnx` and skl2onnx on pipelines agree with `predict` in onnxruntime."""

import io
import subprocess
import sys

import numpy as np
import onnx
import pandas as pd
import pytest
from cases import FRAME, LABELS, NEW, NEW_X, NUMERIC, TABULAR, TARGET, TARGETS, UNSEEN, X, name_of, on
from commands import mercer as command
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import compose, impute
from sklearn import preprocessing as pp
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline

import mercer
from mercer import kernels as k

onnxruntime = pytest.importorskip("onnxruntime", reason="onnxruntime has no build for this Python")
skl2onnx = pytest.importorskip("skl2onnx")


def run(content, rows):
    onnx.checker.check_model(content, full_check=True)
    session, inputs = onnxruntime.InferenceSession(content), {}
    for each in session.get_inputs():
        values = rows if each.name == "X" else rows[each.name]
        values = (
            np.array(values.astype(object).fillna(""), object) if "string" in each.type else np.array(values, float)
        )
        values = values.astype(np.float32) if each.type == "tensor(float)" else values
        inputs[each.name] = values.reshape(len(rows), -1) if len(each.shape) == 2 else values
    return dict(zip([each.name for each in session.get_outputs()], session.run(None, inputs), strict=True))


def dumped(model):
    mercer.io.dump_onnx(model, stream := io.BytesIO())
    return stream.getvalue()


def dense(values):
    return values.toarray() if hasattr(values, "toarray") else np.asarray(values, float)


@pytest.mark.parametrize("step", NUMERIC, ids=name_of)
def test_steps_of_numbers(step):
    model, rows = make_pipeline(clone(step), mercer.SVR()).fit(X, TARGET), np.vstack([X, NEW_X])
    assert_allclose(run(dumped(model[:1]), rows)["features"], dense(model[0].transform(rows)), rtol=1e-10, atol=1e-10)
    assert_allclose(run(dumped(model), rows)["prediction"], model.predict(rows), rtol=1e-9)


@pytest.mark.parametrize(("step", "new"), TABULAR, ids=name_of)
def test_steps_of_tables(step, new):
    model = make_pipeline(clone(step), mercer.SVC(probability=True, random_state=0)).fit(FRAME, LABELS)
    assert_allclose(run(dumped(model[:1]), new)["features"], dense(model[0].transform(new)), atol=1e-12)
    results = run(dumped(model), new)
    assert_array_equal(results["label"], model.predict(new))
    assert_allclose(results["probabilities"], model.predict_proba(new), atol=1e-9)


@pytest.mark.parametrize("options", TARGETS, ids=name_of)
@pytest.mark.parametrize("y", [TARGET, TARGET[:, None], np.column_stack([TARGET, X[:, 2]])], ids=np.shape)
def test_a_transformed_target(options, y):
    inner = make_pipeline(pp.StandardScaler(), mercer.KernelRidge(kernel="rbf"))
    model = compose.TransformedTargetRegressor(inner, **options).fit(X, y)
    assert_allclose(run(dumped(model), NEW_X)["prediction"], model.predict(NEW_X), rtol=1e-9, strict=True)


def test_missing_values_pass_through_to_a_later_imputer():
    steps = pp.MinMaxScaler(clip=True), pp.PowerTransformer(), pp.QuantileTransformer(n_quantiles=9)
    model = make_pipeline(*steps, impute.SimpleImputer(), mercer.SVR()).fit(FRAME[["age", "income"]], TARGET)
    rows = NEW[["age", "income"]]
    assert_allclose(run(dumped(model), rows)["prediction"], model.predict(rows), rtol=1e-9)


def test_text_without_a_column_transformer_gets_an_input_for_each_column():
    model = make_pipeline(pp.OneHotEncoder(), mercer.LinearSVC()).fit(FRAME[["plan", "rooms"]], LABELS)
    assert [each.name for each in onnx.load_from_string(dumped(model)).graph.input] == ["plan", "rooms"]
    assert_array_equal(run(dumped(model), NEW)["label"], model.predict(NEW[["plan", "rooms"]]))


def test_an_unknown_category_fails_where_predict_does():
    model = make_pipeline(on(["city"], pp.OneHotEncoder()), mercer.SVR()).fit(FRAME, TARGET)
    with pytest.raises(Exception, match="out of data bounds"):
        run(dumped(model), UNSEEN)


class Shifted(mercer.SVR):
    def predict(self, X):
        return super().predict(X) + 1


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([on(["income"], impute.KNNImputer()), mercer.SVR()], r"\['it'\], a KNNImputer"),
        ([on(["age"], pp.FunctionTransformer(lambda X: X)), mercer.SVR()], "the function <lambda>"),
        ([on(["blank"], pp.OneHotEncoder()), mercer.SVR()], 'has "" as a category'),
        (
            [on(["none"], make_pipeline(impute.SimpleImputer(strategy="constant"), pp.OneHotEncoder())), mercer.SVR()],
            "that its imputer let through",
        ),
        ([on(["day"], pp.OneHotEncoder()), mercer.SVR()], "neither all text nor all numbers"),
        ([on(["age"], "passthrough"), mercer.SVR(kernel=k.Matern(nu=0.8))], "cannot compute the kernel"),
        ([on(["age"], "passthrough"), Shifted()], "Shifted's own predict"),
    ],
    ids=name_of,
)
def test_a_refusal_has_its_reason_and_leaves_the_old_file(steps, message, tmp_path):
    frame = FRAME.assign(blank=FRAME.city.replace("Oslo", ""), day=pd.to_datetime(FRAME.rooms, unit="D"))
    frame["none"] = FRAME.city.astype(object).where(FRAME.city.notna(), None)
    (path := tmp_path / "model.onnx").write_text("old")
    with pytest.raises(ValueError, match=message):
        mercer.io.dump_onnx(make_pipeline(*steps).fit(frame, TARGET), path)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]


def test_what_is_no_fitted_model_is_refused():
    for model in (mercer.SVC(), mercer.SVCCV(), make_pipeline(pp.StandardScaler(), mercer.SVC())):
        with pytest.raises(NotFittedError):
            dumped(model)
    with pytest.raises(TypeError, match="not RBF"):
        dumped(k.RBF())


@pytest.mark.usefixtures("in_scratch")
def test_the_command_exports_a_saved_pipeline():
    mercer.save(model := make_pipeline(on(["city"], pp.OneHotEncoder()), mercer.SVR()).fit(FRAME, TARGET), "model")
    command("export model -o model.onnx")
    assert_allclose(run("model.onnx", NEW)["prediction"], model.predict(NEW))


def converted(model, rows, **options):
    return skl2onnx.to_onnx(model, rows[:1], **options).SerializeToString()


CLASSIFIERS = [
    mercer.SVC(),
    mercer.SVC(probability=True, random_state=0),
    mercer.NuSVC(kernel=k.Laplacian(), multi_class="ovr", nu=0.3),
    mercer.SVCCV(Cs=[1], gammas=[0.5], probability=True, random_state=0),
    mercer.LinearSVC(),
    mercer.OnlineSVC(kernel="rbf", random_state=0),
]


@pytest.mark.parametrize("estimator", CLASSIFIERS, ids=name_of)
@pytest.mark.parametrize(("dtype", "y"), [(np.float32, LABELS), (np.float64, (TARGET > 7) * 5)], ids=["text", "two"])
@pytest.mark.parametrize("zipmap", [True, False])
def test_skl2onnx_converts_classifiers(estimator, dtype, y, zipmap):
    model = make_pipeline(pp.StandardScaler(), clone(estimator)).fit(X, y)
    content = converted(model, X.astype(dtype), options=None if zipmap else {"zipmap": False})
    labels, table = run(content, NEW_X).values()
    assert_array_equal(labels, model.predict(NEW_X))
    if hasattr(model, "predict_proba"):
        table = pd.DataFrame(table)[model.classes_] if zipmap else table
        assert_allclose(table, model.predict_proba(NEW_X), atol=1e-5)
    else:
        scores = model.decision_function(NEW_X)
        assert table.dtype == dtype
        assert_allclose(table, scores if scores.ndim == 2 else np.column_stack([-scores, scores]), atol=1e-4)


@pytest.mark.parametrize(
    "steps",
    [
        [mercer.SVR()],
        [mercer.SVRCV(Cs=[1], gammas=[1], epsilons=[0.1])],
        [mercer.KernelRidge(kernel=k.Periodic(period=9) + k.Laplacian())],
        [mercer.GaussianProcessRegressor(k.RBF(), alpha=0.1, optimizer=None)],
        [mercer.Nystroem(n_components=9, random_state=0), pp.MinMaxScaler(), mercer.LinearSVR()],
        [mercer.Nystroem(n_components=9, random_state=0)],
        [mercer.OneClassSVM()],
        [mercer.SVDD()],
        [GridSearchCV(mercer.SVR(), {"C": [1, 2]}, cv=2)],
    ],
    ids=name_of,
)
@pytest.mark.parametrize(("dtype", "opset"), [(np.float32, 12), (np.float64, None)])
def test_skl2onnx_converts_other_models(steps, dtype, opset):
    model = clone(make_pipeline(pp.StandardScaler(), *steps)).fit(X, TARGET)
    expected = [
        getattr(model, name)(NEW_X) for name in ("predict", "decision_function", "transform") if hasattr(model, name)
    ]
    results = run(converted(model, X.astype(dtype), target_opset=opset), NEW_X)
    for actual, wanted in zip(results.values(), expected, strict=True):
        assert_allclose(actual, wanted.reshape(len(NEW_X), -1), atol=1e-4 if dtype == np.float32 else 1e-9)


def test_skl2onnx_on_frames_and_with_its_other_options():
    frame, new = FRAME[["age", "plan"]], NEW[["age", "plan"]]
    model = make_pipeline(on(["plan"], pp.OneHotEncoder()), mercer.SVC(probability=True, random_state=0))
    model.fit(frame, LABELS)
    results = run(converted(model, frame, options={"zipmap": "columns"}), new)
    assert_allclose(results["shigh"], model.predict_proba(new)[:, 0], atol=1e-6)
    options = {mercer.SVC: {"zipmap": False, "raw_scores": True, "output_class_labels": True}}
    results = run(converted(model, frame, options=options), new)
    assert_allclose(results["probabilities"], model.decision_function(new), atol=1e-6)
    assert_array_equal(results["class_labels"], model.classes_)
    bare = mercer.SVR().fit(numbers := FRAME[["age", "rooms"]].astype(float), TARGET)
    assert_allclose(run(converted(bare, numbers), numbers)["variable"][:, 0], bare.predict(numbers))
    with pytest.raises(ValueError, match="at least 12"):
        converted(bare, numbers, target_opset=11)


@pytest.mark.parametrize(
    "model",
    [
        CalibratedClassifierCV(mercer.SVC(), cv=2),
        OneVsRestClassifier(mercer.SVC(probability=True, random_state=0)),
        GridSearchCV(mercer.SVC(probability=True, random_state=0), {"C": [1, 2]}, cv=2),
    ],
    ids=name_of,
)
@pytest.mark.parametrize("y", [np.unique(LABELS, return_inverse=True)[1], (TARGET > 7) * 1], ids=["three", "two"])
def test_skl2onnx_converts_what_wraps_our_models(model, y):
    model = clone(model).fit(X, y)
    maps = run(converted(model, X.astype(np.float32)), NEW_X)["output_probability"]
    assert_allclose(pd.DataFrame(maps)[model.classes_], model.predict_proba(NEW_X), atol=1e-5)


OURS_FIRST = """
from mercer import SVC
assert not {"onnx", "skl2onnx"} & sys.modules.keys()
import skl2onnx
"""


@pytest.mark.parametrize("imports", [OURS_FIRST, "import skl2onnx; from mercer import SVC"], ids=["ours", "theirs"])
def test_either_package_may_be_imported_first(imports):
    code = (
        f"import sys, numpy\n{imports}\nX = numpy.eye(2)\nprint(skl2onnx.to_onnx(SVC().fit(X, [0, 1]), X).graph.output)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert '"label"' in done.stdout, done.stderr
