"""Dropping rows and scaling columns give the same results as doing so beforehand."""

import json

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from click.testing import CliRunner
from sklearn import datasets, metrics
from sklearn.preprocessing import scale

import gpubound as gb
from gpubound.cli import main

DROP = {"missing": "drop"}
COMPLETE, CODES = datasets.make_blobs(60, 3, centers=3, cluster_std=3, random_state=0)
COMPLETE *= [1, 100, 0.01]
X, LABELS = COMPLETE.copy(), np.array(list("abc"), object)[CODES]
X[[2, 7], [0, 2]], LABELS[[7, 11]] = np.nan, None
RETAINED = np.delete(np.arange(60), [2, 7, 11])
FRAME = pd.DataFrame(X, [f"r{k}" for k in range(60)], list("xyz")).assign(group=LABELS)


def test_arrays_keep_an_entry_for_each_row(backend_config):
    actual = backend_config.call(gb.silhouette_samples, X, LABELS, scale=True, **DROP)
    expected = metrics.silhouette_samples(scale(X[RETAINED]), LABELS[RETAINED])
    np.testing.assert_allclose(actual[RETAINED], expected, atol=1e-10)
    assert np.flatnonzero(np.isnan(actual)).tolist() == [2, 7, 11]
    bounds = backend_config.call(gb.upper_bound_samples, X, **DROP)
    reference = gb.upper_bound_samples(np.delete(X, [2, 7], 0))
    np.testing.assert_allclose(bounds, np.insert(reference, [2, 6], np.nan), atol=1e-10)


def test_a_report_counts_dropped_rows_apart_from_noise():
    report = gb.evaluate(FRAME, "group", noise="c", truth=CODES, **DROP)
    clean = gb.evaluate(FRAME.dropna(), "group", noise="c", truth=CODES[RETAINED])
    assert (report.run.n_dropped, report.n_noise) == (3, clean.n_noise)
    assert (report.verdict, report.ari) == (clean.verdict, clean.ari)
    pd.testing.assert_frame_equal(report.points, clean.points)
    assert "after dropping 3 incomplete rows" in str(report)
    assert report.found.labels[RETAINED].tolist() == clean.found.labels.tolist()
    assert report.found.labels[[2, 7, 11]].tolist() == [None] * 3


def test_sweeps_searches_and_estimates():
    clean, options = FRAME.dropna(), {"k": [2, 3], "search": False, "scale": True}
    actual, expected = (
        gb.sweep(FRAME, "group", **options, **DROP),
        gb.sweep(clean, "group", **options),
    )
    pd.testing.assert_frame_equal(actual.to_frame(), expected.to_frame())
    improvement = gb.improve(FRAME, "group", effort=0.05, **DROP)
    assert improvement.asw == pytest.approx(gb.silhouette_score(X, improvement.labels, **DROP))
    estimate = gb.estimate(FRAME, "group", sample_size=60, **DROP)
    assert estimate.asw.value == pytest.approx(gb.silhouette_score(clean, "group"))


@pytest.mark.parametrize("container", [np.array, scipy.sparse.csr_array])
@pytest.mark.parametrize(
    ("metric", "dropped"),
    [
        ("cosine", [0, 5]),
        ("correlation", [0, 1, 5]),
        ("braycurtis", [0, 5]),
        ("jensenshannon", [0, 5]),
    ],
)
def test_rows_on_which_the_metric_is_undefined(container, metric, dropped):
    points = np.abs(COMPLETE)
    points[0], points[1], points[5, 1] = 0, 4, np.nan
    actual = gb.silhouette_samples(container(points), CODES, metric=metric, **DROP)
    assert np.flatnonzero(np.isnan(actual)).tolist() == dropped


def test_unlabeled_rows_are_dropped_from_a_matrix():
    D, retained = metrics.pairwise_distances(COMPLETE), np.delete(np.arange(60), [7, 11])
    expected = metrics.silhouette_score(COMPLETE[retained], CODES[retained])
    assert gb.silhouette_score(D, LABELS, **DROP) == pytest.approx(expected)


def test_masked_values_are_missing():
    masked = np.ma.masked_array(COMPLETE, np.isnan(X))
    assert gb.upper_bound(masked, **DROP) == gb.upper_bound(X, **DROP)


def test_scaling_preserves_missing_values_and_the_input_array(backend_config):
    extreme = np.c_[COMPLETE * [1e300, 1e-300, 1] + [0, 0, 1e3], np.full(60, 0.1)]
    expected = metrics.silhouette_score(scale(COMPLETE), CODES)
    assert backend_config.call(gb.silhouette_score, extreme, CODES, scale=True) == pytest.approx(
        expected
    )
    D = metrics.pairwise.nan_euclidean_distances(scale(X))
    actual = gb.pairwise_distances(X, metric="nan_euclidean", scale=True)
    np.testing.assert_allclose(actual, D, atol=1e-7)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gb.upper_bound(X), "rows 2, 7.*missing='drop'.*gower"),
        (lambda: gb.silhouette_score(COMPLETE, LABELS), "missing='drop'"),
        (lambda: gb.upper_bound(X, missing="omit"), "missing must be 'error' or 'drop'"),
        (lambda: gb.upper_bound(X, scale="yes"), "scale must be True or False"),
        (lambda: gb.upper_bound(np.r_[X, [[0, np.inf, 0]]], **DROP), "inf in row 60"),
        (lambda: gb.upper_bound(X * [1, 1, np.nan], **DROP), "leaves 0 of the 60 rows"),
        (lambda: gb.pairwise_distances(X, **DROP), "cannot drop rows 2, 7"),
        (lambda: gb.pairwise_distances(COMPLETE, COMPLETE, scale=True), "scale applies to X alone"),
        (lambda: gb.upper_bound(1 - np.eye(5), scale=True), "may be a dissimilarity matrix"),
    ],
)
def test_invalid_calls_raise(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_the_commands(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FRAME.to_csv("incomplete.csv", na_rep="NA")

    def run_command(arguments):
        return CliRunner().invoke(main, arguments.split())

    assert "--missing drop" in (message := run_command("bound incomplete.csv").stderr)
    assert "--metric gower" in message
    actual = json.loads(
        run_command("evaluate incomplete.csv --labels group --scale --missing drop --json").stdout
    )
    assert actual["asw"] == pytest.approx(
        metrics.silhouette_score(scale(X[RETAINED]), LABELS[RETAINED])
    )
    assert (actual["n"], actual["n_dropped"], actual["scaled"]) == (57, 3, True)
    assert (
        run_command("improve incomplete.csv --labels group --missing drop --out new.csv").exit_code
        == 0
    )
    assert np.flatnonzero(pd.read_csv("new.csv")["cluster"].isna()).tolist() == [2, 7, 11]
    with_missing = json.loads(
        run_command("bound incomplete.csv --metric nan_euclidean --scale --json").stdout
    )
    D = metrics.pairwise.nan_euclidean_distances(scale(X))
    assert with_missing["upper_bound"] == pytest.approx(gb.upper_bound(D))


def test_rows_with_no_truth_batch_or_weight_are_dropped_though_missing_labels_are_noise():
    other = np.where(np.arange(60) == 20, np.nan, np.arange(60) % 2 + 1)
    options, is_present = {"noise": np.nan, **DROP}, ~np.isnan(other)
    for score in (
        lambda X, y, z: gb.evaluate(X, y, truth=z, search=False, **options).ari,
        lambda X, y, z: gb.batch_silhouette(X, y, z, **options).score,
        lambda X, y, z: gb.silhouette_score(X, y, sample_weight=z, **options),
    ):
        assert score(X, LABELS, other) == pytest.approx(
            score(X[is_present], LABELS[is_present], other[is_present])
        )


@pytest.mark.parametrize("start", ["--n-clusters 3", "--labels group"])
def test_saved_labels_without_ids_keep_the_dropped_rows(start, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FRAME.to_csv("a.csv", index=False)
    first, second = (
        json.loads(CliRunner().invoke(main, f"{value} --missing drop --json").stdout)
        for value in (
            f"improve a.csv {start} --out b.csv",
            "evaluate a.csv --labels b.csv:cluster --ignore group",
        )
    )
    assert second["asw"] == pytest.approx(first["asw"])


def test_a_command_reports_rows_with_no_batch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FRAME.dropna().assign(site=[None, *"uv" * 28]).to_csv("a.csv")
    command = "evaluate a.csv --labels group --batch site --no-search --noise NA"
    assert "pass --missing drop" in CliRunner().invoke(main, command).output
    actual = CliRunner().invoke(main, f"{command} --missing drop").output
    assert "Batch ASW excludes 1 incomplete row." in actual


@pytest.mark.parametrize("metric", ["euclidean", "gower"])
def test_polars_text_without_nulls_is_read_as_in_pandas(metric):
    pl = pytest.importorskip("polars")
    columns = {"x": COMPLETE[:, 0], "colour": ["red", "blue"] * 30}
    actual, expected = (
        gb.silhouette_score(value.DataFrame(columns), CODES, metric=metric) for value in (pl, pd)
    )
    assert actual == expected


@pytest.mark.parametrize("options", [DROP, {"metric": "gower"}, {"metric": "nan_euclidean"}])
@pytest.mark.parametrize(("name", "summary"), [("all", np.nansum), ("Mean", np.nanmean)])
def test_a_summary_row_raises_below_missing_values(options, name, summary):
    points = np.where(np.arange(60)[:, None] < 6, np.nan, COMPLETE)
    table = pd.DataFrame([*points, summary(points, axis=0)], columns=list("xyz"))
    with pytest.raises(ValueError, match="row 60 sums up"):
        gb.upper_bound(table.assign(name=[*(f"p{k}" for k in range(60)), name]), **options)


def test_a_category_is_one_however_its_accent_is_stored():
    table = pd.DataFrame({"drink": ["caf\xe9", "cafe\N{COMBINING ACUTE ACCENT}", "tea"] * 4})
    assert gb.pairwise_distances(table, metric="gower")[0, :3].tolist() == [0, 0, 1]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_rounding_error_is_not_scaled_up(backend_config, dtype):
    parts = np.random.default_rng(0).random((60, 7), dtype)
    total = (parts / parts.sum(axis=1, keepdims=True)).sum(axis=1)
    assert np.ptp(total) > 0
    score = backend_config.call(
        gb.silhouette_score, np.c_[COMPLETE.astype(dtype), total], CODES, scale=True
    )
    assert score == pytest.approx(metrics.silhouette_score(scale(COMPLETE), CODES), abs=1e-6)


def test_noise_does_not_set_the_scale():
    points, labels = np.r_[COMPLETE, [[1e4, 0, 0]] * 3], np.r_[CODES, [-1] * 3]
    expected = pytest.approx(metrics.silhouette_score(scale(COMPLETE), CODES))
    assert gb.silhouette_score(points, labels, noise=-1, scale=True) == expected
    assert gb.evaluate(points, labels, scale=True, search=False).asw == expected
    sweep = gb.sweep(points, [labels, np.abs(labels)], scale=True, search=False)
    on_common_scale = metrics.silhouette_score(scale(points)[:60], CODES)
    assert sweep.reports[0].asw == pytest.approx(on_common_scale)
