"""A thread pool for the length of one fit or prediction.

No thread outlives its call, so a fork inherits none, and concurrent calls share nothing but the
limit on BLAS, whose own threads would compete with ours.
"""

import functools
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar

import joblib
import scipy.linalg  # noqa: F401  SciPy's own BLAS must be loaded before the libraries are listed.
from threadpoolctl import LibController, ThreadpoolController

#: Less work than this does not repay waking a thread.
_LEAST_SHARED_NS = 200e3
#: Tasks are this long at most, so that Ctrl-C is prompt and the threads finish together.
_LONGEST_TASK_NS = 20e6
Lock = threading.Lock


@functools.cache
def _libraries() -> list[LibController]:
    return list(ThreadpoolController().lib_controllers)


@functools.cache
def _cores() -> int:
    return int(joblib.cpu_count())


class _BlasLimit:
    """Holds BLAS to one thread while any thread pool is open, and repool the user's setting."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.holders = 0
        self.saved: dict[LibController, int] = {}

    def acquire(self) -> None:
        with self.lock:
            if not self.holders:
                self.saved = {lib: lib.num_threads for lib in _libraries() if lib.user_api == "blas"}
                for library in self.saved:
                    library.set_num_threads(1)
            self.holders += 1

    def release(self) -> None:
        with self.lock:
            self.holders = max(self.holders - 1, 0)
            if not self.holders:
                self._restore()

    def after_fork(self) -> None:
        """Forget the holders, whose threads the child does not have."""
        self.lock, self.holders = threading.Lock(), 0
        self._restore()

    def _restore(self) -> None:
        for library, count in self.saved.items():
            library.set_num_threads(count)
        self.saved = {}

    def users_limit(self) -> int:
        with self.lock:
            return min((self.saved.get(lib) or lib.num_threads or 1 for lib in _libraries()), default=_cores())


_blas = _BlasLimit()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_blas.after_fork)


def thread_count(n_jobs: int | None) -> int:
    """Resolve `n_jobs`. joblib limits its workers through the same libraries as threadpoolctl."""
    if n_jobs is None:
        return min(_cores(), _blas.users_limit())
    return n_jobs if n_jobs > 0 else max(_cores() + 1 + n_jobs, 1)


class ThreadPool:
    """The threads of one `thread_limit` block, the caller's among them, and the state that its tasks share."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.is_busy = False
        self.failed = False
        self.exits = ExitStack()
        self.collected_warnings: list[tuple[str, type[Warning]]] | None = None

    @functools.cached_property
    def executor(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(self.size - 1, thread_name_prefix="mercer")

    def run(self, work: Callable[[int], object], count: int) -> None:
        """Call `work(0)` ... `work(count - 1)` on all the threads. The first error cancels the rest."""
        tasks = iter(range(count))
        errors: list[BaseException] = []

        def drain() -> None:
            _current.set(self)
            try:
                for task in tasks:
                    check_cancelled()
                    work(task)
            except BaseException as error:
                errors.append(error)
                self.failed = True

        self.is_busy = True
        try:
            futures = [self.executor.submit(drain) for _ in range(min(self.size, count) - 1)]
            drain()
            wait([future for future in futures if not future.cancel()])
        except BaseException:
            self.failed = True
            raise
        self.is_busy = self.failed = False
        if errors:
            raise next((error for error in errors if isinstance(error, KeyboardInterrupt)), errors[0])


_current: ContextVar[ThreadPool | None] = ContextVar("thread_pool", default=None)


@contextmanager
def thread_limit(n_jobs: int | None = None) -> Iterator[None]:
    """Let `for_each` use threads inside this block. Inside another such block, the outer limit applies."""
    if _current.get() is not None:
        yield
        return
    pool = ThreadPool(thread_count(n_jobs))
    _blas.acquire()
    token = _current.set(pool)
    try:
        with pool.exits:
            yield
    finally:
        _current.reset(token)
        _blas.release()
        if "executor" in vars(pool):
            pool.executor.shutdown()


def current_pool() -> ThreadPool | None:
    """Return the thread pool of the enclosing `thread_limit`, if there is one."""
    return _current.get()


def on_exit(release: Callable[[], object]) -> None:
    """Free a device's or a worker's memory when the fit ends, even though a traceback may still refer to it."""
    if (pool := _current.get()) is not None:
        pool.exits.callback(release)


@contextmanager
def lend_threads() -> Iterator[None]:
    """Give BLAS its threads back while a user's function runs and the thread pool is idle."""
    if free_threads() == 1:
        yield
        return
    _blas.release()
    try:
        yield
    finally:
        _blas.acquire()


def free_threads() -> int:
    """Return the number of threads that `for_each` could use here."""
    pool = _current.get()
    return 1 if pool is None or pool.is_busy else pool.size


def check_cancelled() -> None:
    """Leave a long task once another has failed or the user has pressed Ctrl-C."""
    if (pool := _current.get()) is not None and pool.failed:
        raise CancelledError


def for_each(work: Callable[[int], object], count: int, nanoseconds: float = float("inf")) -> None:
    """Call `work(0)` ... `work(count - 1)`, on the thread pool if it is idle and the total time repays it."""
    pool = _current.get()
    if pool is not None and count > 1 and nanoseconds > _LEAST_SHARED_NS and free_threads() > 1:
        pool.run(work, count)
        return
    for task in range(count):
        check_cancelled()
        work(task)


def for_slices(work: Callable[[slice], object], length: int, nanoseconds: float, multiple: int = 64) -> None:
    """Cut `range(length)`, which takes about this long in all, into slices and work on each."""
    if nanoseconds <= _LEAST_SHARED_NS:
        work(slice(0, length))
        return
    threads = free_threads()
    count = threads * (int(nanoseconds / threads / _LONGEST_TASK_NS) + (4 if nanoseconds > 4e6 else 1))
    step = max(-(-length // (count * multiple)), 1) * multiple
    for_each(lambda task: work(slice(task * step, min((task + 1) * step, length))), -(-length // step))
