"""The data and the timers that the benchmarks share."""

import subprocess
import sys
import time
import timeit
from pathlib import Path

import numpy as np

N, D, THREADS = 16_000, 32, 2
CPU_OPTIONS = {"device": "cpu", "n_jobs": THREADS, "progress": False}


def measure_min_seconds(rounds, job):
    return min(timeit.repeat(job, number=1, repeat=rounds))


def measure_warm_seconds(benchmark, job, rounds=7):
    time.sleep(0.5)  # BLAS threads spin for a while after a peer's product
    benchmark.pedantic(job, rounds=rounds)
    return benchmark.stats["min"]


def make_clusters(n=N, d=D, count=10, dtype="float32"):
    rng = np.random.default_rng(0)
    labels = rng.permutation(n) % count
    X = rng.standard_normal((n, d), dtype)
    X += rng.standard_normal((count, d), dtype)[labels]
    return X, labels


def make_k_means_case(n, d, count):
    """Return overlapping groups of uneven size and spread, whose variance decays as after a PCA.

    There are fewer groups than the ``count`` clusters of k-means, so it splits some.
    """
    from sklearn.cluster import KMeans

    rng, group_count = np.random.default_rng(1), 3 * count // 4
    groups = rng.choice(group_count, n, p=rng.dirichlet(np.full(group_count, 4)))
    X = rng.standard_normal((n, d), "float32")
    X *= rng.uniform(0.6, 1.2, (group_count, 1)).astype("float32")[groups]
    X += rng.standard_normal((group_count, d), "float32")[groups]
    X /= np.sqrt(1 + np.arange(d) / 3)
    return X, KMeans(count, n_init=1, max_iter=30, random_state=0).fit(X[:20_000]).predict(X)


def make_uneven_clusters(n, d=D):
    """Return ten clusters of distinct sizes, so that `evaluate` solves for ten multipliers."""
    rng, fractions = np.random.default_rng(0), np.arange(1, 11)
    labels = rng.choice(len(fractions), n, p=fractions / fractions.sum())
    X = rng.standard_normal((n, d), "float32")
    X += rng.standard_normal((len(fractions), d), "float32")[labels]
    return X, labels


def measure_process(n, statement):
    """Return the peak bytes (from /proc) and seconds of ``statement`` on Gaussian points X."""
    script = f"""
import pathlib, time, numpy as np, gpubound as gb
from timing import CPU_OPTIONS
X = np.random.default_rng(0).standard_normal(({n}, {D}), dtype=np.float32)
start = time.perf_counter()
{statement}
status = pathlib.Path("/proc/self/status").read_text()
print(status.split("VmHWM:")[1].split()[0], time.perf_counter() - start)
"""
    output = subprocess.check_output([sys.executable, "-c", script], cwd=Path(__file__).parent)
    kibibytes, seconds = output.split()
    return 1024 * int(kibibytes), float(seconds)
