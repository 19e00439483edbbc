"""Find slow cases: each function against its reference, and unusual against Gaussian data."""

import argparse
import functools
import itertools
import time
import timeit
import warnings

import numpy as np
import silhouette_upper_bound
from sklearn import metrics
from threadpoolctl import threadpool_limits
from timing import CPU_OPTIONS, THREADS

import gpubound as gb
from gpubound.metrics.table import METRICS

KINDS = {
    "gaussian": lambda rng, n, d: rng.normal(size=(n, d)),
    "grid": lambda rng, n, d: rng.integers(1, 5, (n, d)),
    "duplicates": lambda rng, n, d: rng.normal(size=(20, d))[rng.integers(20, size=n)],
    "tight": lambda rng, n, d: (
        1e3 * rng.normal(size=(5, d))[np.arange(n) % 5] + rng.normal(size=(n, d))
    ),
    "sorted": lambda rng, n, d: (
        np.sort(rng.normal(size=(n, d)), axis=0) + rng.normal(size=(n, d)) / 99
    ),
    "heavy_tails": lambda rng, n, d: rng.standard_cauchy((n, d)),
}


def compute_reference_bound(X, labels, **keywords):
    D = metrics.pairwise_distances(X, **keywords)
    np.fill_diagonal(D, 0)
    return silhouette_upper_bound.upper_bound(D)


def compute_reference_report(X, labels, **keywords):
    """Compute the three bounds of a report that the paper's package has, and the silhouettes."""
    D, sizes = metrics.pairwise_distances(X, **keywords), np.bincount(labels)
    np.fill_diagonal(D, 0)
    bounds = [silhouette_upper_bound.upper_bound(D, m) for m in (1, int(sizes.min()))]
    bounds.append(silhouette_upper_bound.upper_bound_macro_silhouette(D, sizes))
    return bounds, metrics.silhouette_samples(D, labels, metric="precomputed")


JOBS = {
    "silhouette": (gb.silhouette_score, metrics.silhouette_score),
    "bound": (lambda X, _, **options: gb.upper_bound(X, **options), compute_reference_bound),
    "evaluate": (functools.partial(gb.evaluate, search=False), compute_reference_report),
    "distances": (
        lambda X, _, **options: gb.pairwise_distances(X, **options),
        lambda X, _, **keywords: metrics.pairwise_distances(X, **keywords),
    ),
}


def measure_seconds(function, *arguments, **keywords):
    """Return the minimum time of as many calls as fit in 0.1 s, and of at least two."""
    times = []
    while len(times) < 2 or (sum(times[1:]) < 0.1 and len(times) < 30):
        times.append(timeit.timeit(lambda: function(*arguments, **keywords), number=1))
    return min(times)


def make_case(kind, n, d, metric, dtype):
    X = KINDS[kind](np.random.default_rng(0), n, d).astype(dtype)
    keywords = {"metric": metric} | ({"p": 3} if metric == "minkowski" else {})
    return (X > 0 if metric in ("hamming", "jaccard") else X, np.arange(n) % 5), keywords


def compare_with_peers(options):
    print(f"Speed-up over peer\n{'':36}" + "".join(f"{job:>22}" for job in options.job))
    for n, d, metric, dtype in itertools.product(
        options.n, options.d, options.metric, options.dtype
    ):
        if (metric == "mahalanobis" and d > min(n - 2, 50)) or n * n * (d + 30) > options.max_work:
            continue
        (arguments, keywords), cells = make_case("gaussian", n, d, metric, dtype), []
        for gpubound_function, peer in map(JOBS.get, options.job):
            reference_seconds = measure_seconds(peer, *arguments, **keywords)
            time.sleep(0.1 * (n > 500))  # BLAS's threads spin for a while
            gpubound_seconds = measure_seconds(
                gpubound_function, *arguments, **keywords, **CPU_OPTIONS
            )
            cells.append(
                f"{1000 * gpubound_seconds:11.2f} ms {reference_seconds / gpubound_seconds:6.1f}x"
            )
        print(f"{n:7} {d:5} {metric:12} {dtype:9}" + "".join(cells), flush=True)


def compare_with_gaussian_data(options):
    print(f"Times slower than on Gaussian data\n{'':47}" + "".join(f"{kind:>12}" for kind in KINDS))
    shapes = itertools.product(options.n, options.d, options.metric, options.dtype, options.job)
    for n, d, metric, dtype, job in shapes:
        if n * n * (d + 30) <= options.max_work:
            cases = (make_case(kind, n, d, metric, dtype) for kind in KINDS)
            base, *rest = (
                measure_seconds(JOBS[job][0], *data, **keys, **CPU_OPTIONS) for data, keys in cases
            )
            cells = "".join(f"{entry / base:11.1f}x" for entry in rest)
            print(
                f"{n:7} {d:5} {metric:12} {dtype:9}{job:11}{1000 * base:9.1f} ms{cells}", flush=True
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("against", choices=["peers", "gaussian"])
    parser.add_argument("--n", type=int, nargs="+", default=[50, 230, 500, 5000, 50_000])
    parser.add_argument("--d", type=int, nargs="+", default=[2, 50, 1000])
    parser.add_argument("--metric", nargs="+", default=[entry.name for entry in METRICS])
    parser.add_argument("--dtype", nargs="+", default=["float32", "float64"])
    parser.add_argument("--job", nargs="+", default=list(JOBS), choices=JOBS)
    parser.add_argument(
        "--max-work", type=float, default=3e9, help="skip where n * n * (d + 30) is larger"
    )
    arguments = parser.parse_args()
    with warnings.catch_warnings(action="ignore"), threadpool_limits(THREADS):
        (compare_with_peers if arguments.against == "peers" else compare_with_gaussian_data)(
            arguments
        )
