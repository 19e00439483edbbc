"""The targets for millions of points, and for Dask."""

import functools
import signal
import subprocess
import sys
import time

import pytest
from distributed import Client, LocalCluster
from timing import (
    CPU_OPTIONS,
    THREADS,
    make_clusters,
    measure_min_seconds,
    measure_process,
    measure_warm_seconds,
)

import gpubound as gb


def measure_nanoseconds_per_pair(n):
    X = make_clusters(n, count=1)[0]
    return (
        1e9
        * measure_min_seconds(2 if n > 10**5 else 7, lambda: gb.upper_bound(X, **CPU_OPTIONS))
        / n**2
    )


@pytest.mark.parametrize("n", [1000, 4000, 64_000, 256_000])
def test_time_per_pair(check_target, n):
    base, current = measure_nanoseconds_per_pair(16_000), measure_nanoseconds_per_pair(n)
    detail = f"{current:.2f} ns against {base:.2f} ns"
    check_target(current / base, "x", maximum=1.5 if n > 16_000 else float("inf"), detail=detail)


def test_a_million_points(check_target):
    base = measure_nanoseconds_per_pair(16_000)
    peak, seconds = measure_process(10**6, "gb.upper_bound(X, **CPU_OPTIONS)")
    check_target(seconds / 60, "min", maximum=20)
    check_target(peak / 1e6, " MB", maximum=2000)
    check_target(seconds / 1000 / base, "x", maximum=1.5, detail=f"against {base:.2f} ns a pair")


def test_an_estimate_of_ten_million_points(benchmark, check_target):
    def run_estimate():
        estimates.append(gb.estimate(X, labels, sample_size=1000, random_state=0, **CPU_OPTIONS))

    (X, labels), estimates = make_clusters(10**7), []
    check_target(measure_warm_seconds(benchmark, run_estimate, rounds=1), " s", maximum=60)
    intervals = (estimates[0].asw, estimates[0].upper_bound, estimates[0].constrained_bound)
    check_target(
        1000 * max(interval.value - interval.low for interval in intervals),
        "e-3",
        maximum=5,
        required=True,
    )


def test_dask_against_threads(benchmark, check_target):
    job = functools.partial(gb.upper_bound, make_clusters(100_000)[0], **CPU_OPTIONS)
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    local_seconds = measure_min_seconds(2, job)
    with LocalCluster(n_workers=THREADS, **options) as cluster, Client(cluster) as client:
        distributed_seconds = measure_warm_seconds(benchmark, lambda: job(client=client), rounds=3)
    check_target(
        100 * (distributed_seconds / local_seconds - 1),
        "%",
        minimum=-100,
        maximum=20,
        detail=f"{distributed_seconds:.1f} s against {local_seconds:.1f} s",
    )


@pytest.mark.parametrize(
    ("shape", "call"),
    [
        ((10**6, 32), "gb.upper_bound(X)"),
        ((300_000, 768), "gb.silhouette_score(X, np.arange(len(X)) % 9)"),
        ((10**6, 32), "gb.upper_bound(X, device=['cpu', 'cpu'])"),
        ((4 * 10**6, 32), "gb.estimate(X, sample_size=2000)"),
    ],
    ids=["bound", "silhouette", "devices", "estimate"],
)
def test_time_to_stop(check_target, shape, call):
    script = f"""
import numpy as np, gpubound as gb
X = np.random.default_rng(0).standard_normal({shape}, dtype=np.float32)
try:
    print(flush=True)
    {call}
except KeyboardInterrupt:
    print("stopped", flush=True)
"""
    # A background process inherits an ignored SIGINT.
    restore_sigint = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    command = [sys.executable, "-c", script]
    with subprocess.Popen(command, stdout=subprocess.PIPE, preexec_fn=restore_sigint) as process:
        process.stdout.readline()
        time.sleep(9)
        process.send_signal(signal.SIGINT)
        start = time.perf_counter()
        assert process.stdout.readline() == b"stopped\n"
        check_target(1000 * (time.perf_counter() - start), " ms", maximum=1000)
