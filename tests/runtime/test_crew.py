import threading

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from mercer._points import copying
from mercer._runtime import crew
from mercer._runtime.crew import Crew, run_shared
from mercer._runtime.threads import current_pool, for_each, lend_threads, thread_limit


def narrowed(values, nanoseconds):
    out = np.full(len(values) + 1, -1, np.float32)
    run_shared(copying.narrow, len(values), nanoseconds, values, out)
    assert out[-1] == -1
    return out[:-1]


@pytest.mark.parametrize("n_jobs", [1, 2, 7])
def test_each_job_is_done_whole_before_the_next(n_jobs):
    rng = np.random.default_rng(0)
    with thread_limit(n_jobs):
        for _ in range(600):
            values = rng.normal(size=rng.choice([0, 1, 2, 63, 1000, 20_000]))
            assert_array_equal(narrowed(values, 10 ** rng.uniform(3, 9)), values.astype(np.float32))


def test_threads_that_stand_by_come_back_for_other_work_and_end_with_the_pool():
    before, values, meeting = threading.active_count(), np.arange(5000.0), threading.Barrier(3)
    with thread_limit(3):
        for _ in range(5):
            narrowed(values, 1e7)
            for_each(lambda _: meeting.wait(60), 3)
        narrowed(values, 1e7)
        assert threading.active_count() == before + 2
    assert threading.active_count() == before


def test_a_thread_without_work_goes_to_sleep():
    board = np.zeros(crew._BOARD_SIZE, np.intp)
    board[crew._IS_OPEN] = True
    (thread := threading.Thread(target=crew._stand_by, args=(board, 1), daemon=True)).start()
    thread.join(300)
    assert not thread.is_alive()


def test_a_job_is_shared_only_if_it_is_long_and_the_threads_are_idle():
    sizes = []
    assert Crew.for_job(1e9).size == 1
    with thread_limit(3):
        assert Crew.for_job(1e3).size == 1
        assert "executor" not in vars(current_pool())
        assert Crew.for_job(1e9).size == 3
        for_each(lambda _: sizes.append(Crew.for_job(1e9).size), 2)
        with lend_threads():
            sizes.append(Crew.for_job(1e9).size)
    assert sizes == [1, 1, 1]
