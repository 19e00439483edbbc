"""Backend configurations, accuracy tolerances, and numerically difficult test data."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pytest

METRICS = ["euclidean", "manhattan", "chebyshev", "cosine"]
OTHER_METRICS = [
    "sqeuclidean",
    "minkowski",
    "correlation",
    "hamming",
    "jaccard",
    "braycurtis",
    "canberra",
    "seuclidean",
    "mahalanobis",
]
DTYPES = ["float32", "float64"]
TOLERANCES = {"float32": (1e-5, 1e-6), "float64": (1e-10, 1e-12)}  # per point, and of the mean

LINE = np.array([[0.0], [1.0], [10.0], [11.0]])
LINE_LABELS = [0, 0, 1, 1]
LINE_MATRIX = np.abs(LINE - LINE.T)
LINE_SILHOUETTES = np.array([19 / 21, 17 / 19, 17 / 19, 19 / 21])
LINE_SCORE = LINE_SILHOUETTES.mean()


@dataclass
class BackendConfig:
    """The transfers to and from a device, and the options that select an implementation."""

    to_device: Callable
    to_host: Callable
    options: dict = field(default_factory=dict)

    def call(self, function, X, *args, **options):
        """Call with X on the device. An array result must be there too, and is copied back."""
        device_array = self.to_device(np.asarray(X))
        result = function(device_array, *args, **self.options, **options)
        if type(result) is float:
            return result
        assert type(result) is type(device_array)
        assert result.device == device_array.device
        return self.to_host(result)


def assert_accurate(actual, expected, dtype):
    point_tolerance, mean_tolerance = TOLERANCES[dtype]
    np.testing.assert_allclose(actual, expected, rtol=0, atol=point_tolerance)
    assert abs(np.mean(actual) - np.mean(expected)) <= mean_tolerance


def get_data_path(request, name):
    path = Path(request.config.getoption("--data-dir")) / name
    if not path.exists():
        pytest.skip(f"{name} is not in --data-dir")
    return path


def _make_blobs(rng, n, d, spread):
    return rng.uniform(-10, 10, (5, d))[np.arange(n) % 5] + spread * rng.normal(size=(n, d))


def get_metric_options(metric):
    return {"metric": metric} | ({"p": 3} if metric == "minkowski" else {})


def _make_twin_clusters(rng, n, d):
    """Put clusters 0 and 1 very close, far from the rest, so that both a and b cancel."""
    centres = rng.uniform(-10, 10, (5, d))
    centres[1] = centres[0] + 3e-4
    return centres[np.arange(n) % 5] + 1e-4 * rng.normal(size=(n, d))


def _make_outliers(rng, n, d):
    X = rng.normal(size=(n, d))
    X[:2] += 1e6
    return X


KINDS = {
    "gaussian": lambda rng, n, d: rng.normal(size=(n, d)),
    "clustered": lambda rng, n, d: _make_blobs(rng, n, d, 1),
    "twin_clusters": _make_twin_clusters,
    "heavy_tails": lambda rng, n, d: rng.standard_cauchy((n, d)),
    "outliers": _make_outliers,
    "offset": lambda rng, n, d: rng.normal(size=(n, d)) + 1e4,
    "grid": lambda rng, n, d: rng.integers(1, 4, (n, d)) * 0.1,
    "counts": lambda rng, n, d: rng.poisson(0.7, (n, d)) + np.eye(d)[np.arange(n) % d] * 9,
    "duplicates": lambda rng, n, d: rng.normal(size=(n // 3, d))[rng.integers(n // 3, size=n)],
    "near_duplicates": lambda rng, n, d: (
        np.resize(rng.normal(size=(n // 2, d)), (n, d)) + 1e-5 * rng.normal(size=(n, d))
    ),
}


def make_data(kind, n, d, dtype="float64", seed=0):
    """Return features, and labels that match the clusters if there are any."""
    return KINDS[kind](np.random.default_rng(seed), n, d).astype(dtype), np.arange(n) % 5


def _make_flat_quotient(rng, n):
    """Return values whose quotient is 1/2 at every rank, so that no segment can be pruned."""
    ranks = np.arange(n + 1)
    return np.diff(ranks / (2 * n - ranks))


# Single rows of distances, chosen to reach every branch of a search.
ROWS = {
    "normal": lambda rng, n: np.abs(rng.normal(8, 1, n)),
    "uniform": lambda rng, n: rng.random(n),
    "pareto": lambda rng, n: 1 + rng.pareto(0.7, n),
    "many_scales": lambda rng, n: 2.0 ** rng.uniform(-60, 60, n),
    "steps": lambda rng, n: rng.choice([0.3, 0.31, 2.0, 7.0], n, p=[0.01, 0.2, 0.78, 0.01]),
    "modes": lambda rng, n: rng.choice([1, 1.5, 2.4, 4], n) + 0.01 * rng.random(n),
    "mostly_zero": lambda rng, n: rng.random(n) * (rng.random(n) < 0.7),
    "nearly_equal": lambda rng, n: 1 + 1e-5 * rng.random(n),
    "equal_but_a_few": lambda rng, n: np.where(np.arange(n) < 3, 0.2 + rng.random(n), 0.1),
    "sorted": lambda rng, n: np.sort(rng.gamma(3, size=n)),
    "flat_quotient": _make_flat_quotient,
    "all_equal": lambda rng, n: np.full(n, 0.1),
}
