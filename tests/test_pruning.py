"""The silhouette without the clusters that cannot be a point's neighbor."""

import tracemalloc

import numpy as np
import oracle
import pytest
from scipy.spatial.distance import cdist
from support import DTYPES, KINDS, assert_accurate

import gpubound as gb
from gpubound.reductions.accumulators.cluster_pairs import ClusterPairs
from gpubound.reductions.silhouette import pruning


def make_rings(rng, n, d):
    """Return concentric shells, whose common centroid says nothing about their distances."""
    directions = rng.normal(size=(n, d))
    return (
        directions / np.linalg.norm(directions, axis=1)[:, None] * (1 + np.arange(n) % 5)[:, None]
    )


def label_by_nearest_center(rng, X, count=9):
    return cdist(X, X[rng.choice(len(X), count, replace=False)]).argmin(axis=1)


def label_with_singletons(rng, X):
    labels = label_by_nearest_center(rng, X)
    labels[:12] = 100 + np.arange(12)
    return labels


SHAPES = KINDS | {"rings": make_rings}
LABELINGS = {
    "nearest_center": label_by_nearest_center,
    "generating": lambda rng, X: np.arange(len(X)) % 5,
    "random": lambda rng, X: rng.integers(7, size=len(X)),
    "singletons": label_with_singletons,
    "giant_cluster": lambda rng, X: np.maximum(0, np.arange(len(X)) - len(X) + 13) // 2,
}


@pytest.fixture
def passes(monkeypatch):
    """Record the candidates of each pruned pass."""
    recorded, sum_distances = [], ClusterPairs.sum_distances

    def record_pass(pairs, *arguments):
        recorded.append(pairs)
        return sum_distances(pairs, *arguments)

    monkeypatch.setattr(ClusterPairs, "sum_distances", record_pass)
    return recorded


@pytest.fixture
def always_prune(monkeypatch, passes):
    monkeypatch.setattr(pruning, "_may_benefit", lambda *_: True)
    monkeypatch.setattr(pruning, "_MAX_FRACTION", np.inf)
    monkeypatch.setattr(pruning, "_MIN_CANDIDATES_PER_POINT", 100)
    yield
    assert passes


@pytest.fixture
def indexable_config(request, backend_config):
    if "strict" in request.node.name:
        pytest.skip("pruning requires assignment by index")
    return backend_config


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("d", [2, 9, 70])
@pytest.mark.parametrize("labeling", LABELINGS)
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.pairwise
def test_pruning_is_exact(indexable_config, always_prune, shape, labeling, d, dtype):
    rng = np.random.default_rng(d)
    X = SHAPES[shape](rng, 331, d).astype(dtype)
    labels = LABELINGS[labeling](rng, X)
    actual = indexable_config.call(gb.silhouette_samples, X, labels)
    assert_accurate(actual, oracle.compute_silhouettes(oracle.compute_distances(X), labels), dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("spread", [0, 1, 8])
@pytest.mark.pairwise
def test_the_neighbor_is_a_candidate_in_large_weighted_clusters(
    always_prune, passes, shape, spread, dtype
):
    """Clusters of this size are pruned a second time, by their covariance."""
    rng = np.random.default_rng(spread)
    X = SHAPES[shape](rng, 2500, 3).astype(dtype)
    labels = np.arange(len(X)) % 5 if shape == "rings" else label_by_nearest_center(rng, X, 5)
    weights = rng.lognormal(0, spread, len(X))
    actual = gb.silhouette_samples(X, labels, sample_weight=weights, tuned=True, n_jobs=3)
    members = (labels[:, None] == np.unique(labels)) * weights[:, None]
    sums, is_own = cdist(X, X) @ members, members > 0
    other_weights = ((1 - np.eye(len(X))) @ members)[is_own]
    a = sums[is_own] / np.where(other_weights > 0, other_weights, np.nan)
    b = np.where(is_own, np.inf, sums / members.sum(axis=0)).min(axis=1)
    assert_accurate(actual, np.nan_to_num((b - a) / np.maximum(a, b)), dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("metric", ["euclidean", "seuclidean", "mahalanobis"])
@pytest.mark.parametrize("memory_limit", [None, "30kB"])
@pytest.mark.pairwise
def test_weights_and_transforms(indexable_config, always_prune, metric, memory_limit, dtype):
    rng = np.random.default_rng(1)
    X = KINDS["clustered"](rng, 200, 4).astype(dtype)
    labels, weights = label_with_singletons(rng, X), rng.lognormal(0, 2, len(X))
    D, options = oracle.compute_distances(X, metric), {"memory_limit": memory_limit}
    if metric == "euclidean":  # the others would learn their transform from the weights
        options["sample_weight"] = weights
    expected = oracle.compute_weighted_silhouettes(D, labels, weights ** (metric == "euclidean"))
    actual = indexable_config.call(gb.silhouette_samples, X, labels, metric=metric, **options)
    assert_accurate(actual, expected, dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("uses_blas", [False, True])
def test_triton_kernels(triton_config, always_prune, monkeypatch, uses_blas, dtype):
    monkeypatch.setattr("gpubound.reductions.sources.triton.should_use_blas", lambda *_: uses_blas)
    monkeypatch.setattr("gpubound.reductions.implementations.triton.MAX_SEGMENT_LENGTH", 8)
    rng = np.random.default_rng(2)
    X, weights = KINDS["twin_clusters"](rng, 45, 3).astype(dtype), rng.lognormal(size=45)
    labels = np.minimum(np.arange(45) % 5, 3)
    expected = oracle.compute_weighted_silhouettes(oracle.compute_distances(X), labels, weights)
    actual = triton_config.call(gb.silhouette_samples, X, labels, sample_weight=weights)
    assert_accurate(actual, expected, dtype)


@pytest.mark.parametrize("is_pilot_wrong", [False, True])
def test_too_many_candidates_are_not_stored(monkeypatch, passes, is_pilot_wrong):
    """Each point has a third of the clusters as candidates, which are few enough pairs."""
    monkeypatch.setattr(pruning, "_may_benefit", lambda *_: True)
    if is_pilot_wrong:
        monkeypatch.setattr(pruning._Pruner, "_estimate_candidate_counts", lambda *_: np.zeros(300))
    labels = np.arange(3000) % 300
    X = (np.random.default_rng(0).normal(size=(3000, 64)) + 50 * np.eye(64)[labels % 3]).astype(
        "f4"
    )
    tracemalloc.start()
    gb.silhouette_score(X, labels, memory_limit="1MB", tuned=False, n_jobs=1, device="cpu")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert not passes
    assert peak < 10e6  # the candidates would take 17 MB


def test_pruning_is_chosen_only_where_it_skips_most_pairs(passes):
    rng = np.random.default_rng(3)
    labels = rng.integers(12, size=20_000)
    X = (2 * rng.normal(size=(12, 16))[labels] + rng.normal(size=(len(labels), 16))).astype("f4")
    gb.silhouette_score(X, rng.permutation(labels), device="cpu")
    gb.silhouette_score(X, labels, memory_limit="1MB", device="cpu")
    assert not passes
    values = gb.silhouette_samples(X, labels, device="cpu")
    assert sum(map(len, passes[0].candidates)) < 1.5 * len(X)
    means = (
        cdist(X[:200], X) @ np.eye(12)[labels] / (np.bincount(labels) - np.eye(12)[labels[:200]])
    )
    a, b = means[np.arange(200), labels[:200]], np.sort(means, axis=1)[:, 1]
    assert_accurate(values[:200], (b - a) / b, "float32")
    np.testing.assert_array_equal(gb.silhouette_samples(X, labels, device="cpu", n_jobs=1), values)
