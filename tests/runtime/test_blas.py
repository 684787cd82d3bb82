"""BLAS is held to a fit's threads, and gets the user's setting back, whichever threads the fits run on."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from mercer._runtime import blas
from mercer._runtime.threads import for_each, lend_threads, thread_limit


def real_counts():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


@pytest.fixture
def real():
    with threadpool_limits(4, "blas"):
        if real_counts() != {4}:
            pytest.skip("threadpoolctl cannot set this BLAS")
        yield real_counts


class PerThread(threading.local):
    """A library like MKL."""

    user_api, internal_api, filepath, count = "blas", "mkl", "libmkl_rt.so", 4

    def get_num_threads(self):
        return self.count

    def set_num_threads(self, count):
        self.count = count

    def info(self, debugging_info):
        return {"thread_limit_scope": "current_thread"}


@pytest.fixture
def per_thread(monkeypatch):
    library = PerThread()
    monkeypatch.setattr(blas, "ThreadpoolController", lambda: SimpleNamespace(lib_controllers=[library]))
    monkeypatch.setattr(blas, "_libraries", blas._Libraries())
    return lambda: {library.count}


@pytest.fixture(params=["real", "per_thread"])
def counts(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_overlapping_limits_end_in_either_order(order, counts):
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
        threads, stacks = (one, other), (ExitStack(), ExitStack())
        before = [thread.submit(counts).result() for thread in threads]
        for thread, stack in zip(threads, stacks, strict=True):
            thread.submit(stack.enter_context, thread_limit(2)).result()
        during = []
        for number in order:
            during.append(threads[number].submit(counts).result())
            threads[number].submit(stacks[number].close).result()
        assert during == [{1}, {1}]
        assert [thread.submit(counts).result() for thread in threads] == before


@pytest.mark.parametrize(("n_jobs", "lent"), [(1, 1), (2, 2), (9, 4)])
def test_lending_stays_within_n_jobs_and_the_users_setting(n_jobs, lent, counts):
    with thread_limit(n_jobs):
        with lend_threads():
            with lend_threads():
                assert counts() == {lent}
            assert counts() == {lent}
        assert counts() == {1}
    assert counts() == {4}


def test_the_pools_own_threads_are_limited(counts):
    meeting, seen = threading.Barrier(2), []

    def work(task):
        meeting.wait(30)
        seen.append(counts())

    with thread_limit(2):
        for_each(work, 2)
    assert seen == [{1}, {1}]


def test_a_setting_made_during_a_fit_outlasts_it(real):
    with thread_limit(1):
        threadpool_limits(3, "blas")
    assert real() == {3}


def test_another_thread_can_set_a_limit_after_a_fit():
    def limited():
        with threadpool_limits(3, "blas"):
            return real_counts()

    with thread_limit(1):
        pass
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(limited).result() <= {3}
