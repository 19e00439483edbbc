"""The prepared distances and the sums over clusters, on which the rest is built."""

from dataclasses import replace

import numpy as np
import oracle
import pytest
from scipy import sparse
from support import make_data

from gpubound.api.call import open_call
from gpubound.reductions.silhouette import compute_cluster_means, compute_cluster_sums
from gpubound.validation.labels import read_labels

RANDOM = np.random.default_rng(0)


def check_views_and_weighted_sums(distances, D, labels, tolerance):
    def rescale_to_input_units(array):
        return distances.prepared.rescale_to_input_units(distances.backend.to_host(array))

    points = RANDOM.permutation(len(D))[: len(D) - 7]
    rows, weights = RANDOM.permutation(len(points))[:9], RANDOM.random(len(points)) + 0.1
    subset, D = distances.select_subset(points), D[np.ix_(points, points)]
    actual = distances.backend.to_host(subset.select_rows(rows).to_array("float64"))
    np.testing.assert_allclose(actual, D[rows], rtol=tolerance, atol=1e-14)

    clusters = replace(read_labels(labels[points], len(points)), weights=weights)
    is_own = clusters.codes[:, None] == np.arange(len(clusters.sizes))
    sums, cluster_weights = (D * weights) @ is_own, weights @ is_own
    a = sums[is_own] / (is_own @ cluster_weights - weights)
    means = np.c_[a, np.where(is_own, np.inf, sums / cluster_weights).min(axis=1)]
    for view, selected in ((subset, slice(None)), (subset.select_rows(rows), rows)):
        for primitive, expected in ((compute_cluster_sums, sums), (compute_cluster_means, means)):
            actual = rescale_to_input_units(primitive(view, clusters))
            np.testing.assert_allclose(actual, expected[selected], rtol=tolerance)


def run_checks(data, D, labels, metric, options, tolerance=1e-5):
    call = open_call(data, metric, options)
    call.compute(lambda view: check_views_and_weighted_sums(view, D, labels, tolerance))


@pytest.mark.parametrize(
    ("metric", "n"),
    [("euclidean", 90), ("braycurtis", 90), ("cosine", 90), ("manhattan", 1500), ("matrix", 90)],
)
def test_views_and_weighted_sums(backend_config, metric, n):
    X, labels = make_data("clustered", n, 3, "float32")
    D = oracle.compute_distances(X, metric.replace("matrix", "euclidean"))
    data = D.astype(np.float32) if metric == "matrix" else X
    run_checks(
        backend_config.to_device(data),
        D,
        labels,
        metric.replace("matrix", "precomputed"),
        backend_config.options,
    )


@pytest.mark.parametrize("metric", ["euclidean", "braycurtis"])
def test_weighted_sums_in_tritons_kernels(triton_config, monkeypatch, metric):
    monkeypatch.setattr("gpubound.reductions.implementations.triton._MAX_PADDING_RATIO", np.inf)
    monkeypatch.setattr(
        "gpubound.reductions.implementations.triton._get_triangle_rows", lambda _: 11
    )
    X, labels = make_data("clustered", 30, 3, "float32")
    run_checks(
        triton_config.to_device(X),
        oracle.compute_distances(X, metric),
        labels % 2,
        metric,
        triton_config.options,
    )


@pytest.mark.parametrize("metric", ["euclidean", "correlation"])
def test_weighted_sums_of_sparse_points(monkeypatch, metric):
    monkeypatch.setattr(
        "gpubound.validation.preparation.sparse.should_densify", lambda matrix: False
    )
    X, labels = make_data("counts", 90, 12)
    run_checks(sparse.csr_array(X), oracle.compute_distances(X, metric), labels, metric, {}, 1e-9)


def test_the_points_are_transferred_once_for_all_the_passes(monkeypatch):
    def record_transfer(prepared, request):
        transfers.append(request.device)
        return original(prepared, request)

    from gpubound.reductions import distances as module

    X, labels = make_data("clustered", 90, 3)
    transfers, original = [], module.transfer_prepared
    monkeypatch.setattr(module, "transfer_prepared", record_transfer)
    run_checks(X, oracle.compute_distances(X), labels, None, {"device": ["cpu", "cpu"]})
    assert len(transfers) == 2
