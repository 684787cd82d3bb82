"""Gram operators that live elsewhere than in this process's memory. Their libraries load on first use."""

import re
from typing import TYPE_CHECKING

from mercer._gram.base import Gram, KernelGram
from mercer._points.blocks import Blocks
from mercer._runtime.extras import require
from mercer._runtime.parameters import Rule
from mercer._runtime.types import Matrix

if TYPE_CHECKING:
    from mercer._devices.dask.cluster import WorkerPool

DEVICE = Rule(
    "'cpu', 'cuda', 'cuda:<number>', 'torch:<device>' or 'dask'",
    lambda value: isinstance(value, str) and re.fullmatch(r"cpu|dask|cuda(:\d+)?|torch:.+", value),
)


def _need_dask() -> None:
    require("distributed", "dask", "device='dask'")


def to_device(gram: Gram, device: str) -> Gram:
    """Return the same matrix, with its values computed on a device."""
    if device == "cpu":
        return gram
    if device == "dask":
        _need_dask()
        from mercer._devices.dask.gram import ShardedGram, Shards

        return ShardedGram(gram, Shards(gram)) if isinstance(gram, KernelGram) and not gram.stored() else gram
    require("torch", "gpu", f"device={device!r}")
    from mercer._devices.torch.gram import on_torch

    return on_torch(gram, device)


def worker_pool(shared: object) -> "WorkerPool":
    """Return the current cluster's workers, ready for tasks that share some data."""
    _need_dask()
    from mercer._devices.dask.cluster import WorkerPool

    return WorkerPool(shared)


def as_dask_blocks(X: Matrix) -> Blocks:
    """Deal checked rows out to the current cluster's workers."""
    _need_dask()
    import dask.array

    from mercer._devices.dask.blocks import DaskBlocks
    from mercer._devices.dask.cluster import current_client, workers_of

    size = -(-X.shape[0] // len(workers_of(current_client())))
    return DaskBlocks(dask.array.from_array(X, (size, -1), name=False, asarray=False))
