"""Labels are matched to the correct points and parsed correctly, or the call raises."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from test_columns import (
    FEATURES,
    LABELS,
    NAMES,
    POINTS,
    SCORE,
    SHUFFLE,
    N,
    compute_reference_score,
    run_command,
)

import gpubound as gb

FUNCTIONS = [
    gb.silhouette_score,
    lambda X, labels: gb.silhouette_samples(X, labels).mean(),
    lambda X, labels: gb.evaluate(X, labels).asw,
    lambda X, labels: gb.sweep(X, {"a": labels}).best.asw,
    lambda X, labels: gb.estimate(X, labels, sample_size=N).asw.value,
]
SERIES, NAMED = pd.Series(LABELS), pd.Series(LABELS, NAMES)
WORDS = np.array(["lapsed", "new", "café", "bulk", "rest"], object)[LABELS]


@pytest.fixture(autouse=True)
def _use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize(
    ("X", "labels"),
    [
        (FEATURES.set_axis(NAMES), NAMED.iloc[SHUFFLE]),
        (FEATURES.set_axis(NAMES), NAMED.iloc[SHUFFLE].to_frame()),
        (FEATURES.assign(name=NAMES), NAMED.iloc[SHUFFLE]),
        (FEATURES.iloc[::-1], SERIES.iloc[SHUFFLE]),
        (FEATURES.iloc[SHUFFLE], SERIES.iloc[SHUFFLE]),
        (FEATURES.set_axis(2 * np.arange(N)), SERIES),
        (FEATURES.set_axis(2 * np.arange(N)), SERIES.repeat(2).reset_index(drop=True)),
        (FEATURES, SERIES.set_axis(3 * np.arange(N))),
        (POINTS[SHUFFLE], SERIES.iloc[SHUFFLE]),
    ],
)
def test_a_series_is_matched_by_index(function, X, labels):
    assert function(X, labels) == SCORE


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize(
    ("X", "labels", "cause"),
    [
        (FEATURES, SERIES.iloc[SHUFFLE], r"different orders.*labels.loc\[X.index\].*to_numpy"),
        (FEATURES.iloc[SHUFFLE], SERIES, "different orders"),
        (FEATURES["x"], SERIES.iloc[SHUFFLE], "different orders"),
        (FEATURES.set_axis(NAMES), NAMED.rename(lambda name: f"{name}-1"), "no label for 60"),
        (FEATURES.set_axis(NAMES), SERIES.iloc[SHUFFLE], "ids.*that the points lack"),
        (FEATURES, NAMED.iloc[SHUFFLE], "ids.*that the points lack"),
        (FEATURES[:50], SERIES, "60 labels, but there are 50 points"),
    ],
)
def test_a_series_that_may_be_out_of_order_raises(function, X, labels, cause):
    with pytest.raises(ValueError, match=cause):
        function(X, labels)


@pytest.mark.parametrize("labels", [SERIES.iloc[SHUFFLE], NAMED.iloc[SHUFFLE]])
@pytest.mark.parametrize("points", ["points.npy", "points.csv"])
def test_a_file_with_ids_beside_points_with_none(labels, points):
    np.save("points.npy", POINTS[SHUFFLE])
    FEATURES.iloc[SHUFFLE].to_csv("points.csv", index=False)
    labels.to_csv("labels.csv")
    with pytest.raises(ValueError, match="--in-order"):
        run_command("evaluate", points, "--labels", "labels.csv")
    assert run_command("evaluate", points, "--labels", "labels.csv", "--in-order")["asw"] == SCORE


def test_points_carry_the_inputs_own_index():
    frame = FEATURES.assign(kind=np.where(np.arange(N) == 9, -1, LABELS)).drop([0, 3, 4])
    expected = gb.silhouette_samples(frame, "kind", noise=-1)
    for X in (frame, frame[["x", "y", "z"]].to_numpy()):
        np.testing.assert_allclose(frame.assign(s=gb.evaluate(X, frame.kind).points.s).s, expected)


def test_points_carry_the_names_of_cells():
    anndata = pytest.importorskip("anndata")
    cells = anndata.AnnData(POINTS, NAMED.to_frame("kind"))
    cells.obs["s"] = gb.evaluate(cells, NAMED.iloc[SHUFFLE]).points.s
    np.testing.assert_allclose(cells.obs.s, gb.silhouette_samples(POINTS, LABELS))


def evaluate_file(labels, *options):
    FEATURES.assign(kind=labels).to_csv("a.csv", index=False)
    return run_command("evaluate", "a.csv", "--labels", "kind", *options)


def replace_one_label(labels, variant):
    return [*labels[:7], variant, *labels[8:]]


@pytest.mark.parametrize(
    ("labels", "variant"),
    [
        (WORDS, "Lapsed"),
        *[(WORDS, variant) for variant in ("?", "lapsed.", "lasped", "<b>new</b>", "new&nbsp;")],
        *[(LABELS.astype(str), variant) for variant in ("?", "-", "None", "x")],
    ],
)
def test_a_mistyped_label_raises(labels, variant):
    with pytest.raises(ValueError, match=r"row 9, column 'kind' holds.*--literal-labels"):
        evaluate_file(replace_one_label(labels, variant))
    with pytest.raises(ValueError, match="row 7 of the labels holds"):
        gb.silhouette_score(POINTS, pd.Series(replace_one_label(labels, variant)))
    assert evaluate_file(replace_one_label(labels, variant), "--literal-labels")["n_clusters"] == 6


@pytest.mark.parametrize(
    "variant", ["cafe\N{COMBINING ACUTE ACCENT}", "café\N{NO-BREAK SPACE}", " café"]
)
def test_forms_of_one_label(variant):
    assert evaluate_file(replace_one_label(WORDS, variant))["asw"] == SCORE
    assert gb.silhouette_score(POINTS, pd.Series(replace_one_label(WORDS, variant))) == SCORE


def test_genotypes_differ_by_case():
    assert evaluate_file(np.array(["AA", "Aa", "aa", "B", "b"])[LABELS])["asw"] == SCORE


def test_the_region_na():
    regions = np.array(["NA", "EU", "AS", "AF", "OC"])[LABELS]
    with pytest.raises(ValueError, match=r"'NA', which marks a missing label.*--literal-labels"):
        evaluate_file(regions)
    assert evaluate_file(regions, "--literal-labels")["asw"] == SCORE
    FEATURES.assign(kind=regions).to_parquet("a.parquet")
    assert run_command("evaluate", "a.parquet", "--labels", "kind")["asw"] == SCORE


def test_several_labels_and_missing_ones_can_be_noise():
    retained = compute_reference_score(POINTS[LABELS > 1], LABELS[LABELS > 1])
    assert gb.silhouette_score(POINTS, LABELS - 2, noise=(-1, -2)) == retained
    assert gb.evaluate(POINTS, np.where(LABELS > 1, LABELS, np.nan), noise=np.nan).asw == retained
    labels = pd.Series(WORDS).mask(LABELS == 0)
    assert gb.silhouette_score(POINTS, labels, noise=[None, "new"]) == retained
    assert evaluate_file(labels, "--noise", "NA", "--noise", "new")["asw"] == retained
    assert gb.silhouette_score(POINTS, LABELS, noise=-1) == SCORE


@pytest.mark.parametrize(
    ("noise", "cause"),
    [("Rest", "labelled 'rest'"), ("rests", "labelled 'rest'"), ("noise", "no point")],
)
def test_an_unmatched_noise_label_raises(noise, cause):
    with pytest.raises(ValueError, match=cause):
        evaluate_file(WORDS, "--noise", noise)
    with pytest.raises(ValueError, match=cause):
        gb.sweep(POINTS, [LABELS, WORDS], noise=noise)


def test_in_a_sweep_only_some_labelings_need_noise():
    assert gb.sweep(POINTS, [LABELS, WORDS], noise="rest").reports[0].asw == SCORE


@pytest.mark.parametrize("option", ["--embedding", "--labels", "--metric"])
def test_an_option_given_twice_is_an_error(option):
    Path("a.h5ad").touch()
    with pytest.raises(ValueError, match="give it once"):
        run_command("evaluate", "a.h5ad", "--labels", "a", option, "a", option, "b")


def test_two_points_are_too_few():
    with pytest.raises(ValueError, match="at least three points"):
        gb.silhouette_score([[0], [1]], [0, 1])


def test_two_negative_codes_need_the_noise_option():
    with pytest.raises(ValueError, match=r"-1 and -2.*noise=\[-1, -2\].*noise=None"):
        gb.evaluate(POINTS, LABELS - 2)
    with pytest.raises(ValueError, match=r"--noise=-1 --noise=-2.*--noise=none"):
        evaluate_file(LABELS - 2)
    exclude_noise = compute_reference_score(POINTS[LABELS > 1], LABELS[LABELS > 1])
    assert evaluate_file(LABELS - 2, "--noise=-1", "--noise=-2")["asw"] == exclude_noise
    assert evaluate_file(LABELS - 2, "--noise=none")["asw"] == SCORE
