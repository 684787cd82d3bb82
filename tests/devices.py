"""The devices that the tests run on. MERCER_TEST_DEVICE=cuda runs the PyTorch tests on a GPU."""

import os

import pytest


def torch_device():
    pytest.importorskip("torch", reason="PyTorch is not installed: it comes with the extra 'gpu'")
    return os.environ.get("MERCER_TEST_DEVICE", "torch:cpu")
