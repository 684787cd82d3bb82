"""A worker's part of a sharded kernel matrix.

A round takes less time than the scheduler takes over a task, so the client calls a handler on the worker directly.
A shard lasts as long as a task, `keep`, that holds none of the worker's threads. Unlike an actor, that lets the
worker retire when it is told to, and shows an adaptive cluster that the worker is in use.
"""

import asyncio
import pickle
import time
from functools import partial
from typing import cast

import distributed
import numpy as np
from distributed.core import Status
from distributed.protocol import to_serialize

from mercer._devices.dask import cluster
from mercer._gram.base import Cost, Gram, GramWrapper, KernelGram
from mercer._gram.cached import CachedGram
from mercer._runtime.types import Floats, Index, Matrix

#: The name of the handler.
OPERATION = "mercer_shard"
#: The most nanoseconds of work on one core that may hold up a worker's event loop.
_BRIEF = 2e8
#: Seconds between a task's looks at whether it is still wanted. Its memory is freed that much later.
_GLANCE = 0.1


class _Arriving(GramWrapper):
    """A shard's rows against all columns, of which only those that came last can be computed."""

    source: KernelGram

    def __init__(self, rows: KernelGram, n_columns: int) -> None:
        super().__init__(rows, Cost(rows.cost.nanoseconds))
        self.shape = rows.shape[0], n_columns
        self._place_of = np.zeros(n_columns, np.intp)

    def receive(self, columns: Index, points: KernelGram) -> None:
        self._place_of[columns], self._paired = np.arange(len(columns)), self.source.paired(points)

    def fill(self, rows: Index, columns: Index, out: Floats, lines: Index, offset: int = 0) -> None:
        self._paired.fill(rows, self._place_of[columns], out, lines, offset)

    def matmul(self, rows: Index, columns: Index, coef: Matrix) -> Floats:
        return self._paired.matmul(rows, self._place_of[columns], coef)


class _Shard:
    """A worker's part of the matrix."""

    _rows: KernelGram

    def __init__(self, n_columns: int, n_threads: int) -> None:
        self._n_columns, self._n_threads = n_columns, n_threads
        self._views: dict[tuple[bool, float], tuple[_Arriving, Gram]] = {}
        self._active = np.arange(0)

    async def is_there(self) -> bytes:
        return b""

    async def load(self, rows: bytes) -> bytes:
        self._rows = await asyncio.to_thread(pickle.loads, rows)
        return b""

    async def multiply(self, request: bytes, common: bytes) -> bytes:
        """Do brief work on the worker's event loop, since handing it to a thread takes a millisecond or two."""
        (active, rows), (view, columns, *rest) = pickle.loads(request), pickle.loads(common)
        self._active = self._active if active is None else active.astype(np.intp)
        n_values = len(self._active if rows is None else rows) * len(columns)
        work = partial(cluster.on_worker, self._n_threads, self._multiply, rows, view, columns, *rest)
        # There is then nothing to compile, and no user's function.
        is_predictable = view in self._views and self._rows.cost.thread_safe
        if is_predictable and n_values * self._rows.cost.nanoseconds < _BRIEF:
            return work()
        return await asyncio.to_thread(work)

    def _multiply(
        self, rows: Index | None, view: tuple[bool, float], columns: Index, points: KernelGram, coef: Matrix
    ) -> Floats:
        """`rows` is None if they are the active rows."""
        if view not in self._views:
            source = _Arriving(cast(KernelGram, self._rows.as_float32()) if view[0] else self._rows, self._n_columns)
            has_cache = view[1] and source.costly
            self._views[view] = (
                source,
                CachedGram.within(view[1], source) if has_cache else source,
            )
        source, gram = self._views[view]
        if rows is None and len(self._active):
            gram.set_active_rows(self._active)
        source.receive(columns, points)
        return gram.matmul(self._active if rows is None else rows.astype(np.intp), columns, coef)


#: This process's shards, by the keys of the tasks that keep them.
SHARDS: dict[str, _Shard] = {}


def listen(dask_worker: distributed.Worker) -> None:
    """Give a worker the handler, which holds nothing and so can stay."""
    dask_worker.handlers[OPERATION] = _answer


async def _answer(key: str, method: str, arguments: list[bytes]) -> dict[str, object]:
    """Call a method of a shard. The result is missing if its task has not begun, or has ended."""
    if (shard := SHARDS.get(key)) is None:
        return {}
    return {"result": to_serialize(await getattr(shard, method)(*arguments))}


def keep(n_columns: int) -> None:
    """Hold a shard until this task is cancelled, as it is when its client goes, or until the worker closes."""
    worker = distributed.get_worker()
    task = worker.state.tasks[key := worker.get_current_task()]
    distributed.secede()
    SHARDS[key] = _Shard(n_columns, worker.state.nthreads)
    try:
        while task.state != "cancelled" and worker.status not in (Status.closing, Status.closed, Status.failed):
            time.sleep(_GLANCE)
    finally:
        del SHARDS[key]
