"""Documented calls that mypy must accept, and invalid ones that it must reject. Never executed."""

from typing import assert_type

import numpy as np

import gpubound as gb

X, labels = np.zeros((4, 2)), ["a", "a", "b", "b"]

report = gb.evaluate(X, labels, backend="torch", device="cuda", missing="drop", scale=True)
assert_type(report.verdict, str)
assert_type(report.found, gb.Improvement | None)
assert_type(report.to_html("report.html"), str)
assert_type(gb.sweep(X, k=range(2, 5), method="pam", progress=False).best, gb.Report)
assert_type(gb.improve(X, n_clusters=2, effort=0.5, memory_limit="500MB").verdict, str)
assert_type(gb.estimate(X, labels, sample_size=4).upper_bound, gb.Interval)
assert_type(gb.batch_silhouette(X, labels, [0, 1, 0, 1], "bras").score, float)
assert_type(gb.upper_bound(X, n_clusters=(2, 3), metric="minkowski", p=3), float)
assert_type(gb.silhouette_score(X, labels, average="macro", working_memory=64), float)
gb.pairwise_distances(X, metric="nan_euclidean", missing_values=-1, squared=True)
gb.pairwise_distances(X, metric="gower", w=[3, 1], categorical=[0])

# In strict mode an unused ignore is an error, so each of these must fail to check.
gb.evaluate(X, labels, backend="jax")  # type: ignore[arg-type]
gb.evaluate(X, labels, missing="skip")  # type: ignore[arg-type]
gb.sweep(X, k=3, method="dbscan")  # type: ignore[arg-type]
gb.silhouette_score(X, labels, average="weighted")  # type: ignore[arg-type]
