"""scikit-learn's pipelines in a model file: they come back whole, or are refused by name."""

import io

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import sklearn.svm
from archives import rewritten
from cases import FRAME, LABELS, NEW, NEW_X, NUMERIC, TABULAR, TARGET, TARGETS, X, name_of, on
from commands import mercer as command
from numpy.testing import assert_array_equal
from sklearn import compose, impute
from sklearn import preprocessing as pp
from sklearn.base import clone
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline

import mercer


def saved(model):
    mercer.save(model, stream := io.BytesIO())
    return stream.getvalue()


def again(model, change=None):
    return mercer.load(
        io.BytesIO(rewritten(saved(model), lambda file, _: change(file["model"])) if change else saved(model))
    )


def check(model, X, y, new):
    """It must come back before a fit and after one, save a second time, and fit again."""
    unfitted = again(model := clone(model))
    loaded = again(again(model.fit(X, y)))
    assert_array_equal(loaded.predict(new), model.predict(new), strict=True)
    if "TargetEncoder" not in repr(model):  # whose folds are random
        for each in (unfitted, loaded):
            assert_array_equal(each.fit(X, y).predict(new), model.predict(new))


@pytest.mark.parametrize("step", [*NUMERIC, pp.SplineTransformer(extrapolation="periodic")], ids=name_of)
def test_steps_of_numbers(step):
    check(make_pipeline(step, mercer.SVR()), X, TARGET, NEW_X)


@pytest.mark.parametrize(
    ("step", "new"), [*TABULAR, (on(["income", "rooms"], impute.KNNImputer(add_indicator=True)), NEW)], ids=name_of
)
def test_steps_of_tables(step, new):
    check(make_pipeline(step, mercer.SVC()), FRAME, LABELS, new)
    fitted = clone(step).fit(FRAME, LABELS)
    assert_array_equal(again(fitted).get_feature_names_out(), fitted.get_feature_names_out())


@pytest.mark.parametrize("options", TARGETS, ids=name_of)
@pytest.mark.parametrize("y", [TARGET, TARGET[:, None]], ids=np.ndim)
def test_a_transformed_target(options, y):
    check(compose.TransformedTargetRegressor(mercer.KernelRidge(), **options), X, y, NEW_X)


@pytest.mark.parametrize("rows", [X.astype(np.float32), sp.csr_array(X), X.astype(int)], ids=["single", "csr", "int"])
def test_other_types_of_rows(rows):
    steps = impute.SimpleImputer(), pp.MaxAbsScaler(), pp.PolynomialFeatures(), pp.StandardScaler(with_mean=False)
    check(make_pipeline(*steps, mercer.SVR()), rows, TARGET, rows)


def test_a_constant_column():
    rows = np.column_stack([X, np.ones(len(X))])
    check(make_pipeline(pp.SplineTransformer(), mercer.SVR()), rows, TARGET, rows)


def test_nullable_columns():
    step = make_pipeline(impute.SimpleImputer(missing_values=pd.NA, strategy="most_frequent"), pp.OneHotEncoder())
    model = make_pipeline(on(["city", "rooms"], step), mercer.SVR())
    frame, new = (each.convert_dtypes().astype({"city": object, "rooms": object}) for each in (FRAME, NEW))
    check(model, frame, TARGET, new)


def test_a_loaded_encoder_keeps_its_other_methods():
    encoder = pp.OneHotEncoder(min_frequency=15, drop="first").fit(FRAME[["city", "rooms"]])
    codes = encoder.transform(NEW[["city", "rooms"]])
    assert repr(again(encoder).inverse_transform(codes).tolist()) == repr(encoder.inverse_transform(codes).tolist())
    assert repr(again(encoder).infrequent_categories_) == repr(encoder.infrequent_categories_)


class Mine(pp.StandardScaler):
    pass


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (Mine(), r"\['step'\].* class Mine"),
        (sklearn.svm.SVC(), r"\['step'\].* class SVC"),
        (pp.FunctionTransformer(lambda X: X), r"\['step'\].func is the function <lambda>"),
        (pp.FunctionTransformer(np.isnan), "the function isnan"),
        (on(["city"], Mine()), r"\['step'\].transformers\['it'\].* class Mine"),
        (on(lambda X: [0], "drop"), r"\['it'\] is the function <lambda>"),
        (CountVectorizer(input="filename"), r"\['step'\] has the parameter input"),
        (GridSearchCV(mercer.SVR(), {"C": [1]}).fit(X, TARGET), "Save its best_estimator_"),
    ],
    ids=name_of,
)
def test_any_other_step_is_refused_by_name(step, message):
    with pytest.raises(TypeError, match=message):
        saved(Pipeline([("step", step), ("model", mercer.SVC())]))


def test_a_folder_of_pickles_is_neither_saved_nor_read():
    model = make_pipeline(mercer.SVC(), memory="cache")
    assert again(model).memory is None
    with pytest.raises(ValueError, match="the key 'memory'"):
        again(model, lambda record: record.update(memory="cache"))


@pytest.mark.parametrize("name", ["os.system", "numpy.load", "eval"])
def test_a_file_cannot_name_a_function_of_its_own(name):
    with pytest.raises(ValueError, match="no record"):
        again(pp.FunctionTransformer(np.log), lambda record: record["func"].update(name=name))


def test_another_version_that_computes_something_else_is_refused(monkeypatch):
    content = rewritten(saved(pp.StandardScaler().fit(X)), lambda file, _: file["model"].update(scikit_learn="1.0"))
    assert_array_equal(mercer.load(io.BytesIO(content)).mean_, X.mean(axis=0))
    monkeypatch.setattr(pp.StandardScaler, "transform", lambda self, X: X - self.mean_)
    with pytest.raises(ValueError, match=r"StandardScaler of scikit-learn 1\.0, and version .* cannot restore it"):
        mercer.load(io.BytesIO(content))


def test_a_parameter_that_a_later_version_lacks_matters_only_if_it_was_set(monkeypatch):
    files = [io.BytesIO(saved(step)) for step in (pp.Binarizer(threshold=2), pp.Binarizer(copy=False))]
    monkeypatch.setattr(pp.Binarizer, "__init__", lambda self, threshold=0: setattr(self, "threshold", threshold))
    assert mercer.load(files[0]).threshold == 2
    with pytest.raises(ValueError, match="has no parameter copy"):
        mercer.load(files[1])


def test_a_few_bytes_cannot_stand_for_a_huge_step():
    with pytest.raises(ValueError, match="degree"):
        again(pp.PolynomialFeatures().fit(X), lambda record: record.update(degree=10**9))

    def widen(record):
        record["fitted"]["values"][record["fitted"]["keys"].index("n_features_in_")] = 2**40

    for step in (pp.Normalizer().fit(X), on(["city"], "drop").fit(FRAME)):
        with pytest.raises(ValueError, match="does not fit"):
            again(step, widen)


@pytest.mark.usefixtures("in_scratch")
def test_the_commands_on_a_pipeline():
    mercer.save(make_pipeline(on(["city"], pp.OneHotEncoder()), mercer.SVC()).fit(FRAME, LABELS), "model")
    assert "Pipeline" in command("inspect model").out
    assert "only whole and as ONNX" in command("export model -o text", status=1).err
