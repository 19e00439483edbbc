"""Bounds from row summaries are never below the oracle's, and exceed them by little."""

import numpy as np
import oracle
import pytest
from support import DTYPES, KINDS, ROWS, TOLERANCES, assert_accurate, make_data

import gpubound as gb
from gpubound.api.call import open_call
from gpubound.reductions.bounds import Constraint, Plan, plan, profile
from gpubound.validation.preparation.request import Selection


@pytest.fixture(autouse=True)
def force_summaries(monkeypatch):
    monkeypatch.setattr(profile, "MAX_EXACT_POINTS", 0)


def compute_statistics(X, options, rows, may_stream=False):
    def summarize_rows(distances):
        assert getattr(distances.prepared, "is_streamed", False) == may_stream
        row_plan = Plan([Constraint(distances.n_columns, counts=(2, 2))], distances)
        results = distances.reduce_all("", row_plan.make_accumulators)
        return row_plan.collect_statistics(results, distances)

    selection = Selection(None, np.asarray(rows), may_stream=may_stream)
    return open_call(X, None, options).compute(summarize_rows, selection)


def assert_bounds_every_size(row_profile, exact, max_excess, rounding=0.0):
    """``exact`` has a column for each size. Ranges and penalties rely on the convexity."""
    n, sizes = row_profile.n, np.arange(1, row_profile.n)
    excess = np.transpose(row_profile.bound_sizes(sizes.tolist())) - exact
    assert -rounding <= excess.min() <= excess.max() < max_excess
    for low, high in [(1, n - 1), (2, 2), (3, n - 2), (7, 40), (n // 3, n // 2), (n - 4, n - 1)]:
        for multiplier in (0.0, 0.01, 1.0, 30.0, 1e3, -0.01, -1.0, -30.0):
            table = row_profile.group_sizes((low, high)) if multiplier < 0 else row_profile
            choice = table.choose_sizes(multiplier, *next(table.list_ends([(low, high)])))
            expected = (exact - multiplier / sizes)[:, low - 1 : high].max(axis=1)
            actual = choice.bounds - multiplier / (choice.ranks + 1)
            assert (actual - expected).min() >= -rounding - 1e-12


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kind", ROWS)
@pytest.mark.pairwise
def test_a_summary_is_never_below_the_exact_bounds(backend_config, monkeypatch, kind, dtype):
    # Only the first two rows matter, so the rest are left empty.
    monkeypatch.setattr(
        "gpubound.validation.preparation.matrix.graphs.is_dense_graph", lambda *_: False
    )
    n = 900
    D = np.zeros((n, n), dtype)
    D[0, 1:] = D[1:, 0] = ROWS[kind](np.random.default_rng(0), n - 1)
    statistics = compute_statistics(backend_config.to_device(D), backend_config.options, [0, 1])
    exact = 1 - oracle.compute_quotients(D, [0, 1])
    assert_bounds_every_size(statistics.profile, exact, 0.02)
    excess = statistics.exact_bounds[1, n - 1] - exact.max(axis=1)
    assert -1e-15 <= excess.min() <= excess.max() < TOLERANCES[dtype][0]


@pytest.mark.parametrize("d", [2, 40])
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.pairwise
def test_summaries_of_difficult_data(backend_config, kind, dtype, d):
    X, rows = make_data(kind, 400, d, dtype)[0], np.arange(0, 400, 20)
    D = oracle.compute_distances(X).astype(dtype)  # so that both have the same distances
    statistics = compute_statistics(backend_config.to_device(D), backend_config.options, rows)
    exact = 1 - oracle.compute_quotients(D, rows)
    assert_bounds_every_size(statistics.profile, exact, 0.02)
    assert_accurate(statistics.exact_bounds[1, 399], exact.max(axis=1), dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.pairwise(strength=1)
def test_summaries_of_streamed_columns(monkeypatch, kind, dtype):
    monkeypatch.setattr("gpubound.validation.preparation.pipeline._MIN_STREAMED_POINTS", 0)
    monkeypatch.setattr("gpubound.reductions.sources.numba._MAX_CHUNK_COLUMNS", 100)
    X, rows = make_data(kind, 401, 3, dtype)[0], np.arange(0, 401, 20)  # the last chunk has 1
    statistics = compute_statistics(X, {"device": "cpu"}, rows, may_stream=True)
    exact = 1 - oracle.compute_quotients(oracle.compute_distances(X), rows)
    assert_bounds_every_size(statistics.profile, exact, 0.02, TOLERANCES[dtype][1])


@pytest.mark.parametrize("tuned", [False, True])
@pytest.mark.parametrize(("dtype", "scale"), [("float32", 1e-42), ("float64", 1e-310)])
def test_a_row_of_subnormal_distances(monkeypatch, tuned, dtype, scale):
    D = oracle.compute_distances(make_data("gaussian", 90, 3)[0])
    D[0] = D[:, 0] = scale * D[0]
    statistics = compute_statistics(D := D.astype(dtype), {"tuned": tuned}, [0, 1])
    assert_bounds_every_size(statistics.profile, 1 - oracle.compute_quotients(D, [0, 1]), 0.02)


@pytest.mark.parametrize("tuned", [False, True])
@pytest.mark.parametrize("kind", ["clustered", "heavy_tails", "duplicates", "twin_clusters"])
def test_coupled_bounds_against_the_linear_programmes(kind, tuned):
    X, sizes = make_data(kind, 41, 3)[0], [1, 2, 2, 5, 11, 20]
    g = 1 - oracle.compute_quotients(oracle.compute_distances(X))
    cases = [
        ({"n_clusters": count, "min_cluster_size": m}, oracle.solve_count_programme(g, count, m))
        for count, m in [(3, 1), (5, 4), (10, 4), (20, 2), (30, 1), (41, 1)]
    ]
    cases.append(({"n_clusters": 2, "min_cluster_size": 3}, oracle.solve_two_clusters(g, 3)))
    cases.append(({"cluster_sizes": sizes}, oracle.solve_sizes_programme(g, sizes, "micro")))
    for options, expected in cases:
        assert -1e-9 < gb.upper_bound(X, tuned=tuned, **options) - expected < 0.002


@pytest.mark.parametrize("d", [2, 50])
def test_most_rows_need_no_search(monkeypatch, d):
    row_counts, original = [], plan.compute_point_bounds

    def count_rows(distances, constraint):
        row_counts.append(distances.n_rows)
        return original(distances, constraint)

    monkeypatch.setattr(plan, "compute_point_bounds", count_rows)
    X, labels = make_data("gaussian", 600, d)
    report = gb.evaluate(X, labels, search=False)
    assert_accurate(report.points.bound, gb.upper_bound_samples(X), "float64")
    assert sum(row_counts) < 0.2 * len(X)


def assert_negative_zeros_are_zeros(config, dtype):
    labels = np.arange(24) % 4
    D = -np.log(np.where(labels[:, None] == labels, 1.0, 0.5)).astype(dtype)
    for constraint in ({}, {"min_cluster_size": 3}, {"n_clusters": 4}, {"cluster_sizes": [6] * 4}):
        assert config.call(gb.upper_bound, D, metric="precomputed", **constraint) == 1


@pytest.mark.parametrize("dtype", DTYPES)
def test_negative_zeros_in_a_matrix(backend_config, dtype):
    assert_negative_zeros_are_zeros(backend_config, dtype)


def test_negative_zeros_in_the_triton_kernel(triton_config):
    assert_negative_zeros_are_zeros(triton_config, "float32")


def test_the_error_of_a_summary_does_not_hide_a_proof():
    labels = np.arange(200) % 2
    X = np.random.default_rng(0).normal(size=(200, 30)) + 3 * labels[:, None]
    assert gb.evaluate(X, labels, search=False).bounds["cluster_sizes"] == pytest.approx(
        gb.silhouette_score(X, labels), rel=0, abs=1e-12
    )
