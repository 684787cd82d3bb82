"""Champions find the class that a count of all the votes does, from fewer kernel values."""

import itertools

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal
from reference import blobs

import mercer
from mercer import kernels as k
from mercer._gram.computed import ComputedGram
from mercer._training import contests
from mercer.rkhs._evaluation import Evaluator


@pytest.fixture
def tournaments(monkeypatch):
    """Use champions wherever they apply, and list the batches that they decide."""
    played, play = [], contests._Tournament.play
    monkeypatch.setattr(contests, "_WORTH_IT", np.inf)
    monkeypatch.setattr(contests._Tournament, "play", lambda self: played.append(self) or play(self))
    return played


def votes(model, X):
    values = model.set_params(decision_function_shape="ovo").decision_function(X)
    counts = np.zeros((len(values), len(model.classes_)), int)
    for column, (first, second) in zip(values.T, itertools.combinations(range(counts.shape[1]), 2), strict=True):
        counts[np.arange(len(column)), np.where(column > 0, first, second)] += 1
    return counts


@pytest.mark.parametrize(
    ("kernel", "width", "offset"),
    [
        (k.RBF(gamma=0.2), 4, 0),
        (k.RBF(gamma=30.0), 2, 0),
        (k.RBF(gamma=0.002), 300, 0),
        (k.Polynomial(degree=2, coef0=1), 30, 0),
        (k.Laplacian(gamma=0.1), 6, 0),
        (k.RBF(gamma=0.2) + 0.1 * k.Linear(), 4, 1e4),
    ],
    ids=str,
)
@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
def test_the_winner_has_the_most_votes(kernel, width, offset, container, tournaments):
    X, y = blobs(3500, 7, d=width, separation=1 / width**0.5)
    X = container(X * (X > -0.5) + offset)
    model = mercer.SVC(kernel=kernel).fit(X[:500], y[:500])
    assert_array_equal(model.predict(X[500:]), votes(model, X[500:]).argmax(axis=1))
    assert tournaments


@pytest.fixture(scope="module")
def noisy():
    X, y = blobs(4000, 9, d=5, separation=0)
    return mercer.SVC(gamma=0.3).fit(X[:600], y[:600]), X[600:]


def test_rows_without_an_unbeaten_class_in_several_batches(noisy, tournaments, monkeypatch):
    (model, X), counts = noisy, votes(*noisy)
    assert (counts.max(axis=1) < 8).sum() > 100
    monkeypatch.setattr(contests, "_BATCH_ROWS", 1500)
    monkeypatch.setattr(Evaluator, "batch_size", 64)
    assert_array_equal(model.predict(X), counts.argmax(axis=1))
    assert len(tournaments) == 3


def test_rows_that_float32_cannot_call(noisy, tournaments):
    """Bisect between rows of different classes, to within 1e-9 of where the class changes."""
    model, X = noisy
    near, far = X[:1000], X[1000:2000]
    own = votes(model, near).argmax(axis=1)
    for _ in range(30):
        stays = (votes(model, middle := (near + far) / 2).argmax(axis=1) == own)[:, None]
        near, far = np.where(stays, middle, near), np.where(stays, far, middle)
    X = np.vstack([near, far])
    assert_array_equal(model.predict(X), votes(model, X).argmax(axis=1))
    assert tournaments[0].rough.dtype == np.float32


def test_a_bound_that_proves_too_small_is_widened_for_champions_too(noisy, tournaments, monkeypatch):
    (model, X), counts, matmul = noisy, votes(*noisy), ComputedGram.matmul

    def blurred(gram, *arguments):
        values = matmul(gram, *arguments)
        return values + 0.05 * (gram.dtype == np.float32) * np.sin(1e5 * values)

    monkeypatch.setattr(ComputedGram, "matmul", blurred)
    assert_array_equal(model.predict(X), counts.argmax(axis=1))
    assert tournaments


def test_an_overflow_names_its_row(tournaments):
    X, y = blobs(900, 4)
    model = mercer.SVC(kernel="poly").fit(X[:200], y[:200])
    X[777] = 1e120
    with pytest.raises(ValueError, match="overflows or is undefined at row 777"):
        model.predict(X)
    assert tournaments


@pytest.mark.parametrize(("n_classes", "width", "apart", "n_rows"), [(20, 100, 4, 6000), (40, 200, 12, 3000)])
def test_champions_need_fewer_values_and_are_chosen_for_that(n_classes, width, apart, n_rows, monkeypatch):
    (X, y), counted, sweep = blobs(6000 + n_rows, n_classes, d=width, separation=apart), [], ComputedGram._sweep
    model = mercer.SVC(C=10).fit(X[:6000], y[:6000])

    def counting(gram, rows, columns, sink):
        counted.append(len(rows) * len(columns))
        sweep(gram, rows, columns, sink)

    monkeypatch.setattr(ComputedGram, "_sweep", counting)
    model.predict(X[6000:])
    assert sum(counted) < 0.7 * n_rows * len(model.support_)


def test_a_row_whose_norm_overflows_gets_its_votes_counted_quietly():
    X = np.random.default_rng(0).normal(size=(3000, 200))
    model = mercer.SVC().fit(X[:300], np.arange(300) % 6)
    X[5] *= 1e160
    assert_array_equal(model.predict(X), votes(model, X).argmax(axis=1))
