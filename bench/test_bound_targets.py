"""The speed and memory targets of the bound. Run with ``python run.py bench``.

Each ratio is of best times, warm, on two threads, with both sides timed within the same minute.
"""

import functools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import silhouette_upper_bound as reference
from sklearn.metrics import pairwise_distances
from threadpoolctl import threadpool_limits
from timing import (
    CPU_OPTIONS,
    THREADS,
    D,
    N,
    measure_min_seconds,
    measure_process,
    measure_warm_seconds,
)

import gpubound as gb

KINDS = {
    "gaussian": lambda rng: rng.normal(size=(N, D)),
    "clustered": lambda rng: (
        rng.uniform(-10, 10, (10, D))[rng.integers(10, size=N)] + rng.normal(size=(N, D))
    ),
    "heavy_tailed": lambda rng: rng.standard_t(2, size=(N, D)),
}


def make_features(kind, dtype):
    return KINDS[kind](np.random.default_rng(0)).astype(dtype)


@functools.cache
def run_reference(kind, dtype, m):
    """Return the peer's bound, and its seconds for the distances and for the bound."""
    X, bounds = make_features(kind, dtype), []
    reference.upper_bound(pairwise_distances(X[:100]))  # compiles
    with threadpool_limits(THREADS):
        distances = min(
            measure_min_seconds(2, functools.partial(pairwise_distances, X, n_jobs=n_jobs))
            for n_jobs in (None, THREADS)
        )
        matrix = pairwise_distances(X)
        search = measure_min_seconds(2, lambda: bounds.append(reference.upper_bound(matrix, m)))
    return bounds[0], distances, search


def time_gpubound(benchmark, data, m, expected):
    job = functools.partial(gb.upper_bound, data, m, **CPU_OPTIONS)
    # The peer sums in the matrix's own type, so its float32 bound is only approximate.
    assert job() == pytest.approx(expected, abs=1e-2 if data.dtype == np.float32 else 1e-9)
    return measure_warm_seconds(benchmark, job)


@pytest.mark.parametrize("source", ["features", "matrix"])
@pytest.mark.parametrize("m", [1, 500])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_against_peer(benchmark, check_target, dtype, kind, m, source):
    expected, distances, search = run_reference(kind, dtype, m)
    data = make_features(kind, dtype)
    if source == "matrix":
        data, reference_seconds, min_speedup = pairwise_distances(data), search, 40
    else:
        reference_seconds, min_speedup = distances + search, {"float32": 70, "float64": 45}[dtype]
    gpubound_seconds = time_gpubound(benchmark, data, m, expected)
    check_target(
        reference_seconds / gpubound_seconds,
        "x",
        minimum=min_speedup,
        detail=f"{gpubound_seconds:.3f} s against {reference_seconds:.1f} s",
    )


def time_blocked_product(X, rows):
    columns = np.ascontiguousarray(X.T)

    def multiply_rows(thread):
        block = np.empty((rows, N), X.dtype)
        for start in range(thread * rows, N, THREADS * rows):
            part = X[start : start + rows]
            np.matmul(part, columns, out=block[: len(part)])

    with threadpool_limits(1), ThreadPoolExecutor(THREADS) as pool:
        return measure_min_seconds(7, lambda: list(pool.map(multiply_rows, range(THREADS))))


@pytest.mark.parametrize("m", [1, 500])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_against_the_bare_product(benchmark, check_target, dtype, kind, m):
    X, expected = make_features(kind, dtype), run_reference(kind, dtype, m)[0]
    product = min(time_blocked_product(X, rows) for rows in (32, 64, 128, 256))
    gpubound_seconds = time_gpubound(benchmark, X, m, expected)
    check_target(
        gpubound_seconds / product,
        "x",
        maximum=2.5,
        detail=f"{gpubound_seconds:.3f} s against {product:.3f} s",
    )


def test_peak_memory_of_the_process_at_200_000_points(check_target):
    peak, seconds = measure_process(200_000, "gb.upper_bound(X, **CPU_OPTIONS)")
    check_target(peak / 1e6, " MB", maximum=600, detail=f"{seconds:.0f} s")
