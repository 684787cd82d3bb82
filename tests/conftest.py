import pytest


def pytest_collection_modifyitems(items):
    """Start with the longest file, so that the other processes have work meanwhile."""
    items.sort(key=lambda item: item.path.name != "test_machine_code.py")


@pytest.fixture
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def cluster():
    distributed = pytest.importorskip("distributed", reason="Dask is not installed: it comes with the extra 'dask'")
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": ":0", "silence_logs": 50}
    # By default a worker is closed for good if it is down 15 s after its last loss, as when two tests kill it.
    patient = pytest.importorskip("dask").config.set({"distributed.deploy.lost-worker-timeout": "1h"})
    with patient, distributed.LocalCluster(**options) as local, distributed.Client(local) as client:
        yield client


@pytest.fixture
def client(cluster, monkeypatch):
    """Two worker processes, which get even the smallest products."""
    monkeypatch.setattr("mercer._devices.dask.gram._WORTH_SENDING", 0)
    cluster.wait_for_workers(2, timeout=120)
    return cluster
