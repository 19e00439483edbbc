"""Every backend and path gives the oracle's answers."""

import functools

import numpy as np
import oracle
import pytest
from scipy.spatial.distance import squareform
from support import DTYPES, KINDS, METRICS, TOLERANCES, assert_accurate, make_data

import gpubound as gb

N = 151


@functools.cache
def make_case(kind, d, dtype, metric):
    X, labels = make_data(kind, N, d, dtype)
    return X, labels, oracle.compute_distances(X, metric)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("d", [3, 19, 133])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.pairwise
def test_features(backend_config, kind, d, metric, dtype):
    X, labels, D = make_case(kind, d, dtype, metric)
    for m in (1, 20):
        bounds = backend_config.call(gb.upper_bound_samples, X, m, metric=metric)
        assert_accurate(bounds, oracle.compute_bounds(D, m), dtype)
    values = backend_config.call(gb.silhouette_samples, X, labels, metric=metric)
    assert_accurate(values, oracle.compute_silhouettes(D, labels), dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("form", [np.ascontiguousarray, np.asfortranarray, squareform])
@pytest.mark.parametrize("kind", ["clustered", "heavy_tails", "grid", "duplicates"])
@pytest.mark.pairwise
def test_matrices(backend_config, kind, form, dtype):
    _, labels, D = make_case(kind, 3, "float64", "euclidean")
    data, D = form(D.astype(dtype)), D.astype(dtype).astype(np.float64)
    keywords = {"metric": "precomputed"} if data.ndim == 1 else {}
    for m in (1, 2, 3, 4, N // 2):
        bounds = backend_config.call(gb.upper_bound_samples, data, m, **keywords)
        assert_accurate(bounds, oracle.compute_bounds(D, m), dtype)
    values = backend_config.call(gb.silhouette_samples, data, labels)
    assert_accurate(values, oracle.compute_silhouettes(D, labels), dtype)
    assert_accurate(
        backend_config.call(gb.quotients, data, [9, 2], **keywords),
        oracle.compute_quotients(D, [9, 2]),
        dtype,
    )
    np.testing.assert_array_equal(backend_config.call(gb.pairwise_distances, data, **keywords), D)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("d", [2, 133])
@pytest.mark.parametrize("kind", ["gaussian", "near_duplicates", "duplicates"])
@pytest.mark.pairwise
def test_pairwise_distances(backend_config, kind, d, metric, dtype):
    X, _, D = make_case(kind, d, dtype, metric)
    tolerance = {"rtol": TOLERANCES[dtype][0], "atol": 1e-20}
    square = backend_config.call(gb.pairwise_distances, X, metric=metric)
    assert square.dtype == dtype
    assert not square[D == 0].any()
    np.testing.assert_allclose(square, D, **tolerance | {"rtol": max(1e-7, tolerance["rtol"])})
    part = backend_config.call(
        gb.pairwise_distances, X[:7], backend_config.to_device(X[5:]), metric=metric
    )
    np.testing.assert_allclose(part, square[:7, 5:], **tolerance)


@pytest.mark.parametrize("metric", METRICS)
def test_quotients(backend_config, metric):
    X, _, D = make_case("clustered", 133, "float64", metric)
    result = backend_config.call(gb.quotients, X, [5, -1, 5, 0], metric=metric)
    assert_accurate(result, oracle.compute_quotients(D, [5, N - 1, 5, 0]), "float64")
    assert backend_config.call(gb.quotients, X, [], metric=metric).shape == (0, N - 1)


@pytest.mark.parametrize("dtype", DTYPES)
def test_scores_are_the_means(backend_config, dtype):
    X, _, D = make_case("clustered", 19, dtype, "euclidean")
    labels = np.minimum(np.random.default_rng(0).geometric(0.15, N), 25)
    assert (np.bincount(labels) == 1).any()
    values = oracle.compute_silhouettes(D, labels)
    close = functools.partial(pytest.approx, rel=0, abs=TOLERANCES[dtype][1])
    assert backend_config.call(gb.upper_bound, X, 7) == close(oracle.compute_bounds(D, 7).mean())
    assert backend_config.call(gb.silhouette_score, X, backend_config.to_device(labels)) == close(
        values.mean()
    )
    macro = backend_config.call(gb.silhouette_score, X, labels, average="macro")
    assert macro == close(oracle.compute_macro(values, labels))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("memory_limit", "n_jobs"), [("30kB", 1), ("30kB", 5), ("200kB", 2)])
@pytest.mark.parametrize("d", [5, 133, None])
@pytest.mark.pairwise
def test_any_block_size_and_thread_count(backend_config, d, memory_limit, n_jobs, dtype):
    X, labels, D = make_case("near_duplicates", d or 5, dtype, "euclidean")
    data = X if d else D.astype(dtype)
    options = {"memory_limit": memory_limit, "n_jobs": n_jobs}
    bounds = backend_config.call(gb.upper_bound_samples, data, 10, **options)
    assert_accurate(bounds, oracle.compute_bounds(D, 10), dtype)
    np.testing.assert_array_equal(
        bounds, backend_config.call(gb.upper_bound_samples, data, 10, **options)
    )
    values = backend_config.call(gb.silhouette_samples, data, labels, **options)
    assert_accurate(values, oracle.compute_silhouettes(D, labels), dtype)


@pytest.mark.parametrize("n", [2, 3, 4, 5, 63, 64, 65, 129])
def test_ragged_sizes(backend_config, n):
    X, _ = make_data("gaussian", n, 6)
    D = oracle.compute_distances(X)
    for m in {1, n // 2}:
        for data, metric in ((X, None), (D, None), (squareform(D), "precomputed")):
            bounds = backend_config.call(gb.upper_bound_samples, data, m, metric=metric)
            assert_accurate(bounds, oracle.compute_bounds(D, m), "float64")
    assert_accurate(
        backend_config.call(gb.quotients, X, range(n)), oracle.compute_quotients(D), "float64"
    )


@pytest.mark.parametrize("metric", METRICS)
def test_the_input_is_left_as_it_was(backend_config, metric):
    X, labels, D = make_case("offset", 19, "float64", metric)
    for original, name in ((X, metric), (D + 1e-12 * D.max(), "precomputed")):
        placed = backend_config.to_device(original.copy())
        gb.upper_bound(placed, metric=name, **backend_config.options)
        gb.silhouette_score(placed, labels, metric=name, **backend_config.options)
        gb.pairwise_distances(placed, metric=name, **backend_config.options)[...] = -1.0
        np.testing.assert_array_equal(backend_config.to_host(placed), original)
