"""What metrics do to points before they take differences.

A transform maps a block of rows to as many rows, and gives NaN where the metric is undefined.
Those that round give float64, since float32 would blur small differences.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from gpubound.backends import Array, Backend, convert_to_host
from gpubound.backends.arithmetic import compute_squared_norms, estimate_center, split_chunks

type Transform = Callable[[Backend, Array], Array]


def normalize_rows(backend: Backend, points: Array) -> Array:
    xp = backend.xp
    # Dividing by this first avoids overflow, and makes multiples of one row equal to the bit.
    largest = xp.max(xp.abs(points), axis=1, keepdims=True)
    units = points / backend.cast(largest, "float64")
    units *= 1 / xp.sqrt(compute_squared_norms(backend, units))[:, None]
    return units


def center_and_normalize_rows(backend: Backend, points: Array) -> Array:
    # Taking away one of a row's own values first leaves a constant row exactly zero.
    shifted = points - backend.cast(points[:, :1], "float64")
    shifted -= backend.sum_rows(shifted)[:, None] / points.shape[1]
    return normalize_rows(backend, shifted)


def binarize_values(backend: Backend, points: Array) -> Array:
    return backend.xp.astype(points != 0, points.dtype)


def fit_standardizer(backend: Backend, points: Array, V: Any = None) -> Transform:
    centred = _fit_centering(backend, points, rescale=V is None)
    if V is None:
        V = _compute_scatter(
            backend, points, centred, lambda chunk: compute_squared_norms(backend, chunk.T)
        )
    factors = backend.from_host(compute_inverse_deviations(V, points.shape[1]))
    return lambda backend, block: centred(block) * factors


def compute_inverse_deviations(V: Any, d: int) -> np.ndarray:
    variances = _validate_parameter(V, "V", (d,))
    if (invalid := np.flatnonzero(variances <= 0)).size:
        raise ValueError(
            f"column {invalid[0]} has variance {variances[invalid[0]]:g}, but the metric divides "
            "by it; drop the constant columns"
        )
    factors: np.ndarray = variances**-0.5
    return factors


def fit_whitener(backend: Backend, points: Array, VI: Any = None) -> Transform:
    (n, d), centred = points.shape, _fit_centering(backend, points, rescale=VI is None)
    if VI is not None:
        inverse_covariance = _validate_parameter(VI, "VI", (d, d))
        sizes = np.sqrt(np.abs(inverse_covariance.diagonal()))
        sizes[sizes == 0] = 1
        values, vectors = np.linalg.eigh(
            (inverse_covariance + inverse_covariance.T) / 2 / np.outer(sizes, sizes)
        )
        if values[0] < -1e-6 * values[-1]:
            raise ValueError("VI must be positive semi-definite, as an inverse covariance is")
        root = sizes[:, None] * vectors * np.sqrt(np.maximum(values, 0))
    else:
        if n <= d:
            raise ValueError(f"{n} points give no covariance of {d} features to invert; pass VI")
        covariance = _compute_scatter(backend, points, centred, lambda chunk: chunk.T @ chunk)
        factors = compute_inverse_deviations(covariance.diagonal(), d)
        values, vectors = np.linalg.eigh(covariance * np.outer(factors, factors))
        if values[0] <= d * np.finfo(np.float64).eps * values[-1]:
            raise ValueError(
                "the covariance has no inverse, since some columns follow from others; "
                "drop those or pass VI"
            )
        root = factors[:, None] * vectors / np.sqrt(values)
    matrix = backend.from_host(root)
    return lambda backend, block: centred(block) @ matrix


def _iterate_chunks(points: Array) -> Iterator[Array]:
    return (points[row_slice, :] for row_slice in split_chunks(points))


def _fit_centering(backend: Backend, points: Array, rescale: bool) -> Callable[[Array], Array]:
    """Return a centering function. ``rescale`` keeps each column's squares within float64."""
    xp, centre = backend.xp, backend.cast(estimate_center(backend, points), "float64")
    if not rescale:
        return lambda block: block - centre
    sizes = xp.max(
        xp.stack([xp.max(xp.abs(chunk), axis=0) for chunk in _iterate_chunks(points)]), axis=0
    )
    units = backend.from_host(np.ldexp(0.5, np.frexp(backend.to_host(sizes))[1]))
    return lambda block: (block - centre) / units


def _compute_scatter(
    backend: Backend,
    points: Array,
    centred: Callable[[Array], Array],
    products: Callable[[Array], Array],
) -> np.ndarray:
    """Sum ``products`` of the deviations from the mean, and divide by n - 1."""
    n = points.shape[0]
    mean = sum(backend.xp.sum(centred(chunk), axis=0) for chunk in _iterate_chunks(points)) / n
    total = sum(products(centred(chunk) - mean) for chunk in _iterate_chunks(points))
    return backend.to_host(total / max(1, n - 1))


def _validate_parameter(value: Any, name: str, shape: tuple[int, ...]) -> np.ndarray:
    array = convert_to_host(value).astype(np.float64)
    if array.shape != shape:
        raise ValueError(
            f"{name} must have shape {shape}, to match the features, not {array.shape}"
        )
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite")
    return array
