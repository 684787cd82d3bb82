"""Work on a Dask cluster that outlasts the loss of workers, and frees their memory when the fit ends."""

import pickle
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from typing import Any, TypeVar

import cloudpickle
import distributed

from mercer._runtime.threads import check_cancelled, on_exit, thread_limit
from mercer._runtime.warn import collecting, warn

#: How many times work is sent again before the losses are blamed on the work itself.
MOST_LOSSES = 5
#: What a call raises if a worker goes. The scheduler raises KeyError for an address that it no longer knows.
LOSSES = (OSError, KeyError, distributed.CancelledError, distributed.KilledWorker)
#: Seconds to wait for a first worker, which is enough to start a process and not so long as to seem a hang.
_PATIENCE = 60

Task = TypeVar("Task")
Result = TypeVar("Result")


def current_client() -> distributed.Client:
    """Return the client that `device="dask"` means. A fit that is a task gives up its worker's thread until it ends."""
    # Outside a task this raises ValueError, and Dask 2025.1 raises KeyError if the thread is given up already.
    with suppress(ValueError, KeyError), ExitStack() as stack:
        client = stack.enter_context(distributed.worker_client())
        on_exit(stack.pop_all().close)
        return client
    try:
        return distributed.get_client()
    except ValueError:
        raise ValueError(
            "device='dask' needs a client. Make one first: dask.distributed.Client() for this machine, or "
            "Client(address) for a cluster."
        ) from None


def running_workers(client: distributed.Client) -> list[str]:
    """Return the addresses of the workers that take tasks and data, which those that are paused or retiring do not."""
    return sorted(client.sync(client.scheduler.ncores_running))


def workers_of(client: distributed.Client) -> list[str]:
    """Return the running workers' addresses, asking for one and waiting a while if there are none."""
    if workers := running_workers(client):
        return workers
    demand = client.submit(int, pure=False)  # an adaptive cluster grows only for a task that waits
    deadline = time.monotonic() + _PATIENCE
    try:
        while not (workers := running_workers(client)):
            check_cancelled()
            if time.monotonic() > deadline:
                paused = " Those that it has are paused or retiring, perhaps for lack of memory."
                raise ConnectionError(
                    f"The Dask cluster has had no running worker for {_PATIENCE} seconds."
                    + (paused if client.nthreads() else "")
                )
            time.sleep(0.1)
    finally:
        demand.release()
    return workers


def reaches_workers(client: distributed.Client) -> bool:
    """Return whether to talk straight to the workers. Unless they are local, they may be out of the client's reach."""
    direct = client.direct_to_workers
    return isinstance(client.cluster, distributed.LocalCluster) if direct is None else bool(direct)


class Losses:
    """Counts the times that work was lost, other than through a worker that left in good order."""

    def __init__(self, client: distributed.Client) -> None:
        self._client, self.count = client, 0

    def record(self, workers: Iterable[str], error: BaseException) -> None:
        """Take note that work on some of these workers was lost. Raise if it seems to be what kills them."""
        self.count += not any(map(self._has_stood_down, workers))
        if self.count >= MOST_LOSSES:
            raise ConnectionError(
                f"Dask workers were lost {MOST_LOSSES} times. They may be short of memory: lower cache_size, or see "
                "their logs."
            ) from error

    def _has_stood_down(self, worker: str) -> bool:
        events = [event for _, event in self._client.get_events(worker) if isinstance(event, dict)]
        statuses = [event["status"] for event in events if event.get("action") == "worker-status-change"]
        return bool(statuses) and statuses[-1] in ("closing", "closing_gracefully")


def pack(value: object) -> bytes:
    """Pickle. Dask's own way would hand compiled code arrays that are read-only or unaligned."""
    return bytes(cloudpickle.dumps(value, protocol=4))


def on_worker(n_threads: int, function: Callable[..., object], *arguments: object) -> bytes:
    """Run a function, and return its result, error and warnings as data. Any other failure is then the cluster's."""
    with thread_limit(n_threads), collecting() as heard:
        try:
            return pack((function(*arguments), None, heard))
        except Exception as error:
            return pack((None, error, heard))


def outcome(packed: bytes) -> Any:
    """Return or raise here what `on_worker` did there."""
    result, error, heard = pickle.loads(packed)
    for message, category in heard:
        warn(message, category)
    if error is not None:
        raise error
    return result


def _run(function: Callable[..., object], shared: bytes, task: bytes) -> bytes:
    return on_worker(
        distributed.get_worker().state.nthreads, lambda: function(pickle.loads(shared), pickle.loads(task))
    )


class WorkerPool:
    """Runs tasks that share some data, which goes to each worker once."""

    def __init__(self, shared: object) -> None:
        self._client, self._shared = current_client(), shared
        self._data: distributed.Future | None = None
        self._running: dict[distributed.Future, tuple[int, str]] = {}
        on_exit(self._release)

    @property
    def size(self) -> int:
        """The number of workers."""
        return len(workers_of(self._client))

    def _release(self) -> None:
        futures, self._running, self._data = [*self._running, *filter(None, [self._data])], {}, None
        with suppress(Exception):  # a cluster that has gone holds nothing
            self._client.cancel(futures)

    def map(self, function: Callable[[Any, Task], Result], tasks: list[Task]) -> Iterator[tuple[int, Result]]:
        """Yield each task's number and `function(shared, task)` as it ends. A worker gives one task all its threads."""
        waiting, losses = list(range(len(tasks))), Losses(self._client)
        used: set[str] = set()
        while waiting or self._running:
            check_cancelled()
            used.update(workers := workers_of(self._client))
            busy = {worker for _, worker in self._running.values()}
            idle = [worker for worker in workers if worker not in busy]
            if idle and not waiting:
                waiting += self._take_back(busy.difference(workers))
            loss = self._share() if waiting else None
            for worker in [] if loss else idle[: len(waiting)]:
                where = {"workers": [worker], "allow_other_workers": True, "pure": False}
                future = self._client.submit(_run, function, self._data, pack(tasks[waiting[0]]), **where)
                self._running[future] = waiting.pop(0), worker
            if self._running:
                with suppress(TimeoutError, distributed.CancelledError):
                    distributed.wait(list(self._running), timeout=1, return_when="FIRST_COMPLETED")
            for future in [future for future in self._running if future.done()]:
                number = self._running.pop(future)[0]
                try:
                    packed = future.result()
                except LOSSES as error:
                    waiting.insert(0, number)
                    loss = error
                    continue
                future.release()
                yield number, outcome(packed)
            if loss:
                losses.record(used, loss)
                used.clear()

    def _share(self) -> BaseException | None:
        """Send the shared data, unless the cluster has it. Return the error if a worker goes meanwhile."""
        if self._data is None or self._data.status != "finished":
            data = pack(self._shared)
            try:
                self._data = self._client.scatter(data, broadcast=True, hash=False)
            except LOSSES as error:
                return error
        return None

    def _take_back(self, stopped: set[str]) -> list[int]:
        """Cancel the tasks that wait on workers that have stopped taking any, and return their numbers."""
        numbers = []
        for future, (number, worker) in list(self._running.items()):
            if worker in stopped and worker in self._client.nthreads():
                with suppress(*LOSSES):
                    if not any(self._client.call_stack([future]).values()) and not future.done():
                        self._client.cancel(future)
                        del self._running[future]
                        numbers.append(number)
        return numbers
