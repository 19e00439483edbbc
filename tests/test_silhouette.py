"""Each algorithm for the silhouette, and the options that only the silhouette takes."""

import functools
import subprocess
import sys
import tracemalloc

import numpy as np
import oracle
import pytest
from scipy.spatial.distance import cdist, squareform
from sklearn import metrics
from support import DTYPES, KINDS, LINE, LINE_LABELS, LINE_SCORE, assert_accurate, make_data

import gpubound as gb
from gpubound.engine import UpperTriangle
from gpubound.reductions.implementations import array_api, numba


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("metric", ["sqeuclidean", "cosine", "correlation", "manhattan"])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.pairwise
def test_the_shortcuts(request, backend_config, monkeypatch, kind, metric, dtype):
    for implementation in (array_api, numba):
        monkeypatch.setattr(implementation, "should_use_centroids", lambda *_: True)
        monkeypatch.setattr(implementation, "should_use_sorting", lambda *_: True)
    if "gpu" in request.keywords:
        monkeypatch.setattr(
            "gpubound.reductions.implementations.triton.should_use_centroids", lambda *_: True
        )
        monkeypatch.setattr(
            "gpubound.reductions.implementations.triton.should_use_sorting", lambda *_: True
        )
    monkeypatch.delattr("gpubound.reductions.silhouette.sums._reduce_whole_rows")
    monkeypatch.delattr(numba, "reduce_triangle")
    X, labels = make_data(kind, 151, 11, dtype)
    labels[-3:] = [7, 8, 8]
    values = backend_config.call(
        gb.silhouette_samples, X, labels, metric=metric, memory_limit="40kB"
    )
    assert_accurate(
        values, oracle.compute_silhouettes(oracle.compute_distances(X, metric), labels), dtype
    )


@pytest.mark.parametrize("metric", ["cosine", "manhattan"])
def test_a_shortcut_is_taken_where_pairs_would_take_hours(metric):
    n = 2_000_000
    labels = np.arange(n) % 2
    X = np.stack([labels, 1 - labels], axis=1).astype(np.float32)
    assert gb.silhouette_score(X, labels, metric=metric, device="cpu") == 1


@functools.cache
def make_large_case(count, dtype):
    X, _ = make_data("clustered", 2231, 3, dtype)
    labels = np.random.default_rng(count).integers(count, size=len(X))
    D = cdist(X.astype(np.float64), X.astype(np.float64))
    return X, labels, metrics.silhouette_samples(D, labels, metric="precomputed")


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("memory_limit", [None, "110kB", "700kB"])
@pytest.mark.parametrize("count", [2, 9, 170, 1100])
@pytest.mark.pairwise
def test_symmetric_tiles_over_several_panels(count, memory_limit, dtype):
    X, labels, expected = make_large_case(count, dtype)
    values = gb.silhouette_samples(X, labels, tuned=True, memory_limit=memory_limit, n_jobs=3)
    assert_accurate(values, expected, dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("metric", "d"), [("euclidean", 2), ("euclidean", 9), ("chebyshev", 9)])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.pairwise
def test_the_array_api_sums_half_the_pairs(monkeypatch, kind, metric, d, dtype):
    monkeypatch.delattr("gpubound.reductions.silhouette.sums._reduce_whole_rows")
    monkeypatch.setattr(
        "gpubound.reductions.sources.array_api.UpperTriangle",
        lambda **options: UpperTriangle(**options | {"min_threaded_work": 0}),
    )
    (X, labels), rng = make_data(kind, 601, d, dtype), np.random.default_rng(d)
    labels[:90] = 10 + rng.integers(60, size=90)  # so that a row panel holds many small clusters
    D, options = (
        oracle.compute_distances(X, metric),
        {"metric": metric, "tuned": False, "n_jobs": 3},
    )
    assert_accurate(
        gb.silhouette_samples(X, labels, **options), oracle.compute_silhouettes(D, labels), dtype
    )
    # A matrix is summed by whole rows.
    options["sample_weight"] = weights = rng.random(len(X))
    actual = gb.silhouette_samples(X, labels, **options)
    monkeypatch.undo()
    assert_accurate(actual, gb.silhouette_samples(D, labels, sample_weight=weights), dtype)


@pytest.mark.parametrize("kind", ["near_duplicates", "offset", "outliers"])
@pytest.mark.parametrize(
    ("tuned", "d"), [(True, 40), (True, 90), (False, 3), (False, 40), (False, 90)]
)
def test_a_square_of_distances_over_several_panels(tuned, d, kind):
    X, _ = make_data(kind, 701, d)
    actual = gb.pairwise_distances(X, tuned=tuned, memory_limit="1MB", n_jobs=3)
    np.testing.assert_allclose(actual, oracle.compute_distances(X), rtol=1e-9)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kind", KINDS)
def test_wide_points_whether_centred_or_not(kind, dtype):
    X, labels = make_data(kind, 90, 200, dtype)
    X.flags.writeable = False  # the array API implementation may work on the caller's own array
    D = oracle.compute_distances(X)
    assert_accurate(gb.silhouette_samples(X, labels), oracle.compute_silhouettes(D, labels), dtype)
    np.testing.assert_allclose(gb.pairwise_distances(X), D, 1e-6 if dtype == "float32" else 1e-12)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("d", [2, 5])
def test_tiny_values_beside_ordinary_ones(d, sign):
    X, labels = make_data("clustered", 40, d)
    data = np.vstack([sign * 1e-163 * abs(X), np.ones((2, d)), -np.ones((2, d))])
    actual = gb.silhouette_samples(data, [*labels, 8, 8, 9, 9])[:40]
    assert_accurate(
        actual, oracle.compute_silhouettes(oracle.compute_distances(abs(X)), labels), "float64"
    )


def test_a_memory_limit_holds_at_a_few_thousand_points():
    X, labels = make_data("gaussian", 4000, 5)[0], np.arange(4000) % 500
    expected = gb.silhouette_score(X, labels, memory_limit="200kB")  # too little for an untuned row
    tracemalloc.start()
    actual = gb.silhouette_score(X, labels, memory_limit="1MB", tuned=False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert actual == pytest.approx(expected, abs=1e-12)
    assert peak < 3e6


def test_a_few_thousand_points_need_no_compiler():
    script = (
        "import sys, numpy as np, gpubound as gb;"
        "X, labels = np.random.default_rng(0).normal(size=(5000, 20)), np.arange(5000) % 5;"
        "gb.silhouette_score(X, labels), gb.silhouette_score(X, labels, metric='cosine');"
        "gb.silhouette_score(gb.pairwise_distances(X[:2000]), labels[:2000]);"
        "sys.exit('numba' in sys.modules)"
    )
    assert subprocess.call([sys.executable, "-c", script]) == 0


def test_noise(backend_config):
    X, labels = np.array([[-20], *LINE, [40]]), [-1, *LINE_LABELS, -1]
    for data in (X, oracle.compute_distances(X), squareform(oracle.compute_distances(X))):
        assert backend_config.call(gb.silhouette_score, data, labels, noise=-1) == pytest.approx(
            LINE_SCORE
        )
        values = backend_config.call(gb.silhouette_samples, data, labels, noise=-1)
        assert np.isnan(values).tolist() == [label < 0 for label in labels]
    X[0] = np.nan
    text = list(map(str, labels))
    assert backend_config.call(gb.silhouette_score, X, text, noise=-1) == pytest.approx(LINE_SCORE)
    with pytest.raises(ValueError, match="only one cluster, excluding noise"):
        backend_config.call(gb.silhouette_score, LINE, LINE_LABELS, noise=0)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan", "precomputed"])
def test_a_sample_is_scikit_learns_rows_against_all_columns(backend_config, metric):
    X, labels = make_data("clustered", 300, 4)
    D = oracle.compute_distances(X, metric.replace("precomputed", "euclidean"))
    data, exact = D if metric == "precomputed" else X, oracle.compute_silhouettes(D, labels)
    for size in (90, 300, 1000):
        rows = np.random.RandomState(5).permutation(300)[:size]
        actual = backend_config.call(
            gb.silhouette_score, data, labels, metric=metric, sample_size=size, random_state=5
        )
        assert actual == pytest.approx(exact[rows].mean(), abs=1e-12)


@pytest.mark.parametrize("average", ["micro", "macro"])
def test_a_sample_that_misses_a_cluster(average):
    X = np.repeat([[0.0], [5.0]], [998, 2], axis=0)
    options = {"average": average, "sample_size": 100}
    assert {gb.silhouette_score(X, X[:, 0], random_state=s, **options) for s in range(9)} == {1}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"sample_size": 0}, "sample_size"),
        ({"sample_size": 2, "random_state": "x"}, "random_state"),
    ],
)
def test_a_bad_sample(options, cause):
    with pytest.raises(ValueError, match=f"{cause} must be"):
        gb.silhouette_score(LINE, LINE_LABELS, **options)
