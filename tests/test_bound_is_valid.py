"""No clustering beats the bound, and each point's bound is attained."""

import functools

import numpy as np
import oracle
import pytest
from support import DTYPES, METRICS, make_data

import gpubound as gb


@functools.cache
def enumerate_small_matrix(kind, n):
    """Return a matrix, and the minimum cluster size and the silhouettes of every partition."""
    D = oracle.make_small_matrix(kind, n)
    partitions, silhouettes = oracle.enumerate_clusterings(D)
    return D, np.array([np.bincount(labels).min() for labels in partitions]), silhouettes


def test_the_enumeration_is_complete():
    bell_numbers = {3: 5, 5: 52, 8: 4140}
    assert {n: len(oracle.list_partitions(n)) + 1 for n in bell_numbers} == bell_numbers


@pytest.mark.parametrize("n", range(2, 9))
@pytest.mark.parametrize("kind", oracle.MATRIX_KINDS)
@pytest.mark.pairwise
def test_each_bound_is_the_best_silhouette_over_all_partitions(backend_config, kind, n):
    D, smallest, silhouettes = enumerate_small_matrix(kind, n)
    for m in range(1, n // 2 + 1):
        allowed = silhouettes[smallest >= m]
        bounds = backend_config.call(gb.upper_bound_samples, D, m)
        assert (bounds >= allowed.max(axis=0)).all()
        np.testing.assert_allclose(bounds, allowed.max(axis=0), rtol=0, atol=1e-12)
        np.testing.assert_allclose(
            oracle.compute_bounds(D, m), allowed.max(axis=0), rtol=0, atol=1e-14
        )
        assert backend_config.call(gb.upper_bound, D, m) >= allowed.mean(axis=1).max()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("d", [16, 200])
@pytest.mark.pairwise
def test_rounding_never_puts_an_attained_bound_under_its_silhouette(
    backend_config, d, metric, dtype
):
    X, _ = make_data("gaussian", 400, d, dtype)
    labels = np.arange(400) % 2
    X += np.where(labels, 4, -4)[:, None]
    bounds = backend_config.call(gb.upper_bound_samples, X, 200, metric=metric)
    exact = oracle.compute_silhouettes(oracle.compute_distances(X, metric), labels)
    assert (bounds - exact).max() < 1e-6
    assert (bounds >= exact).all()
    assert (bounds >= backend_config.call(gb.silhouette_samples, X, labels, metric=metric)).all()


def test_two_far_outliers_among_many_float32_points():
    X, _ = make_data("gaussian", 6000, 512, "float32")
    X[:2] += 300
    labels = np.arange(6000) < 2
    bounds, silhouettes = gb.upper_bound_samples(X), gb.silhouette_samples(X, labels)
    assert (bounds >= silhouettes).all()
    assert (bounds - silhouettes).max() < 1e-5
