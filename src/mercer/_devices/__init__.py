"""Gram operators that live elsewhere than in this process's memory. Their libraries load on first use."""

from typing import TYPE_CHECKING

from mercer._devices.names import DEVICE, device_name
from mercer._gram.base import Gram, KernelGram
from mercer._points.blocks import Blocks
from mercer._runtime.extras import require
from mercer._runtime.types import Matrix

if TYPE_CHECKING:
    from mercer._devices.dask.cluster import WorkerPool

__all__ = ["DEVICE", "as_dask_blocks", "to_device", "worker_pool"]


def _need_dask() -> None:
    require("distributed", "dask", "device='dask'")


def to_device(gram: Gram, device: object) -> Gram:
    """Return the same matrix, with its values computed on a device."""
    if (name := device_name(device)) == "cpu":
        return gram
    if name == "dask":
        _need_dask()
        from mercer._devices.dask.gram import ShardedGram, Shards

        return ShardedGram(gram, Shards(gram)) if isinstance(gram, KernelGram) and not gram.stored() else gram
    require("torch", "gpu", f"device={name!r}")
    from mercer._devices.torch.gram import on_torch

    return on_torch(gram, name)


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
