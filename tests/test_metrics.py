"""Every metric gives SciPy's values, on every backend configuration."""

import numpy as np
import oracle
import pytest
from scipy.spatial.distance import cdist, pdist, squareform
from sklearn import metrics
from support import (
    DTYPES,
    LINE,
    LINE_LABELS,
    METRICS,
    OTHER_METRICS,
    TOLERANCES,
    assert_accurate,
    get_metric_options,
    make_data,
)

import gpubound as gb
from gpubound.metrics.table import METRICS as TABLE


def assert_matches(call, X, labels, D, dtype="float64", **keywords):
    assert_accurate(
        call(gb.upper_bound_samples, X, 6, **keywords), oracle.compute_bounds(D, 6), dtype
    )
    values = call(gb.silhouette_samples, X, labels, **keywords)
    assert_accurate(values, oracle.compute_silhouettes(D, labels), dtype)
    actual = call(gb.pairwise_distances, X, **keywords)
    np.testing.assert_allclose(actual, D, rtol=max(1e-7, TOLERANCES[dtype][0]), atol=1e-12)


def call_directly(function, *arguments, **keywords):
    return function(*arguments, **keywords)


@pytest.mark.parametrize("metric", METRICS + OTHER_METRICS)
def test_the_oracle_agrees_with_scipy_and_scikit_learn(metric):
    X, labels = make_data("counts", 90, 7)
    X, keywords = X != 0 if metric == "jaccard" else X, get_metric_options(metric)
    D, name = oracle.compute_distances(X, **keywords), metric.replace("manhattan", "cityblock")
    np.testing.assert_allclose(D, squareform(pdist(X, **keywords | {"metric": name})), atol=1e-13)
    expected = metrics.silhouette_samples(X, labels, **keywords)
    np.testing.assert_allclose(oracle.compute_silhouettes(D, labels), expected, atol=1e-12)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("metric", OTHER_METRICS)
@pytest.mark.parametrize(
    ("kind", "d"), [("counts", 6), ("clustered", 70), ("offset", 19), ("near_duplicates", 19)]
)
@pytest.mark.pairwise
def test_the_listed_metrics(backend_config, kind, d, metric, dtype):
    (X, labels), keywords = make_data(kind, 131, d, dtype), get_metric_options(metric)
    assert_matches(
        backend_config.call, X, labels, oracle.compute_distances(X, **keywords), dtype, **keywords
    )


@pytest.mark.parametrize("metric", OTHER_METRICS)
def test_distances_between_two_sets(backend_config, metric):
    X, keywords = make_data("counts", 60, 5)[0], get_metric_options(metric)
    actual = backend_config.call(
        gb.pairwise_distances, X[:9], backend_config.to_device(X[7:]), **keywords
    )
    np.testing.assert_allclose(
        actual, oracle.compute_distances(X[:9], Y=X[7:], **keywords), atol=1e-12
    )


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("p", [0.5, 1, 1.5, 2, 40, np.inf])
@pytest.mark.pairwise
def test_minkowski_of_any_order(backend_config, p, dtype):
    X, labels = make_data("heavy_tails", 70, 5, dtype)
    D = cdist(X, X, "minkowski", p=p)
    assert_matches(backend_config.call, X, labels, D, dtype, metric="minkowski", p=p)


def test_explicit_variances_and_covariances(backend_config):
    X, labels = make_data("clustered", 70, 5)
    root = np.random.default_rng(1).normal(size=(5, 5))
    for keywords in (
        {"metric": "seuclidean", "V": [1, 2, 3, 4, 50]},
        {"metric": "mahalanobis", "VI": root @ root.T},
    ):
        assert_matches(backend_config.call, X, labels, cdist(X, X, **keywords), **keywords)


@pytest.mark.parametrize("tuned", [False, True])
@pytest.mark.parametrize(
    "keywords",
    [
        {"metric": "jensenshannon"},
        {"metric": "dice"},
        {"metric": "yule"},
        {"metric": "russellrao"},
        {"metric": "cityblock", "w": np.arange(1, 9)},
        {"metric": lambda x, y, power: np.abs(x - y).sum() ** power, "power": 0.5},
    ],
    ids=lambda keywords: getattr(keywords["metric"], "__name__", keywords["metric"]),
)
def test_scipys_other_metrics_and_functions(keywords, tuned):
    X, labels = make_data("counts", 70, 8)
    D = squareform(
        pdist(X != 0 if keywords["metric"] in ("dice", "yule", "russellrao") else X, **keywords)
    )
    assert_matches(call_directly, X, labels, D, tuned=tuned, memory_limit="60kB", **keywords)


@pytest.mark.parametrize("metric", ["haversine", "nan_euclidean"])
def test_scikit_learns_other_metrics(metric):
    X, labels = make_data("gaussian", 70, 2)
    if metric == "nan_euclidean":
        X[::7, 0] = np.nan
    else:
        X[:, 0] = np.arctan(X[:, 0])
    assert_matches(
        call_directly, X, labels, metrics.pairwise_distances(X, metric=metric), metric=metric
    )


@pytest.mark.parametrize(
    ("X", "keywords", "error", "cause"),
    [
        ([[1, 2], [3, 3], [5, 1]], {"metric": "correlation"}, ValueError, "constant in row 1"),
        ([[0, 0], [3, 3], [0, 0]], {"metric": "braycurtis"}, ValueError, "0 and 2 are both all z"),
        ([[1, 2], [3, 3], [-1, -2]], {"metric": "braycurtis"}, ValueError, "0 and 2 are opposites"),
        ([[1, 2], [1, 3], [1, 5]], {"metric": "seuclidean"}, ValueError, "column 0 has variance 0"),
        ([[1, 2], [2, 4], [3, 6]], {"metric": "mahalanobis"}, ValueError, "no inverse"),
        (LINE, {"metric": "seuclidean", "V": [1, 2]}, ValueError, r"V must have shape \(1,\)"),
        (LINE, {"metric": "mahalanobis", "VI": [[-1]]}, ValueError, "positive semi-definite"),
        (LINE, {"metric": "minkowski", "p": 0}, ValueError, "p must be a number from"),
        (LINE, {"metric": "cosine", "p": 3}, TypeError, "unexpected keyword argument 'p'"),
    ],
)
def test_where_a_metric_is_undefined(backend_config, X, keywords, error, cause):
    with pytest.raises(error, match=cause):
        backend_config.call(gb.upper_bound, X, **keywords)


def test_an_error_names_the_callers_row_not_its_sorted_index():
    with pytest.raises(ValueError, match="all zeros in row 0,"):
        gb.silhouette_score([*LINE, [3]], [1, 1, 0, 0, 1], metric="cosine")


def test_a_function_that_gives_no_distance():
    with pytest.raises(ValueError, match="gives -1 for rows 0 and 1"):
        gb.silhouette_score(LINE, LINE_LABELS, metric=lambda x, y: (x - y)[0])


def test_another_librarys_metric_is_not_moved_off_a_named_backend():
    with pytest.raises(gb.BackendError, match="'dice' runs only on backend 'numpy'"):
        gb.upper_bound(LINE, metric="dice", backend="torch")


@pytest.mark.parametrize(
    "metric", [entry for entry in TABLE if entry.reductions], ids=lambda m: m.name
)
def test_a_metric_with_reductions_scales_as_an_integer_power(metric):
    """Points are rescaled before they are reduced, which is undone only for such a metric."""
    X = np.random.default_rng(0).uniform(0.5, 2, (9, 3))
    D, tripled = (gb.pairwise_distances(points, metric=metric.name) for points in (X, 3 * X))
    assert metric.is_rescaled or (metric.degree == 0 and (metric.transform or metric.fit))
    power = 0 if metric.transform or metric.fit else metric.degree
    np.testing.assert_allclose(tripled, 3**power * D, rtol=1e-9, atol=1e-12)
