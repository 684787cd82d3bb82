"""The Gram operator on a Dask cluster. Each worker holds every k-th row, and its own cache.

A product sends the points of the columns that moved, with their coefficients, and gets back one
number for each active row. Blocks, and products too small to be worth the trip, stay here.
"""

import asyncio
import time
from collections.abc import Coroutine
from contextlib import suppress
from typing import TypeVar

import distributed
import numpy as np
from distributed.protocol import to_serialize

from mercer._devices.dask import cluster, shard
from mercer._gram.base import Cost, Gram, GramWrapper, KernelGram
from mercer._runtime.threads import Lock, check_cancelled, on_exit
from mercer._runtime.types import Floats, Index, Matrix

#: The least nanoseconds of work on one core that repay a trip.
_WORTH_SENDING = 3e6
#: Nanoseconds for a round trip to the workers.
_LATENCY = 4e6
#: Seconds of silence after which to ask the scheduler whether the workers are still there.
_SILENCE = 0.5
#: Seconds between looks at whether the shards' tasks have begun, which takes the scheduler about this long.
_STARTING = 0.01

Result = TypeVar("Result")


class _LostError(Exception):
    """A worker has gone, or its shard has."""


class _PausedError(Exception):
    """A worker stopped taking tasks before it began its shard's."""


async def _together(calls: list[Coroutine[object, object, Result]]) -> list[Result]:
    return await asyncio.gather(*calls)


class Shards:
    """The workers' parts of one float64 matrix. If one is lost, the rows are dealt out again. Threads take turns."""

    def __init__(self, gram: KernelGram) -> None:
        self._gram, self._client, self._lock = gram, cluster.current_client(), Lock()
        self._is_direct = cluster.reaches_workers(self._client)
        #: For each worker, the task that keeps its shard.
        self._keepers: dict[str, distributed.Future] = {}
        self._active: Index | None = None
        self._active_shares: list[Index] = []
        self.losses = cluster.Losses(self._client)
        self.n_products = self.bytes_moved = 0
        on_exit(self._release)

    def _release(self) -> None:
        keepers, self._keepers, self._active = list(self._keepers.values()), {}, None
        with suppress(Exception):  # a cluster that has gone holds nothing
            self._client.cancel(keepers)

    def _wait(self, calls: list[Coroutine[object, object, Result]]) -> list[Result]:
        """Make some calls at once. A call to a worker that has gone may never end."""
        future = asyncio.run_coroutine_threadsafe(_together(calls), self._client.loop.asyncio_loop)
        try:
            while True:
                try:
                    return future.result(_SILENCE)
                except TimeoutError:
                    if future.done():
                        return future.result()
                check_cancelled()
                if not self._keepers.keys() <= self._client.nthreads().keys():
                    raise _LostError
        finally:
            future.cancel()

    async def _listen(self, worker: str) -> None:
        await self._client.run(shard.listen, workers=[worker])

    async def _call(self, worker: str, key: str, method: str, *arguments: bytes) -> bytes | None:
        message = {"key": key, "method": method, "arguments": list(map(to_serialize, arguments))}
        if self._is_direct:
            reply = await getattr(self._client.rpc(worker), shard.OPERATION)(**message)
        else:
            reply = await self._client.scheduler.proxy(worker=worker, msg={"op": shard.OPERATION, **message})
        return reply.get("result")

    def _call_all(self, method: str, arguments: list[tuple[bytes, ...]]) -> list[bytes]:
        """Call a method of every shard, each with its own arguments."""
        calls = zip(self._keepers.items(), arguments, strict=True)
        replies = self._wait([self._call(worker, keeper.key, method, *own) for (worker, keeper), own in calls])
        if len(answers := [reply for reply in replies if reply is not None]) < len(replies):
            raise _LostError
        return answers

    def _deal(self) -> None:
        size = self._gram.shape[0]
        workers = cluster.workers_of(self._client)[:size]
        for worker in workers:
            self._keepers[worker] = self._client.submit(shard.keep, size, workers=[worker], pure=False)
        self._wait([self._listen(worker) for worker in workers])
        for number, (worker, keeper) in enumerate(self._keepers.items()):
            self._wait_for_start(worker, keeper)
            rows = cluster.pack(self._gram.subset(np.arange(number, size, len(workers))))
            if self._wait([self._call(worker, keeper.key, "load", rows)]) == [None]:
                raise _LostError

    def _wait_for_start(self, worker: str, keeper: distributed.Future) -> None:
        while self._wait([self._call(worker, keeper.key, "is_there")]) == [None]:
            check_cancelled()
            if keeper.done():
                keeper.result()
                raise _LostError
            if worker not in cluster.running_workers(self._client):
                raise _PausedError if worker in self._client.nthreads() else _LostError
            time.sleep(_STARTING)

    def multiply(
        self, view: tuple[bool, float], active: Index | None, rows: Index, columns: Index, coef: Matrix
    ) -> Floats:
        """Return a product. `view` says whether float32 will do, and how many bytes each worker may cache."""
        with self._lock:
            common = cluster.pack((view, columns, self._gram.subset(columns), coef))
            shares, answers = self._persist(active, rows, common)
        totals = np.empty((len(rows), *coef.shape[1:]))
        for share, answer in zip(shares, answers, strict=True):
            totals[share] = cluster.outcome(answer)
        return totals

    def _persist(self, active: Index | None, rows: Index, common: bytes) -> tuple[list[Index], list[bytes]]:
        """Do `_ask`, whatever becomes of the workers."""
        while True:
            check_cancelled()
            try:
                if not self._keepers:
                    self._deal()
                return self._ask(active, rows, common)
            except _PausedError:
                self._release()
            except (_LostError, *cluster.LOSSES) as error:
                workers = list(self._keepers)
                self._release()
                if not workers:
                    raise
                check_cancelled()
                self.losses.record(workers, error)

    def _ask(self, active: Index | None, rows: Index, common: bytes) -> tuple[list[Index], list[bytes]]:
        """Return which of the rows each worker has, and its answer. Active rows are sent only once."""
        count, is_active = len(self._keepers), rows is active
        if is_active and active is self._active:
            shares, requests = self._active_shares, [cluster.pack((None, None))] * count
        else:
            places, owners = np.divmod(rows, count)
            shares = [np.flatnonzero(owners == number) for number in range(count)]
            owned = (places[share].astype(np.uint32) for share in shares)
            requests = [cluster.pack((own, None) if is_active else (None, own)) for own in owned]
        if is_active:
            self._active, self._active_shares = active, shares
        answers = self._call_all("multiply", [(own, common) for own in requests])
        self.n_products += 1
        self.bytes_moved += count * len(common) + sum(map(len, requests + answers))
        return shares, answers


class ShardedGram(GramWrapper):
    """The values of `source`, with its large products computed by the workers."""

    def __init__(self, source: Gram, shards: Shards, exact: Gram | None = None) -> None:
        super().__init__(source, Cost(source.cost.nanoseconds, latency=_LATENCY, thread_safe=False), exact)
        self.shards, self._cache_bytes = shards, 0.0
        self._active: Index | None = None

    def as_float32(self) -> Gram:
        return self if (twin := self.source.as_float32()) is self.source else ShardedGram(twin, self.shards, self)

    def with_own_cache(self, cache_bytes: float) -> Gram:
        self._cache_bytes = cache_bytes
        return self

    def set_active_rows(self, rows: Index) -> None:
        self._active = rows

    def square(self, rows: Index, out: Floats) -> None:
        self.source.square(rows, out)

    def matmul(self, rows: Index, columns: Index, coef: Matrix) -> Floats:
        if len(rows) * len(columns) * self.cost.nanoseconds <= _WORTH_SENDING:
            return self.source.matmul(rows, columns, coef)
        return self.shards.multiply((self._exact is not None, self._cache_bytes), self._active, rows, columns, coef)
