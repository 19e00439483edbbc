"""evaluate, sweep and their plots."""

import json

import matplotlib.pyplot as plt
import numpy as np
import oracle
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import sparse
from sklearn import metrics
from support import DTYPES, LINE, LINE_LABELS, LINE_SCORE, TOLERANCES, assert_accurate, make_data

import gpubound as gb
from gpubound.reductions.bounds import profile
from gpubound.reductions.distances import Distances

POINTS, LABELS = make_data("clustered", 83, 4)
UNEVEN = np.minimum(LABELS, 2)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "hamming", "precomputed"])
def test_a_report_holds_what_the_separate_calls_give(backend_config, metric, dtype):
    X = POINTS.round().astype(dtype) + 0.5
    D = oracle.compute_distances(X, metric.replace("precomputed", "manhattan"))
    data, sizes = (
        backend_config.to_device(D.astype(dtype) if metric == "precomputed" else X),
        np.bincount(UNEVEN),
    )
    options, values = (
        {"metric": metric, **backend_config.options},
        oracle.compute_silhouettes(D, UNEVEN),
    )
    report = gb.evaluate(data, UNEVEN, **options)
    expected = {
        "any": oracle.compute_bounds(D).mean(),
        "n_clusters": gb.upper_bound(D, n_clusters=3),
        "min_cluster_size": oracle.compute_bounds(D, sizes.min()).mean(),
        "cluster_sizes": gb.upper_bound(D, cluster_sizes=sizes),
        "macro": gb.upper_bound(D, cluster_sizes=sizes, average="macro"),
    }
    tolerance = TOLERANCES[dtype][0]
    assert report.bounds == pytest.approx(expected, abs=tolerance)
    assert report.asw == pytest.approx(values.mean(), abs=tolerance)
    assert report.macro == pytest.approx(oracle.compute_macro(values, UNEVEN), abs=tolerance)
    assert_accurate(report.points.s, values, dtype)
    assert_accurate(report.points.bound, oracle.compute_bounds(D), dtype)
    a = (D * (UNEVEN[:, None] == UNEVEN)).sum(axis=1) / (sizes[UNEVEN] - 1)
    np.testing.assert_allclose(report.points.a, a, rtol=1e-5)


def test_the_tables():
    report = gb.evaluate([[0], [1], [9], [10], [11], [30]], [1, 1, 1, 2, 2, 3], ids=list("uvwxyz"))
    assert report.points.neighbour.tolist() == [2, 2, 2, 1, 1, 2]
    point = report.points.loc[2, ["id", "cluster", "a", "b", "s"]].tolist()
    assert point == ["w", 1, 8.5, 1.5, pytest.approx(-0.823529)]
    clusters = report.clusters[["cluster", "size", "negative", "neighbour"]]
    assert clusters.to_numpy().tolist() == [[1, 3, 1, 2], [2, 2, 0, 1], [3, 1, 0, 2]]
    assert report.to_frame().bound.to_dict() == report.bounds
    assert json.loads(report.to_json()) == report.to_dict()


@pytest.mark.parametrize(
    ("X", "labels", "verdict"),
    [
        (LINE, LINE_LABELS, "Proved optimal: no clustering scores higher."),
        (np.zeros((4, 1)), LINE_LABELS, "Proved optimal: no clustering scores higher."),
        (np.tile(LINE, (2, 1)), LINE_LABELS * 2, "Proved optimal: no clustering into 2 clusters"),
        (POINTS, LABELS, "% of the best clustering"),
        (LINE, [0, 1, 0, 1], "A higher score exists: moving 2 points of 4"),
    ],
)
def test_verdicts(X, labels, verdict):
    report = gb.evaluate(X, labels)
    assert verdict in report.verdict
    assert " ".join(str(report).split()).startswith(report.verdict)
    assert min(report.bounds.values()) >= min(report.asw, report.macro)


def test_duplicates_are_named_as_the_cause_of_a_bound_of_one():
    report = gb.evaluate(np.tile(POINTS, (2, 1)), np.tile(LABELS, 2))
    assert report.bounds["any"] == 1 > report.bounds["n_clusters"]
    assert "166 points have duplicates" in str(report)
    assert not gb.evaluate(POINTS, LABELS).notes


@pytest.mark.parametrize("kind", [int, float, str])
def test_noise_leaves_the_scores_and_the_bounds(kind):
    X, labels = [[-20], *LINE, [40]], list(map(kind, [-1, *LINE_LABELS, -1]))
    report = gb.evaluate(X, labels)
    assert [report.asw, report.bounds["any"]] == pytest.approx([LINE_SCORE] * 2)
    assert (report.n_noise, report.points.index.tolist()) == (2, [1, 2, 3, 4])
    assert "excluding 2 as noise" in str(report)
    assert gb.evaluate(X, labels, noise=None).asw == pytest.approx(0.405388, abs=1e-6)
    assert gb.evaluate(LINE, list(map(kind, [-1, -1, 1, 1]))).n_noise == 0


def test_a_sweep_shares_its_passes(monkeypatch):
    def count_passes(*arguments):
        passes.append(1)
        return real(*arguments)

    noisy = np.where(np.arange(83) < 5, -1, LABELS)
    labelings = {
        "two": LABELS % 2,
        "five": LABELS,
        "one": 0 * LABELS,
        "noisy": noisy,
        "three": UNEVEN,
    }
    passes, real = [], Distances.reduce_all
    monkeypatch.setattr(Distances, "reduce_all", count_passes)
    sweep = gb.sweep(POINTS, labelings, truth=LABELS, search=False)
    assert len(passes) == 2
    assert list(sweep.skipped) == ["one"]
    scores = [report.asw_with_noise for report in sweep.reports.values()]
    assert scores == sorted(scores, reverse=True) == sweep.to_frame().asw_with_noise.tolist()
    assert sweep.to_dict()["best"] == sweep.best.name
    for name, report in sweep.reports.items():
        assert report.bounds == pytest.approx(
            gb.evaluate(POINTS, labelings[name]).bounds, abs=1e-12
        )
    assert sweep.reports["two"].ari == pytest.approx(
        metrics.adjusted_rand_score(LABELS, LABELS % 2)
    )
    assert gb.sweep(POINTS, [UNEVEN, LABELS]).best.name == 1
    assert gb.sweep(POINTS, pd.DataFrame(labelings).drop(columns="noisy")).best.name == "five"
    with pytest.raises(ValueError, match="labeling 1: labels must hold one label for each"):
        gb.sweep(POINTS, [LABELS, LABELS[1:]])


def test_a_large_sweep_errs_only_upward(monkeypatch):
    X, labels = make_data("clustered", 2100, 3)
    labelings = [labels, labels % 2, labels % 3, np.arange(2100) % 9, np.arange(2100) % 40]
    rough = gb.sweep(X, labelings).to_frame().filter(like="bound")
    monkeypatch.setattr(profile, "MAX_EXACT_POINTS", len(X))
    excess = rough - gb.sweep(X, labelings).to_frame().filter(like="bound")
    assert excess.min(axis=None) > -1e-7
    assert excess.drop(columns="bound_n_clusters").max(axis=None) < 5e-4


def test_anndata():
    anndata = pytest.importorskip("anndata")
    obs = pd.DataFrame({"leiden": pd.Categorical(LABELS.astype(str))}, [f"c{i}" for i in range(83)])
    cells = anndata.AnnData(sparse.csr_matrix(POINTS[:, :2]), obs, obsm={"X_pca": POINTS})
    report = gb.evaluate(cells, "leiden")
    assert report.asw == gb.evaluate(POINTS, LABELS).asw
    assert (report.run.embedding, report.points.id.iloc[3]) == ("X_pca", "c3")
    assert gb.sweep(cells, ["leiden"]).best.name == "leiden"
    assert gb.upper_bound(cells, embedding="X") == gb.upper_bound(POINTS[:, :2])
    with pytest.raises(ValueError, match=r"no 'X_umap'.*'X_pca'"):
        gb.upper_bound(cells, embedding="X_umap")
    with pytest.raises(ValueError, match=r"no column 'louvain'.*'leiden'"):
        gb.silhouette_score(cells, "louvain")


def test_a_series_is_matched_to_named_rows():
    names = [f"p{i}" for i in range(83)]
    frame, labels = pd.DataFrame(POINTS, names), pd.Series(LABELS, names).sort_values()
    assert gb.evaluate(frame, labels).asw == gb.evaluate(POINTS, LABELS).asw


def test_labels_stay_text():
    names = ["<b>x</b>", "$\\nocommand{$ \x1b[2J"]
    report = gb.evaluate(LINE, [names[0]] * 2 + [names[1]] * 2)
    assert names[0] not in report._repr_html_()
    assert "\x1b" not in str(report)
    figure = report.plot(Figure().subplots())
    figure.draw_without_rendering()
    assert names[0] in [label.get_text() for label in figure.axes[0].get_xticklabels()]


def test_the_plots_show_the_results():
    def lines(figure):
        return {line.get_label(): line.get_ydata() for line in figure.axes[0].lines}

    report = gb.evaluate(POINTS, UNEVEN)
    figure = report.plot()
    upper_bounds, _, *clusters = (patch.get_data().values for patch in figure.axes[0].patches)
    plt.close(figure)
    assert [upper_bounds.mean(), sum(clusters).mean()] == pytest.approx(
        [report.bounds["any"], report.asw]
    )

    drawn = lines(gb.plot_quotients(POINTS, [4, -1], ax=Figure().subplots()))
    assert_accurate(
        drawn["row 82"],
        1 - oracle.compute_quotients(oracle.compute_distances(POINTS), [82])[0],
        "float64",
    )
