"""Threads, processes, signals and the compile cache."""

import contextvars
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import joblib
import pytest
from numpy.testing import assert_array_equal
from reference import blobs
from threadpoolctl import threadpool_info, threadpool_limits

from mercer import SVC
from mercer._runtime.threads import for_each, free_threads, thread_count, thread_limit


def decisions(k=2, d=4, n_jobs=None):
    X, y = blobs(3000, k, d)
    return SVC(n_jobs=n_jobs).fit(X, y).decision_function(X)


@pytest.mark.parametrize(("k", "d"), [(2, 4), (6, 4), (2, 150), (3, 150)])
def test_the_model_is_the_same_on_any_number_of_threads(k, d):
    assert_array_equal(decisions(k, d, 1), decisions(k, d, 3))


def test_concurrent_fits_agree_and_leave_blas_as_it_was():
    expected, before = decisions(), threadpool_info()
    with ThreadPoolExecutor(4) as pool:
        for result in pool.map(lambda _: decisions(), range(4)):
            assert_array_equal(result, expected)
    assert threadpool_info() == before


def test_a_thread_with_a_copy_of_the_context_has_its_own_limit():
    def limited():
        with thread_limit(2):
            return free_threads()

    with thread_limit(3), ThreadPoolExecutor(1) as pool:
        assert pool.submit(contextvars.copy_context().run, limited).result() == 2


def test_each_task_runs_once_even_if_an_iterator_can_repeat_itself(monkeypatch):
    class Unguarded:
        """Like a range's iterator where there is no GIL."""

        def __init__(self, count):
            self.count, self.place = count, 0

        def __iter__(self):
            return self

        def __next__(self):
            place = self.place
            threading.Event().wait(1e-4)
            self.place = place + 1
            if place >= self.count:
                raise StopIteration
            return place

    done = []
    monkeypatch.setattr("mercer._runtime.threads.range", Unguarded, raising=False)
    with thread_limit(3):
        for_each(done.append, 50)
    assert sorted(done) == list(range(50))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_fits_work_after_a_fork():
    expected = decisions()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(pool.apply_async(decisions).get(120), expected)


def test_limits_of_joblib_and_threadpoolctl_are_honoured():
    with threadpool_limits(1), thread_limit():
        assert free_threads() == 1
    X, y = blobs(300)
    with joblib.parallel_config("loky", inner_max_num_threads=1):
        count, model = joblib.Parallel(2)([joblib.delayed(thread_count)(None), joblib.delayed(SVC().fit)(X, y)])
    assert count == 1
    assert_array_equal(model.dual_coef_, SVC().fit(X, y).dual_coef_)


def test_an_error_in_one_task_stops_the_others_and_is_raised():
    done = []

    def work(task):
        done.append(task)
        threading.Event().wait(0.001)
        return 1 / (task - 3)

    with thread_limit(3), pytest.raises(ZeroDivisionError):
        for_each(work, 10_000)
    assert len(done) < 10_000


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("k", [2, 6])
def test_ctrl_c_ends_the_fit_and_its_threads(k):
    X, y = blobs(60_000, k, d=30, separation=0.1)
    model, before = SVC(C=1000, n_jobs=2), set(threading.enumerate())
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT))
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    timer.join()
    signal.signal(signal.SIGINT, previous)
    assert set(threading.enumerate()) <= before
    assert not hasattr(model, "classes_")


def test_verbose_shows_the_gap_on_standard_error(capsys):
    model = SVC(verbose=True).fit(*blobs(200, 3))
    captured = capsys.readouterr()
    assert not captured.out
    assert "100%" in captured.err
    assert f"gap {model.convergence_.gap:.2e}" in captured.err


def run(code, **environment):
    command = [sys.executable, "-W", "error", "-c", code]
    return subprocess.run(command, env=os.environ | environment, check=True, capture_output=True, text=True).stdout


def test_importing_mercer_loads_nothing_heavy():
    assert run("import sys, mercer; print({'numba', 'numpy', 'sklearn'} & set(sys.modules))") == "set()\n"


FIT = """
import mercer
from numba.core import event
with event.install_recorder("numba:compile") as recorder:
    print(mercer.SVC().fit([[0.0], [1.0]], [0, 1]).predict([[0.9]])[0], bool(recorder.buffer))
"""


def test_a_second_process_compiles_nothing():
    run(FIT)
    assert run(FIT) == "1 False\n"


def test_it_works_where_no_cache_can_be_written(monkeypatch):
    monkeypatch.setenv("MERCER_MACHINE_CODE", "jit")
    # File permissions do not bind root, so take away the places that Numba would try.
    nowhere = "from numba.core import caching; caching.CacheImpl._locator_classes = []\n"
    assert run(nowhere + FIT) == "1 True\n"
