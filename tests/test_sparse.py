"""Sparse features give the dense results, and stay sparse."""

import tracemalloc

import numpy as np
import oracle
import pandas as pd
import pytest
from scipy import sparse
from sklearn import metrics
from support import DTYPES, METRICS, OTHER_METRICS, assert_accurate, get_metric_options, make_data

import gpubound as gb


@pytest.fixture
def disable_densification(monkeypatch):
    monkeypatch.setattr(
        "gpubound.validation.preparation.sparse.should_densify", lambda matrix: False
    )


@pytest.mark.usefixtures("disable_densification")
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("metric", sorted({*METRICS, *OTHER_METRICS} - {"mahalanobis"}))
@pytest.mark.parametrize("kind", ["counts", "twin_clusters", "near_duplicates"])
@pytest.mark.pairwise
def test_every_metric(kind, metric, dtype):
    X, labels = make_data(kind, 90, 30, dtype)
    X[(labels[:, None] + np.arange(30)) % 5 < 2] = 0
    data, keywords = sparse.csr_array(X), get_metric_options(metric)
    D = oracle.compute_distances(X, **keywords)
    assert_accurate(gb.upper_bound_samples(data, 4, **keywords), oracle.compute_bounds(D, 4), dtype)
    for labeling in (labels, np.arange(90) % 40):  # few clusters, which have a shortcut, and many
        values = gb.silhouette_samples(data, labeling, **keywords)
        assert_accurate(values, oracle.compute_silhouettes(D, labeling), dtype)
    actual = gb.pairwise_distances(data[:20], X[20:], **keywords)
    np.testing.assert_allclose(actual, D[:20, 20:], rtol=1e-5, atol=1e-14)


@pytest.mark.usefixtures("disable_densification")
@pytest.mark.parametrize(
    "form",
    [
        sparse.csr_matrix,
        sparse.csc_array,
        sparse.coo_array,
        sparse.lil_matrix,
        lambda X: sparse.csr_array(X.astype(np.uint8)),
        lambda X: pd.DataFrame(X).astype(pd.SparseDtype(float, 0)),
    ],
)
@pytest.mark.parametrize("metric", ["euclidean", "jensenshannon"])
def test_every_format(form, metric):
    X, labels = make_data("counts", 50, 9)
    expected = gb.silhouette_samples(X, labels, metric=metric)
    assert_accurate(gb.silhouette_samples(form(X), labels, metric=metric), expected, "float64")


@pytest.mark.usefixtures("disable_densification")
def test_full_rows_with_an_offset_under_correlation():
    X, labels = make_data("counts", 40, 30)
    X[labels < 2] += 1e8
    expected = oracle.compute_bounds(oracle.compute_distances(X, "correlation"))
    assert_accurate(
        gb.upper_bound_samples(sparse.csr_array(X), metric="correlation"), expected, "float64"
    )


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan"])
def test_a_hundred_thousand_columns(metric):
    X = sparse.random_array((1500, 100_000), density=5e-4, format="csr", rng=0)
    labels, before = np.arange(1500) % 4, X.copy()
    gb.silhouette_samples(X, labels, metric=metric)  # compiles
    tracemalloc.start()
    values = gb.silhouette_samples(X, labels, metric=metric, n_jobs=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30e6
    assert_accurate(values, metrics.silhouette_samples(X, labels, metric=metric), "float64")
    assert (before != X).nnz == 0


@pytest.mark.usefixtures("disable_densification")
@pytest.mark.parametrize(
    ("X", "metric", "cause"),
    [
        ([[1, 0], [0, np.nan], [2, 0]], None, "NaN in row 1"),
        ([[1, 0], [0, 0], [2, 0]], "cosine", "all zeros in row 1"),
        ([[1, 0], [0, 0], [0, 0]], "braycurtis", "rows 1 and 2 are both all zeros"),
        ([[1, 0], [0, 1], [2, 0]], "mahalanobis", "would make these sparse features dense"),
        ([[0, 1, 0], [1, 0, 0], [0, 2, 0]], None, "pass the embedding"),
        ([[0, 1, 0], [1, 0, 0], [0, 2, 0]], "precomputed", "pass the embedding"),
    ],
)
def test_errors(X, metric, cause):
    with pytest.raises(ValueError, match=cause):
        gb.upper_bound(sparse.csr_array(X), metric=metric)
