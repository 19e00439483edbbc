"""How sweep and scorer rank, the clusterings that sweep makes, and its table and figure."""

import functools
import itertools
import json

import numpy as np
import oracle
import pandas as pd
import pytest
from click.testing import CliRunner
from matplotlib.figure import Figure
from matplotlib.text import Text
from scipy import sparse
from sklearn import cluster, datasets, metrics
from sklearn.decomposition import PCA
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import gpubound as gb
from gpubound.api import clusterers
from gpubound.backends import Backend
from gpubound.cli import main
from gpubound.rendering.sweep_plot import find_series

BLOBS, CLASSES = datasets.make_blobs(150, centers=[[9, 0, 1], [0, 9, 1], [1, 1, 9]], random_state=0)
D = oracle.compute_distances(BLOBS)
# The last point is far from all the others.
X, TRUTH = np.vstack([BLOBS, [60, 60, 60]]), np.append(CLASSES, 0)
CORES = np.where(oracle.compute_silhouettes(oracle.compute_distances(X), TRUTH) > 0.83, TRUTH, -1)
OUTLIER = (np.arange(151) == 150).astype(int)
CANDIDATES = {"outlier": OUTLIER, "cores": CORES, "two": TRUTH % 2, "three": TRUTH}
RANKING = ["three", "two", "cores", "outlier"]
ALL_ROWS = [(np.arange(150), np.arange(150))]

quick_sweep = functools.partial(gb.sweep, search=False)


def get_labels(report):
    return report.points["cluster"].to_numpy()


def matches_classes(report):
    return metrics.adjusted_rand_score(CLASSES, get_labels(report)) == 1


@pytest.fixture
def command(tmp_path):
    pd.DataFrame(X, columns=[*"xyz"]).assign(**CANDIDATES).to_csv(tmp_path / "a.csv", index=False)

    def run(options):
        named = [f"--labels={name}" for name in CANDIDATES]
        result = CliRunner().invoke(
            main, ["sweep", str(tmp_path / "a.csv"), *named, *options.split()]
        )
        assert result.exit_code == 0, result.stderr
        return json.loads(result.stdout) if "--json" in options else result.stdout

    return run


def test_neither_dropping_points_nor_splitting_off_outliers_wins():
    result = quick_sweep(X, CANDIDATES)
    frame, is_retained = result.to_frame(), CORES >= 0
    assert list(result.reports) == frame.index.tolist() == RANKING
    assert frame.asw[["outlier", "cores"]].min() > result.best.asw
    expected = metrics.silhouette_samples(X[is_retained], CORES[is_retained]).sum() / len(X)
    assert frame.asw_with_noise["cores"] == pytest.approx(expected)
    assert frame.smallest_cluster.tolist() == [
        50,
        50,
        pd.Series(CORES[is_retained]).value_counts().min(),
        1,
    ]
    assert frame.is_split_of_outliers.tolist() == [False, False, False, True]
    assert json.loads(result.to_json())["reports"][-1]["is_split_of_outliers"] is True
    assert "outlier *" in str(result)
    assert "* A split of outliers" in str(result)
    assert quick_sweep(X, {"outlier": OUTLIER, "one": 0 * TRUTH}).best.name == "outlier"


def test_a_sample_ranks_on_the_same_terms(command):
    result = command("--sample-size 100 --json")
    assert [entry["name"] for entry in result["estimates"]] == RANKING
    cores, outlier = result["estimates"][2:]
    assert cores["asw_with_noise"] == pytest.approx(cores["asw"]["value"] * (CORES >= 0).mean())
    assert outlier["is_split_of_outliers"]
    assert "outlier" in command("--sample-size 100 --min-cluster-size 2 --json")["skipped"]
    assert max(map(len, command("--sample-size 100").splitlines()[:7])) <= 100


def test_agreement_is_over_all_the_points():
    report = quick_sweep(X, CANDIDATES, truth=TRUTH).reports["cores"]
    apart = np.where(CORES < 0, 10 + np.arange(len(X)), CORES)
    assert report.ari == pytest.approx(metrics.adjusted_rand_score(TRUTH, apart))
    assert report.ami == pytest.approx(metrics.adjusted_mutual_info_score(TRUTH, apart))
    assert report.ari < 0.5


def test_a_labeling_with_too_small_a_cluster_is_skipped():
    result = quick_sweep(X, CANDIDATES, k=[3, 4], min_cluster_size=40)
    assert list(result.reports) == ["three", "two"]
    assert "has 1 point, under the minimum cluster size of 40" in result.skipped["outlier"]
    assert "151 points cannot fill 4 clusters" in result.skipped["k=4"]
    with pytest.raises(ValueError, match=r"no labeling .* large enough.*has 50 points"):
        quick_sweep(X, [TRUTH], min_cluster_size=51)


def test_the_method_search_keeps_to_the_minimum():
    result = quick_sweep(X, k=[2, 4], method="search", min_cluster_size=20, random_state=3)
    assert not result.skipped
    expected = gb.improve(X, n_clusters=4, min_cluster_size=20, random_state=3)
    assert result.reports["k=4"].asw == pytest.approx(expected.asw)


def test_only_the_best_is_searched(command):
    searched = [entry["found"] is not None for entry in command("--json")["reports"]]
    assert searched == [True, False, False, False]
    assert command("--no-search --json")["reports"][0]["found"] is None


@pytest.mark.parametrize("method", clusterers.METHODS)
def test_each_method_finds_the_blobs(method):
    result = quick_sweep(BLOBS, {"two": CLASSES % 2}, k=range(2, 5), method=method)
    assert (result.best.name, result.method, result.to_dict()["method"]) == ("k=3", method, method)
    assert matches_classes(result.best)
    assert f"made by the method {method}" in str(result)


@pytest.mark.parametrize("method", ["kmeans", "pam"])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_clusterings_are_made_on_every_backend(backend_config, method, metric):
    result = quick_sweep(
        backend_config.to_device(BLOBS), k=3, method=method, metric=metric, **backend_config.options
    )
    assert matches_classes(result.best)


def test_clusterings_are_made_from_any_container():
    anndata = pytest.importorskip("anndata")
    frame = pd.DataFrame(BLOBS, [f"p{i}" for i in range(150)], [*"xyz"])
    cells = anndata.AnnData(obs=frame[[]], obsm={"X_umap": BLOBS})
    for method in ("kmeans", "pam"):
        make = functools.partial(quick_sweep, k=np.arange(2, 5), method=method)
        assert matches_classes(make(sparse.csr_array(BLOBS)).best)
        assert matches_classes(make(cells, embedding="X_umap").best)
        result = make(frame.assign(kind=CLASSES % 2), labelings="kind")
        assert result.best.asw == pytest.approx(metrics.silhouette_score(BLOBS, CLASSES))
        assert result.best.points.index.equals(frame.index)


def test_a_noise_label_is_only_for_the_given_labelings():
    result = quick_sweep(BLOBS, {"given": CLASSES}, k=3, noise=2)
    assert result.to_frame().n_noise.to_dict() == {"k=3": 0, "given": 50}


@pytest.mark.parametrize(
    ("data", "metric", "method"),
    [
        (BLOBS, None, "kmeans"),
        (BLOBS, "manhattan", "kmeans"),
        (D, None, "pam"),
        (BLOBS > 4, "jaccard", "pam"),
        (BLOBS > 4, "hamming", "pam"),
        (np.c_[BLOBS, np.where(np.arange(150) % 2, np.nan, 0)], "nan_euclidean", "pam"),
    ],
)
def test_the_default_method_suits_the_input(data, metric, method):
    result = quick_sweep(data, k=3, metric=metric)
    assert result.method == method
    assert matches_classes(result.best)


def test_the_default_is_the_search_where_the_matrix_is_too_large(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(clusterers, "_MAX_DEFAULT_PAM_POINTS", 100)
        assert quick_sweep(D, k=3).method == "search"
    monkeypatch.setattr(Backend, "get_free_memory", lambda self: D.nbytes)
    assert quick_sweep(D, k=3).method == "search"


@pytest.mark.parametrize("method", ["pam", "fastmsc", "pamsil"])
def test_the_medoid_methods_start_from_pam_whatever_the_seed(method):
    matrix = oracle.compute_distances(datasets.load_digits().data[:60])
    kmedoids = pytest.importorskip("kmedoids")
    start = kmedoids.fasterpam(matrix, 5, init="build", n_cpu=1)
    expected = start if method == "pam" else getattr(kmedoids, method)(matrix, start.medoids)
    for seed in (0, 1):
        result = quick_sweep(matrix, k=[5, 7], method=method, random_state=seed)
        np.testing.assert_array_equal(get_labels(result.reports["k=5"]), expected.labels)


@pytest.mark.parametrize("method", ["pam", "fastmsc", "pamsil", "dynmsc"])
def test_fewer_distinct_points_than_clusters(method):
    points = np.repeat([[0.0], [1.0], [5.0]], 4, axis=0)
    assert quick_sweep(points, k=range(4, 7), method=method).best.asw == 1
    with pytest.raises(ValueError, match="coincide"):
        quick_sweep(0 * points, k=3, method=method)


@pytest.mark.parametrize(
    ("k", "expected_reports", "expected_skipped"),
    [
        (range(1, 8), {"k=2", "k=3", "k=4", "k=5"}, ["k=1", "k=6", "k=7"]),
        ([6, 3, 0], {"k=3"}, ["k=0", "k=6"]),
        (range(10**12, 4, -1), {"k=5"}, [f"k=6..{10**12}"]),
    ],
)
def test_a_k_with_no_silhouette_is_skipped(k, expected_reports, expected_skipped):
    result = quick_sweep(BLOBS[:6], k=k)
    assert set(result.reports) == expected_reports
    assert list(result.skipped) == expected_skipped
    assert "from 2 to 5" in result.skipped[expected_skipped[0]]


def test_k_means_takes_a_seed_or_a_generator():
    null_sample = np.random.default_rng(0).normal(size=(80, 5))
    expected = cluster.KMeans(6, n_init=10, random_state=4).fit_predict(null_sample)
    np.testing.assert_array_equal(
        get_labels(quick_sweep(null_sample, k=6, random_state=4).best), expected
    )
    scores = {
        quick_sweep(null_sample, k=6, random_state=np.random.default_rng(1)).best.asw for _ in "ab"
    }
    assert len(scores) == 1


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({}, "give labelings, or k"),
        ({"k": []}, "k is empty"),
        ({"k": "2:5"}, "k must be an integer, or a range"),
        ({"k": 2.5}, "k must be an integer, or a range"),
        ({"k": [1, 150]}, "no labeling has a silhouette.*k must be from 2 to 149"),
        ({"k": 2, "method": "ward"}, "method must be one of kmeans, pam"),
        ({"k": [2, 5], "method": "dynmsc"}, "give a range"),
        ({"k": 2, "min_cluster_size": 0}, "min_cluster_size must be an integer"),
        ({"labelings": [CLASSES], "method": "pam"}, "needs k"),
        ({"labelings": {"k=2": CLASSES}, "k": 2}, "rename it"),
        ({"X": D, "k": 2, "method": "kmeans"}, "needs features, not distances"),
        (
            {
                "X": [[0, np.nan], [1, 1], [2, 2]],
                "k": 2,
                "method": "kmeans",
                "metric": "nan_euclidean",
            },
            "cannot take missing values",
        ),
    ],
)
def test_errors(keywords, cause):
    with pytest.raises(ValueError, match=cause):
        quick_sweep(**{"X": BLOBS} | keywords)


def test_the_table_leads_with_the_best_and_fits_100_columns():
    result = quick_sweep(X, {"a long name " * 5 + k: v for k, v in CANDIDATES.items()}, truth=TRUTH)
    headline, table, *_ = str(result).split("\n\n")
    assert " ".join(headline.split()).endswith(result.best.verdict)
    assert max(map(len, table.splitlines())) <= 100


@pytest.mark.parametrize(
    ("names", "series"),
    [
        (["k=10", "ward", "k=2", "k=3"], [[2, 3, 0]]),
        (["leiden_1", "louvain_1", "leiden_0.5"], [[2, 0]]),
        (["e1_m5", "e2_m5", "e3_m5", "e1_m9", "e2_m9"], [[0, 1, 2], [3, 4]]),
        ([0, 1, 2], []),
    ],
)
def test_a_series_differs_in_one_number(names, series):
    assert find_series(names) == series


def test_the_plot_names_the_labelings_and_joins_only_a_series():
    result = quick_sweep(X, CANDIDATES | {"$\\nocommand{$": TRUTH}, k=range(2, 6))
    figure = result.plot(Figure().subplots())
    figure.draw_without_rendering()
    (ax,) = figure.axes
    assert {entry.get_text() for entry in ax.texts} == set(result.reports)
    boxes = [Text.get_window_extent(entry) for entry in ax.texts]
    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))
    (joined,) = (line for line in ax.lines if line.get_linestyle() != "None")
    assert joined.get_ydata().tolist() == [result.reports[f"k={k}"].asw for k in range(2, 6)]
    (bound_line,) = (line for line in ax.lines if "bound" in line.get_label())
    assert bound_line.get_ydata()[-1] == result.reports["k=5"].bounds["n_clusters"]


@pytest.mark.parametrize(
    ("estimator", "grid", "best", "cv"),
    [
        (cluster.KMeans(random_state=0), {"n_clusters": [1, 2, 3, 5]}, 3, 3),
        (GaussianMixture(random_state=0), {"n_components": [1, 2, 3, 5]}, 3, 3),
        (cluster.AgglomerativeClustering(), {"n_clusters": [1, 2, 3, 5]}, 3, 3),
        (cluster.DBSCAN(), {"eps": [0.01, 0.8, 3, 99]}, 3, ALL_ROWS),
        (cluster.HDBSCAN(copy=True), {"min_cluster_size": [100, 10]}, 10, ALL_ROWS),
        (make_pipeline(StandardScaler(), cluster.DBSCAN()), {"dbscan__eps": [9, 0.8]}, 0.8, 2),
    ],
)
def test_a_grid_search_finds_the_blobs(estimator, grid, best, cv):
    tuner = GridSearchCV(estimator, grid, scoring=gb.scorer, cv=cv, error_score="raise").fit(BLOBS)
    assert list(tuner.best_params_.values()) == [best]
    assert tuner.best_score_ == pytest.approx(metrics.silhouette_score(BLOBS, CLASSES), abs=0.02)


def test_the_scorer_ranks_as_a_sweep_does():
    class Fixed:
        def __init__(self, labels):
            self.predict = lambda X: labels

    scores = {name: gb.scorer(Fixed(labels), X) for name, labels in CANDIDATES.items()}
    assert sorted(scores, key=scores.get, reverse=True) == RANKING
    assert scores["cores"] == pytest.approx(quick_sweep(X, [CORES]).best.asw_with_noise)
    for labels in (0 * TRUTH, 0 * TRUTH - 1, np.arange(len(X))):
        assert -np.inf < gb.scorer(Fixed(labels), X) < scores["outlier"] < -1


def test_the_scorer_neither_reads_nor_changes_the_labels_of_other_rows():
    fitted = cluster.AgglomerativeClustering(3).fit(BLOBS[:75])
    before, expected = fitted.labels_.copy(), metrics.silhouette_score(BLOBS[75:], CLASSES[75:])
    assert gb.scorer(fitted, BLOBS[75:]) == pytest.approx(expected)
    np.testing.assert_array_equal(fitted.labels_, before)


def test_the_scorer_measures_every_candidate_alike():
    downcast_to_float32 = make_pipeline(PCA(2), cluster.KMeans(3, random_state=0)).fit(BLOBS)
    by_angle = cluster.AgglomerativeClustering(3, metric="cosine", linkage="average").fit(BLOBS)
    for estimator, metric in itertools.product((downcast_to_float32, by_angle), (None, "cosine")):
        expected = metrics.silhouette_score(BLOBS, CLASSES, metric=metric or "euclidean")
        assert gb.scorer(estimator, BLOBS, metric=metric) == pytest.approx(expected)


def test_the_scorer_keeps_a_feature_that_matches_the_clusters():
    frame = pd.DataFrame(BLOBS, columns=[*"xyz"]).assign(kind=CLASSES)
    score = gb.scorer(cluster.KMeans(3, random_state=0).fit(frame), frame)
    assert score == pytest.approx(metrics.silhouette_score(frame, CLASSES))


def test_the_scorer_takes_a_whole_matrix():
    estimator, grid = cluster.DBSCAN(metric="precomputed"), {"eps": [0.8, 3]}
    tuner = functools.partial(GridSearchCV, estimator, grid, scoring=gb.scorer, error_score="raise")
    assert tuner(cv=ALL_ROWS).fit(D).best_score_ == pytest.approx(
        metrics.silhouette_score(BLOBS, CLASSES)
    )
    with pytest.raises(ValueError, match=r"pass cv=\[\(rows, rows\)\]"):
        tuner(cv=3).fit(D)


def test_the_scorer_rejects_a_non_clusterer():
    with pytest.raises(TypeError, match="PCA is not a clusterer"):
        gb.scorer(PCA().fit(BLOBS), BLOBS)
