"""PyTorch's modes, device names and allocator. What only a GPU has is mocked."""

import io
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from device_cases import problem
from numpy.testing import assert_allclose, assert_array_equal
from reference import rbf
from sklearn.base import clone

import mercer
from mercer._devices import to_device
from mercer._devices.names import DEVICE, device_name
from mercer._runtime.threads import thread_limit
from mercer.kernels import RBF

torch = pytest.importorskip("torch", reason="PyTorch is not installed: it comes with the extra 'gpu'")

WIDE, ROWS = np.random.default_rng(0).normal(size=(100, 200)), np.arange(100)
K = rbf(WIDE, WIDE, 0.01)


def cached_gram():
    return to_device(RBF(gamma=0.01)._gram(WIDE, ROWS), "torch:cpu").with_own_cache(2**20)


def test_a_cache_made_in_inference_mode_serves_other_threads():
    gram = cached_gram()
    with torch.inference_mode(), ThreadPoolExecutor(1) as pool:
        gram.matmul(ROWS, ROWS[:10], np.ones(10))
        assert_allclose(pool.submit(gram.matmul, ROWS, ROWS, np.ones(100)).result(), K.sum(axis=1))


@pytest.mark.parametrize("name", ["cpu", "cpu:0", "cuda", "cuda:1", "mps", "xpu:0", "meta"])
def test_a_device_object_has_a_name_that_is_valid_too(name):
    text = device_name(torch.device(name))
    assert DEVICE.accepts(torch.device(name))
    assert DEVICE.accepts(text)
    assert text == device_name(text) == {"cpu:0": "cpu", "meta": "torch:meta"}.get(name, name)


@pytest.mark.parametrize("kind", [mercer.SVC, mercer.LinearSVC, mercer.OnlineSVC, mercer.KernelRidge], ids=repr)
def test_a_model_with_a_device_object_clones_fits_and_saves(kind):
    X, _, y = problem(60)
    model = clone(kind(device=torch.device("cpu"))).fit(X, y)
    assert model.device == torch.device("cpu")
    mercer.save(model, file := io.BytesIO())
    loaded = mercer.load(io.BytesIO(file.getvalue()))
    assert loaded.device == "cpu"
    assert_array_equal(loaded.predict(X), model.predict(X))


def test_a_linear_model_refuses_an_accelerator():
    with pytest.raises(ValueError, match="'cpu' or 'dask'"):
        mercer.LinearSVC(device=torch.device("mps")).fit([[0], [1]], [0, 1])


@pytest.mark.parametrize(
    ("model", "size"), [(mercer.SVR(), 100), (mercer.SVR(tol=1e-6), 1100), (mercer.KernelRidge(kernel="rbf"), 100)]
)
def test_a_fit_that_a_device_without_float64_cannot_help_says_so(model, size, monkeypatch):
    monkeypatch.setattr("mercer._devices.torch.gram._has_float64", lambda device: False)
    with pytest.warns(UserWarning, match="float64.*the CPU computes") as heard:
        clone(model).set_params(device="torch:cpu").fit(*problem(size)[:2])
    assert len(heard) == 1


def test_a_float32_fit_on_such_a_device_does_not_warn(monkeypatch):
    monkeypatch.setattr("mercer._devices.torch.gram._has_float64", lambda device: False)
    assert mercer.SVR(device="torch:cpu").fit(*problem(1100)[:2]).convergence_.precision == "float32"


@pytest.mark.parametrize(("fraction", "expected"), [(1.0, 700), (0.25, 150), (0.05, 0), (None, 700)])
def test_free_memory_is_within_the_cap_of_the_process(fraction, expected, monkeypatch):
    from mercer._devices.torch.rows import free_bytes

    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (600, 1000))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda device: 200)
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda device: 100)
    monkeypatch.setattr(torch.cuda, "get_per_process_memory_fraction", lambda device: fraction, raising=False)
    if fraction is None:
        monkeypatch.delattr(torch.cuda, "get_per_process_memory_fraction")
    assert free_bytes(torch.device("cuda:0")) == expected


def limit_tiles(monkeypatch, most):
    from mercer._devices.torch.values import _Formula

    tile = _Formula.tile

    def limited(self, rows, columns):
        if len(rows) * len(columns) > most:
            raise torch.OutOfMemoryError
        return tile(self, rows, columns)

    monkeypatch.setattr("mercer._devices.torch.gram.free_bytes", lambda device: 2**22)
    monkeypatch.setattr(_Formula, "tile", limited)


def test_tiles_shrink_when_memory_runs_out(monkeypatch):
    limit_tiles(monkeypatch, 1000)
    assert_allclose(cached_gram().matmul(ROWS, ROWS, np.ones(100)), K.sum(axis=1))
    assert_allclose(cached_gram().block(ROWS, ROWS), K, atol=1e-12)


def test_no_room_for_any_tile_is_an_error(monkeypatch):
    limit_tiles(monkeypatch, 0)
    with pytest.raises(MemoryError, match="too little free memory"):
        cached_gram().block(ROWS, ROWS)


def test_memory_is_given_back_once_the_tensors_are_dropped(monkeypatch):
    emptied = []
    monkeypatch.setattr(torch.cpu, "empty_cache", lambda: emptied.append(store() is None), raising=False)
    with thread_limit():
        (gram := cached_gram()).matmul(ROWS, ROWS, np.ones(100))
        store, dropped = weakref.ref(gram._cache.store), weakref.ref(cached_gram())
        assert dropped() is None
        assert not emptied
    assert emptied[-1]
