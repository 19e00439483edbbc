"""The speed targets of the silhouette, and of the bound under each metric."""

import functools
import time

import numpy as np
import pytest
import silhouette_upper_bound
from scipy import sparse
from sklearn import metrics
from threadpoolctl import threadpool_limits
from timing import (
    CPU_OPTIONS,
    THREADS,
    N,
    make_clusters,
    make_k_means_case,
    measure_min_seconds,
    measure_process,
    measure_warm_seconds,
)

import gpubound as gb
from gpubound.reductions.silhouette import pruning

pytestmark = pytest.mark.filterwarnings("ignore")
OTHER_METRICS = (
    "sqeuclidean chebyshev minkowski correlation hamming jaccard braycurtis canberra seuclidean "
    "mahalanobis"
)


def time_fastest_reference(jobs):
    """Return the value and the seconds of the fastest of a peer's settings."""
    runs = []
    with threadpool_limits(THREADS):
        for job in jobs:
            start = time.perf_counter()
            value = job()
            seconds = time.perf_counter() - start
            runs.append(
                (min(seconds, measure_min_seconds(2, job)) if seconds < 1 else seconds, value)
            )
    return min(runs)[::-1]


def time_scikit_learn(X, labels, **keywords):
    job = functools.partial(metrics.silhouette_score, X, labels, **keywords)
    return time_fastest_reference([job, functools.partial(job, n_jobs=THREADS)])


def compare_with_reference(
    benchmark, check_target, min_speedup, reference, function, *arguments, **keywords
):
    (expected, reference_seconds), job = (
        reference,
        functools.partial(function, *arguments, **keywords, **CPU_OPTIONS),
    )
    assert job() == pytest.approx(expected, abs=1e-5 if function is gb.silhouette_score else 1e-2)
    gpubound_seconds = measure_warm_seconds(benchmark, job, rounds=5)
    check_target(
        reference_seconds / gpubound_seconds,
        "x",
        minimum=min_speedup,
        detail=f"{gpubound_seconds:.4f} s against {reference_seconds:.2f} s",
    )


@pytest.mark.parametrize(
    ("metric", "shape", "min_speedup"),
    [
        ("euclidean", {}, 25),
        ("euclidean", {"dtype": "float64"}, 8),
        ("euclidean", {"n": 20_000, "d": 50, "dtype": "float64"}, 15),
        ("euclidean", {"d": 768}, 3),
        ("manhattan", {}, 50),
        ("cosine", {}, 200),
        *[
            (m, {"count": k}, 1)
            for m in ("euclidean", "manhattan", "cosine")
            for k in (2, 100, 5000)
        ],
    ],
    ids=str,
)
def test_silhouette(benchmark, check_target, metric, shape, min_speedup):
    X, labels = make_clusters(**shape)
    reference = time_scikit_learn(X, labels, metric=metric)
    compare_with_reference(
        benchmark,
        check_target,
        min_speedup,
        reference,
        gb.silhouette_score,
        X,
        labels,
        metric=metric,
    )


@pytest.mark.parametrize(("d", "count", "min_speedup"), [(50, 30, 100), (384, 100, 40)])
def test_pruned_silhouette(benchmark, check_target, d, count, min_speedup):
    X, labels = make_k_means_case(40_000, d, count)
    reference = time_scikit_learn(X, labels)
    compare_with_reference(
        benchmark, check_target, min_speedup, reference, gb.silhouette_score, X, labels
    )


def test_pruned_silhouette_of_a_million_points(check_target):
    statement = """
from timing import make_k_means_case
X, labels = make_k_means_case(10**6, 50, 30)
start = time.perf_counter()
gb.silhouette_score(X, labels, **CPU_OPTIONS)
"""
    peak, seconds = measure_process(1, statement)
    check_target(seconds, " s", maximum=40)
    check_target(peak / 1e6, " MB", maximum=1500)


@pytest.mark.parametrize("is_random", [False, True])
@pytest.mark.parametrize(
    ("n", "d", "count"), [(12_000, 50, 8), (30_000, 2, 5), (30_000, 20, 60), (12_000, 384, 20)]
)
def test_pruning_is_never_much_slower(monkeypatch, check_target, n, d, count, is_random):
    X, labels = make_k_means_case(n, d, count)
    labels = np.random.default_rng(0).permutation(labels) if is_random else labels
    job = functools.partial(gb.silhouette_score, X, labels, **CPU_OPTIONS)
    seconds = measure_min_seconds(5, job)
    monkeypatch.setattr(pruning, "_may_benefit", lambda *_: False)
    check_target(seconds / measure_min_seconds(5, job), " times", maximum=1.1)


def test_cosine_of_a_million_embeddings(benchmark, check_target):
    X, labels = make_clusters(10**6, 384)
    job = functools.partial(gb.silhouette_score, X, labels, metric="cosine", **CPU_OPTIONS)
    check_target(measure_warm_seconds(benchmark, job, rounds=1), " s", maximum=10)


def test_silhouette_from_a_matrix(benchmark, check_target):
    X, labels = make_clusters()
    D = gb.pairwise_distances(X)
    reference = time_scikit_learn(D, labels, metric="precomputed")
    compare_with_reference(benchmark, check_target, 2, reference, gb.silhouette_score, D, labels)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_silhouette_from_sparse_features(benchmark, check_target, metric):
    # Like TF-IDF: about 80 words in a text, drawn by Zipf's law from 100,000.
    rng, labels = np.random.default_rng(0), make_clusters()[1]
    words = (100_000 ** rng.random(100 * N)).astype(int)
    X = sparse.csr_array((np.log(1 + words, dtype="float32"), (np.arange(100 * N) // 100, words)))
    reference = time_scikit_learn(X, labels, metric=metric)
    compare_with_reference(
        benchmark, check_target, 2, reference, gb.silhouette_score, X, labels, metric=metric
    )


def make_case(metric, n=N):
    X, labels = make_clusters(n)
    keywords = {"metric": metric} | ({"p": 3} if metric == "minkowski" else {})
    return X > 0 if metric in ("hamming", "jaccard") else X, labels, keywords


# The peers take minutes on these at the full size.
def get_point_count(metric):
    return N // 4 if metric in ("minkowski", "mahalanobis") else N


@pytest.mark.parametrize("metric", OTHER_METRICS.split())
def test_silhouette_under_other_metrics(benchmark, check_target, metric):
    X, labels, keywords = make_case(metric, get_point_count(metric))
    reference = time_scikit_learn(X, labels, **keywords)
    compare_with_reference(
        benchmark, check_target, 5, reference, gb.silhouette_score, X, labels, **keywords
    )


@pytest.mark.parametrize("metric", ["manhattan", "cosine", *OTHER_METRICS.split()])
def test_bound_under_other_metrics(benchmark, check_target, metric):
    def run_reference(n_jobs):
        D = metrics.pairwise_distances(X, n_jobs=n_jobs, **keywords)
        np.fill_diagonal(D, 0)
        return silhouette_upper_bound.upper_bound(D)

    X, _, keywords = make_case(metric, get_point_count(metric))
    for dtype in ("float32", "float64"):  # compiles
        silhouette_upper_bound.upper_bound(gb.pairwise_distances(X[:50].astype(dtype)))
    reference = time_fastest_reference(
        [functools.partial(run_reference, n_jobs) for n_jobs in (None, THREADS)]
    )
    compare_with_reference(
        benchmark,
        check_target,
        40 if metric == "manhattan" else 5,
        reference,
        gb.upper_bound,
        X,
        **keywords,
    )


def test_against_kmedoids(benchmark, check_target):
    def run_reference():
        return kmedoids.silhouette(metrics.pairwise_distances(X), labels, n_cpu=THREADS)[0]

    kmedoids, (X, labels) = pytest.importorskip("kmedoids"), make_clusters()
    compare_with_reference(
        benchmark,
        check_target,
        1,
        time_fastest_reference([run_reference]),
        gb.silhouette_score,
        X,
        labels,
    )


def test_against_scib_metrics(benchmark, check_target):
    def run_reference(chunk_size):
        return float(np.mean(scib.silhouette_samples(X, labels, chunk_size=chunk_size)))

    scib, (X, labels) = pytest.importorskip("scib_metrics.utils"), make_clusters()
    jobs = [
        functools.partial(run_reference, size) for size in (256, 256, 1024, 1024)
    ]  # the first compiles
    compare_with_reference(
        benchmark, check_target, 1, time_fastest_reference(jobs), gb.silhouette_score, X, labels
    )


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan", "chebyshev"])
def test_weights(check_target, metric):
    X, labels = make_clusters()
    score = functools.partial(gb.silhouette_score, X, labels, metric=metric, **CPU_OPTIONS)
    weighted_score = functools.partial(score, sample_weight=np.random.default_rng(0).random(len(X)))
    with_weights, without = np.min(
        [[measure_min_seconds(2, weighted_score), measure_min_seconds(2, score)] for _ in range(8)],
        0,
    )
    detail = f"{1000 * with_weights:.1f} ms against {1000 * without:.1f} ms"
    check_target(100 * with_weights / without, " %", maximum=130, detail=detail)
