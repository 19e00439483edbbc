"""Estimates, and their intervals."""

import json
import tracemalloc
from dataclasses import asdict, astuple

import numpy as np
import oracle
import pytest
from click.testing import CliRunner
from support import DTYPES, KINDS, get_metric_options, make_data

import gpubound as gb
from gpubound.cli import main
from gpubound.sampling import draws


def get_intervals(result):
    return result.asw, result.upper_bound, result.constrained_bound


def compute_exact_values(X, labels, **keywords):
    min_size = np.unique(labels, return_counts=True)[1].min()
    bounds = [gb.upper_bound(X, m, **keywords) for m in (1, min_size)]
    return gb.silhouette_score(X, labels, **keywords), *bounds


@pytest.mark.parametrize("count", [4, 150])
def test_the_intervals_cover_the_truth_as_often_as_they_say(count):
    X, labels = make_data("clustered", 600, 3)
    labels = np.where(np.arange(600) < 8, 999, labels % 4 if count == 4 else np.arange(600) % count)
    truth, seeds = compute_exact_values(X, labels), 400
    result = [
        get_intervals(gb.estimate(X, labels, sample_size=120, random_state=s)) for s in range(seeds)
    ]
    for true, intervals in zip(truth, zip(*result, strict=True), strict=True):
        assert np.mean([interval.low <= true <= interval.high for interval in intervals]) >= 0.91
        values = [interval.value for interval in intervals]
        widest = 3.92 * np.std(values) + 3 / 120  # Student's, and three unseen points
        assert np.mean([interval.high - interval.low for interval in intervals]) < widest
        assert abs(np.mean(values) - true) < 4 * np.std(values) / seeds**0.5


def test_the_interval_allows_for_rare_misassigned_points():
    labels = np.arange(600) % 2
    X = make_data("gaussian", 600, 2)[0] + 30 * labels[:, None]
    labels[:6] ^= 1
    true = gb.silhouette_score(X, labels)
    result = [gb.estimate(X, labels, sample_size=100, random_state=seed).asw for seed in range(200)]
    assert np.mean([interval.low <= true <= interval.high for interval in result]) > 0.9


def test_a_sample_of_every_row_is_exact(backend_config):
    X, labels = make_data("gaussian", 60, 3)
    labels[:4] = -1
    result = gb.estimate(
        backend_config.to_device(X), labels, sample_size=1000, **backend_config.options
    )
    D = oracle.compute_distances(X[4:])
    expected = [
        oracle.compute_silhouettes(D, labels[4:]),
        oracle.compute_bounds(D),
        oracle.compute_bounds(D, 11),
    ]
    for interval, values in zip(get_intervals(result), expected, strict=True):
        assert [interval.low, interval.value, interval.high] == pytest.approx(
            [values.mean()] * 3, abs=1e-12
        )
    assert (result.sample_size, result.run.n_noise, result.to_dict()["estimate"]) == (56, 4, True)
    assert "not a proof" in str(result)
    exact = gb.upper_bound(X[4:], n_clusters=len(set(labels[4:])))
    assert astuple(result.n_clusters_bound) == pytest.approx([exact] * 3, abs=1e-9)


def make_uneven_clusters(sizes=(200, 65, 23, 8, 4)):
    """With a few outliers and a few duplicates."""
    rng, labels = np.random.default_rng(0), np.repeat(np.arange(len(sizes)), sizes)
    X = 4 * rng.normal(size=(len(sizes), 4))[labels] + rng.normal(size=(len(labels), 4))
    X[:6] = X[0]
    X[50::100] *= 3
    return X, labels


# With 3 clusters the price is positive, and with 100 it is negative.
@pytest.mark.parametrize(("count", "min_size"), [(3, None), (5, 20), (100, None)])
def test_the_interval_covers_the_bound_for_a_number_of_clusters(count, min_size):
    X, labels = make_uneven_clusters()
    exact = gb.upper_bound(X, min_size or 1, n_clusters=count)
    options = {"n_clusters": count, "min_cluster_size": min_size, "sample_size": 100}
    result = [gb.estimate(X, labels, random_state=s, **options).n_clusters_bound for s in range(60)]
    assert np.mean([exact <= interval.high for interval in result]) >= 0.95
    assert np.mean([interval.low <= exact for interval in result]) >= 0.9
    untightened = gb.upper_bound(X, min_size or 1, n_clusters=count, tighten=False)
    assert abs(np.mean([interval.value for interval in result]) - exact) < (untightened - exact) / 3


def test_the_multiplier_weighs_each_row_by_the_points_that_it_stands_for():
    X, labels = make_uneven_clusters(
        (900, *[10] * 10)
    )  # nearly half of the sample is of rare points
    result = [
        gb.estimate(X, labels, n_clusters=20, sample_size=200, random_state=seed).n_clusters_bound
        for seed in range(10)
    ]
    exact = gb.upper_bound(X, n_clusters=20)
    assert np.mean([interval.value for interval in result]) == pytest.approx(exact, abs=0.004)


def test_every_backend_gives_the_same_bound_for_a_number_of_clusters(backend_config):
    X, labels = make_uneven_clusters((40, 15, 5))
    options = {"sample_size": 30, "random_state": 0}
    expected = gb.estimate(oracle.compute_distances(X), labels, metric="precomputed", **options)
    result = gb.estimate(backend_config.to_device(X), labels, **options, **backend_config.options)
    assert astuple(result.n_clusters_bound) == pytest.approx(astuple(expected.n_clusters_bound))


@pytest.mark.parametrize("streamed", [False, True])
def test_the_bound_for_a_number_of_clusters_from_summaries(monkeypatch, streamed):
    X, labels = make_uneven_clusters((1500, 500, 100))
    exact = gb.upper_bound(X, n_clusters=3, tuned=True)
    if streamed:
        monkeypatch.setattr("gpubound.validation.preparation.pipeline._MIN_STREAMED_POINTS", 0)
    part, whole = (
        gb.estimate(X, labels, sample_size=size, random_state=0, tuned=True, device="cpu")
        for size in (400, 2100)
    )
    assert part.n_clusters_bound.low < exact < part.n_clusters_bound.high < part.upper_bound.low
    assert whole.n_clusters_bound.value == pytest.approx(exact, abs=1e-4)


@pytest.mark.parametrize(
    ("has_labels", "keywords", "count", "min_size", "description"),
    [
        (True, {}, 3, 1, "bound for 3 clusters  "),
        (True, {"n_clusters": 2}, 2, 1, "bound for 2 clusters  "),
        (True, {"min_cluster_size": 9}, 3, 9, "bound for 3 clusters of 9 points or more"),
        (False, {"n_clusters": 4}, 4, 1, "bound for 4 clusters  "),
        (False, {}, None, None, "bound for any"),
        (True, {"min_cluster_size": 25}, None, None, "bound for any"),  # 3 of 25 do not fit
    ],
)
def test_which_clusterings_the_leading_bound_covers(
    has_labels, keywords, count, min_size, description
):
    X, labels = make_uneven_clusters((40, 15, 5))
    result = gb.estimate(X, labels if has_labels else None, sample_size=60, **keywords)
    fields, text = result.to_dict(), str(result)
    assert (fields["n_clusters"], fields["n_clusters_min_size"]) == (count, min_size)
    assert text[text.index("bound for") :].startswith(description)
    exact = count and gb.upper_bound(X, min_size, n_clusters=count)
    assert fields["n_clusters_bound"] == (
        exact and pytest.approx({"value": exact, "low": exact, "high": exact})
    )


@pytest.mark.parametrize("count", [1, 61, 2.5, "3", range(2, 5), (2, 4)])
def test_a_number_of_clusters_is_one_that_is_possible(count):
    with pytest.raises(ValueError, match="n_clusters must be one integer from 2 to 60"):
        gb.estimate(make_uneven_clusters((40, 20))[0], sample_size=20, n_clusters=count)


def test_the_command_takes_one_number_of_clusters(tmp_path):
    np.save(path := tmp_path / "x.npy", X := make_uneven_clusters((40, 20))[0])

    def run(*description):
        return CliRunner().invoke(main, ["bound", str(path), "--sample-size", "20", *description])

    expected = gb.estimate(X, n_clusters=3, sample_size=20, random_state=0).n_clusters_bound
    printed = json.loads(run("--n-clusters", "3", "--json").stdout)
    assert printed["n_clusters_bound"] == pytest.approx(asdict(expected))
    assert "with --sample-size give one number" in run("--n-clusters", "2:5").stderr
    assert "--cluster-sizes needs every row" in run("--cluster-sizes", "40,20").stderr


@pytest.mark.parametrize("size", [4, 9, 50, 333, 5000])
def test_strata(size):
    clusters = np.array([1, 1, 2, 3, 40, 41, 4000])
    strata = draws.Strata.from_cluster_sizes(clusters, size)
    assert (strata.counts.sum(), strata.sizes.sum()) == (min(size, 4088), 4088)
    assert (np.minimum(2, strata.sizes) <= strata.counts).all()
    assert (strata.counts <= strata.sizes).all()
    assert size < 56 or len(strata.sizes) == len(clusters)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("kind", "metric", "d"),
    [
        *[(kind, "euclidean", 3) for kind in KINDS],
        *[
            ("clustered", interval, 70)
            for interval in ("euclidean", "cosine", "seuclidean", "minkowski")
        ],
    ],
)
@pytest.mark.pairwise(strength=1)
def test_columns_in_chunks_give_the_same_estimate(monkeypatch, kind, metric, d, dtype):
    X, labels = make_data(kind, 1500, d, dtype)
    X, labels[100:120] = X[np.argsort(abs(X[:, 0]))], -1  # so that each row's largest grows
    options = {
        "sample_size": 60,
        "random_state": 0,
        "memory_limit": "15MB",
        **get_metric_options(metric),
    }
    whole = get_intervals(gb.estimate(X, labels, **options))
    monkeypatch.setattr("gpubound.validation.preparation.pipeline._MIN_STREAMED_POINTS", 0)
    monkeypatch.setattr("gpubound.reductions.sources.numba._MAX_CHUNK_COLUMNS", 203)
    asw, *bounds = get_intervals(gb.estimate(X, labels, **options))
    assert asw.value == pytest.approx(whole[0].value, abs=1e-6)
    for rough, exact in zip(bounds, whole[1:], strict=True):
        assert -1e-6 < rough.value - exact.value < 5e-4


def test_a_memory_mapped_file_is_not_copied(tmp_path):
    X = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.float32, (2**20, 128))
    X[:, 0] = np.arange(2**20) % 2
    tracemalloc.start()
    result = gb.estimate(X, X[:, 0], sample_size=8, random_state=0, n_jobs=2, device="cpu")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (result.asw.value, result.constrained_bound.value) == (1, 1)
    assert peak < X.nbytes / 2
