"""NumPy, on the CPU."""

import numpy as np

from gpubound.backends.base import Array, Backend


class NumpyBackend(Backend):
    is_threaded = has_numpy_indexing = True
    block_values = 2**16
    sort_bytes = 8

    def __init__(self) -> None:
        super().__init__("numpy", np, "cpu")  # which follows the standard, with no wrapper

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return NumpyBackend, ()

    def to_host(self, array: Array) -> np.ndarray:
        return np.asarray(array)

    def from_host(self, array: np.ndarray) -> Array:
        return array

    def cast(self, array: Array, dtype: str) -> Array:
        return array.astype(dtype, copy=False)

    def take_rows(self, array: Array, rows: Array) -> Array:
        return array[rows]  # np.take would first copy the whole of a strided array

    def make_contiguous(self, array: Array) -> Array:
        return np.ascontiguousarray(array)

    def sum_rows(self, array: Array) -> Array:
        return np.einsum("ij->i", self.make_contiguous(array))

    def sum_of_squares(self, array: Array) -> Array:
        array = self.make_contiguous(array)
        return np.einsum("ij,ij->i", array, array)

    def take_from_rows(self, block: Array, indices: Array) -> Array:
        starts = np.arange(0, block.size, block.shape[1])[:, None]
        return block.take(indices + starts)  # several times faster than take_along_axis

    def invert_orders(self, orders: Array) -> Array:
        indices = np.empty_like(orders)
        np.put_along_axis(indices, orders, np.arange(orders.shape[1]), axis=1)
        return indices
