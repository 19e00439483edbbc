"""The bounds for a number of clusters and for given sizes are valid, and as tight as promised."""

import functools
import itertools
import json

import numpy as np
import oracle
import pytest
from sklearn import datasets
from sklearn.cluster import KMeans
from sklearn.preprocessing import scale
from support import DTYPES, KINDS, LINE, LINE_SCORE, assert_accurate, get_data_path, make_data

import gpubound as gb
from gpubound.reductions.bounds import counts, profile, transport


def force_summaries(monkeypatch):
    monkeypatch.setattr(profile, "MAX_EXACT_POINTS", 0)


def limit_iterations(monkeypatch):
    monkeypatch.setattr(counts, "_MAX_STEPS", 3)
    monkeypatch.setattr(counts, "_MAX_SPLITS", 0)
    monkeypatch.setattr(transport, "_MAX_STAGES", 2)


@functools.cache
def find_best_by_sizes(kind, n):
    """Return a matrix, and the best micro and macro silhouettes for each list of sizes."""
    D, best = oracle.make_small_matrix(kind, n), {}
    for labels, values in zip(*oracle.enumerate_clusterings(D), strict=True):
        sizes = np.bincount(labels)
        scores = values.mean(), (values / sizes[labels]).sum() / len(sizes)
        key = tuple(sorted(sizes))
        best[key] = np.maximum(best.get(key, -1), scores)
    return D, best


def assert_no_partition_beats(bound, best, n):
    for sizes, (micro, macro) in best.items():
        assert bound(cluster_sizes=sizes) >= micro
        assert bound(cluster_sizes=sizes, average="macro") >= macro
    for m in range(1, n // 2 + 1):
        for low, high in itertools.combinations_with_replacement(range(2, n // m + 1), 2):
            if high - low < 3:
                allowed = [v[0] for s, v in best.items() if s[0] >= m and low <= len(s) <= high]
                assert bound(m, n_clusters=range(low, high + 1)) >= max(allowed)


@pytest.mark.parametrize("patch", [None, force_summaries, limit_iterations])
@pytest.mark.parametrize("n", [3, 4, 6, 8, 9])
@pytest.mark.parametrize("kind", oracle.MATRIX_KINDS)
@pytest.mark.pairwise
def test_no_partition_beats_its_bound(monkeypatch, kind, n, patch):
    if patch:
        patch(monkeypatch)
    D, best = find_best_by_sizes(kind, n)
    assert_no_partition_beats(functools.partial(gb.upper_bound, D, tuned=n % 2 == 1), best, n)


@pytest.mark.parametrize("patch", [None, force_summaries])
def test_no_partition_beats_its_bound_on_any_backend(backend_config, monkeypatch, patch):
    if patch:
        patch(monkeypatch)
    D, best = find_best_by_sizes("non_metric", 6)
    assert_no_partition_beats(functools.partial(backend_config.call, gb.upper_bound, D), best, 6)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kind", ["clustered", "heavy_tails", "grid", "duplicates", "outliers"])
@pytest.mark.pairwise
def test_against_the_linear_programmes(backend_config, kind, dtype):
    X, _ = make_data(kind, 41, 3, dtype)
    g, sizes = 1 - oracle.compute_quotients(oracle.compute_distances(X)), [1, 2, 2, 5, 11, 20]
    approx = functools.partial(pytest.approx, rel=0, abs=1e-6 if dtype == "float32" else 1e-9)
    bound = functools.partial(backend_config.call, gb.upper_bound, X)
    for count, m in [(3, 1), (5, 4), (10, 4), (30, 1), (41, 1)]:
        assert bound(m, n_clusters=count) == approx(oracle.solve_count_programme(g, count, m))
    assert bound(3, n_clusters=2) == approx(oracle.solve_two_clusters(g, 3))
    assert bound(n_clusters=(2, 6)) == approx(max(bound(n_clusters=k) for k in range(2, 7)))
    for average in ("micro", "macro"):
        expected = oracle.solve_sizes_programme(g, sizes, average)
        assert bound(cluster_sizes=sizes, average=average) == approx(expected)

    point_bounds = backend_config.call(gb.upper_bound_samples, X, cluster_sizes=sizes)
    assert_accurate(point_bounds, g[:, np.array(sizes) - 1].max(axis=1), dtype)
    assert bound(cluster_sizes=sizes, tighten=False) == approx(point_bounds.mean())
    point_bounds = backend_config.call(gb.upper_bound_samples, X, 2, n_clusters=9)
    assert_accurate(point_bounds, g[:, 1:25].max(axis=1), dtype)


@pytest.mark.parametrize("patch", [None, force_summaries])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.pairwise(strength=1)
def test_a_further_constraint_never_raises_a_bound(monkeypatch, kind, patch):
    if patch:
        patch(monkeypatch)
    bound = functools.partial(gb.upper_bound, make_data(kind, 90, 4)[0])
    for sizes in ([20, 70], [30, 30, 30], [3, 5, 12, 30, 40]):
        count, m = len(sizes), sizes[0]
        by_sizes, both = bound(cluster_sizes=sizes), bound(m, n_clusters=count)
        for chain in (
            [by_sizes, both, bound(n_clusters=count), bound(n_clusters=range(2, 7)), bound()],
            [both, bound(m), bound()],
            [by_sizes, bound(cluster_sizes=sizes, tighten=False)],
        ):
            assert np.diff(chain).min() > -1e-11


@pytest.mark.parametrize(("spread", "d"), [(0.3, 2), (0.1, 20), (6, 20)])
def test_large_inputs_against_clusterers_and_the_exact_bounds(monkeypatch, spread, d):
    X, _ = datasets.make_blobs(2500, d, centers=6, cluster_std=spread, random_state=1)
    labelings = [KMeans(k, n_init=1, random_state=0).fit_predict(X) for k in (2, 5, 6, 30)]

    def compute_bounds(labels):
        sizes = np.bincount(labels)
        return [
            gb.upper_bound(X, n_clusters=len(sizes)),
            gb.upper_bound(X, sizes.min(), n_clusters=len(sizes)),
            gb.upper_bound(X, cluster_sizes=sizes),
        ]

    approximate = np.array([compute_bounds(labels) for labels in labelings])
    monkeypatch.setattr(profile, "MAX_EXACT_POINTS", len(X))
    exact = np.array([compute_bounds(labels) for labels in labelings])
    assert ([gb.silhouette_score(X, labels) for labels in labelings] <= exact.T).all()
    assert (approximate - exact).min() > -1e-7
    assert (approximate - exact).max() < 0.005


@pytest.mark.parametrize("kind", ["gaussian", "clustered", "heavy_tails", "grid"])
def test_against_pamsil(kind):
    D = oracle.compute_distances(make_data(kind, 80, 3)[0])
    for count in (2, 3, 6):
        pamsil = pytest.importorskip("kmedoids").pamsil
        labels = pamsil(D, count, random_state=0).labels.astype(int)
        sizes, values = np.bincount(labels), oracle.compute_silhouettes(D, labels)
        assert gb.upper_bound(D, n_clusters=count) >= values.mean()
        assert gb.upper_bound(D, cluster_sizes=sizes) >= values.mean()
        macro = gb.upper_bound(D, cluster_sizes=sizes, average="macro")
        assert macro >= oracle.compute_macro(values, labels)


def test_known_values():
    wine = functools.partial(gb.upper_bound, scale(datasets.load_wine().data), metric="manhattan")
    cells = scale(datasets.load_breast_cancer().data)
    wdbc = functools.partial(gb.upper_bound, cells[(abs(cells) < 2).all(axis=1)])
    iris = functools.partial(gb.upper_bound, datasets.load_iris().data)
    digits = functools.partial(gb.upper_bound, datasets.load_digits().data)
    X, _ = datasets.make_blobs(400, 64, centers=5, cluster_std=6, random_state=0)
    for bound, count, m, expected in [
        (wine, 3, 53, [0.473, 0.443]),
        (wdbc, 2, 46, [0.462, 0.420]),
        (iris, 3, 35, [0.758, 0.755]),
        (digits, 10, 30, [0.367, 0.356]),
        (functools.partial(gb.upper_bound, X), 5, 80, [0.284, 0.282]),
    ]:
        actual = [bound(n_clusters=count), bound(m, n_clusters=count)]
        assert actual == pytest.approx(expected, abs=1e-3)
    assert wine(cluster_sizes=[61, 53, 64]) == pytest.approx(0.441, abs=1e-3)
    assert wdbc(cluster_sizes=[46, 336]) == pytest.approx(0.420, abs=1e-3)
    assert gb.upper_bound(LINE, cluster_sizes=[0, 2, 2]) == pytest.approx(LINE_SCORE)


@pytest.mark.parametrize("name", ["ceramic", "customers", "dermatology", "optdigits", "wine"])
def test_the_papers_bounds_for_given_sizes(request, name):
    entry = json.loads(get_data_path(request, "table4/expected.json").read_text())[name]
    path = get_data_path(request, f"table4/{name}.csv")
    X = np.loadtxt(path, delimiter=",", skiprows=1, usecols=range(entry["features"]))
    options = {"metric": entry["metric"], "cluster_sizes": entry["computed"]["cluster_sizes"]}
    for average, key in (("micro", "ub_sizes"), ("macro", "ub_macro")):
        published = gb.upper_bound(X, average=average, tighten=False, **options)
        assert published == pytest.approx(entry["computed"][key], rel=0, abs=1e-12)
        assert gb.upper_bound(X, average=average, **options) <= published


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"n_clusters": 1}, "n_clusters must be an integer from 2 to 4"),
        ({"n_clusters": 2.5}, "n_clusters must be"),
        ({"n_clusters": "3"}, "n_clusters must be"),
        ({"n_clusters": range(3, 3)}, "n_clusters must be"),
        ({"n_clusters": 3, "min_cluster_size": 2}, r"from 2 to 2 \(4 points, at least 2 in each"),
        ({"cluster_sizes": [1, 2]}, "must sum to the 4 points, but they sum to 3"),
        ({"cluster_sizes": [4, 0]}, "2 to 4 clusters, not one"),
        ({"cluster_sizes": [-1, 2, 3]}, "integers from 0 to 3"),
        ({"cluster_sizes": [1.5, 2.5]}, "integers from 0 to 3"),
        ({"cluster_sizes": [1, 3], "min_cluster_size": 2}, "below min_cluster_size"),
        ({"cluster_sizes": [1, 3], "n_clusters": 3}, "has 2 clusters, but n_clusters=3"),
        ({"average": "macro"}, "needs cluster_sizes"),
    ],
)
def test_an_infeasible_constraint_raises(options, cause):
    with pytest.raises(ValueError, match=cause):
        gb.upper_bound(LINE, **options)
