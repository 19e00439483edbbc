"""Operations on arrays of points that must neither overflow nor cancel."""

import itertools
import math

import numpy as np

from gpubound.backends import Array, Backend

_CENTER_SAMPLE_SIZE = 31
_CHUNK_COUNT = 64  # so that a chunk's float64 temporaries are small relative to the points
_CHUNK_VALUE_RANGE = (2**19, 2**24)  # the minimum amortizes kernel launches


def get_chunk_rows(points: Array) -> int:
    """Return the number of rows in a chunk of ``points``."""
    n, (min_values, max_values) = points.shape[0], _CHUNK_VALUE_RANGE
    d = math.prod(points.shape[1:])
    return max(1, min(max(min_values, n * d // _CHUNK_COUNT), max_values) // d)


def split_chunks(points: Array) -> list[slice]:
    n, height = points.shape[0], get_chunk_rows(points)
    return [slice(start, min(start + height, n)) for start in range(0, n, height)]


def scale_by_power_of_two(array: Array, exponent: int) -> None:
    """Scale in place, in two steps if 2 ** exponent is itself out of float32's range."""
    if abs(exponent) > 100:
        array *= 2.0 ** (exponent // 2)
        exponent -= exponent // 2
    if exponent:
        array *= 2.0**exponent


def estimate_center(backend: Backend, points: Array) -> Array:
    """Return a sample's median. Unlike the mean it ignores outliers and preserves integers."""
    sample = points[:: math.ceil(points.shape[0] / _CENTER_SAMPLE_SIZE), :]
    return backend.sort_rows(sample.T)[:, sample.shape[0] // 2]


def compute_squared_norms(backend: Backend, points: Array) -> Array:
    if math.prod(points.shape) <= _CHUNK_VALUE_RANGE[0]:
        return backend.sum_of_squares(backend.cast(points, "float64"))
    chunks = (backend.cast(points[chunk, :], "float64") for chunk in split_chunks(points))
    return backend.xp.concat(list(map(backend.sum_of_squares, chunks)))


def sum_segments(backend: Backend, array: Array, lengths: np.ndarray, axis: int) -> Array:
    """Sum a matrix along one axis, in segments of these ``lengths`` and in float64."""
    if backend.name == "numpy" and axis:
        return np.add.reduceat(array, lengths.cumsum() - lengths, axis, np.float64)
    # Segments of one length form a 3-D array; clusters have at most sqrt(2n) sizes. Unlike a
    # scatter this sums in a fixed order, and unlike differences of running sums it cannot cancel.
    xp, start, sums = backend.xp, 0, []
    for size, run in itertools.groupby(lengths.tolist()):
        count = len(list(run))
        group_slice = slice(start, start + size * count)
        if axis:
            group = xp.reshape(array[:, group_slice], (-1, count, size))
        else:
            group = xp.reshape(array[group_slice, :], (count, size, array.shape[1]))
        sums.append(xp.sum(group, axis=axis + 1, dtype=xp.float64))
        start = group_slice.stop
    return xp.concat(sums, axis=axis)
