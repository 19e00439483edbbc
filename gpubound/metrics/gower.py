"""Encoding mixed columns so that two coordinate reductions give Gower's distance.

A missing value becomes 0, and no other value does. Numbers are divided by their range, so that they
differ by at most 1, and categories become integers, which differ by at least 1. For column weights,
see `WeightedEncoder`.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpubound.backends import Array, Backend, convert_to_host
from gpubound.backends.arithmetic import split_chunks
from gpubound.messages import format_rows
from gpubound.metrics.transforms import Transform

_MIN_MAGNITUDE = 2.0**-60  # the product of two such values is still a normal float32
_SAMPLE_SIZE = 255  # rows, to find each column's median
_CHUNK_PAIRS = 2**20
WEIGHT_SCALE = 2.0**100  # puts every encoded weight above 2, and so above every encoded number
_MIN_WEIGHT_RATIO = 1e-24


@dataclass(frozen=True)
class WeightedEncoder:
    """Encode column weights in the points, since a reduction's term has no column index.

    A feature with a positive weight gives a weight column: its weight times `WEIGHT_SCALE`, plus
    two units in the last place for each rank of a category. A numeric feature also gives a value
    column: its unweighted encoding times its weight, at most 1 in magnitude. Missing values are 0.
    """

    encode_unweighted: Transform
    weights: np.ndarray  # with a maximum of 1
    category_codes: dict[int, np.ndarray]  # sorted unweighted encodings, by column index

    @property
    def column_count(self) -> int:
        return 2 * int(np.count_nonzero(self.weights)) - len(self.category_codes)

    def __call__(self, backend: Backend, block: Array) -> Array:
        xp, encoded = backend.xp, self.encode_unweighted(backend, block)
        parts = []
        if indices := [j for j in np.flatnonzero(self.weights) if j not in self.category_codes]:
            values = xp.take(encoded, backend.from_host(np.array(indices)), axis=1)
            weights = backend.from_host(self.weights[indices])
            parts += [values * weights, xp.where(values == 0, 0.0, weights * WEIGHT_SCALE)]
        for j, codes in self.category_codes.items():
            values = backend.make_contiguous(encoded[:, j : j + 1])
            ranks = backend.cast(xp.searchsorted(backend.from_host(codes), values), "float64")
            weight = float(self.weights[j]) * WEIGHT_SCALE
            parts.append(xp.where(values == 0, 0.0, weight + ranks * math.ulp(2 * weight)))
        return xp.concat(parts, axis=1)


def fit_encoder(backend: Backend, points: Array, categorical: Any = (), w: Any = None) -> Transform:
    weights = None if w is None else _normalize_weights(w, points.shape[1])
    is_category = _convert_to_mask(categorical, points.shape[1])
    low, high, has_fractions = _summarize_columns(backend, points)
    if (
        invalid_columns := np.flatnonzero(is_category & (has_fractions | (high - low >= 2**53)))
    ).size:
        raise ValueError(
            f"column {invalid_columns[0]} is categorical, so it must hold integers as codes, "
            "less than 2**53 apart"
        )
    # Halves cannot overflow when they are subtracted.
    half_range = np.where(is_category | ~(high / 2 > low / 2), 0.5, high / 2 - low / 2)
    half_centre = np.where(is_category, low, _estimate_medians(backend, points, low)) / 2
    centres, ranges, category_offsets = map(
        backend.from_host, (half_centre, half_range, 1.0 * is_category)
    )

    def encode_block(backend: Backend, block: Array) -> Array:
        xp = backend.xp
        values = (backend.cast(block, "float64") / 2 - centres) / ranges + category_offsets
        return xp.where(
            xp.isnan(block), 0.0, xp.where(xp.abs(values) < _MIN_MAGNITUDE, _MIN_MAGNITUDE, values)
        )

    if weights is None:
        return encode_block
    indices = np.flatnonzero(is_category & (weights > 0)).tolist()
    code_chunks: dict[int, list[np.ndarray]] = {j: [] for j in indices}
    for row_slice in split_chunks(points) if indices else ():
        encoded = backend.to_host(encode_block(backend, points[row_slice, :]))
        for j, chunks in code_chunks.items():
            chunks.append(np.unique(encoded[:, j]))
    codes = {j: np.unique(np.concatenate(chunks)) for j, chunks in code_chunks.items()}
    return WeightedEncoder(encode_block, weights, codes)


def _normalize_weights(w: Any, feature_count: int) -> np.ndarray:
    weights = np.asarray(convert_to_host(w))
    if weights.shape != (feature_count,) or weights.dtype.kind not in "biuf":
        raise ValueError(
            f"w must hold one number for each of the {feature_count} feature columns, in order, "
            f"not shape {weights.shape} of type {weights.dtype}"
        )
    weights = weights.astype(np.float64)
    if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.max() > 0):
        raise ValueError("w must be finite and non-negative, with at least one positive weight")
    if weights[weights > 0].min() < _MIN_WEIGHT_RATIO * weights.max():
        raise ValueError(f"each weight in w must be 0 or at least {_MIN_WEIGHT_RATIO} of max(w)")
    weights /= weights.max()
    return weights


def check_disjoint_rows(
    backend: Backend, point_sets: dict[str, Array], order: np.ndarray | None
) -> None:
    """Raise if two rows have no column in common, since their mean difference is undefined."""
    masks = []
    for name, points in point_sets.items():
        parts = [backend.to_host(points[row_slice, :] != 0) for row_slice in split_chunks(points)]
        masks.append(np.concatenate(parts))
        if rows := format_rows(masks[-1].sum(axis=1) == 0, order):
            raise ValueError(
                f"{name} has only missing values in {rows}, and such a row has no gower distance"
            )
    if (pair := _find_disjoint_pair(masks[0], masks[-1])) is None:
        return
    (i, j), names = pair if order is None else order[list(pair)], list(point_sets)
    rows = f"rows {min(i, j)} and {max(i, j)}"
    if len(names) > 1:
        rows = f"row {i} of {names[0]} and row {j} of {names[1]}"
    raise ValueError(
        f"{rows} have no column in common, so they have no gower distance; "
        "fill a missing value, or drop one of them"
    )


def _find_disjoint_pair(first: np.ndarray, second: np.ndarray) -> tuple[int, int] | None:
    if (first.all(axis=0) & second.all(axis=0)).any():
        return None
    d = int(np.count_nonzero(first.any(axis=0) | second.any(axis=0)))
    rows = _find_missing_patterns(first, second, d)
    others = _find_missing_patterns(second, first, d)
    if not len(rows):
        return None
    other_masks, step = second[others].T.astype(np.float32), max(1, _CHUNK_PAIRS // len(others))
    for start in range(0, len(rows), step):
        if len(pairs := np.argwhere(first[rows[start : start + step]] @ other_masks == 0)):
            return int(rows[start + pairs[0, 0]]), int(others[pairs[0, 1]])
    return None


def _find_missing_patterns(mask: np.ndarray, other: np.ndarray, d: int) -> np.ndarray:
    """Return one row for each missing-value pattern that a row of ``other`` could fit within."""
    rows = np.flatnonzero(mask.sum(axis=1) + other.sum(axis=1).min() <= d)
    first_indices = np.unique(np.packbits(mask[rows], axis=1), axis=0, return_index=True)[1]
    return rows[np.sort(first_indices)]


def _convert_to_mask(categorical: Any, d: int) -> np.ndarray:
    selection = np.atleast_1d(convert_to_host(categorical))
    if selection.dtype == bool and selection.shape == (d,):
        return selection
    if selection.size and (
        selection.dtype.kind not in "iu" or selection.min() < 0 or selection.max() >= d
    ):
        raise ValueError(
            f"categorical must list column indices from 0 to {d - 1}, or be a mask of length {d}"
        )
    return np.isin(np.arange(d), selection)


def _summarize_columns(
    backend: Backend, points: Array
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each column's minimum, maximum and whether it has a fraction, ignoring NaN."""
    xp, lows, highs, fractions = backend.xp, [], [], []
    for row_slice in split_chunks(points):
        chunk = backend.cast(points[row_slice, :], "float64")
        is_missing = xp.isnan(chunk)
        lows.append(backend.to_host(xp.min(xp.where(is_missing, math.inf, chunk), axis=0)))
        highs.append(backend.to_host(xp.max(xp.where(is_missing, -math.inf, chunk), axis=0)))
        fractions.append(backend.to_host(xp.any(chunk > xp.floor(chunk), axis=0)))
    return np.min(lows, axis=0), np.max(highs, axis=0), np.any(fractions, axis=0)


def _estimate_medians(backend: Backend, points: Array, fallback: np.ndarray) -> np.ndarray:
    """Return a sample's medians. Unlike the midrange, they keep precision despite an outlier."""
    sample = np.sort(
        backend.to_host(points[:: math.ceil(points.shape[0] / _SAMPLE_SIZE), :]), axis=0
    )
    counts = (~np.isnan(sample)).sum(axis=0)  # NaN is sorted last
    return np.where(counts > 0, sample[counts // 2, np.arange(len(counts))], fallback)
