"""Rescaling float64 features whose differences are too small for their distances to show.

Tiny values are common and mostly harmless: probabilities of 1e-200 add nothing to a distance that
has ordinary terms. They count only where a score compares distances that are all tiny. The points
in such a score agree exactly in their ordinary values, so those need only stay equal or stay far
apart, which leaves exponent range to scale the tiny ones up.
"""

from dataclasses import replace
from typing import TypeGuard

import numpy as np

from gpubound.backends import Array
from gpubound.backends.arithmetic import split_chunks
from gpubound.validation.preparation.prepared import PreparedInput, PreparedPoints

_MIN_RELIABLE_SUM = 2.0**-1010  # of a distance's terms; below it, those that underflow may count
_TINY = 2.0**-420  # a larger value differs from any other by enough to be squared
_RESCALE_EXPONENT = 580  # powers of two, after which even the smallest float64 can be squared
_SCALED_BELOW = 2.0**-150  # larger values are replaced by their ranks
_RANK_SPACING = 2.0**440  # between ranks: above any scaled value, and still safe to square
MIN_WEIGHT_RATIO = 1e-80  # a smaller weight ratio could hide a difference of ranks in a tiny mean


def may_underflow(prepared: PreparedInput) -> TypeGuard[PreparedPoints]:
    is_float64 = isinstance(prepared, PreparedPoints) and prepared.dtype == "float64"
    return is_float64 and bool(prepared.metric.reductions) and prepared.metric.is_rescaled


def get_min_reliable_distance(prepared: PreparedInput) -> float:
    """Return the smallest mean distance, in tile units, that underflow cannot have changed."""
    return float(_MIN_RELIABLE_SUM**0.5 if prepared.metric.has_root else _MIN_RELIABLE_SUM)


def rescale_tiny_values(prepared: PreparedPoints) -> PreparedPoints | None:
    """Rescale the tiny values, or return None if there are none.

    Only the distances below `get_min_reliable_distance` keep their ratios.
    """
    points, backend = prepared.columns, prepared.backend
    if not _has_tiny_values(prepared):
        return None
    if prepared.is_sparse:
        points = points.copy()
        points.data = _rescale_values(points.data)
    else:
        points = backend.from_host(_rescale_values(backend.to_host(points[:, :])))
    exponent = prepared.exponent + _RESCALE_EXPONENT * prepared.metric.degree
    rescaled = replace(prepared, rows=points, columns=points, exponent=exponent)
    if prepared.rows is prepared.columns:
        return rescaled
    return rescaled.select_rows(backend.to_host(prepared.diagonal_indices))


def rescale_if_all_close(prepared: PreparedPoints) -> PreparedPoints:
    """Rescale for the bounds, which need it only if no point is far from the others."""
    if may_underflow(prepared) and _are_all_close(prepared):
        return rescale_tiny_values(prepared) or prepared
    return prepared


def _rescale_values(values: np.ndarray) -> np.ndarray:
    is_small, result = np.abs(values) < _SCALED_BELOW, np.empty(values.shape)
    result[is_small] = values[is_small] * 2.0**_RESCALE_EXPONENT
    result[~is_small] = (np.unique(values[~is_small], return_inverse=True)[1] + 1) * _RANK_SPACING
    return result


def _has_tiny_values(prepared: PreparedPoints) -> bool:
    xp = prepared.backend.xp
    values: Array = prepared.columns.data[:, None] if prepared.is_sparse else prepared.columns
    magnitudes = (xp.abs(values[rows, :]) for rows in split_chunks(values))
    return any(xp.any((chunk > 0) & (chunk < _TINY)) for chunk in magnitudes)


def _are_all_close(prepared: PreparedPoints) -> bool:
    points, xp = prepared.columns, prepared.backend.xp
    if prepared.is_sparse and not _has_tiny_values(prepared):
        return False
    first = points[:1, :].toarray() if prepared.is_sparse else points[:1, :]
    # Of the metrics that do not square a difference, some divide it by the points' size.
    threshold = (
        _MIN_RELIABLE_SUM**0.5
        if prepared.metric.is_quadratic
        else _MIN_RELIABLE_SUM * xp.max(xp.abs(first))
    )
    if prepared.is_sparse:
        return bool((points.max(0) - points.min(0)).max() < threshold)
    chunks = (slice(0, min(2, prepared.shape[1])), *split_chunks(points))
    return all(xp.max(xp.abs(points[rows, :] - first)) < threshold for rows in chunks)
