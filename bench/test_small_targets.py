"""The targets of warm calls on small inputs, in float64."""

import time

import numpy as np
import pytest
from sklearn import metrics
from timing import THREADS, make_clusters, measure_min_seconds

import gpubound as gb

FEATURES = [10, 100, 768]


def compare_with_reference(check_target, min_speedup, n, gpubound_job, reference_job):
    def time_job(job):
        time.sleep(0.12)  # BLAS's threads spin for a while
        return measure_min_seconds(max(2, 6000 // n), job)

    np.testing.assert_allclose(gpubound_job(), reference_job(), atol=1e-6)
    gpubound_seconds, reference_seconds = np.min(
        [[time_job(gpubound_job), time_job(reference_job)] for _ in range(3)], axis=0
    )
    check_target(
        reference_seconds / gpubound_seconds,
        "x",
        minimum=min_speedup,
        detail=f"{1000 * gpubound_seconds:.2f} ms against {1000 * reference_seconds:.2f} ms",
    )


@pytest.mark.parametrize("d", FEATURES)
@pytest.mark.parametrize("n", [50, 300, 1200, 5000])
def test_a_small_silhouette(check_target, n, d):
    arguments = make_clusters(n, d, 5, "float64")
    compare_with_reference(
        check_target,
        2,
        n,
        lambda: gb.silhouette_score(*arguments, n_jobs=THREADS),
        lambda: metrics.silhouette_score(*arguments),
    )


@pytest.mark.parametrize("d", FEATURES)
@pytest.mark.parametrize("n", [50, 300, 1200, 5000])
def test_small_distances(check_target, n, d):
    X, _ = make_clusters(n, d, 5, "float64")
    compare_with_reference(
        check_target,
        1,
        n,
        lambda: gb.pairwise_distances(X, n_jobs=THREADS),
        lambda: metrics.pairwise_distances(X),
    )
