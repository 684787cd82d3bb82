"""The Gram operator on a Dask cluster. Each worker holds every k-th row, and its own cache.

A product sends the points of the columns that moved, with their coefficients, and gets back one
number for each active row. Workers are called as actors, since a round takes less time than the
scheduler takes over a task. Blocks, and products too small to be worth the trip, stay here.
"""

import asyncio
import pickle
from contextlib import suppress
from functools import partial
from typing import Any

import distributed
import numpy as np

from mercer._devices.dask import cluster
from mercer._gram.base import Cost, Gram, GramWrapper, KernelGram
from mercer._gram.cached import CachedGram
from mercer._runtime.threads import check_cancelled, on_exit
from mercer._runtime.types import Floats, Index, Matrix

#: Nanoseconds of work on one core: the least that repays a trip, and the most that may hold up a worker's event loop.
_WORTH_SENDING, _BRIEF = 3e6, 2e8
#: Nanoseconds for a round trip to the workers.
_LATENCY = 4e6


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

    def __init__(self, rows: bytes, n_columns: int) -> None:
        self._rows, self._n_columns = pickle.loads(rows), n_columns
        self._n_threads = distributed.get_worker().state.nthreads
        self._views: dict[tuple[bool, float], tuple[_Arriving, Gram]] = {}
        self._active = np.arange(0)

    async def multiply(self, request: bytes, common: bytes) -> bytes:
        """Do brief work on the worker's event loop, since handing it to a thread takes a millisecond or two."""
        (active, rows), (view, columns, *rest) = pickle.loads(request), pickle.loads(common)
        self._active = self._active if active is None else active.astype(np.intp)
        n_values = len(self._active if rows is None else rows) * len(columns)
        work = partial(cluster.on_worker, self._n_threads, self._multiply, rows, view, columns, *rest)
        is_predictable = (
            view in self._views and self._rows.cost.thread_safe
        )  # nothing to compile, and no user's function
        if is_predictable and n_values * self._rows.cost.nanoseconds < _BRIEF:
            return work()
        return await asyncio.to_thread(work)

    def _multiply(
        self, rows: Index | None, view: tuple[bool, float], columns: Index, points: KernelGram, coef: Matrix
    ) -> Floats:
        """`rows` is None if they are the active rows."""
        if view not in self._views:
            source = _Arriving(self._rows.as_float32() if view[0] else self._rows, self._n_columns)
            has_cache = view[1] and source.costly
            self._views[view] = (
                source,
                CachedGram.within(view[1], source, [np.arange(source.shape[0])]) if has_cache else source,
            )
        source, gram = self._views[view]
        if rows is None and len(self._active):
            gram.set_active_rows(self._active)
        source.receive(columns, points)
        return gram.matmul(self._active if rows is None else rows.astype(np.intp), columns, coef)


class _LostError(Exception):
    """A worker has gone."""


class Shards:
    """The workers' parts of one float64 matrix. If one is lost, the rows are dealt out again."""

    def __init__(self, gram: KernelGram) -> None:
        self._gram, self._client = gram, cluster.current_client()
        self._futures: list[distributed.Future] = []
        self._actors: dict[str, distributed.Actor] = {}
        self._active: Index | None = None
        self._active_shares: list[Index] = []
        self._losses = self.n_products = self.bytes_moved = 0
        on_exit(self._release)
        cluster.bypass_scheduler(self._client)

    def _release(self) -> None:
        futures, self._futures, self._actors, self._active = self._futures, [], {}, None
        with suppress(Exception):  # a cluster that has gone holds nothing
            self._client.cancel(futures)

    def _wait(self, future: distributed.Future | distributed.BaseActorFuture, worker: str) -> Any:
        while True:
            try:
                return future.result(timeout=0.5)
            except TimeoutError:
                check_cancelled()
                if worker not in self._client.nthreads():
                    raise _LostError from None

    def _deal(self) -> None:
        size = self._gram.shape[0]
        workers = cluster.workers_of(self._client)[:size]
        for number, worker in enumerate(workers):
            rows = cluster.pack(self._gram.subset(np.arange(number, size, len(workers))))
            self._futures.append(data := self._client.scatter(rows, workers=[worker], hash=False))
            self._futures.append(self._client.submit(_Shard, data, size, actor=True, workers=[worker], pure=False))
        made = zip(workers, self._futures[1::2], strict=True)
        self._actors = {worker: self._wait(future, worker) for worker, future in made}
        for data in self._futures[::2]:  # a caught timeout's traceback would keep it until the garbage is collected
            data.release()
        del self._futures[::2]

    def multiply(
        self, view: tuple[bool, float], active: Index | None, rows: Index, columns: Index, coef: Matrix
    ) -> Floats:
        """Return a product. `view` says whether float32 will do, and how many bytes each worker may cache."""
        common = cluster.pack((view, columns, self._gram.subset(columns), coef))
        while True:
            try:
                if not self._actors:
                    self._deal()
                shares, answers = self._ask(active, rows, common)
                break
            except (_LostError, OSError, RuntimeError, distributed.CancelledError, distributed.KilledWorker) as error:
                check_cancelled()
                self._release()
                self._losses += 1
                if self._losses >= cluster.MOST_LOSSES:
                    raise cluster.too_many_losses() from error
        totals = np.empty((len(rows), *coef.shape[1:]))
        for share, answer in zip(shares, answers, strict=True):
            totals[share] = cluster.outcome(answer)
        return totals

    def _ask(self, active: Index | None, rows: Index, common: bytes) -> tuple[list[Index], list[bytes]]:
        """Return which of the rows each worker has, and its answer. Active rows are sent only once."""
        count, is_active = len(self._actors), rows is active
        if is_active and active is self._active:
            shares, requests = self._active_shares, [cluster.pack((None, None))] * count
        else:
            places, owners = np.divmod(rows, count)
            shares = [np.flatnonzero(owners == number) for number in range(count)]
            owned = (places[share].astype(np.uint32) for share in shares)
            requests = [cluster.pack((own, None) if is_active else (None, own)) for own in owned]
        if is_active:
            self._active, self._active_shares = active, shares
        calls = [actor.multiply(own, common) for actor, own in zip(self._actors.values(), requests, strict=True)]
        answers = [self._wait(call, worker) for call, worker in zip(calls, self._actors, strict=True)]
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
