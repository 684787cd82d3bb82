"""Nystroem features, memory-mapped input, and fits that resume."""

import subprocess
import sys
import tracemalloc

import joblib
import numpy as np
import pytest
import scipy.sparse as sp
import sklearn.kernel_approximation
from device_cases import outputs
from numpy.testing import assert_allclose, assert_array_equal
from reference import blobs, kkt_gap, rbf
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import make_pipeline

import mercer
from mercer import kernels as k
from mercer._gram.stored import PrecomputedGram
from mercer._solvers.spectral.pivoted import pivoted_cholesky


@pytest.mark.parametrize("kernel", ["rbf", "poly", "laplacian", "cosine", "linear"])
@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
def test_with_every_row_the_features_give_scikit_learns_kernel(kernel, layout):
    X = layout(blobs(40)[0])
    ours, theirs = (
        module.Nystroem(kernel, n_components=40).fit_transform(X) for module in (mercer, sklearn.kernel_approximation)
    )
    assert_allclose(ours @ ours.T, theirs @ theirs.T, atol=1e-6)
    assert ours.shape[1] == {"poly": 20, "cosine": 3, "linear": 3}.get(kernel, 40)


def test_the_reported_error_is_the_true_one_and_beats_uniform_landmarks():
    rng = np.random.default_rng(0)
    X = np.vstack([0.05 * rng.normal(size=(950, 2)), 3 * rng.normal(size=(50, 2))])
    model = mercer.Nystroem(gamma=0.5, n_components=40, random_state=0).fit(X)
    across = rbf(X, model.components_)
    missing = (
        1 - np.einsum("ij,ji->", across, np.linalg.solve(rbf(model.components_, model.components_), across.T)) / 1000
    )
    assert model.approximation_error_ == pytest.approx(missing, rel=1e-4)
    assert_array_equal(model.components_, X[model.component_indices_])
    uniform = sklearn.kernel_approximation.Nystroem(gamma=0.5, n_components=40, random_state=0).fit_transform(X)
    assert missing < (1 - (uniform**2).sum() / 1000) / 5


def test_pivots_have_the_distribution_of_one_at_a_time():
    K = rbf(*[np.array([[0.0], [0.3], [1.0], [2.5]])] * 2) * np.outer([1, 2, 1, 1], [1, 2, 1, 1])
    left = K.diagonal() - K**2 / K.diagonal()[:, None]
    expected, counts = K.diagonal()[:, None] / K.trace() * left / left.sum(axis=1, keepdims=True), np.zeros((4, 4))
    random = np.random.default_rng(0)
    for _ in range(2000):
        counts[
            tuple(pivoted_cholesky(PrecomputedGram(K, np.arange(4)), np.arange(4), np.ones(4), 2, 0, random)[1])
        ] += 1
    assert_allclose(counts / 2000, expected, atol=0.03)


def test_any_kernel_feeds_a_linear_model():
    rng = np.random.default_rng(0)
    words = ["".join(rng.choice(list("abc"), 12)) for _ in range(200)]
    y = ["abc" in word for word in words]
    model = make_pipeline(mercer.Nystroem(k.Spectrum(k=3).normalized(), random_state=0), mercer.LinearSVC(C=1e3))
    assert model.fit(words, y).score(words, y) == 1
    assert model[0].approximation_error_ < 1e-9


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int16])
@pytest.mark.parametrize(
    "model",
    [
        mercer.LinearSVC(tol=1e-8),
        mercer.LinearSVR(tol=1e-8, penalize_intercept=False, loss="squared_epsilon_insensitive"),
        mercer.OnlineSVC(max_iter=1),
        mercer.Nystroem(n_components=3, subsample=50, random_state=0),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_memory_map_is_not_copied(model, dtype, tmp_path, monkeypatch):
    monkeypatch.setattr("mercer._points.blocks.MAPPED_BYTES", 0)
    monkeypatch.setattr("mercer._points.blocks._BLOCK_BYTES", 2**17)
    monkeypatch.setattr("mercer._points.block_design._TERMS_BYTES", 2**18)
    monkeypatch.setattr("mercer._estimators.approximation.nystroem._ERROR_ROWS", 100)
    X, y = blobs(10_000, d=120)
    np.save(tmp_path / "X.npy", X := (3 * X).astype(dtype))
    mapped, method = np.load(tmp_path / "X.npy", mmap_mode="r"), "predict" if hasattr(model, "predict") else "transform"
    getattr(clone(model).fit(mapped[:500], y[:500]), method)(mapped[:500])  # compiling takes memory too
    tracemalloc.start()
    actual = getattr(clone(model).set_params(n_jobs=2).fit(mapped, y), method)(mapped)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.75 * 8 * X.size  # under half as a rule, but it depends on the threads
    assert_allclose(actual, getattr(clone(model).fit(X, y), method)(X), atol=1e-4)


def as_map(X, folder, monkeypatch):
    monkeypatch.setattr("mercer._points.blocks.MAPPED_BYTES", 0)
    monkeypatch.setattr("mercer._points.blocks._BLOCK_BYTES", 2**19)
    np.save(folder / "X.npy", X)
    return np.load(folder / "X.npy", mmap_mode="r")


@pytest.mark.parametrize(("dtype", "density"), [(np.float32, 1), (np.uint8, 0.3)])
def test_an_exact_kernel_fit_does_not_copy_a_memory_map(dtype, density, tmp_path, monkeypatch):
    rng, y = np.random.default_rng(0), np.arange(10_000) % 2
    X = ((rng.integers(1, 40, (len(y), 600)) + 60 * y[:, None]) * (rng.random((len(y), 600)) < density)).astype(dtype)
    mapped, model = as_map(X, tmp_path, monkeypatch), mercer.SVC(cache_size=1, n_jobs=1)
    expected = clone(model).fit(X, y)
    model.fit(mapped[:1500], y[:1500])  # compiling takes memory too
    tracemalloc.start()
    model.fit(mapped, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * X.size * 0.6  # the blocks of variables take most of that
    assert_allclose(model.decision_function(X[:200]), expected.decision_function(X[:200]), atol=2e-3)


@pytest.mark.parametrize("dtype", [np.float16, np.uint8, bool])
@pytest.mark.parametrize(
    "model",
    [
        mercer.SVC(kernel=k.RBF(gamma=1e-3) + 1e-3 * k.Linear(), probability=True, random_state=0),
        mercer.SVC(kernel="linear", C=0.01),
        mercer.SVC(kernel=k.Laplacian(gamma=0.01), multi_class="ovr"),
        mercer.SVC(multi_class="crammer_singer"),
        mercer.NuSVR(),
        mercer.SVDD(kernel=k.RBF(gamma=1e-3) + 1e-3 * k.Linear()),
        mercer.SVCCV(Cs=[1, 4], cv=2),
    ],
    ids=lambda model: type(model).__name__,
)
def test_kernel_models_of_a_memory_map_are_those_of_its_rows(model, dtype, tmp_path, monkeypatch):
    X, y = blobs(150, 3, 8)
    X, weight = (X > 0 if dtype is bool else np.clip(128 + 20 * X, 0, 255)).astype(dtype), np.arange(150) % 4
    given = as_map(X, tmp_path, monkeypatch), X.astype(float)
    fits = [clone(model).set_params(tol=1e-6, cache_size=0.005).fit(rows, y, weight) for rows in given]
    assert_allclose(outputs(fits[0], given[1]), outputs(fits[1], given[1]), atol=1e-4)


def test_a_model_whose_own_arrays_are_mapped_predicts(tmp_path, monkeypatch):
    monkeypatch.setattr("mercer._points.blocks.MAPPED_BYTES", 0)
    X, y = blobs(100)
    joblib.dump(model := mercer.SVC().fit(X, y), tmp_path / "model")
    assert_allclose(joblib.load(tmp_path / "model", mmap_mode="r").decision_function(X), model.decision_function(X))


def test_a_bad_value_in_a_memory_map_is_placed(tmp_path, monkeypatch):
    X, y = blobs(2000, d=64)
    X[1100, 3] = np.nan
    with pytest.raises(ValueError, match=r"NaN at row 12, column 3.*from row 1088"):
        mercer.SVC(cache_size=0.5).fit(as_map(X, tmp_path, monkeypatch), y)


@pytest.mark.parametrize(("width", "options"), [(2600, {}), (5, {"loss": "hinge", "multi_class": "crammer_singer"})])
def test_blocks_solve_wide_and_joint_problems_too(width, options, tmp_path, monkeypatch):
    X, y = blobs(400, 2 + bool(options), width)
    fits = [mercer.LinearSVC(tol=1e-8, **options).fit(rows, y) for rows in (X, as_map(X, tmp_path, monkeypatch))]
    assert_allclose(fits[0].coef_, fits[1].coef_, atol=1e-3)


def test_a_killed_fit_goes_on_from_its_checkpoint(tmp_path):
    X, y = blobs(4000, d=3)
    np.savez(tmp_path / "data.npz", X=X, y=y)
    script = """if True:
        import os, numpy as np, mercer
        from mercer._training import checkpoint
        checkpoint.Checkpoint.write = lambda self, write=checkpoint.Checkpoint.write: (write(self), os._exit(9))
        def note(self, number, current, note=checkpoint.Checkpoint.note):
            if current().gap < 0.05:
                note(self, number, current)
        checkpoint.Checkpoint.note = note
        mercer.SVC(C=1, gamma=0.5, checkpoint="state").fit(**np.load("data.npz"))
    """
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == 9
    resumed = mercer.SVC(C=1, gamma=0.5, checkpoint=tmp_path / "state").fit(X, y)
    assert kkt_gap(resumed, rbf(X, X), y, 1) <= 1e-3
    assert resumed.n_iter_ < 0.8 * mercer.SVC(C=1, gamma=0.5).fit(X, y).n_iter_
    assert not (tmp_path / "state").exists()


@pytest.mark.parametrize(
    "model",
    [mercer.SVC(), mercer.SVC(multi_class="crammer_singer"), mercer.NuSVC(), mercer.NuSVR(), mercer.SVDD()],
    ids=repr,
)
def test_short_runs_add_up_and_other_files_are_left_alone(model, tmp_path):
    (X, y), path = blobs(150, 3), tmp_path / "state"
    short = clone(model).set_params(checkpoint=path, max_iter=8)
    with pytest.warns(ConvergenceWarning):
        short.fit(X, y)
    content = path.read_bytes()
    with pytest.raises(ValueError, match="other data or parameters"):
        clone(short).set_params(gamma=7).fit(X, y)
    assert path.read_bytes() == content
    with pytest.warns(ConvergenceWarning):
        assert clone(short).fit(X, y).convergence_.objective < short.convergence_.objective
    assert_allclose(
        short.set_params(max_iter=-1).fit(X, y).function_(X), clone(model).fit(X, y).function_(X), atol=0.01
    )
    path.write_text("notes")
    with pytest.raises(ValueError, match="not a checkpoint"):
        short.fit(X, y)
    assert path.read_text() == "notes"
