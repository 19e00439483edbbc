"""Validating and transforming sparse features, which stay in CSR format."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpubound.backends.arithmetic import scale_by_power_of_two
from gpubound.messages import format_rows
from gpubound.metrics import transforms
from gpubound.metrics.table import Metric
from gpubound.validation.arrays import Input
from gpubound.validation.preparation import dense

_MAX_SMALL_SIZE = 2**22  # values, which take little memory as a dense array
_MIN_DENSE_FRACTION = 1 / 4  # from here a dense array is little larger, and much faster


def should_densify(matrix: Any) -> bool:
    size = matrix.shape[0] * matrix.shape[1]
    return bool(size <= _MAX_SMALL_SIZE or matrix.nnz >= _MIN_DENSE_FRACTION * size)


@dataclass
class _Rows:
    """A float64 copy of the selected rows, with sorted columns and no stored zeros."""

    name: str
    matrix: Any
    order: np.ndarray | None

    def __post_init__(self) -> None:
        selected = self.matrix if self.order is None else self.matrix[self.order]
        self.matrix = selected.astype(np.float64)
        self.matrix.sum_duplicates()
        self.matrix.eliminate_zeros()
        self.counts = np.diff(self.matrix.indptr)

    def reduce_rows(self, values: np.ndarray, ufunc: np.ufunc = np.add) -> np.ndarray:
        """Reduce the stored values of each row. An empty row gives 0."""
        totals, has_any = np.zeros(len(self.counts)), self.counts > 0
        totals[has_any] = ufunc.reduceat(values, self.matrix.indptr[:-1][has_any])
        return totals

    def validate_finite(self) -> None:
        for cause, predicate in (("NaN", np.isnan), ("inf", np.isinf)):
            if (is_invalid := predicate(self.matrix.data)).any():
                rows = format_rows(self.reduce_rows(is_invalid, np.logical_or) > 0, self.order)
                raise dense.make_non_finite_error(self.name, cause, rows)

    def normalize_rows(self, metric: Metric, *, is_centered: bool) -> None:
        """Normalize the rows. Subtracting the mean would densify them, so the source does that."""
        values, d = self.matrix.data, self.matrix.shape[1]
        if is_centered:  # a full row may be nearly all offset, and can be shifted at no cost
            values -= np.repeat(
                self.reduce_rows(values, np.minimum) * (self.counts == d), self.counts
            )
        values /= np.repeat(self.reduce_rows(np.abs(values), np.maximum), self.counts)
        means = self.reduce_rows(values) / d * is_centered
        squares = self.reduce_rows((values - np.repeat(means, self.counts)) ** 2)
        squares += (d - self.counts) * means**2
        if rows := format_rows(~(squares > 0), self.order):
            raise dense.make_undefined_error(self.name, metric, rows)
        values /= np.repeat(np.sqrt(squares), self.counts)


def prepare_sparse(
    inputs: list[Input], order: np.ndarray | None, metric: Metric
) -> dense.ScaledPoints:
    from scipy import sparse

    point_sets = [_Rows(data.name, sparse.csr_array(data.array), order) for data in inputs]
    for rows in point_sets:
        rows.validate_finite()
        if metric.transform is transforms.binarize_values:
            rows.matrix.data[:] = 1
        elif metric.transform:
            rows.normalize_rows(metric, is_centered=is_centred(metric))
    matrices = [rows.matrix for rows in point_sets]
    if metric.fit is transforms.fit_whitener:
        raise ValueError(
            f"metric {metric.name!r} would make these sparse features dense; reduce them first, "
            "as with a truncated SVD"
        )
    if metric.fit:
        variances = (
            metric.bound_keywords["V"]
            if metric.bound_keywords
            else _compute_variances(sparse.vstack(matrices, "csr"))
        )
        factors = transforms.compute_inverse_deviations(variances, matrices[0].shape[1])
        for matrix in matrices:
            matrix.data *= factors[matrix.indices]

    magnitudes = np.abs(np.concatenate([matrix.data for matrix in matrices]))
    precision = dense.choose_distance_dtype(inputs, metric)
    exponent, dtype = dense.choose_scale(
        magnitudes.min(initial=np.inf), magnitudes.max(initial=0), precision
    )
    for matrix in matrices:
        scale_by_power_of_two(matrix.data, exponent)
    return dense.ScaledPoints(matrices, exponent, dtype)


def is_centred(metric: Metric) -> bool:
    return metric.transform is transforms.center_and_normalize_rows


def _compute_variances(matrix: Any) -> np.ndarray:
    (n, d), columns = matrix.shape, matrix.indices
    means = np.bincount(columns, matrix.data, d) / n
    stored = np.bincount(columns, (matrix.data - means[columns]) ** 2, d)
    variances: np.ndarray = (stored + (n - np.bincount(columns, minlength=d)) * means**2) / (n - 1)
    return variances
