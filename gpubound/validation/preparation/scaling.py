"""Standardizing features, for ``scale=True``."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from gpubound.backends import Array
from gpubound.backends.arithmetic import split_chunks
from gpubound.engine import allocate_array
from gpubound.metrics.table import PRECOMPUTED, Metric
from gpubound.validation.arrays import Input
from gpubound.validation.preparation.matrix.malformed import validate_not_malformed_matrix

_SCALE_INVARIANT_METRICS = ("gower", "hamming")  # whose columns may be the codes of categories
_FLOAT32_EPSILON, _FLOAT64_EPSILON = 2.0**-23, 2.0**-52


def standardize_features(data: Input, metric: Metric | None, is_retained: np.ndarray) -> Input:
    """Scale each column to mean 0 and population standard deviation 1, or to 0 if constant.

    The statistics are of the finite values in the retained rows. Other values stay NaN or infinite.
    """
    if metric and metric.name in _SCALE_INVARIANT_METRICS:
        return data
    _validate_dense_features(data, metric)
    backend, xp = data.source_backend, data.source_backend.xp
    with backend.activate_device():
        row_mask = backend.from_host(is_retained)

        def reduce_columns(name: str, function: Callable[[Array], Array], identity: float) -> Array:
            """Return each column's "sum", "min" or "max" of ``function`` of the valid values."""
            reduce, partials = getattr(xp, name), []
            for rows in split_chunks(data.array):
                chunk = backend.cast(data.array[rows, :], "float64")
                is_valid = xp.isfinite(chunk) & row_mask[rows][:, None]
                partials.append(reduce(xp.where(is_valid, function(chunk), identity), axis=0))
            return reduce(xp.stack(partials), axis=0)

        minimum = reduce_columns("min", lambda chunk: chunk, math.inf)
        # Subtracting one of its own values makes a constant column exactly 0, and dividing by its
        # range keeps the squares from overflowing or vanishing.
        half_range = reduce_columns("max", lambda chunk: chunk, -math.inf) / 2 - minimum / 2
        minimum = xp.where(half_range >= 0, minimum, 0.0)
        half_range = xp.where(half_range > 0, half_range, 1.0)

        def normalize_range(chunk: Array) -> Array:
            return (chunk / 2 - minimum / 2) / half_range

        count = xp.clip(reduce_columns("sum", xp.ones_like, 0.0), min=1.0)
        mean = reduce_columns("sum", normalize_range, 0.0) / count
        squares = reduce_columns("sum", lambda chunk: (normalize_range(chunk) - mean) ** 2, 0.0)
        deviation = xp.sqrt(squares / count)
        # A deviation within the rounding error of the mean is not scaled up, as in StandardScaler.
        rounding = xp.clip(count * _FLOAT64_EPSILON, min=2 * min(data.epsilon, _FLOAT32_EPSILON))
        is_constant = deviation * half_range <= rounding * xp.abs(minimum / 2 + mean * half_range)
        deviation = xp.where(is_constant, math.inf, deviation)
        scaled = allocate_array(backend, tuple(data.array.shape), data.precision)
        for rows in split_chunks(data.array):
            chunk = normalize_range(backend.cast(data.array[rows, :], "float64")) - mean
            scaled[rows, :] = backend.cast(chunk / deviation, data.precision)
    return replace(data, array=scaled)


def _validate_dense_features(data: Input, metric: Metric | None) -> None:
    if data.is_sparse:
        raise ValueError("scaling would make sparse features dense; try the metric seuclidean")
    if may_be_matrix(data, metric):
        raise ValueError(
            "scaling applies to features, and this may be a dissimilarity matrix; omit the "
            "scaling or, for a square table of features, name their metric"
        )
    if metric is None:
        validate_not_malformed_matrix(data)  # which scaling would hide
    elif not math.isnan(marker := metric.bound_keywords.get("missing_values", math.nan)):
        raise ValueError(f"scaling would change the missing values, {marker}; make them NaN first")


def may_be_matrix(data: Input, metric: Metric | None) -> bool:
    shape = data.array.shape
    return metric.name == PRECOMPUTED if metric else len(shape) == 1 or shape[0] == shape[1]
