"""The search never scores lower, keeps its constraint, and finds what enumeration finds."""

import functools

import numpy as np
import oracle
import pandas as pd
import pytest
import scipy.sparse
from scipy.spatial.distance import pdist
from sklearn import datasets, metrics
from sklearn.cluster import KMeans
from sklearn.preprocessing import scale
from support import LINE, LINE_LABELS

import gpubound as gb
from gpubound.api import improvements
from gpubound.api.call import open_call
from gpubound.search import distance_access, gains
from gpubound.search.partition import Moves

LOW_EFFORT = {"effort": 0.05}


def make_mislabelled_blobs(n=90, d=3, count=4, seed=0, spread=1.0):
    """Return blobs, a fifth of whose points have the wrong label."""
    X, labels = datasets.make_blobs(n, d, centers=count, cluster_std=spread, random_state=seed)
    labels[::5] = (labels[::5] + 1) % count
    return X, labels


def assert_valid_result(result, D, initial_labels):
    assert result.asw == pytest.approx(
        oracle.compute_silhouettes(D, result.labels).mean(), abs=1e-6
    )
    assert result.given_asw == pytest.approx(
        oracle.compute_silhouettes(D, initial_labels).mean(), abs=1e-6
    )
    assert result.given_asw <= result.asw <= result.bound
    assert result.n_moved == np.sum(result.labels != initial_labels)
    names, sizes = np.unique(result.labels, return_counts=True)
    assert list(names) == list(np.unique(initial_labels))
    assert sizes.min() >= result.min_cluster_size


@pytest.fixture(params=["cached", "on_demand"])
def access_mode(request, monkeypatch):
    if request.param == "on_demand":
        monkeypatch.setattr(distance_access, "_MAX_CACHED_BYTES", 0)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "precomputed"])
def test_every_backend_finds_the_same_clustering(backend_config, access_mode, metric):
    X, labels = make_mislabelled_blobs(60)
    D = oracle.compute_distances(X, "manhattan" if metric == "precomputed" else metric)
    data = D if metric == "precomputed" else X
    result = gb.improve(
        backend_config.to_device(data), labels, metric=metric, effort=0.01, **backend_config.options
    )
    assert_valid_result(result, D, labels)
    expected = gb.improve(data, labels, metric=metric, effort=0.01)
    assert result.n_moved > 0
    assert result.labels.tolist() == expected.labels.tolist()


@pytest.mark.parametrize(
    "metric", ["cityblock", "sqeuclidean", "chebyshev", "canberra", "mahalanobis", "dice"]
)
def test_other_metrics(access_mode, metric):
    X, labels = make_mislabelled_blobs(d=12)
    X = X > 0 if metric == "dice" else X
    result = gb.improve(X, labels, metric=metric, **LOW_EFFORT)
    assert_valid_result(result, scipy.spatial.distance.squareform(pdist(X, metric)), labels)
    assert result.n_moved > 0


def test_sparse_and_condensed_input_and_several_devices(access_mode):
    X, labels = make_mislabelled_blobs()
    wide = scipy.sparse.hstack([scipy.sparse.csr_array(X), scipy.sparse.csr_array((90, 10**6))])
    for data, options in ((wide, {}), (pdist(X), {}), (X, {"device": ["cpu", "cpu"]})):
        result = gb.improve(data, labels, **options, effort=0.02)
        assert_valid_result(result, oracle.compute_distances(X), labels)
        assert result.n_moved >= 18


def test_a_function_that_is_asymmetric_is_not_symmetrized(access_mode):
    X, labels = make_mislabelled_blobs(30)

    def asymmetric_distance(x, y):
        return np.abs(x - y).sum() + 5 * max(0, y[0] - x[0])

    result = gb.improve(X, labels, metric=asymmetric_distance, effort=0.01)
    assert_valid_result(
        result, np.array([[asymmetric_distance(x, y) for y in X] for x in X]), labels
    )


@pytest.mark.parametrize("factor", [1e-300, 1e300])
def test_the_units_do_not_matter(factor):
    X, labels = make_mislabelled_blobs()
    expected = gb.improve(X, labels, **LOW_EFFORT)
    for data in (X * factor, oracle.compute_distances(X) * factor):
        assert gb.improve(data, labels, **LOW_EFFORT).asw == pytest.approx(expected.asw, abs=1e-9)


@pytest.mark.parametrize("kind", oracle.MATRIX_KINDS)
@pytest.mark.parametrize(("count", "min_size"), [(2, 1), (2, 4), (3, 2), (5, 1)])
def test_eight_points_reach_the_true_optimum(kind, count, min_size):
    D = oracle.make_small_matrix(kind, 8)
    labelings, values = enumerate_small_matrix(kind)
    sizes = (labelings[:, :, None] == np.arange(count)).sum(axis=1)
    allowed = (labelings.max(axis=1) == count - 1) & (sizes.min(axis=1) >= min_size)
    options = {"n_clusters": count, "min_cluster_size": min_size, "metric": "precomputed"}
    result = gb.improve(D, effort=0.3, **options)
    assert result.asw == pytest.approx(values[allowed].mean(axis=1).max(), abs=1e-9)
    assert np.bincount(result.labels, minlength=count).min() >= min_size
    assert result.n_moved is result.given_asw is None


@functools.cache
def enumerate_small_matrix(kind):
    return oracle.enumerate_clusterings(oracle.make_small_matrix(kind, 8))


@pytest.mark.parametrize("labels", [[0, 0, 1, 1, 1, 2, 3, 3, 4], [0, 0, 0, 1, 1, 1, 1, 1, 1]])
def test_an_exact_gain_is_what_the_move_gives(labels):
    D, labels = oracle.make_small_matrix("non_metric", 9), np.array(labels)
    count, movable = labels.max() + 1, np.flatnonzero(np.bincount(labels)[labels] > 1)
    moves = np.array([(j, c) for j in movable for c in range(count) if c != labels[j]])

    def compute_gains(distances):
        access = distance_access.open_distance_access(distances, count)
        return gains.compute_exact_gains(access, access.make_partition(labels), Moves(*moves.T))

    new_values = [
        oracle.compute_silhouettes(D, np.where(np.arange(9) == j, c, labels)) for j, c in moves
    ]
    expected = np.sum(new_values, axis=1) - oracle.compute_silhouettes(D, labels).sum()
    np.testing.assert_allclose(open_call(D, None, {}).compute(compute_gains), expected, atol=1e-12)


def test_a_split_group_is_merged_within_a_small_budget():
    """From 0.016, the exact gains alone reach 0.11 within this budget."""
    rng = np.random.default_rng(0)
    groups = np.arange(2400) % 6
    X = rng.normal(size=(6, 40))[groups] + rng.normal(size=(len(groups), 40))
    labels = 2 * groups + (X[:, 0] > np.bincount(groups, X[:, 0])[groups] / 400)
    assert gb.improve(X, labels, min_cluster_size=20, effort=0.02).asw > 0.2


def test_labels_keep_their_names_and_noise_stays_noise():
    X, numbers = make_mislabelled_blobs()
    labels = np.array(["T cell", "B cell", "NK", "=1+1"], object)[numbers]
    labels[[3, 4]], labels[8] = "doublet", None
    result = gb.improve(X, labels, noise=["doublet", None], **LOW_EFFORT)
    assert result.labels[[3, 4, 8]].tolist() == ["doublet", "doublet", None]
    retained = np.delete(np.arange(90), [3, 4, 8])
    assert result.asw == pytest.approx(
        metrics.silhouette_score(X[retained], result.labels[retained])
    )
    assert result.n_moved == np.sum(result.labels[retained] != labels[retained]) < 25
    assert result.run.n_noise == 3


def test_labels_come_back_in_the_order_of_the_frame():
    X, labels = make_mislabelled_blobs()
    frame = pd.DataFrame(X, index=[f"c{k}" for k in range(90)])
    shuffled = pd.Series(labels, frame.index).sample(frac=1, random_state=0)
    expected = gb.improve(X, labels, **LOW_EFFORT).labels
    assert gb.improve(frame, shuffled, **LOW_EFFORT).labels.tolist() == expected.tolist()


def test_a_seed_fixes_the_result_whatever_the_threads():
    X = datasets.load_digits().data[:300]
    first, second = (gb.improve(X, n_clusters=9, n_jobs=jobs, **LOW_EFFORT) for jobs in (1, 2))
    assert (first.asw, first.labels.tolist()) == (second.asw, second.labels.tolist())


def test_it_stops_at_the_bound_and_shows_progress():
    calls = []
    result = gb.improve(LINE, LINE_LABELS, effort=10_000, progress=lambda *done: calls.append(done))
    assert result.verdict.startswith(
        "The given labels score 0.900. Nothing higher was found. Proved"
    )
    assert [call for call in calls if call[1] == 100] == [(100, 100)]
    calls.clear()
    gb.improve(*make_mislabelled_blobs(), progress=lambda *done: calls.append(done), **LOW_EFFORT)
    shown = [done for done, total in calls if total == 100]
    assert shown == sorted(shown)
    assert len(set(shown)) > 3


def test_a_split_of_outliers_is_called_one():
    X = np.r_[np.random.default_rng(0).normal(size=300), 90]
    result = gb.improve(X, np.arange(301) == 0, **LOW_EFFORT)
    assert result.labels.tolist() == [False] * 300 + [True]
    assert "but only as a split of outliers" in result.verdict


def test_identical_points():
    result = gb.improve(np.ones((12, 2)), n_clusters=3, **LOW_EFFORT)
    assert (result.asw, len(set(result.labels))) == (0, 3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "give the labels to start from, or n_clusters"),
        ({"n_clusters": 4}, "from 2 to 3"),
        ({"n_clusters": range(2, 4)}, "n_clusters must be an integer"),
        ({"n_clusters": 3, "min_cluster_size": 2}, "at least 2 in each"),
        ({"labels": LINE_LABELS, "n_clusters": 3}, "the labels have 2 clusters"),
        ({"labels": list("abbb"), "min_cluster_size": 2}, "cluster 'a' has 1 point,"),
        ({"labels": LINE_LABELS, "min_cluster_size": 0}, "min_cluster_size must be"),
        ({"labels": LINE_LABELS, "effort": 0}, "effort must be above 0"),
        ({"labels": LINE_LABELS, "effort": np.nan}, "effort must be above 0"),
    ],
)
def test_invalid_options_raise(options, message):
    with pytest.raises(ValueError, match=message):
        gb.improve(LINE, **options)


def test_too_many_sums_raise_before_any_pass():
    with pytest.raises(MemoryError, match="200,000 points in 100,000 clusters"):
        gb.improve(np.arange(200_000.0)[:, None], n_clusters=100_000)


def test_a_report_on_very_many_clusters_still_searches(monkeypatch):
    monkeypatch.setattr(improvements, "_MAX_REPORT_SUMS", 0)
    X, labels = make_mislabelled_blobs()
    report = gb.evaluate(X, labels)
    assert_valid_result(report.found, oracle.compute_distances(X), labels)
    assert report.found.n_moved >= 18


def test_a_report_gives_the_higher_score_and_the_bound_for_its_search(backend_config):
    X, labels = make_mislabelled_blobs()
    report = gb.evaluate(backend_config.to_device(X), labels, **backend_config.options)
    assert_valid_result(result := report.found, oracle.compute_distances(X), labels)
    assert result.bound == pytest.approx(gb.upper_bound(X, result.min_cluster_size, n_clusters=4))
    assert f"A higher score exists: moving {result.n_moved} points of 90" in report.verdict
    assert report.baseline.high == pytest.approx(gb.evaluate(X, labels).baseline.high, abs=1e-5)


def test_the_verdicts():
    X, _ = datasets.load_wine(return_X_y=True)
    X = scale(X)
    best = gb.improve(X, n_clusters=3, min_cluster_size=25).labels
    assert gb.evaluate(X, best).verdict.startswith("Nothing higher was found, which is no proof")
    assert gb.evaluate(X, best, search=False).verdict.startswith("Within 29.8%")
    assert gb.evaluate(X, np.arange(178) % 3, search=False).verdict.startswith("Inconclusive")
    assert gb.evaluate(X, best, search=False).found is None

    shuffled = gb.evaluate(X, np.random.default_rng(0).permutation(best)).verdict
    assert shuffled.startswith("A higher score exists")
    assert "No higher than data without clusters: the given labels score" in shuffled

    noisy = gb.evaluate(X, np.where(np.arange(178) % 2, best, -1))
    assert noisy.asw_with_noise == noisy.asw / 2
    assert "50.0% of the points are noise" in noisy.verdict

    far = gb.evaluate(np.vstack([X, np.full(13, 50)]), [0] * 178 + [1])
    assert far.verdict.startswith("A split of outliers: all but 1 point")


@pytest.mark.parametrize("d", [2, 10])
def test_noise_is_no_higher_than_data_without_clusters(d):
    X = np.random.default_rng(d).normal(size=(300, d))
    report = gb.evaluate(X, KMeans(3, n_init=3, random_state=0).fit_predict(X))
    assert report.verdict.startswith("No higher than data without clusters")


@pytest.mark.parametrize("shape", [(30, 500), (60, 2000), (100, 100)])
def test_the_baseline_of_wide_noise_is_what_that_noise_scores(shape):
    X = np.random.default_rng(0).normal(size=shape)
    report = gb.evaluate(X, gb.improve(X, n_clusters=2, min_cluster_size=10, **LOW_EFFORT).labels)
    assert report.baseline.low <= report.found.asw <= report.baseline.high < report.found.bound


def test_one_far_outlier_does_not_hide_the_clusters():
    X, cultivars = datasets.load_wine(return_X_y=True)
    X = scale(X)
    X[0, 3] = 100
    report = gb.evaluate(X, cultivars)
    assert report.baseline.high < 0.2 < report.asw


def test_a_higher_score_is_called_a_split_of_outliers_if_it_is_one():
    X = np.r_[np.random.default_rng(0).normal(size=(320, 2)), [[90, 0]]]
    verdict = gb.evaluate(X, np.repeat([-1, 1, 0], [20, 4, 297])).verdict
    assert verdict.startswith("A higher score exists")
    assert "but only as a split of outliers" in verdict


def test_the_baseline_follows_the_shape_of_the_points():
    """Split at its mean, a normal distribution on a line scores about 0.556."""
    X, labels = make_mislabelled_blobs(600, 1, 2)
    line = gb.evaluate(1e9 + X * [1, -2, 0], labels).baseline
    assert 0.5 < line.low < 0.556 < line.high < 0.61


@pytest.mark.parametrize(
    ("change", "metric"),
    [
        (oracle.compute_distances, None),
        (scipy.sparse.csr_array, None),
        (lambda X: np.c_[X > 0, np.ones(len(X))], "cosine"),
        (np.abs, "braycurtis"),
        (np.abs, "jensenshannon"),
    ],
)
def test_data_that_no_gaussian_models_have_no_baseline(change, metric):
    X, labels = make_mislabelled_blobs()
    report = gb.evaluate(change(X), labels, metric=metric)
    assert report.baseline is None
    assert report.found.n_moved > 0
