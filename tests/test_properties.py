"""Seeded random cases: any shape, type, layout, metric and budget gives the oracle's answer."""

import numpy as np
import oracle
import pytest
from support import KINDS, METRICS, OTHER_METRICS, assert_accurate, get_metric_options, make_data

import gpubound as gb

LAYOUTS = [
    np.ascontiguousarray,
    np.asfortranarray,
    lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    lambda X: X[::-1].copy()[::-1],
]
TRANSLATION_INVARIANT = {
    "euclidean",
    "sqeuclidean",
    "manhattan",
    "chebyshev",
    "minkowski",
    "hamming",
}


def make_random_case(seed):
    rng = np.random.default_rng(seed)
    metric = str(rng.choice(sorted({*METRICS, *OTHER_METRICS} - {"mahalanobis"})))
    n, d, dtype = rng.integers(12, 140), rng.choice([5, 17, 66]), rng.choice(["float32", "float64"])
    X, _ = make_data(rng.choice(list(KINDS)), n, d, "float64", seed)
    # Multiples of 1/8 have many ties, and can be shifted and doubled with no rounding.
    X = (np.clip(X, -1e4, 1e4) * 8).round() / 8 + np.eye(d)[np.arange(n) % d] / 8
    X[np.ptp(X, axis=1) == 0, 0] += 1
    X[0, np.ptp(X, axis=0) == 0] += 1
    labels = rng.permutation(n) % rng.integers(2, n // 2)
    budget = {"memory_limit": rng.choice([300_000, 10**8]), "n_jobs": rng.integers(1, 5)}
    return rng, (abs(X) if metric == "braycurtis" else X).astype(dtype), labels, metric, budget


# Sixty seeds as a cross product, so that a backend that covers single values runs fifteen.
@pytest.mark.parametrize("layout", range(4))
@pytest.mark.parametrize("draw", range(15))
@pytest.mark.pairwise
def test_a_random_case(backend_config, draw, layout):
    rng, X, labels, metric, budget = make_random_case(4 * draw + layout)
    options, m = get_metric_options(metric) | budget, np.bincount(labels).min()
    D = oracle.compute_distances(X, **get_metric_options(metric))
    silhouettes, bounds = oracle.compute_silhouettes(D, labels), oracle.compute_bounds(D, m)

    order = rng.permutation(len(X))
    changed = (X + 64 * (metric in TRANSLATION_INVARIANT)) * X.dtype.type(
        2.0 ** rng.integers(-40, 40)
    )
    for data, rows in ((X, slice(None)), (changed[order], order)):
        data = LAYOUTS[layout](data) if "backend" not in backend_config.options else data
        values = backend_config.call(gb.silhouette_samples, data, labels[rows], **options)
        assert_accurate(values, silhouettes[rows], X.dtype.name)
        assert_accurate(
            backend_config.call(gb.upper_bound_samples, data, m, **options),
            bounds[rows],
            X.dtype.name,
        )

    sizes = np.bincount(labels)
    for constraint in ({"n_clusters": len(sizes), "min_cluster_size": m}, {"cluster_sizes": sizes}):
        assert backend_config.call(gb.upper_bound, X, **constraint, **options) >= silhouettes.mean()
