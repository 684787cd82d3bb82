"""Work on a Dask cluster that outlasts the loss of workers, and frees their memory when the fit ends."""

import pickle
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, TypeVar

import cloudpickle
import distributed

from mercer._runtime.threads import check_cancelled, on_exit, thread_limit
from mercer._runtime.warn import collecting, warn

#: How many times work is sent again before the losses are blamed on the work itself.
MOST_LOSSES = 5
_PATIENCE = 60

Task = TypeVar("Task")
Result = TypeVar("Result")


def current_client() -> distributed.Client:
    """Return the client that `device="dask"` means."""
    try:
        return distributed.get_client()
    except ValueError:
        raise ValueError(
            "device='dask' needs a client. Make one first: dask.distributed.Client() for this machine, or "
            "Client(address) for a cluster."
        ) from None


def workers_of(client: distributed.Client) -> list[str]:
    """Return the workers' addresses, waiting a while if there are none."""
    deadline = time.monotonic() + _PATIENCE
    while not (workers := sorted(client.nthreads())):
        if time.monotonic() > deadline:
            raise ConnectionError(f"The Dask cluster has had no worker for {_PATIENCE} seconds.")
        time.sleep(0.1)
    return workers


def bypass_scheduler(client: distributed.Client) -> None:
    """Talk straight to a local cluster's workers until the fit ends. Others may be out of the client's reach."""
    if client.direct_to_workers is None and isinstance(client.cluster, distributed.LocalCluster):
        client.direct_to_workers = True
        on_exit(lambda: setattr(client, "direct_to_workers", None))


def too_many_losses() -> ConnectionError:
    """Return the error for work that keeps killing its workers."""
    return ConnectionError(
        f"Dask workers were lost {MOST_LOSSES} times. They may be short of memory: lower cache_size, or see their logs."
    )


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
        waiting, losses = list(range(len(tasks))), 0
        while waiting or self._running:
            check_cancelled()
            if self._data is None or self._data.status != "finished":
                workers_of(self._client)
                self._data = self._client.scatter(pack(self._shared), broadcast=True, hash=False)
            busy = {worker for _, worker in self._running.values()}
            for worker in [worker for worker in workers_of(self._client) if worker not in busy][: len(waiting)]:
                where = {"workers": [worker], "allow_other_workers": True, "pure": False}
                future = self._client.submit(_run, function, self._data, pack(tasks[waiting[0]]), **where)
                self._running[future] = waiting.pop(0), worker
            with suppress(TimeoutError, distributed.CancelledError):
                distributed.wait(list(self._running), timeout=1, return_when="FIRST_COMPLETED")
            ended, has_lost = [future for future in self._running if future.done()], False
            for future in ended:
                number = self._running.pop(future)[0]
                try:
                    packed = future.result()
                except (distributed.CancelledError, distributed.KilledWorker, OSError):
                    waiting.insert(0, number)
                    has_lost = True
                    continue
                future.release()
                yield number, outcome(packed)
            if (losses := losses + has_lost) >= MOST_LOSSES:
                raise too_many_losses()
