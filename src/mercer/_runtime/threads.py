"""A thread pool for the length of one fit or prediction.

No thread outlives its call, so a fork inherits none, and concurrent calls share nothing but the
limit on BLAS, whose own threads would compete with ours.
"""

import functools
import math
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from typing import Protocol

from mercer._runtime import blas
from mercer._runtime.lazy import cached_property

#: Less work than this does not repay waking a thread.
LEAST_SHARED_NS = 200e3
#: Tasks are this long at most, so that Ctrl-C is prompt and the threads finish together.
LONGEST_TASK_NS = 20e6
Lock = threading.Lock


@functools.cache
def _cores() -> int:
    import joblib  # which is slow to import, and not needed by a job too small to share

    return int(joblib.cpu_count())


def thread_count(n_jobs: int | None) -> int:
    """Resolve `n_jobs`. joblib limits its workers through the same libraries as threadpoolctl."""
    if n_jobs is None:
        return blas.users_limit(_cores())
    return n_jobs if n_jobs > 0 else max(_cores() + 1 + n_jobs, 1)


class StandingBy(Protocol):
    """Threads of a pool that wait for work in compiled code."""

    def dismiss(self) -> None: ...


class ThreadPool:
    """The threads of one `thread_limit` block, the caller's among them, and the state that its tasks share."""

    def __init__(self, n_jobs: int | None) -> None:
        self._n_jobs = n_jobs
        self.is_busy = False
        self.failed = False
        self.is_lending = False
        self.crew: StandingBy | None = None
        self.exits: list[Callable[[], object]] = []
        self.collected_warnings: list[tuple[str, type[Warning]]] | None = None

    @cached_property
    def size(self) -> int:
        return thread_count(self._n_jobs)

    @cached_property
    def executor(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(self.size - 1, thread_name_prefix="mercer", initializer=blas.hold_own_thread)

    def recall(self) -> None:
        """Get back any threads that stand by."""
        if self.crew:
            self.crew.dismiss()

    def run(self, work: Callable[[int], object], count: int, n_threads: int) -> None:
        """Call `work(0)` ... `work(count - 1)` on this many threads. The first error cancels the rest."""
        tasks, turn = iter(range(count)), Lock()
        errors: list[BaseException] = []

        def take() -> int | None:
            with turn:  # without the GIL, a shared iterator may give an item twice
                return next(tasks, None)

        def drain() -> None:
            _current.pool = self
            try:
                while (task := take()) is not None:
                    check_cancelled()
                    work(task)
            except BaseException as error:
                errors.append(error)
                self.failed = True

        self.recall()
        self.is_busy = True
        try:
            futures = [self.executor.submit(drain) for _ in range(n_threads - 1)]
            drain()
            wait([future for future in futures if not future.cancel()])
        except BaseException:
            self.failed = True
            raise
        self.is_busy = self.failed = False
        if errors:
            raise next((error for error in errors if isinstance(error, KeyboardInterrupt)), errors[0])


class _Current(threading.local):
    """A thread's pool. A context variable would leak, since Dask can start a task in a copy of another's context."""

    pool: ThreadPool | None = None


_current = _Current()


@contextmanager
def thread_limit(n_jobs: int | None = None) -> Iterator[None]:
    """Let `for_each` use threads inside this block. Inside another such block, the outer limit applies."""
    if _current.pool is not None:
        yield
        return
    pool = ThreadPool(n_jobs)
    try:
        _current.pool = pool
        blas.hold(pool, 1)
        try:
            yield
        finally:
            if pool.exits:
                with ExitStack() as stack:
                    for release in pool.exits:
                        stack.callback(release)
                    pool.exits.clear()
    finally:
        _current.pool = None
        pool.recall()
        pool.crew = None
        blas.release(pool)
        if "executor" in vars(pool):
            pool.executor.shutdown()


def current_pool() -> ThreadPool | None:
    """Return the thread pool of the enclosing `thread_limit`, if there is one."""
    return _current.pool


def on_exit(release: Callable[[], object]) -> None:
    """Free a device's or a worker's memory when the fit ends, even though a traceback may still refer to it."""
    if (pool := _current.pool) is not None:
        pool.exits.append(release)


@contextmanager
def lend_threads() -> Iterator[None]:
    """Let BLAS have as many threads as the pool, while that is idle and a user's function or a factorisation runs."""
    pool = _current.pool
    if pool is None or pool.is_lending or free_threads() == 1:
        yield
        return
    try:
        pool.is_lending = True
        pool.recall()
        blas.hold(pool, pool.size)
        yield
    finally:
        pool.is_lending = False
        blas.hold(pool, 1)


def free_threads() -> int:
    """Return the number of threads that `for_each` could use here."""
    pool = _current.pool
    return 1 if pool is None or pool.is_busy else pool.size


def check_cancelled() -> None:
    """Leave a long task once another has failed or the user has pressed Ctrl-C."""
    if (pool := _current.pool) is not None and pool.failed:
        raise CancelledError


def for_each(
    work: Callable[[int], object], count: int, nanoseconds: float = math.inf, most_threads: int = sys.maxsize
) -> None:
    """Call `work(0)` ... `work(count - 1)`, on the thread pool if it is idle and the total time repays it."""
    pool = _current.pool
    if pool is not None and count > 1 and nanoseconds > LEAST_SHARED_NS and min(free_threads(), most_threads) > 1:
        pool.run(work, count, min(pool.size, count, most_threads))
        return
    for task in range(count):
        check_cancelled()
        work(task)


def for_slices(work: Callable[[slice], object], length: int, nanoseconds: float, multiple: int = 64) -> None:
    """Cut `range(length)`, which takes about this long in all, into slices and work on each."""
    if nanoseconds <= LEAST_SHARED_NS:
        work(slice(0, length))
        return
    threads = free_threads()
    count = threads * (int(nanoseconds / threads / LONGEST_TASK_NS) + (4 if nanoseconds > 4e6 else 1))
    step = max(-(-length // (count * multiple)), 1) * multiple
    for_each(lambda task: work(slice(task * step, min((task + 1) * step, length))), -(-length // step))
