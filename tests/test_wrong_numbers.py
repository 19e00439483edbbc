"""Inputs that could silently give a wrong result get the correct one, or an error."""

import decimal
import re
import sys

import numpy as np
import oracle
import pytest
import torch
from click.testing import CliRunner
from matplotlib.figure import Figure
from scipy import sparse
from scipy.spatial.distance import squareform
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.neighbors import kneighbors_graph
from support import make_data

import gpubound as gb
from gpubound.cli import main
from gpubound.results.formatting import format_rounded_up

HALVES = [0, 0, 0, 1, 1, 1]


def make_normal_points(n, d, seed=0):
    return np.random.default_rng(seed).normal(size=(n, d))


@pytest.mark.parametrize("tuned", [False, True])
@pytest.mark.parametrize("missing", [np.nan, -999])
@pytest.mark.parametrize("offsets", [[1.7e9], [0, 1.7e9]])
def test_nan_euclidean_beside_a_large_column(monkeypatch, offsets, missing, tuned):
    monkeypatch.setitem(sys.modules, "sklearn.metrics.pairwise", None)
    X, labels = make_normal_points(90, 4), np.arange(90) % 3
    X[:, 0] += np.resize(offsets, 90)
    X[::7, 0] = X[::5, 2] = np.nan
    D = np.sqrt(4 * np.nanmean((X[:, None] - X) ** 2, axis=2))
    options = {"metric": "nan_euclidean", "missing_values": missing, "tuned": tuned}
    X[np.isnan(X)] = missing
    np.testing.assert_allclose(gb.pairwise_distances(X, **options), D, rtol=1e-12)
    np.testing.assert_allclose(gb.pairwise_distances(X, squared=True, **options), D**2, rtol=1e-12)
    expected = oracle.compute_silhouettes(D, labels).mean()
    assert gb.silhouette_score(X, labels, **options) == pytest.approx(expected, abs=1e-12)


def test_haversine_takes_only_radians():
    degrees = np.array([[48, 2], [50, 5], [47, 4.5], [35, 139], [37, 136], [34, 135.5]])
    score = gb.silhouette_score(np.radians(degrees), HALVES, metric="haversine")
    assert score == pytest.approx(0.967169, abs=1e-6)
    poles = np.radians([[90, 0], [-90, 0]], dtype=np.float32)
    assert gb.pairwise_distances(poles, metric="haversine")[0, 1] == pytest.approx(np.pi)
    for data, cause in (
        (degrees, "latitude beyond.*convert degrees"),
        (degrees / [100, 1], "longitude beyond 6.283 in rows 3, 4, 5"),
        (np.radians(degrees[:, [0, 1, 1]]), "two columns.*has 3"),
    ):
        with pytest.raises(ValueError, match=cause):
            gb.silhouette_score(data, HALVES, metric="haversine")


def compute_exact_jensen_shannon(x, y):
    with decimal.localcontext(prec=60):
        p, q = ([decimal.Decimal(float(v)) for v in item] for item in (x, y))
        pairs = [(a / sum(p), b / sum(q)) for a, b in zip(p, q, strict=True)]
        total = sum(v * (2 * v / sum(pair)).ln() for pair in pairs for v in pair if v)
        return float(abs(total / 2).sqrt())


def test_jensenshannon_on_proportional_rows():
    X = [[8, 4, 4, 4], [56, 28, 28, 28], [7, 4, 5, 4], [1, 9, 2, 1], [1, 8, 1, 2], [2, 9, 1, 1]]
    score = gb.silhouette_score(X, HALVES, metric="jensenshannon")
    assert score == pytest.approx(0.798729, abs=1e-6)
    steps = np.array([0, 0, 1e-12, 1e-9, 1e-6, 1e-3, 0.03, 0.2])[:, None]
    X = (
        np.array([3, 0, 1, 7, 1e-6])
        * np.arange(1, 9)[:, None]
        / 7
        * (1 + steps * make_normal_points(8, 5))
    )
    X[4, 4] = 0
    expected = [[compute_exact_jensen_shannon(x, y) for y in X] for x in X]
    actual = gb.pairwise_distances(X, metric="jensenshannon")
    np.testing.assert_allclose(actual, expected, rtol=1e-10, atol=1e-15)
    with pytest.raises(ValueError, match="negative or all zeros in rows 1, 2"):
        gb.upper_bound([[1, 2], [-1, -2], [0, 0]], metric="jensenshannon")


@pytest.mark.parametrize("tuned", [False, True])
def test_an_asymmetric_function_is_taken_from_each_point(tuned):
    def compute_asymmetric_distance(x, y):
        return max(x[0] - y[0], 4 * (y[0] - x[0]))

    X = make_normal_points(40, 1)
    D, labels = np.array([[compute_asymmetric_distance(x, y) for y in X] for x in X]), X[:, 0] > 0
    options, expected = (
        {"metric": compute_asymmetric_distance, "tuned": tuned},
        oracle.compute_silhouettes(D, labels),
    )
    for item in (labels, ~labels):
        np.testing.assert_allclose(gb.silhouette_samples(X, item, **options), expected)
    report = gb.evaluate(X, labels, **options)
    assert report.asw == pytest.approx(expected.mean())
    assert report.bounds["any"] == pytest.approx(oracle.compute_bounds(D).mean())


@pytest.mark.parametrize("kind", ["duplicates", "near duplicates", "outliers"])
@pytest.mark.parametrize("count", [4, 14])
def test_the_bounds_interval_allows_for_rare_points(kind, count):
    X = make_normal_points(500, 60)
    if kind == "outliers":
        X[:count] *= 30
    else:
        X[: count // 2] = X[-count // 2 :] + (kind != "duplicates") * 0.01 * make_normal_points(
            count // 2, 60
        )
    true = oracle.compute_bounds(oracle.compute_distances(X)).mean()
    actual = [gb.estimate(X, sample_size=60, random_state=seed).upper_bound for seed in range(150)]
    assert np.mean([item.low <= true <= item.high for item in actual]) >= 0.93


def test_the_allowance_for_rare_points_decreases_with_sample_size():
    X = make_normal_points(2000, 8)
    actual = gb.estimate(X, sample_size=1000, random_state=0, tuned=False).upper_bound
    students = (
        2 * 1.96 * oracle.compute_bounds(oracle.compute_distances(X)).std() * (0.5 / 1000) ** 0.5
    )
    assert 0.9 * students < actual.high - actual.low < 1.3 * students


@pytest.mark.parametrize(
    ("value", "text"),
    [(0.8781, "0.879"), (0.1 + 0.2, "0.300"), (0.5 + 3e-8, "0.500"), (-1e-17, "0.000")],
)
def test_rounding_up(value, text):
    assert format_rounded_up(value, 3) == text


@pytest.mark.parametrize("seed", range(4))
def test_no_printed_bound_is_below_the_true_one(tmp_path, seed):
    def assert_rounded_up(texts, values):
        for text, value in zip(texts, values, strict=True):
            assert 0 <= float(text) - value < 10.0 ** (2 - len(text))

    X, labels = make_normal_points(30, 3, seed), np.arange(30) % 3
    unconstrained = oracle.compute_bounds(oracle.compute_distances(X)).mean()
    sweep = gb.sweep(X, [labels])
    report, bounds = sweep.best, sweep.best.bounds
    assert_rounded_up(re.findall(r"^any .* (0\.\d+) ", str(report), re.M), bounds.values())
    cells = str(sweep).split("\nLabels ")[1].splitlines()[1].split()
    assert_rounded_up(cells[-1:], [bounds["n_clusters"]])
    legend = report.plot(Figure().subplots()).axes[0].get_legend_handles_labels()[1]
    assert_rounded_up(
        [item.split()[-1] for item in legend], [unconstrained, bounds["cluster_sizes"]]
    )
    assert_rounded_up(
        re.findall(r"0\.\d+", str(gb.estimate(X, sample_size=30)))[::2],
        [unconstrained, unconstrained],
    )
    np.save(path := tmp_path / "x.npy", X)
    assert_rounded_up(
        [CliRunner().invoke(main, ["bound", str(path)]).stdout.split()[2]], [unconstrained]
    )


def make_graphs(n):
    X = make_normal_points(n, 3)
    for mode in ("connectivity", "distance"):
        for k in (3, n // 4):
            graph = kneighbors_graph(X, k, mode=mode).toarray()
            yield from (graph, np.maximum(graph, graph.T), squareform(np.maximum(graph, graph.T)))
    yield kneighbors_graph(X, 4, include_self=True).toarray()
    for density in (0.6, 0.9):
        yield squareform(np.random.default_rng(0).random(n * (n - 1) // 2) < density)


@pytest.mark.parametrize("n", [12, 20, 200])
def test_a_dense_graph_raises(backend_config, n):
    for graph in make_graphs(n):
        for metric in [None] * (graph.ndim == 2) + ["precomputed"]:
            with pytest.raises(ValueError, match=r"sparse graph.*pass the embedding"):
                backend_config.call(gb.upper_bound, graph, metric=metric)


def test_zeros_that_do_not_indicate_a_graph(backend_config):
    groups = np.maximum(np.arange(100) // 5 - 17, 0)
    duplicates = oracle.compute_distances(make_normal_points(3, 2)[groups])
    rounded = oracle.compute_distances(
        10 * groups[:, None] + 0.2 * make_normal_points(100, 1)
    ).round()
    few_zeros = oracle.compute_distances(make_normal_points(100, 2))
    few_zeros[:3, 3:9] = few_zeros[3:9, :3] = 0
    for D in (duplicates, 1.0 * (duplicates > 0), rounded, few_zeros):
        for data in (D, squareform(D)):
            actual = backend_config.call(gb.upper_bound, data, metric="precomputed")
            assert actual == pytest.approx(oracle.compute_bounds(D).mean())


@pytest.mark.parametrize("container", [sparse.csr_matrix, sparse.csc_array, sparse.dok_array])
@pytest.mark.parametrize("metric", [None, "precomputed"])
def test_a_complete_matrix_in_a_sparse_container(container, metric):
    X, labels = make_data("duplicates", 40, 3)
    D = oracle.compute_distances(X)
    actual = gb.silhouette_samples(container(D), labels, metric=metric)
    np.testing.assert_allclose(actual, oracle.compute_silhouettes(D, labels))
    D[D.max() == D] = 0
    with pytest.raises(ValueError, match="sparse graph"):
        gb.silhouette_samples(container(D), labels, metric=metric)


def test_a_sparse_matrix_is_made_dense_only_if_it_fits(monkeypatch):
    monkeypatch.setattr("gpubound.backends.machine.get_free_memory", lambda: 10**6)
    with pytest.raises(MemoryError, match=r"\(6000, 6000\) needs"):
        gb.upper_bound(sparse.csr_array((6000, 6000)), metric="precomputed")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("n", [3, 4, 6, 200])
@pytest.mark.parametrize("is_whole_point", [False, True])
def test_a_large_entry_does_not_increase_the_tolerance(backend_config, is_whole_point, n, dtype):
    D = oracle.compute_distances(make_normal_points(n, 3)).astype(dtype)
    far = slice(0, -1) if is_whole_point else 0
    D[-1, far] = D[far, -1] = 1e9
    for index, value, cause in (
        (([0, 1], [1, 0]), -2.5, "negative"),
        ((0, 1), D[0, 1] + 2.5, "not symmetric"),
        ((1, 1), 2.5, "diagonal"),
    ):
        bad = D.copy()
        bad[index] = value
        for data in [bad] + [squareform(bad, checks=False)] * (cause == "negative"):
            with pytest.raises(ValueError, match=cause):
                backend_config.call(gb.upper_bound, data, metric="precomputed")


@pytest.mark.parametrize("d", [3, 50, 768])
@pytest.mark.parametrize("distinct", [2, 3, 12, 300])
@pytest.mark.parametrize("outliers", [0, 1, 5])
def test_real_rounding_noise_beside_outliers_and_duplicates(outliers, distinct, d):
    X = (
        make_normal_points(distinct, d)[
            np.maximum(np.arange(300) % 150 + distinct - 150, 0) % distinct
        ]
        + 1
    )
    X = X.astype(np.float32)
    X[:outliers] += 1e5 * make_normal_points(1, d, 1)
    for D in (torch.cdist(torch.tensor(X), torch.tensor(X)).numpy(), 1 - cosine_similarity(X)):
        expected = np.maximum(D, 0) * (1 - np.eye(300))
        np.testing.assert_array_equal(gb.pairwise_distances(D), expected)


@pytest.mark.parametrize("kind", ["gaussian", "duplicates", "noisy"])
@pytest.mark.parametrize("n", [12, 40, 300])
def test_nearly_a_matrix_is_not_read_as_features(backend_config, n, kind):
    X = make_data(kind.replace("noisy", "gaussian"), n, 3)[0]
    D = (
        1 - cosine_similarity(X.astype(np.float32))
        if kind == "noisy"
        else oracle.compute_distances(X)
    )
    labels = np.arange(n) % 2
    for data in (
        D[1:],
        np.delete(D, 2, axis=1),
        np.insert(D, 0, labels, axis=1),
        np.insert(D, [0, 3, n], np.c_[np.arange(n), np.zeros(n), labels], axis=1),
        D[np.random.default_rng(0).permutation(n)],
    ):
        with pytest.raises(ValueError, match=r"looks like a dissimilarity matrix.*name a metric"):
            backend_config.call(gb.upper_bound, data)
    actual = backend_config.call(gb.upper_bound, D[1:], metric="euclidean")
    assert actual == pytest.approx(
        oracle.compute_bounds(oracle.compute_distances(D[1:])).mean(), abs=1e-5
    )


@pytest.mark.parametrize("shape", [(8, 6), (12, 13), (60, 58)])
def test_features_with_zeros_are_not_read_as_a_matrix(shape):
    for rng in map(np.random.default_rng, range(20)):
        one_hot = np.eye(shape[1])[np.arange(shape[0]) % shape[1]]
        counts = [rng.poisson(mean, shape) for mean in (0.2, 1, 3)]
        for X in (one_hot, 1 - one_hot, rng.random(shape) * (1 - one_hot), *counts):
            assert gb.upper_bound(X) == pytest.approx(
                oracle.compute_bounds(oracle.compute_distances(X)).mean()
            )
