"""Weighted silhouettes, against their definition."""

import numpy as np
import oracle
import pandas as pd
import pytest
from support import DTYPES, LINE, LINE_LABELS, assert_accurate

import gpubound as gb


def test_a_worked_example():
    X, labels, weights = [0, 1, 3, 10, 11, 15], list("aaabbb"), np.array([1, 2, 3, 4, 1, 0.5])
    for factor in (1, 1e-300, 1e300):
        score = gb.silhouette_score(X, labels, sample_weight=factor * weights)
        assert score == pytest.approx(0.742843, abs=5e-7)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan", "precomputed"])
def test_every_backend_configuration_and_shortcut(backend_config, metric, dtype):
    """Cluster 1 has far smaller weights than the rest, and one weight dominates cluster 2."""
    rng = np.random.default_rng(0)
    X, labels = rng.normal(size=(360, 5)).astype(dtype), rng.integers(0, 3, 360)
    labels[:4], weights = [2, 3, 3, 4], rng.lognormal(size=360) * (rng.random(360) > 0.1)
    weights[labels == 1] *= 1e-60
    weights[:4] = 1e11, 1, 0, 0
    D = oracle.compute_distances(X, metric.replace("precomputed", "chebyshev")).astype(np.float64)
    X = D.astype(dtype) if metric == "precomputed" else X
    expected, counts = oracle.compute_weighted_silhouettes(D, labels, weights), weights > 0
    options = {"metric": metric, "sample_weight": weights}
    actual = backend_config.call(gb.silhouette_samples, X, labels, **options)
    assert np.isnan(actual[~counts]).all()
    assert_accurate(actual[counts], expected[counts], dtype)
    means = [
        np.average(expected[selected], weights=weights[selected])
        for selected in [counts, *(counts & (labels == k) for k in range(4))]
    ]
    for average, mean in (("micro", means[0]), ("macro", np.mean(means[1:]))):
        score = backend_config.call(gb.silhouette_score, X, labels, average=average, **options)
        assert score == pytest.approx(mean, abs=1e-5 if dtype == "float32" else 1e-10)


def test_weights_may_be_a_column_which_is_then_no_feature():
    rng = np.random.default_rng(0)
    X, labels, weights = rng.normal(size=(50, 2)), np.arange(50) % 3, rng.random(50)
    frame = pd.DataFrame(X, [f"r{k}" for k in range(50)], ["x", "y"]).assign(w=weights, c=labels)
    expected = gb.silhouette_score(X, labels, sample_weight=weights)
    for data in ("w", frame["w"], frame["w"][::-1], frame["w"] / 3):
        assert gb.silhouette_score(frame, "c", sample_weight=data) == pytest.approx(expected)
    as_feature = gb.silhouette_score(np.c_[X, weights], labels, sample_weight=weights)
    assert gb.silhouette_score(frame, "c", sample_weight=weights) == pytest.approx(as_feature)


def test_a_point_of_zero_weight_does_not_affect_the_scale():
    X, labels = np.random.default_rng(0).normal(size=(30, 2)), np.arange(30) % 3
    X[0, 0] = 1000
    actual = gb.silhouette_score(X, labels, sample_weight=np.arange(30) > 0, scale=True)
    assert actual == pytest.approx(gb.silhouette_score(X[1:], labels[1:], scale=True))


def test_a_sample_is_weighted_too():
    X, labels = np.random.default_rng(0).normal(size=(400, 3)), np.arange(400) % 2
    X[labels == 1] = X[labels == 1] / 100 + 50
    weights = np.where(labels == 1, 1, 9)
    exact = gb.silhouette_score(X, labels, sample_weight=weights)
    sampled = gb.silhouette_score(X, labels, sample_weight=weights, sample_size=200, random_state=0)
    assert abs(sampled - exact) < abs(gb.silhouette_score(X, labels) - exact) / 4


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, 1, 1], "one weight for each of the 4 points"),
        ([1, -1, 1, np.nan], "negative, infinite or missing in rows 1, 3"),
        (list("abcd"), "must hold numbers"),
        ([0, 0, 0, 0], "is 0 for every point"),
        ([1, 1, 0, 0], "only one cluster, excluding noise and weights of 0"),
        ([1, 1, 1, 1e-20], "one point of cluster 1 has a weight of over"),
    ],
)
def test_bad_weights(weights, message):
    with pytest.raises(ValueError, match=message):
        gb.silhouette_score(LINE, LINE_LABELS, sample_weight=weights)


def test_the_bounds_reject_weights():
    for function, labels in ((gb.upper_bound, ()), (gb.evaluate, [LINE_LABELS])):
        with pytest.raises(TypeError, match="the bounds hold for points of equal weight"):
            function(LINE, *labels, sample_weight=[1, 2, 3, 4])
