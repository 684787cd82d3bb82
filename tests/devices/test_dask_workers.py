"""Fits on clusters whose workers are missing, busy, paused or leaving."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest
from device_cases import problem
from numpy.testing import assert_allclose
from reference import rbf

import mercer
from mercer._devices import to_device, worker_pool
from mercer._gram.shared import SubsetGram
from mercer._runtime.threads import for_each, thread_limit
from mercer.kernels import RBF

distributed = pytest.importorskip("distributed", reason="Dask is not installed: it comes with the extra 'dask'")

X, TARGET, LABELS = problem(90)
ROWS = np.arange(90)
PRODUCT = rbf(X, X, 0.5) @ TARGET
#: One fit each of shards, a worker pool and blocks.
FITS = [
    (mercer.SVR(tol=1e-6), TARGET),
    (mercer.SVC(tol=1e-6), LABELS),
    (mercer.LinearSVR(tol=1e-8, loss="squared_epsilon_insensitive"), TARGET),
]


@pytest.fixture
def start(monkeypatch):
    """Start a cluster in this process, and return its client."""
    monkeypatch.setattr("mercer._devices.dask.gram._WORTH_SENDING", 0)
    with ExitStack() as stack:

        def start(n_workers):
            local = distributed.LocalCluster(
                n_workers=n_workers,
                threads_per_worker=1,
                processes=False,
                memory_limit=0,
                dashboard_address="127.0.0.1:0",
                silence_logs=50,
            )
            # The workers share one event loop, whose few threads those that close would fill.
            local.loop.asyncio_loop.set_default_executor(ThreadPoolExecutor(32))
            return stack.enter_context(distributed.Client(stack.enter_context(local)))

        yield start


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def fit_on(device, model, y):
    fitted = type(model)(**model.get_params() | {"device": device}).fit(X, y)
    return fitted.decision_function(X) if hasattr(fitted, "classes_") else fitted.predict(X)


def sharded():
    return to_device(RBF(gamma=0.5)._gram(X, ROWS), "dask")


def multiply(gram):
    assert_allclose(gram.matmul(ROWS, ROWS, TARGET), PRODUCT, atol=1e-10)


def pause(client, address):
    paused = distributed.Status.paused
    client.run(lambda dask_worker: setattr(dask_worker, "status", paused), workers=[address])
    until(lambda: client.cluster.scheduler.workers[address].status == paused)


@pytest.mark.parametrize(("model", "y"), FITS)
def test_an_adaptive_cluster_starts_its_first_worker(model, y, start):
    expected = fit_on("cpu", model, y)
    start(0).cluster.adapt(minimum=0, maximum=1, interval="50ms", wait_count=1000)
    assert_allclose(fit_on("dask", model, y), expected, atol=1e-3)


def test_workers_with_shards_do_not_look_idle(start):
    client = start(2)
    with thread_limit():
        multiply(sharded())
        assert client.cluster.scheduler.workers_to_close() == []
    until(lambda: len(client.cluster.scheduler.workers_to_close()) == 2)


def test_several_fits_can_be_tasks_on_the_only_thread(start):
    client = start(1)
    futures = [client.submit(fit_on, "dask", model, y) for model, y in FITS]
    for future, (model, y) in zip(futures, FITS, strict=True):
        assert_allclose(future.result(120), fit_on("cpu", model, y), atol=1e-3)


def test_a_paused_worker_is_passed_over(start):
    client = start(2)
    pause(client, min(client.nthreads()))
    for model, y in FITS:
        assert_allclose(fit_on("dask", model, y), fit_on("cpu", model, y), atol=1e-3)


def test_work_moves_on_from_a_worker_that_pauses_before_it_begins(start, monkeypatch):
    from mercer._devices.dask import cluster

    client, workers_of = start(2), cluster.workers_of
    stale = [workers_of(client)]
    pause(client, stale[0][0])
    monkeypatch.setattr(cluster, "workers_of", lambda client: stale.pop() if stale else workers_of(client))
    with thread_limit():
        multiply(gram := sharded())
    assert gram.shards.losses.count == 0


def test_a_task_is_taken_back_from_a_worker_that_pauses_with_it_in_line(start):
    client = start(2)
    first, gate = min(client.nthreads()), distributed.Event()
    blocker = client.submit(lambda gate: gate.wait(60), gate, workers=[first])
    until(lambda: client.call_stack([blocker]) if blocker.key in client.cluster.scheduler.tasks else False)
    results = {}
    with thread_limit():
        for number, result in worker_pool(10).map(pow, [1, 2]):
            results[number] = result
            pause(client, first)
    assert not blocker.done()
    gate.set()
    assert results == {0: 10, 1: 100}


def test_the_error_says_when_all_workers_are_paused(start, monkeypatch):
    client = start(1)
    monkeypatch.setattr("mercer._devices.dask.cluster._PATIENCE", 0)
    pause(client, min(client.nthreads()))
    with thread_limit(), pytest.raises(ConnectionError, match="paused"):
        multiply(sharded())


def leave(client, way):
    address = min(client.nthreads())
    worker = next(each for each in client.cluster.workers.values() if each.address == address)
    if way == "retire":
        assert address in client.retire_workers([address])
    else:
        client.sync(getattr(worker, way))
    until(lambda: worker.status == distributed.Status.closed and address not in client.nthreads())


def test_workers_that_leave_in_good_order_are_no_loss_to_shards(start):
    client = start(4)
    with thread_limit():
        multiply(gram := sharded())
        for way in ("retire", "close_gracefully", "close"):
            leave(client, way)
            multiply(gram)
    assert gram.shards.losses.count == 0


def test_workers_that_leave_in_good_order_are_no_loss_to_a_pool(start, monkeypatch):
    monkeypatch.setattr("mercer._devices.dask.cluster.MOST_LOSSES", 1)
    client, ways, results = start(4), ["retire", "close_gracefully", "close"], {}
    with thread_limit():
        for number, result in worker_pool(2).map(pow, list(range(9))):
            results[number] = result
            if ways:
                leave(client, ways.pop())
    assert results == {number: 2**number for number in range(9)}


def test_threads_take_turns_with_shards(start, monkeypatch):
    from mercer._devices.dask.gram import Shards

    start(2)
    ask, inside, overlaps = Shards._ask, threading.Lock(), []

    def watched(self, *arguments):
        overlaps.append(inside.locked())
        with inside:
            return ask(self, *arguments)

    monkeypatch.setattr(Shards, "_ask", watched)
    with thread_limit(3):
        view = SubsetGram(gram := sharded(), ROWS)
        for_each(lambda task: multiply(view), 9)
    assert overlaps == [False] * 9
    assert (view.cost.thread_safe, view.cost.latency) == (False, gram.cost.latency)
