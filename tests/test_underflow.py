"""Features so tiny beside others that their distances underflow."""

import numpy as np
import oracle
import pytest
from scipy import sparse
from support import assert_accurate, make_data

import gpubound as gb

X, LABELS = make_data("clustered", 40, 5)
X = abs(X)
WITH_FAR_ROWS = np.array([*LABELS, 8, 8])
EXPECTED = oracle.compute_silhouettes(oracle.compute_distances(X), LABELS)
UNDERFLOW_CASES = [
    ("euclidean", 1e-170, 1),
    ("euclidean", 1e-320, 1),
    ("euclidean", 1e-150, 1e20),
    ("sqeuclidean", 1e-180, 1),
    ("manhattan", 1e-300, 1e90),
    ("minkowski", 1e-320, 1e20),
]


def add_far_rows(small, large=1):
    return np.vstack([X * small, X[:2] * large])


def add_constant_column(small, large=1):
    return np.c_[X * small, np.full(len(X), large)]


def compute_reference_distances(small, metric):
    """Among the tiny rows as float64 holds them, at an ordinary scale."""
    return oracle.compute_distances(X * small / small, metric, p=3)


def options(metric):
    return {"metric": metric} | ({"p": 3} if metric == "minkowski" else {})


@pytest.mark.parametrize(("metric", "small", "large"), UNDERFLOW_CASES)
@pytest.mark.pairwise
def test_clusters_within_an_underflow(backend_config, metric, small, large):
    data = add_far_rows(small, large)
    actual = backend_config.call(gb.silhouette_samples, data, WITH_FAR_ROWS, **options(metric))
    # To the far rows, which are in every bound too, the rest are effectively equal.
    far_distances = oracle.compute_distances(add_far_rows(0), metric, p=3)
    expected = oracle.compute_silhouettes(far_distances, WITH_FAR_ROWS)
    expected[:40] = oracle.compute_silhouettes(compute_reference_distances(small, metric), LABELS)
    assert_accurate(actual, expected, "float64")
    actual = backend_config.call(gb.upper_bound_samples, data, **options(metric))
    assert_accurate(actual, oracle.compute_bounds(far_distances), "float64")


@pytest.mark.parametrize(
    ("metric", "equivalent", "small", "large"),
    [
        *((metric, metric, *sizes) for metric, *sizes in UNDERFLOW_CASES),
        ("cosine", "sqeuclidean", 1e-180, 1),
        ("braycurtis", "manhattan", 1e-300, 1e20),
        ("canberra", "canberra", 1e-308, 1),
    ],
)
@pytest.mark.pairwise
def test_points_all_within_an_underflow(backend_config, metric, equivalent, small, large):
    actual = backend_config.call(
        gb.upper_bound_samples, add_constant_column(small, large), **options(metric)
    )
    assert_accurate(
        actual, oracle.compute_bounds(compute_reference_distances(small, equivalent)), "float64"
    )


def test_near_points_in_two_distant_groups(backend_config):
    data = np.vstack([add_constant_column(1e-200, 1), add_constant_column(1e-300, 1 + 2e-16)])
    actual = backend_config.call(gb.silhouette_samples, data, [*LABELS, *LABELS + 10])
    assert_accurate(actual, np.tile(EXPECTED, 2), "float64")


def test_a_report(backend_config):
    data = backend_config.to_device(add_far_rows(1e-180))
    actual = gb.evaluate(data, WITH_FAR_ROWS, **backend_config.options).points[:40]
    assert_accurate(actual.s.to_numpy(), EXPECTED, "float64")
    np.testing.assert_allclose(actual.a * 1e180, gb.evaluate(X, LABELS, search=False).points.a)
    D = oracle.compute_distances(X)
    means = [
        np.where(in_cluster, np.inf, D[:, in_cluster].mean(axis=1))
        for in_cluster in np.eye(5, dtype=bool)[LABELS].T
    ]
    assert list(actual.neighbour) == list(np.argmin(means, axis=0))


def test_a_report_keeps_the_callers_units_and_its_baseline():
    expected = gb.evaluate(X, LABELS, metric="sqeuclidean").baseline
    actual = gb.evaluate(add_constant_column(1e-180), LABELS, metric="cosine").baseline
    assert (actual.low, actual.high) == pytest.approx((expected.low, expected.high), abs=0.1)
    a = gb.evaluate(add_constant_column(1e-180), LABELS).points.a
    np.testing.assert_allclose(a * 1e180, gb.evaluate(X, LABELS).points.a)


def test_a_search_reports_true_scores():
    data = add_far_rows(1e-180)
    far = oracle.compute_silhouettes(oracle.compute_distances(add_far_rows(0)), WITH_FAR_ROWS)[40:]
    actual = gb.improve(data, WITH_FAR_ROWS)
    assert actual.given_asw == pytest.approx(np.mean([*EXPECTED, *far]), abs=1e-12)
    assert actual.asw == pytest.approx(gb.silhouette_score(data, actual.labels), abs=1e-12)


def test_sampled_rows_that_hold_no_tiny_value_themselves():
    data = [[1, 0]] * 96 + [[1, 1e-200], [1, 2e-200], [0, 1], [0, 1]]
    labels = [0] * 96 + [1, 1, 2, 2]
    assert gb.silhouette_score(data, labels, sample_size=20, random_state=0) > 0.9
    assert gb.estimate(data, labels, sample_size=20).asw.value > 0.9


@pytest.mark.parametrize("method", ["asw", "bras"])
def test_batches(method):
    types, batch = [0] * 40 + [1, 1], [*LABELS, 0, 0]
    actual = gb.batch_silhouette(add_far_rows(1e-180), types, batch, method, metric="euclidean")
    expected = gb.batch_silhouette(X, types[:40], LABELS, method, metric="euclidean")
    assert actual.score == pytest.approx(expected.score, abs=1e-12)


def test_weights():
    data, weights = add_far_rows(1e-180), np.linspace(1, 3, 42)
    actual = gb.silhouette_samples(data, WITH_FAR_ROWS, sample_weight=weights)[:40]
    assert_accurate(actual, gb.silhouette_samples(X, LABELS, sample_weight=weights[:40]), "float64")
    with pytest.raises(ValueError, match="weights below 1e-80"):
        gb.silhouette_score(data, WITH_FAR_ROWS, sample_weight=[1e-200, *weights[1:]])


def test_small_weights_on_points_that_are_not_tiny():
    data, labels = [[0], [0], [1e-130], [0], [0], [3e-130], [1], [1], [1e-300]], np.arange(9) // 3
    actual = gb.silhouette_samples(data, labels, sample_weight=[1, 1, 1e-45] * 2 + [1] * 3)
    assert actual[0] == pytest.approx(1 / 3)  # a is 1e-175 over one weight, and b 3e-175 over two


def test_a_tiny_weight_beside_duplicates():
    data, labels = [[1, 0]] * 4 + [[1, 1e-200], [0, 1], [0, 1], [0, 0.9]], [0, 0, 1, 1, 2, 2, 2, 2]
    actual = gb.silhouette_samples(data, labels, sample_weight=[1] * 7 + [1e-120])
    assert list(actual[:4]) == [0] * 4


def test_a_report_on_fractions_of_a_constant():
    data = [[1, 0], [1, 1e-180], [1, 10e-180], [1, 11e-180]]
    actual = gb.evaluate(data, [0, 0, 1, 1], metric="braycurtis").points
    np.testing.assert_allclose([actual.a[0], actual.b[0]], [5e-181, 5.25e-180])


def test_a_report_on_rows_that_all_point_one_way():
    assert gb.evaluate([[1, 2], [2, 4], [3, 6], [4, 8]], [0, 0, 1, 1], metric="cosine").asw == 0


def test_the_smallest_float64_as_a_fraction():
    actual = gb.pairwise_distances([[1, 5e-324, 0], [0, 0, 1]], metric="jensenshannon")
    assert actual[0, 1] == pytest.approx(np.log(2) ** 0.5)


def test_tiny_angles_on_a_sphere():
    data, labels = add_far_rows(1e-180, 0.01)[:, :2], WITH_FAR_ROWS
    expected = oracle.compute_silhouettes(oracle.compute_distances(X[:, :2]), LABELS)
    actual = gb.silhouette_samples(data, labels, metric="haversine")
    assert_accurate(actual[:40], expected, "float64")


def test_missing_values():
    actual = gb.silhouette_samples(add_far_rows(1e-180), WITH_FAR_ROWS, metric="nan_euclidean")
    assert_accurate(actual[:40], EXPECTED, "float64")


def test_large_sparse_features():
    def pad_to_sparse(points):
        return sparse.hstack([points, sparse.csr_array((len(points), 200_000))], format="csr")

    actual = gb.silhouette_samples(pad_to_sparse(add_far_rows(1e-180)), WITH_FAR_ROWS)
    assert_accurate(actual[:40], EXPECTED, "float64")
    actual = gb.upper_bound_samples(pad_to_sparse(add_constant_column(1e-180)))
    assert_accurate(actual, oracle.compute_bounds(oracle.compute_distances(X)), "float64")


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "hamming", "canberra"])
@pytest.mark.pairwise
def test_duplicates_that_hold_a_tiny_value(backend_config, metric):
    data, labels = np.array([[1, 1e-200]] * 4 + [[0, 1], [0.1, 0.9]]), [0, 0, 1, 1, 2, 2]
    expected = oracle.compute_silhouettes(oracle.compute_distances(data, metric), labels)
    actual = backend_config.call(gb.silhouette_samples, data, labels, metric=metric)
    assert_accurate(actual, expected, "float64")


@pytest.mark.parametrize("metric", ["canberra", "hamming"])
def test_scaling_down_keeps_the_smallest_values(backend_config, metric):
    data = add_far_rows(1e-300, 1e90)
    expected = oracle.compute_distances(data, metric)
    np.testing.assert_allclose(
        backend_config.call(gb.pairwise_distances, data, metric=metric), expected
    )


def test_the_smallest_value_is_found_in_any_block():
    data = np.ones((600, 2000))
    data[0, 0], data[-1, 0] = 1e120, 1e-100
    with pytest.raises(ValueError, match=r"run from 1e-100 to 1e\+120"):
        gb.upper_bound(data)
