"""Input that skips scikit-learn's slow checks gets the result, the warning or the error that those would give."""

import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from reference import blobs
from sklearn.utils import check_array
from sklearn.utils.multiclass import check_classification_targets

import mercer
from mercer._estimators.validation import check_labels
from mercer._points.validation import check_rows

VALUES = np.arange(12).reshape(4, 3)


@pytest.mark.parametrize(
    "dtypes",
    [
        ["float64"] * 3,
        ["float32"] * 3,
        ["float16"] * 3,
        ["int8", "uint8", "int64"],
        ["uint64", "int64", "int8"],
        ["float32", "int8", "float16"],
        ["float32", "int64", "float32"],
        ["bool", "float32", "int8"],
        ["Int64", "float64", "float64"],
    ],
    ids=str,
)
def test_rows_are_converted_as_scikit_learn_converts_them(dtypes):
    frame = pd.DataFrame(VALUES).astype(dict(enumerate(dtypes)))
    for given in (frame, frame.to_numpy()):
        assert_array_equal(check_rows(given), check_array(given, dtype=["float64", "float32"]), strict=True)


@pytest.mark.parametrize("given", [pd.DataFrame(VALUES[:0]), VALUES[:, :0], VALUES[0], pd.Series(VALUES[0])])
def test_what_is_no_table_is_refused(given):
    with pytest.raises(ValueError, match=r"minimum of 1|Expected .*2"):
        check_rows(given)


def outcome(check, y):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            check(y)
        except (TypeError, ValueError) as error:
            return type(error)
    return [str(each.message) for each in caught if each.category is UserWarning]


@pytest.mark.parametrize("n_classes", [3, 30])
@pytest.mark.parametrize(
    "spell",
    [
        lambda y: y.astype(float),
        lambda y: y.astype(np.float16),
        lambda y: y + 0.5,
        lambda y: y * 1e30,
        lambda y: y.astype(str),
        lambda y: y.astype(bytes),
        lambda y: y.astype(object),
        lambda y: y.astype(str).astype(object),
    ],
)
def test_labels_pass_as_in_scikit_learn(spell, n_classes):
    y = spell(np.arange(40) % n_classes)
    assert outcome(check_labels, y) == outcome(check_classification_targets, y)


@pytest.mark.parametrize("kernel", ["rbf", "poly", "linear"])
def test_a_tiny_sparse_matrix_gives_the_model_that_a_large_one_would(kernel, monkeypatch):
    X, y = blobs(90, 3, d=20)
    X, weight = sp.csr_array(X * (X > 0.5)), np.arange(90) % 4
    as_tiny = mercer.SVC(kernel=kernel).fit(X, y, weight)
    scores = as_tiny.decision_function(X)
    monkeypatch.setattr("mercer._points.validation._TINY_CELLS", 0)
    assert_allclose(mercer.SVC(kernel=kernel).fit(X, y, weight).decision_function(X), scores, atol=1e-8)
    assert sp.issparse(as_tiny.support_vectors_)
