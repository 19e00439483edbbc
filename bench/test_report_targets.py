"""The targets of the tighter bounds, and of evaluate and sweep."""

import functools

import numpy as np
import pytest
from sklearn import datasets, metrics
from sklearn.cluster import KMeans
from threadpoolctl import threadpool_limits
from timing import (
    CPU_OPTIONS,
    THREADS,
    make_clusters,
    make_uneven_clusters,
    measure_min_seconds,
    measure_process,
    measure_warm_seconds,
)

import gpubound as gb
from gpubound.api.call import open_call
from gpubound.reductions import bounds as bound
from gpubound.reductions.bounds import profile

N = 50_000


@functools.cache
def time_unconstrained_bound():
    return measure_min_seconds(
        3, functools.partial(gb.upper_bound, make_clusters(N)[0], **CPU_OPTIONS)
    )


def compare_with_unconstrained_bound(benchmark, check_target, job, maximum):
    reference_seconds, gpubound_seconds = (
        time_unconstrained_bound(),
        measure_warm_seconds(benchmark, job, rounds=2),
    )
    check_target(
        gpubound_seconds / reference_seconds,
        "x",
        maximum=maximum,
        detail=f"{gpubound_seconds:.2f} s against {reference_seconds:.2f} s",
    )


def compute_count_bounds(X, counts):
    def solve_bounds(distances):
        constraints = [bound.Constraint(len(X), counts=(k, k)) for k in counts]
        plan = bound.Plan(constraints, distances)
        return plan.solve_bounds(distances.reduce_all("", plan.make_accumulators), distances)

    results = open_call(X, None, CPU_OPTIONS).compute(solve_bounds)
    return np.array([result.bound for result in results.values()])


def test_every_count_from_2_to_50(benchmark, check_target):
    job = functools.partial(compute_count_bounds, make_clusters(N)[0], range(2, 51))
    compare_with_unconstrained_bound(benchmark, check_target, job, 3)


@pytest.mark.parametrize(("d", "spread"), [(2, 1), (2, 0.05), (32, 0.1), (32, 6)])
def test_loss_against_the_exact_dual(monkeypatch, check_target, d, spread):
    X, _ = datasets.make_blobs(8000, d, centers=10, cluster_std=spread, random_state=0)
    approximate = compute_count_bounds(X, range(2, 51))
    monkeypatch.setattr(profile, "MAX_EXACT_POINTS", len(X))
    losses = approximate - compute_count_bounds(X, range(2, 51))
    assert losses.min() > -1e-9
    check_target(
        1000 * losses.max(), "e-3", maximum=5, detail=f"at K = {2 + losses.argmax()}", required=True
    )


@pytest.mark.parametrize("average", ["micro", "macro"])
def test_a_thousand_clusters_of_many_sizes(benchmark, check_target, average):
    fractions = np.random.default_rng(0).dirichlet(np.full(1000, 0.7))
    sizes = 1 + np.random.default_rng(0).multinomial(N - 1000, fractions)
    options = {"cluster_sizes": sizes, "average": average, **CPU_OPTIONS}
    compare_with_unconstrained_bound(
        benchmark, check_target, lambda: gb.upper_bound(make_clusters(N)[0], **options), 10
    )


def test_peak_memory_for_a_count_at_200_000_points(check_target):
    peak, seconds = measure_process(200_000, "gb.upper_bound(X, n_clusters=10, **CPU_OPTIONS)")
    check_target(peak / 1e6, " MB", maximum=1000, detail=f"{seconds:.0f} s")


def test_evaluate(benchmark, check_target):
    X, _ = make_clusters(N)
    labels = KMeans(12, n_init=1, random_state=0).fit_predict(X)
    compare_with_unconstrained_bound(
        benchmark, check_target, lambda: gb.evaluate(X, labels, search=False, **CPU_OPTIONS), 4
    )


def test_sweep(benchmark, check_target):
    X, _ = make_clusters(N)
    labelings = [KMeans(k, n_init=1, random_state=0).fit_predict(X) for k in range(2, 16)]
    with threadpool_limits(THREADS):  # its time does not depend on K, so two calls represent all
        reference_seconds = 14 * measure_min_seconds(
            2, lambda: metrics.silhouette_score(X, labelings[8])
        )
    gpubound_seconds = measure_warm_seconds(
        benchmark, lambda: gb.sweep(X, labelings, search=False, **CPU_OPTIONS), rounds=2
    )
    check_target(
        reference_seconds / gpubound_seconds,
        "x",
        minimum=20,
        detail=f"{gpubound_seconds:.1f} s against {reference_seconds:.0f} s",
    )


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("d", [2, 10, 50])
@pytest.mark.parametrize("n", [2000, 5000, 20_000])
def test_evaluate_at_common_sizes(check_target, n, d, dtype):
    """Compare with the time of `upper_bound` plus 10 ms."""
    X, labels = make_uneven_clusters(n, d)
    X = X.astype(dtype)
    jobs = (
        lambda: gb.evaluate(X, labels, search=False, **CPU_OPTIONS),
        lambda: gb.upper_bound(X, **CPU_OPTIONS),
    )
    gpubound_seconds, reference_seconds = np.min(
        [[measure_min_seconds(2, job) for job in jobs] for _ in range(2)], axis=0
    )
    detail = f"{1000 * gpubound_seconds:.0f} ms against {1000 * reference_seconds:.0f} ms"
    maximum = 2 if dtype == "float32" else 3
    check_target(gpubound_seconds / (reference_seconds + 0.01), "x", maximum=maximum, detail=detail)


def test_array_api_implementation(check_target):
    X, labels = make_clusters(5000, 12, 6, "float64")
    seconds = measure_min_seconds(
        3, lambda: gb.evaluate(X, labels, search=False, tuned=False, **CPU_OPTIONS)
    )
    check_target(1e9 * seconds / len(X) ** 2, " ns", maximum=40, detail="for each pair")
