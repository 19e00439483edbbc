"""Bad input raises an error that names the cause."""

import numpy as np
import oracle
import pandas as pd
import pytest
import scipy.sparse
import torch
from scipy.spatial.distance import squareform
from support import DTYPES, LINE, LINE_LABELS, LINE_MATRIX, make_data

import gpubound as gb

MATRIX = oracle.compute_distances(make_data("gaussian", 700, 3)[0])


def replace_entry(array, index, value):
    copy = array.copy()
    copy[index] = value
    return copy


@pytest.mark.parametrize(("value", "cause"), [(np.nan, "NaN"), (np.inf, "inf"), (-np.inf, "inf")])
def test_features_that_are_not_finite(backend_config, value, cause):
    X = replace_entry(make_data("gaussian", 20, 3)[0], ([4, 11], 1), value)
    with pytest.raises(ValueError, match=f"X has {cause} in rows 4, 11"):
        backend_config.call(gb.upper_bound, X)
    with pytest.raises(ValueError, match=f"Y has {cause} in row 4;"):
        backend_config.call(gb.pairwise_distances, X[:2], backend_config.to_device(X[:5]))


def test_a_zero_vector_under_cosine(backend_config):
    with pytest.raises(ValueError, match=r"all zeros in row 0.*cosine"):
        backend_config.call(gb.upper_bound, LINE, metric="cosine")


def test_a_range_that_float64_cannot_span(backend_config):
    with pytest.raises(ValueError, match="stands for a missing value"):
        backend_config.call(gb.upper_bound, replace_entry(LINE, 0, np.finfo(float).max))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    "index", [(2, 5), (5, 2), (3, 699), (699, 3), (698, 699), (699, 698)], ids=str
)
def test_one_bad_entry_is_found_anywhere(backend_config, index, order, dtype):
    for value, cause in ((np.nan, "NaN"), (np.inf, "inf"), (-1, "negative"), (40, "40")):
        D = np.asarray(replace_entry(MATRIX, index, value), dtype, order)
        with pytest.raises(ValueError, match=rf"entry \({index[0]}, {index[1]}\) is {cause}"):
            backend_config.call(gb.upper_bound, D, metric="precomputed")


@pytest.mark.parametrize(
    ("matrix", "cause"),
    [
        (LINE_MATRIX + 0.5 * np.eye(4), r"diagonal must be 0, but entry \(0, 0\) is 0.5\."),
        (np.exp(-LINE_MATRIX), "similarities"),
        (np.triu(LINE_MATRIX), "one triangle"),
        (np.tril(LINE_MATRIX), "one triangle"),
        (replace_entry(LINE_MATRIX, (1, 2), 8), r"not symmetric: entry \(1, 2\) is 8 but"),
        (-LINE_MATRIX, r"entry \(0, 1\) is negative"),
        (replace_entry(LINE_MATRIX, ([0, 3], [3, 0]), np.inf), r"entry \(0, 3\) is inf"),
        (replace_entry(LINE_MATRIX, ([0, 3], [3, 0]), np.nan), r"entry \(0, 3\) is NaN"),
    ],
)
def test_an_invalid_matrix_error_names_both_fixes(backend_config, matrix, cause):
    with pytest.raises(ValueError, match=f"{cause}.*Fix the matrix.*name a metric"):
        backend_config.call(gb.upper_bound, matrix)


@pytest.mark.parametrize("index", [0, 100_000, 244_649])
@pytest.mark.parametrize(("value", "cause"), [(np.nan, "NaN"), (np.inf, "inf"), (-1, "negative")])
def test_a_bad_condensed_entry(backend_config, value, cause, index):
    with pytest.raises(ValueError, match=f"entry {index} is {cause}"):
        backend_config.call(
            gb.upper_bound, replace_entry(squareform(MATRIX), index, value), metric="precomputed"
        )


@pytest.mark.parametrize(
    ("X", "metric", "error", "cause"),
    [
        (LINE, "precomputed", ValueError, "must be square"),
        (LINE, "eucledian", ValueError, "unknown metric.*choose from euclidean"),
        (LINE, 3, ValueError, "unknown metric"),
        ([0, 1, 10, 11], "precomputed", ValueError, "condensed.*length, 4"),
        ([0, 1, 10], None, ValueError, "1-D.*metric='euclidean'.*metric='precomputed'"),
        (np.zeros((3, 2, 2)), None, ValueError, r"shape is \(3, 2, 2\)"),
        (np.zeros((0, 2)), None, ValueError, "at least one row"),
        (None, None, ValueError, "one row per point"),
        ([[1, 2]], None, ValueError, "only one point"),
        ([[1, 2], [3]], None, ValueError, "rectangular"),
        (pd.DataFrame({"x": [1, "a", 3]}), None, ValueError, "row 1, column 'x' holds 'a'"),
        (LINE + 1j, None, TypeError, "real numbers, not complex"),
        (np.ma.masked_equal(LINE, 10), None, ValueError, "masked values, first in row 2"),
        (scipy.sparse.csr_array(LINE_MATRIX == 1), None, ValueError, "sparse.*embedding"),
        (torch.tensor(LINE_MATRIX).to_sparse(), None, TypeError, "sparse"),
    ],
)
def test_arrays_that_are_not_points(X, metric, error, cause):
    with pytest.raises(error, match=cause):
        gb.upper_bound(X, metric=metric)


@pytest.mark.parametrize("size", [0, -1, 3, 1.5, np.nan, True, "2", None, [2, 2]])
def test_an_invalid_size_error_names_the_allowed_range(size):
    with pytest.raises(ValueError, match="min_cluster_size must be an integer from 1 to 2"):
        gb.upper_bound(LINE, size)


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        ([0, 0, 1], "each of the 4 points"),
        ([0, 0, None, 1], "missing.*row 2"),
        ([0, np.nan, 1, 1], "missing.*row 1"),
        (["a", "a", "b", np.nan], "missing.*row 3"),
        (pd.array([0, 0, pd.NA, 1], dtype=object), "missing.*row 2"),
        (np.ma.masked_equal([0, 0, 9, 1], 9), "missing.*row 2"),
        ([0, 0, 0, 0], "only one cluster"),
        ([0, 1, 2, 3], "cluster of its own"),
    ],
)
def test_bad_labels(labels, cause):
    with pytest.raises(ValueError, match=cause):
        gb.silhouette_score(LINE, labels)


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"average": "mean"}, ValueError, "'micro' or 'macro'"),
        ({"backend": "jax"}, ValueError, "unknown backend 'jax'"),
        ({"device": "gpu"}, ValueError, "unknown device 'gpu'"),
        ({"tuned": "yes"}, ValueError, "tuned must be"),
        ({"memory_limit": "lots"}, ValueError, "memory_limit must be"),
        ({"memory_limit": -1}, ValueError, "memory_limit must be"),
        ({"memory_limit": 10}, ValueError, "too small: one row.*needs"),
        ({"n_jobs": 0}, ValueError, "n_jobs must be"),
        ({"progress": "bar"}, ValueError, "progress must be"),
        ({"njobs": 2}, TypeError, "unexpected keyword argument 'njobs'"),
    ],
)
def test_bad_options(options, error, cause):
    with pytest.raises(error, match=cause):
        gb.silhouette_score(LINE, LINE_LABELS, **options)


@pytest.mark.parametrize(
    ("rows", "cause"),
    [([4], "out of range"), ([-5], "out of range"), ([0.5], "integers"), ([True], "mask")],
)
def test_bad_rows(rows, cause):
    with pytest.raises(ValueError, match=cause):
        gb.quotients(LINE, rows)


def test_bad_second_set():
    with pytest.raises(ValueError, match="X has 1 features but Y has 2"):
        gb.pairwise_distances(LINE, np.ones((3, 2)))
    with pytest.raises(ValueError, match="Y cannot be given"):
        gb.pairwise_distances(LINE_MATRIX, LINE_MATRIX, metric="precomputed")


def test_a_result_that_cannot_fit_raises_with_its_size():
    with pytest.raises(MemoryError, match=r"needs 32\.0 TB"):
        gb.pairwise_distances(np.ones((2_000_000, 1)))
