"""How often an estimate's interval contains the exact bound for a number of clusters."""

import itertools

import numpy as np
import pytest
from sklearn.datasets import make_blobs
from timing import CPU_OPTIONS

import gpubound as gb

N, SAMPLES, SEEDS = 600, (60, 200), 100


def make_data_sets():
    rng, uneven = np.random.default_rng(0), make_blobs([400, 140, 50, 10], 4, random_state=0)[0]
    outliers = np.r_[uneven[6:], 40 * rng.normal(size=(6, 4))]
    return uneven, outliers, uneven[rng.integers(N // 2, size=N)], rng.normal(size=(N, 4))


@pytest.mark.parametrize("counts", [(2,), (3, 10, 40)], ids=["K=2", "K=3..40"])
def test_coverage_of_the_bound_for_k_clusters(check_target, counts):
    cases = []
    for X, count, size in itertools.product(make_data_sets(), counts, SAMPLES):
        exact, options = gb.upper_bound(X, n_clusters=count), {"sample_size": size, **CPU_OPTIONS}
        intervals = [
            gb.estimate(X, n_clusters=count, random_state=seed, **options).n_clusters_bound
            for seed in range(SEEDS)
        ]
        figures = [
            (interval.high >= exact, interval.low <= exact, interval.value - exact)
            for interval in intervals
        ]
        cases.append(np.mean(figures, axis=0))
    high, low, excess = np.transpose(cases)
    detail = (
        f"to {high.max():.0%}; low {low.min():.0%} to {low.max():.0%}; "
        f"excess {excess.min():.3f} to {excess.max():.3f}"
    )
    check_target(100 * high.min(), " %", minimum=95, detail=detail, required=True)
