"""Preserving float32 values below 1.2e-38, which CuPy's kernels flush to 0.

Such a value is its last 23 bits times 2 ** -149, so integer operations can convert it.
"""

from dataclasses import replace

from gpubound.backends import Array, Backend
from gpubound.backends.arithmetic import split_chunks
from gpubound.validation.arrays import Input

_MIN_NORMAL_BITS, _MAGNITUDE_MASK, _MIN_SUBNORMAL = 2**23, 2**31 - 1, 2.0**-149


def upcast_if_subnormal(data: Input) -> Input:
    """Return ``data`` or, if it has subnormal values, an exact copy in float64."""
    backend, xp, array = data.source_backend, data.source_backend.xp, data.array
    if data.precision != "float32" or array.dtype == xp.float16:
        return data
    with backend.activate_device():
        has_subnormals = False
        for rows in split_chunks(array):
            magnitudes = backend.cast(array[rows], "float32").view(xp.int32) & _MAGNITUDE_MASK
            is_subnormal = (magnitudes > 0) & (magnitudes < _MIN_NORMAL_BITS)
            has_subnormals = has_subnormals | xp.any(is_subnormal)
        if not has_subnormals:
            return data
        upcast = backend.empty(tuple(array.shape), "float64")
        for rows in split_chunks(array):
            values = backend.cast(array[rows], "float32")
            magnitudes = values.view(xp.int32) & _MAGNITUDE_MASK
            signed = xp.where(values.view(xp.int32) < 0, -magnitudes, magnitudes)
            subnormals = backend.cast(signed, "float64") * _MIN_SUBNORMAL
            normals = backend.cast(values, "float64")
            upcast[rows] = xp.where(magnitudes < _MIN_NORMAL_BITS, subnormals, normals)
    return replace(data, array=upcast)


def downcast_to_float32(backend: Backend, distances: Array) -> Array:
    """Convert non-negative float64 values to float32, subnormal results included."""
    xp, bits = backend.xp, backend.cast(distances, "float32").view(backend.xp.int32)
    subnormals = backend.cast(xp.round(distances / _MIN_SUBNORMAL), "int32")
    is_subnormal = distances < _MIN_NORMAL_BITS * _MIN_SUBNORMAL
    return xp.where(is_subnormal, subnormals, bits).view(xp.float32)
