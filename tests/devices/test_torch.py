"""The PyTorch back end gives the host's kernel values and models."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse as sp
from device_cases import KERNELS, MODELS, outputs, problem, torch_device
from numpy.testing import assert_allclose
from reference import rbf

import mercer
from mercer import kernels as k
from mercer._devices import to_device


@pytest.fixture
def device():
    return torch_device()


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
def test_every_kernel_has_the_hosts_values(kernel, layout, device):
    rng = np.random.default_rng(0)
    X = rng.random((90, 5)) * (rng.random((90, 5)) < 0.7)
    X[1], X[2] = X[0], X[0] * (1 + 1e-9)
    X, rows, coef = layout(X), np.arange(90), rng.normal(size=90)
    gram = to_device(kernel._gram(X, rows), device)
    assert_allclose(gram.block(rows, rows), kernel(X), atol=1e-11)
    assert_allclose(gram.matmul(rows[::2], rows, coef), kernel(X)[::2] @ coef, atol=1e-10)


@pytest.mark.parametrize("density", [0.002, 0.2])
def test_little_memory_means_small_tiles_and_the_same_values(density, device, monkeypatch):
    monkeypatch.setattr("mercer._devices.torch.gram.free_bytes", lambda device: 2_000_000)
    X, rows = sp.random_array((200, 1500), density=density, format="csr", rng=0), np.arange(200)
    K, coef = rbf(X.toarray(), X.toarray(), 0.01), np.random.default_rng(0).normal(size=(200, 2))
    gram = to_device(k.RBF(gamma=0.01)._gram(X, rows), device)
    assert len(list(gram._tiles(200, 200))) > 5
    assert_allclose(gram.block(rows, rows), K, atol=1e-12)
    assert_allclose(gram.as_float32().matmul(rows, rows, coef), K @ coef, atol=1e-4)


@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
def test_every_model_is_the_hosts(model, device, monkeypatch):
    from sklearn.base import clone, is_classifier

    from mercer._devices.torch.gram import TorchGram

    X, target, labels = problem(1400 if hasattr(model, "tol") else 400)
    y = labels if is_classifier(model) else target
    expected, turns, turn = outputs(clone(model).fit(X, y), X[:100] + 0.1), [], TorchGram._turn
    monkeypatch.setattr(TorchGram, "_turn", lambda self: turns.append(1) or turn(self))
    fitted = clone(model).set_params(device=device).fit(X, y)
    assert_allclose(outputs(fitted, X[:100] + 0.1), expected, atol=2e-3)
    assert bool(turns) == (getattr(fitted, "solver_", None) != "weights")


@pytest.mark.parametrize("precision", ["highest", "high", "medium"])
def test_the_gap_is_true_whatever_precision_the_program_allows(precision, device):
    import torch

    X, target, _ = problem(2000, 250)
    sign = np.where(target > 0, 1.0, -1.0)
    torch.set_float32_matmul_precision(precision)
    try:
        with torch.autocast(torch.device(device.removeprefix("torch:")).type):
            model = mercer.SVC(C=100, gamma=0.02, device=device).fit(X, sign)
    finally:
        torch.set_float32_matmul_precision("highest")
    coef = np.zeros(len(X))
    coef[model.support_] = model.dual_coef_[0]
    residual = sign - k.RBF(gamma=0.02)(X) @ coef
    gap = residual[coef < np.maximum(100 * sign, 0)].max() - residual[coef > np.minimum(100 * sign, 0)].min()
    assert gap <= 1e-3
    assert precision != "highest" or model.convergence_.precision == "float32"


def test_a_model_predicts_without_pytorch_and_a_fit_says_what_to_install(device, tmp_path):
    X, _, y = problem(100)
    model = mercer.SVC(device=device).fit(X, y)
    (tmp_path / "model").write_bytes(pickle.dumps((model, X, model.predict(X))))
    script = """if True:
        import pickle, sys
        class Missing:
            def find_spec(self, name, *rest):
                if name == "torch":
                    raise ModuleNotFoundError("No module named 'torch'")
        sys.meta_path.insert(0, Missing())
        model, X, expected = pickle.load(open(sys.argv[1], "rb"))
        assert (model.predict(X) == expected).all()
        model.fit(X, expected)
    """
    result = subprocess.run([sys.executable, "-c", script, tmp_path / "model"], capture_output=True, text=True)
    assert "ImportError" in result.stderr.splitlines()[-1]
    assert "[gpu]" in result.stderr.splitlines()[-1]


@pytest.mark.usefixtures("device")
@pytest.mark.parametrize("name", ["cuda:99", "torch:abacus", "torch:meta", "gpu"])
def test_a_device_that_is_not_there_is_named(name):
    with pytest.raises(ValueError, match=name):
        mercer.SVC(device=name).fit([[0], [1]], [0, 1])
