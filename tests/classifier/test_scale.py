"""Large collections: solver selection by memory, lazy prediction, and Dask."""

import itertools
import os
import time
import uuid
from contextlib import nullcontext

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import cross_val_score

from skscene import FallbackWarning
from skscene._runtime import feature_matrix
from skscene._runtime.executor import Executor
from skscene.classifier._config import METHODS
from skscene.classifier._solver_selection import select_solver

HANG_TIMEOUT = 300  # seconds; reached only by a deadlock


@pytest.mark.parametrize(
    ("n_images", "row_bytes", "expected_name"),
    [(19_850, 6e4, "kernel"), (40_000, 5e3, "linear"), (200_000, 5e3, "sgd")],
)
def test_svm_solver_is_selected_by_memory(n_images, row_bytes, expected_name, monkeypatch):
    monkeypatch.setattr("skscene.classifier._solver_selection.get_free_disk_bytes", lambda: 10**12)
    expected_warning = pytest.warns(FallbackWarning, match=f"svm='{expected_name}' is used")
    with nullcontext() if expected_name == "kernel" else expected_warning:
        solver = select_solver(METHODS["otc"].solvers, n_images, row_bytes, 6e9)
    assert solver.name == expected_name


def test_sgd_trains_from_multiple_disk_blocks(make_classifier, tiles, unseen_tiles, monkeypatch):
    monkeypatch.setattr(feature_matrix, "_DISK_BLOCK_BYTES", 4000)
    with pytest.warns(FallbackWarning, match="svm='sgd' is used"):
        model = make_classifier(memory_limit="10kB").fit(*tiles)
    assert model.route_ == "sgd"
    assert model.score(*unseen_tiles) > 0.8


def test_memory_limit_is_checked_before_images_are_read(make_classifier):
    with pytest.raises(ValueError, match=r"needs 80 GB.*svm='auto'"):
        make_classifier(svm="kernel").fit(["missing.jpg"] * 100_000, [0, 1] * 50_000)


def test_iter_predict_consumes_input_lazily(model, tiles):
    images, labels = tiles
    image_iterator = itertools.islice(itertools.cycle(images), 10_000)
    assert next(model.iter_predict(image_iterator)).label == labels[0]
    assert len(list(image_iterator)) > 5000


def wait_until(condition):
    deadline = time.monotonic() + HANG_TIMEOUT
    while not condition():
        assert time.monotonic() < deadline, f"condition is still false after {HANG_TIMEOUT} s"
        time.sleep(0.05)


@pytest.fixture(scope="module")
def client():
    import dask
    from distributed import Client, LocalCluster

    config = {
        "distributed.comm.timeouts.connect": HANG_TIMEOUT,
        "distributed.comm.timeouts.tcp": HANG_TIMEOUT,
        "distributed.scheduler.worker-ttl": None,
        # It periodically drops replicas, which workers then fetch again.
        "distributed.scheduler.active-memory-manager.start": False,
    }
    options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
        "memory_limit": 0,  # never pause, spill or restart a worker
    }
    with (
        dask.config.set(config),
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
    ):
        with Client(cluster) as client:
            yield client
        # Closing the cluster would give each worker process only 5 s to exit.
        for nanny in list(cluster.workers.values()):
            cluster.sync(nanny.close, timeout=HANG_TIMEOUT)


def count_executed_tasks(client):
    return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())


def test_cli_trains_identical_model_on_cluster(client, run_cli, image_directory, tmp_path):
    arguments = ["train", image_directory, "--set", "n_words=16", "-o"]
    local_path = tmp_path / "local"
    cluster_path = tmp_path / "cluster"
    assert run_cli(*arguments, local_path).status == 0
    initial_task_count = count_executed_tasks(client)
    assert run_cli(*arguments, cluster_path, "--scheduler", client.scheduler.address).status == 0
    assert count_executed_tasks(client) > initial_task_count
    assert cluster_path.read_bytes() == local_path.read_bytes()


def test_network_on_cluster_matches_local_result(client, make_classifier, tiles):
    images, labels = tiles
    expected = make_classifier("network").fit(images, labels).predict_proba(images)
    with joblib.parallel_config("dask"):
        probabilities = make_classifier("network").fit(images, labels).predict_proba(images)
    assert_allclose(probabilities, expected, atol=1e-6)


def test_task_is_deserialized_at_most_once_per_worker(client):
    class Task:
        copy_id = None

        def __call__(self, index, source):
            self.copy_id = self.copy_id or uuid.uuid4()
            return os.getpid(), self.copy_id

    executor = Executor(n_threads=1, verbose=False)
    with joblib.parallel_config("dask"):
        copies = set(executor.map_or_raise(Task(), list(enumerate("a" * 400)), stage=""))
    # The scheduler decides how many of the workers are used.
    process_ids = {process_id for process_id, _ in copies}
    assert process_ids <= set(client.run(os.getpid).values())
    assert len(copies) == len(process_ids)


def test_cross_validation_inside_workers_matches_local_result(client, make_classifier, tiles):
    expected = cross_val_score(make_classifier(), *tiles, cv=3)
    with joblib.parallel_config("dask"):
        assert_array_equal(cross_val_score(make_classifier(), *tiles, cv=3, n_jobs=2), expected)


def test_generator_can_reuse_buffer_on_cluster(client, model, tiles):
    images, _ = tiles
    buffer = images[0].copy()
    with joblib.parallel_config("dask"):
        probabilities = model.predict_proba(np.add(image, 0, out=buffer) for image in images)
    assert_allclose(probabilities, model.predict_proba(images), atol=1e-9)


def test_prediction_completes_after_worker_is_killed(client, model, tiles):
    images = tiles[0] * 20
    address, process_id = min(client.run(os.getpid).items())

    def iter_images():
        for index, image in enumerate(images):
            if index == len(images) // 2:
                os.kill(process_id, 9)
            yield image

    def is_worker_replaced():
        addresses = client.nthreads()
        return address not in addresses and len(addresses) == 2

    with joblib.parallel_config("dask"):
        probabilities = model.predict_proba(iter_images())
    wait_until(is_worker_replaced)  # so that teardown does not race with the restart
    assert_allclose(probabilities, model.predict_proba(images), atol=1e-9)
