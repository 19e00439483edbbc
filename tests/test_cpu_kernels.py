"""The kernels, on rows long and irregular enough to reach all their branches."""

import os
import subprocess
import sys

import numpy as np
import oracle
import pytest
from support import DTYPES, KINDS, METRICS, ROWS, assert_accurate, make_data

import gpubound as gb
from gpubound.kernels.numba import layout, search


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("n", [3, 64, 1001, 20_000])
@pytest.mark.parametrize("kind", ROWS)
def test_the_search_equals_sorting(kind, n, dtype):
    rng = np.random.default_rng(n)
    diagonal = rng.integers(n, size=6)
    rows = [ROWS[kind](rng, n - 1).astype(dtype) for _ in diagonal]
    block = layout.allocate_block(len(diagonal), n, dtype)
    block[:] = 1e30  # the padding may hold anything
    block[:, :n] = before = np.array(
        [np.insert(row, i, 0) for row, i in zip(rows, diagonal, strict=True)]
    )
    expected = np.array([oracle.compute_row_quotients(row) for row in rows])

    ranges = [(max(1, m - 1), n - m - 1) for m in (1, 2, 3, 4, n // 30, n // 5, n // 2)]
    ranges += [tuple(sorted(rng.integers(1, n - 1, 2))) for _ in range(5)]
    ranges = [(first, last) for first, last in ranges if first <= last < n - 1]
    min_quotients = np.array(
        [expected[:, first : last + 1].min(axis=1) for first, last in ranges]
    ).T
    # In one call, a range may reuse the result of the previous one.
    batched = search.find_min_quotients(block, n, diagonal, np.array(ranges, float))
    separate = [
        search.find_min_quotients(block, n, diagonal, np.array([rank_range], float))
        for rank_range in ranges
    ]
    for actual in (batched, np.hstack(separate)):
        tolerance = 1e-6 if dtype == "float32" else 1e-13
        np.testing.assert_allclose(actual, np.minimum(1, min_quotients), rtol=tolerance)
    np.testing.assert_array_equal(block[:, :n], before)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.pairwise(strength=1)
def test_tuned_equals_array_api_where_it_is_the_default(kind, dtype):
    X, _ = make_data(kind, 1800, 8, dtype)
    for m in (1, 60):
        reference = gb.upper_bound_samples(X, m, tuned=False)
        assert_accurate(gb.upper_bound_samples(X, m), reference, dtype)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("kind", ["gaussian", "grid", "clustered"])
def test_float32_sums_over_very_many_coordinates(kind, metric):
    X, _ = make_data(kind, 40, 30_000, "float32")
    actual = gb.pairwise_distances(X, metric=metric, tuned=True)
    np.testing.assert_allclose(actual, oracle.compute_distances(X, metric), rtol=5e-6)


_SELF_CHECK = """
import sys, numpy as np, gpubound as gb
X = np.random.default_rng(0).normal(size=(1500, 70)).astype(sys.argv[1])
for data in (X, X[:, :9], gb.pairwise_distances(X, tuned=False)):
    tuned, reference = (gb.upper_bound_samples(data, 20, tuned=flag) for flag in (True, False))
    assert abs(tuned - reference).max() < 1e-6
"""


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("setup", "environment"),
    [
        ("from gpubound.kernels.numba import simd; simd.VECTOR_BYTES = 64", {}),
        ("", {"NUMBA_CPU_NAME": "generic"}),
    ],
    ids=["as-wide-as-avx512", "generic-processor"],
)
@pytest.mark.pairwise(strength=1)
def test_other_processors(setup, environment, dtype, tmp_path):
    environment = os.environ | environment | {"NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", setup + _SELF_CHECK, dtype], env=environment, check=True)
    assert list(tmp_path.rglob("*.nbi")), "the kernels were not cached"


_EVERY_KERNEL = """
import sys, numpy as np, gpubound as gb
from gpubound.validation.preparation import pipeline
X, labels = np.random.default_rng(0).normal(size=(2100, 70)), np.arange(2100) % 7 // 2
for data in (X, X[:, :3], gb.pairwise_distances(X[:200, :3], tuned=True)):
    codes = labels[: len(data)]
    print(gb.evaluate(data, codes, search=False, tuned=True).bounds)
    print(gb.silhouette_score(data, codes, tuned=True))
print(gb.silhouette_score(X, labels, metric="manhattan"))
pipeline._MIN_STREAMED_POINTS = 0
print(gb.estimate(X[:, :3], labels, sample_size=100, random_state=0))
print("numba.np.linalg" in sys.modules)
"""


def test_cached_kernels_run_without_the_compiler():
    """Code that needed a symbol from the compiler's modules would crash the second process."""
    command = [sys.executable, "-c", _EVERY_KERNEL]
    first, second = (subprocess.check_output(command, text=True).splitlines() for _ in range(2))
    assert second == [*first[:-1], "False"]
