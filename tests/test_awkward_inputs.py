"""Valid inputs on which a naive silhouette goes wrong."""

import numpy as np
import oracle
import pandas as pd
import pytest
import torch
from sklearn.metrics.pairwise import cosine_similarity
from support import (
    LINE,
    LINE_LABELS,
    LINE_MATRIX,
    LINE_SCORE,
    LINE_SILHOUETTES,
    METRICS,
    assert_accurate,
    make_data,
)

import gpubound as gb


def test_timestamps(backend_config):
    X = LINE + 1.7e9
    assert_accurate(
        backend_config.call(gb.silhouette_samples, X, LINE_LABELS), LINE_SILHOUETTES, "float64"
    )
    assert_accurate(backend_config.call(gb.upper_bound_samples, X), LINE_SILHOUETTES, "float64")


def test_float32_duplicates_far_from_the_origin(backend_config):
    X = (np.tile(LINE, (8, 1)) + 1e5).astype(np.float32)
    assert backend_config.call(gb.silhouette_score, X, LINE_LABELS * 8) == pytest.approx(
        0.946533, abs=1e-6
    )


@pytest.mark.parametrize("metric", [*METRICS, "seuclidean", "mahalanobis", "precomputed"])
@pytest.mark.parametrize(
    ("dtype", "factor"),
    [
        ("float32", 1e-25),
        ("float32", 1e25),
        ("float32", 1e37),
        ("float64", 1e-300),
        ("float64", 1e306),
    ],
)
@pytest.mark.pairwise
def test_results_are_scale_invariant(backend_config, dtype, factor, metric):
    X, labels = make_data("gaussian", 140, 70)
    D = oracle.compute_distances(X, metric.replace("precomputed", "euclidean"))
    data = ((D if metric == "precomputed" else X) * factor).astype(dtype)
    assert_accurate(
        backend_config.call(gb.upper_bound_samples, data, metric=metric),
        oracle.compute_bounds(D),
        dtype,
    )
    values = backend_config.call(gb.silhouette_samples, data, labels, metric=metric)
    assert_accurate(values, oracle.compute_silhouettes(D, labels), dtype)


def test_one_large_float32_value_does_not_erase_the_rest(backend_config):
    X, labels = make_data("clustered", 60, 5, "float32")
    X *= 1e-4
    X[0, 0], labels[0] = np.finfo(np.float32).max, 9
    expected = oracle.compute_silhouettes(oracle.compute_distances(X), labels)
    assert_accurate(backend_config.call(gb.silhouette_samples, X, labels), expected, "float32")


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("d", [2, 70, 133])
@pytest.mark.pairwise
def test_identical_points(backend_config, d, metric):
    X = np.tile(np.linspace(0.1, 0.7, d), (9, 1))
    assert backend_config.call(gb.upper_bound, X, metric=metric) == 0
    assert backend_config.call(gb.silhouette_score, X, np.arange(9) % 2, metric=metric) == 0
    assert (backend_config.call(gb.quotients, X, [0], metric=metric) == 1).all()


def test_multiples_of_one_vector_are_identical_under_cosine(backend_config):
    X = np.outer(np.arange(1, 12), [1, 3, 7, 2, 5])
    assert backend_config.call(gb.upper_bound, X, metric="cosine") == 0


def test_every_row_duplicated(backend_config):
    X, _ = make_data("gaussian", 40, 70, "float32")
    assert backend_config.call(gb.upper_bound, np.tile(X, (2, 1))) == 1


@pytest.mark.parametrize("data", [LINE, LINE_MATRIX], ids=["features", "matrix"])
@pytest.mark.parametrize("dtype", ["int64", "int8", "uint8"])
def test_integers(backend_config, dtype, data):
    bounds = backend_config.call(gb.upper_bound_samples, data.astype(dtype))
    assert_accurate(bounds, LINE_SILHOUETTES, "float64")


def test_booleans(backend_config):
    X = np.random.default_rng(0).random((30, 9)) < 0.4
    expected = oracle.compute_bounds(oracle.compute_distances(X), 5)
    assert_accurate(backend_config.call(gb.upper_bound_samples, X, 5), expected, "float64")


def _make_memory_map(array, directory):
    np.save(directory / "array.npy", array)
    return np.load(directory / "array.npy", mmap_mode="r")


CONTAINERS = {
    "list": lambda array, _: array.tolist(),
    "frame": lambda array, _: pd.DataFrame(array),
    "nullable_frame": lambda array, _: pd.DataFrame(array).astype("Float64"),
    "polars": lambda array, _: pytest.importorskip("polars").DataFrame(array),
    "float16": lambda array, _: array.astype(np.float16),
    "long_double": lambda array, _: array.astype(np.longdouble),
    "big_endian": lambda array, _: array.astype(">f8"),
    "reversed": lambda array, _: array[::-1, ::-1].copy()[::-1, ::-1],
    "unmasked": lambda array, _: np.ma.array(array),
    "memory_mapped": _make_memory_map,
    "bfloat16": lambda array, _: torch.tensor(array, dtype=torch.bfloat16),
    "gradients": lambda array, _: torch.tensor(array, requires_grad=True),
}


@pytest.mark.parametrize(
    "options", [{}, {"tuned": True}, {"backend": "torch", "device": "cpu"}], ids=str
)
@pytest.mark.parametrize("data", [LINE, LINE_MATRIX], ids=["features", "matrix"])
@pytest.mark.parametrize("container", CONTAINERS)
def test_containers(container, data, options, tmp_path):
    X = CONTAINERS[container](data, tmp_path)
    values = gb.silhouette_samples(X, LINE_LABELS, **options)
    assert type(values) is (torch.Tensor if isinstance(X, torch.Tensor) else np.ndarray)
    assert values.tolist() == pytest.approx(LINE_SILHOUETTES)
    assert gb.upper_bound(X, **options) == pytest.approx(LINE_SCORE)


@pytest.mark.parametrize(
    "labels",
    [
        ["b", "b", "a", "a"],
        [1, 1, "1", "1"],
        [True, True, False, False],
        [-1.0, -1.0, 2.5, 2.5],
        [[0], [0], [1], [1]],
        pd.Categorical(["x", "x", "y", "y"], categories=["w", "x", "y"]),
        pd.Series(["x", "x", "y", "y"], index=[3, 2, 1, 0]),
        [("a", 1), ("a", 1), ("a", 2), ("a", 2)],
        torch.tensor([7, 7, 2**40, 2**40]),
    ],
)
def test_labels_of_any_type(labels):
    assert gb.silhouette_score(LINE, labels) == pytest.approx(LINE_SCORE)


def test_labels_from_polars():
    pl = pytest.importorskip("polars")
    labels = pl.Series(["x", "x", "y", "y"], dtype=pl.Categorical)
    assert gb.silhouette_score(LINE, labels) == pytest.approx(LINE_SCORE)


def test_a_singleton_scores_zero_and_minus_one_is_a_cluster(backend_config):
    values = backend_config.call(gb.silhouette_samples, [*LINE, [30]], [4, 4, 7, 7, 9])
    assert_accurate(values, [*LINE_SILHOUETTES, 0], "float64")
    score = backend_config.call(gb.silhouette_score, [*LINE, [-20], [40]], [*LINE_LABELS, -1, -1])
    assert score == pytest.approx(0.405388, abs=1e-6)


@pytest.mark.parametrize("d", [32, 768])
def test_matrices_with_rounding_noise_are_accepted(backend_config, d):
    X = np.random.default_rng(0).random((200, d), dtype=np.float32)
    noisy = {
        "euclidean": torch.cdist(torch.tensor(X), torch.tensor(X)).numpy(),
        "cosine": 1 - cosine_similarity(X),
    }
    for metric, D in noisy.items():
        assert D.diagonal().any()
        expected = oracle.compute_bounds(oracle.compute_distances(X, metric)).mean()
        assert backend_config.call(gb.upper_bound, D) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("index", [(3, 150), (150, 3)])
def test_a_rounding_level_negative_counts_as_zero(backend_config, index):
    X, _ = make_data("gaussian", 160, 3)
    X[150] = X[3]
    D = oracle.compute_distances(X)
    noisy = D + 1e-9 * np.eye(160)
    noisy[index] = -1e-9
    np.testing.assert_array_equal(backend_config.call(gb.pairwise_distances, noisy), D)


def test_square_features_are_not_read_as_a_matrix(backend_config):
    X, _ = make_data("gaussian", 6, 6)
    for data, metric in ((X, None), (X + X.T, "euclidean"), (LINE_MATRIX, "l2")):
        expected = oracle.compute_bounds(oracle.compute_distances(data))
        assert_accurate(
            backend_config.call(gb.upper_bound_samples, data, metric=metric), expected, "float64"
        )
