"""Converting input to a real-valued array of known precision."""

import functools
import math
import operator
import sys
from dataclasses import dataclass
from typing import Any

import array_api_compat as compat
import numpy as np

from gpubound.backends import (
    Array,
    Backend,
    NumpyBackend,
    concatenate_batches,
    convert_to_host,
    locate_array,
)


@dataclass(frozen=True)
class Input:
    """A caller's array, which is never written to."""

    name: str
    array: Array
    source_backend: Backend

    @property
    def is_sparse(self) -> bool:
        return _is_scipy_sparse(self.array)

    @property
    def epsilon(self) -> float:
        """The machine epsilon of the input's dtype, or of float64 for integers."""
        xp, dtype = self.source_backend.xp, self.array.dtype
        return float(xp.finfo(dtype if xp.isdtype(dtype, "real floating") else xp.float64).eps)

    @functools.cached_property
    def precision(self) -> str:
        """The dtype of the distances."""
        return "float32" if self.epsilon > 1e-10 else "float64"


def read_input(data: Any, name: str) -> Input:
    if compat.is_torch_array(data) and "sparse" in str(data.layout):
        raise TypeError(f"{name} is a sparse tensor; pass a SciPy sparse array or a dense tensor")
    if np.ma.isMaskedArray(data) and np.ma.is_masked(data):
        row = np.argwhere(np.ma.getmaskarray(data))[0, 0]
        raise ValueError(f"{name} has masked values, first in row {row}; fill or drop them")
    try:
        array, source_backend = _locate_values(data)
        # The dtype codes are for objects, text and long double.
        if source_backend.name == "numpy" and array.dtype.char in "OUSg":
            array = array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from error
    if not source_backend.xp.isdtype(array.dtype, ("bool", "integral", "real floating")):
        raise TypeError(f"{name} must hold real numbers, not {array.dtype}")
    if array.ndim not in (1, 2) or 0 in array.shape:
        raise ValueError(
            f"{name} must have one row per point and at least one row and column, "
            f"but its shape is {tuple(array.shape)}"
        )
    return Input(name, array, source_backend)


def count_points(data: Input) -> int:
    """Return the number of points. A 1-D array is a condensed matrix."""
    length = int(data.array.shape[0])
    return length if data.array.ndim == 2 else (1 + math.isqrt(1 + 8 * length)) // 2


def parse_integer(value: Any) -> int | None:
    """Return ``value`` as an int, or None if it is not integral."""
    if isinstance(value, float | np.floating):
        return int(value) if float(value).is_integer() else None
    try:
        return None if isinstance(value, bool) else operator.index(value)
    except TypeError:
        return None


def parse_row_indices(rows: Any, n: int) -> np.ndarray:
    """Return indices in 0..n-1, from a boolean mask or from indices that may be negative."""
    indices = np.atleast_1d(convert_to_host(rows))
    if indices.dtype == bool and indices.shape == (n,):
        return np.flatnonzero(indices)
    if indices.ndim != 1 or (indices.size and indices.dtype.kind not in "iu"):
        raise ValueError(f"rows must be a list of integers, or a mask of length {n}")
    if (out_of_range := indices[(indices < -n) | (indices >= n)]).size:
        raise ValueError(f"row {out_of_range[0]} is out of range: rows run from 0 to {n - 1}")
    return indices.astype(np.int64) % n


def _locate_values(data: Any) -> tuple[Array, Backend]:
    if _is_scipy_sparse(data):
        return (data.tocsr(), NumpyBackend()) if data.ndim == 2 else locate_array(data.toarray())
    return locate_array(concatenate_batches(data, 2))


def _is_scipy_sparse(data: Any) -> bool:
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and sparse.issparse(data)


def choose_embedding(keys: list[str], requested: str | None) -> str:
    """Return one of the keys of an AnnData's ``obsm``, or "X" for its main matrix."""
    key = requested or ("X_pca" if keys else "X")
    if key != "X" and key not in keys:
        raise ValueError(
            f"obsm has no {key!r}; name the embedding, one of {', '.join(map(repr, [*keys, 'X']))}"
        )
    return key
