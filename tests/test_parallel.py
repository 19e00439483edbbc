"""Several devices, and Dask's workers, give the results of a local run."""

import os
import signal
import threading
import time

import numpy as np
import pytest
from click.testing import CliRunner
from scipy import sparse
from support import make_data

import gpubound as gb
from gpubound.reductions.executors import base as executors

X, LABELS = make_data("clustered", 300, 5)
CALLS = {
    "bound": lambda **options: gb.upper_bound_samples(X, 9, **options),
    "count": lambda **options: gb.upper_bound(X, n_clusters=4, **options),
    "sizes": lambda **options: gb.upper_bound(X, cluster_sizes=[20, 280], **options),
    "silhouette": lambda **options: gb.silhouette_samples(X, LABELS, **options),
    "tuned": lambda **options: gb.silhouette_samples(X, LABELS, tuned=True, **options),
    "torch": lambda **options: gb.upper_bound(X, backend="torch", **options),
    "matrix": lambda **options: gb.silhouette_samples(gb.pairwise_distances(X), LABELS, **options),
    "sparse": lambda **options: gb.upper_bound(sparse.csr_array(X), metric="dice", **options),
    "function": lambda **options: gb.upper_bound(
        X[:40], metric=lambda x, y: abs(x - y)[0], **options
    ),
    "distances": lambda **options: gb.pairwise_distances(X, X[:7], **options),
    "evaluate": lambda **options: gb.evaluate(X, LABELS - 1, **options).to_frame().bound,
    "sweep": lambda **options: (
        gb.sweep(X, [LABELS, LABELS % 2], **options).to_frame().astype(float)
    ),
    "estimate": lambda **options: (
        gb.estimate(X, LABELS, sample_size=50, random_state=0, **options).asw.low
    ),
}


def start_cluster():
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    return pytest.importorskip("distributed").LocalCluster(
        n_workers=2, scheduler_kwargs={"dashboard_address": "127.0.0.1:0"}, **options
    )


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    with start_cluster() as cluster, distributed.Client(cluster, set_as_default=False) as client:
        yield client


def count_leaked_resources(dask_worker):
    threads = [thread for thread in threading.enumerate() if thread.name.startswith("gpubound")]
    plugins = [name for name in dask_worker.plugins if "gpubound" in name]
    return len(threads) + len(plugins) + len(dask_worker.state.tasks)


def wait_until_idle(client):
    deadline = time.monotonic() + 30
    while any(client.run(count_leaked_resources).values()):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def raise_interrupt(done, total):
    raise KeyboardInterrupt


@pytest.mark.parametrize("call", CALLS)
def test_several_devices(call):
    np.testing.assert_allclose(CALLS[call](device=["cpu"] * 3), CALLS[call](), rtol=0, atol=1e-12)


def test_several_gpus(gpu_config):
    actual = gpu_config.call(gb.silhouette_samples, X, LABELS, device=["cuda:0", "cuda:0"])
    np.testing.assert_allclose(actual, gb.silhouette_samples(X, LABELS), rtol=0, atol=1e-10)


def test_a_slow_device_takes_fewer_ranges(monkeypatch):
    def run_range(context, job, rows):
        contexts.append(context)
        if context is contexts[0]:
            assert rest_is_done.wait(60)
        elif rows.stop == len(X):
            rest_is_done.set()
        return original(context, job, rows)

    contexts, original, rest_is_done = [], executors.WorkerContext.run_range, threading.Event()
    monkeypatch.setattr(executors.WorkerContext, "run_range", run_range)
    assert gb.upper_bound(X, device=["cpu", "cpu"]) == pytest.approx(gb.upper_bound(X))
    assert contexts.count(contexts[0]) <= 2 < len(contexts) / 8


def test_an_interrupt_stops_the_devices():
    with pytest.raises(KeyboardInterrupt):
        gb.upper_bound(
            make_data("gaussian", 50_000, 2)[0], device=["cpu"] * 2, progress=raise_interrupt
        )
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("gpubound")]


@pytest.mark.parametrize("call", CALLS)
def test_dask(client, call):
    np.testing.assert_allclose(CALLS[call](client=client), CALLS[call](), rtol=0, atol=1e-12)
    wait_until_idle(client)


def test_the_commands_take_a_scheduler(client, tmp_path):
    from gpubound.cli import main  # here, so that the GPU tests need no file reader

    np.save(tmp_path / "x.npy", X)
    arguments = ["bound", str(tmp_path / "x.npy"), "--scheduler", client.scheduler.address]
    output = CliRunner().invoke(main, arguments).output
    assert f"{gb.upper_bound(X):.6f}" in output
    assert "Dask workers" in output


def test_an_interrupt_or_an_error_frees_the_workers(client):
    with pytest.raises(KeyboardInterrupt):
        gb.upper_bound(
            make_data("gaussian", 100_000, 2)[0], client=client, progress=raise_interrupt
        )
    wait_until_idle(client)
    with pytest.raises(gb.BackendError, match="cuda:99"):
        gb.upper_bound(X, client=client, device="cuda:99")
    wait_until_idle(client)


def test_a_lost_workers_ranges_are_recomputed(client):
    def kill_one_worker(done, total):
        if len(workers) == 2:
            assert done < total
            os.kill(workers.pop(), signal.SIGKILL)

    points, workers = make_data("gaussian", 40_000, 4)[0], list(client.run(os.getpid).values())
    actual = gb.upper_bound_samples(points, client=client, progress=kill_one_worker)
    assert len(workers) == 1
    np.testing.assert_array_equal(actual, gb.upper_bound_samples(points))


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"device": []}, ValueError),
        ({"device": ["cpu", "cuda:99"]}, gb.BackendError),
        ({"client": "tcp://x"}, TypeError),
    ],
)
def test_invalid_workers_raise(options, error):
    with pytest.raises(error, match=r"devices|cuda:99|distributed\.Client"):
        gb.upper_bound(X, **options)
