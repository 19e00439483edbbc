"""What the rest of the package needs from an array library beyond the array API standard."""

import contextlib
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from gpubound.backends import machine

type Array = Any

# Torch, CUDA's runtime and driver, and cuBLAS all report a lack of memory as a RuntimeError.
_NO_MEMORY = re.compile(r"out of memory|can't allocate memory|CUBLAS_STATUS_ALLOC_FAILED")


class BackendError(RuntimeError):
    """The backend or device that was requested cannot be used."""


def get_first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def get_release(library: Any) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", library.__version__)[:2]))


@contextlib.contextmanager
def translate_memory_errors() -> Iterator[None]:
    """Raise any library's lack of memory as a MemoryError."""
    try:
        yield
    except RuntimeError as error:
        if isinstance(error, BackendError) or not _NO_MEMORY.search(str(error)):
            raise
        raise MemoryError(get_first_line(error)) from error


def _compute_power(base: Array, exponent: float) -> Array:
    """Compute a power, by multiplication for exponents 3 and 4, which is many times faster."""
    if exponent in (3, 4):
        return base * base * (base if exponent == 3 else base * base)
    return base**exponent


class Backend:
    """An array library and one of its devices. This class serves any library of the standard."""

    on_gpu = False
    is_threaded = False  # whether the engine should spread blocks over threads of its own
    block_values = 2**20  # distances per block of the array API implementation
    sort_bytes = 16  # extra memory per value that sort_rows may take
    has_numpy_indexing = False  # assignment by index, view and ravel
    flushes_subnormals = False  # in float32
    out_of_memory: type[Exception] = MemoryError

    def __init__(self, name: str, xp: Any, device: Any) -> None:
        self.name, self.xp, self.device = name, xp, device

    @property
    def device_name(self) -> str:
        return str(self.device)

    @property
    def functions(self) -> dict[str, Any]:
        """This library's functions for those that the shared formulas call."""
        names = ("floor", "maximum", "minimum", "sqrt", "where")
        functions = {name: getattr(self.xp, name) for name in names}
        return functions | {"absolute": self.xp.abs, "power": _compute_power}

    def activate_device(self) -> contextlib.AbstractContextManager[Any]:
        """Return the context in which this backend's operations must run."""
        return np.errstate(all="ignore")  # some steps compute 0/0, then replace it

    def require_supported(self) -> None:
        """Raise BackendError if this release of the library must not compute."""

    def transfer_array(self, array: Array, origin: "Backend") -> Array:
        """Bring an array of ``origin`` here. The result may share memory with it."""
        if (origin.name, origin.device_name) == (self.name, self.device_name):
            return array
        return self.from_host(origin.to_host(array))

    def from_host(self, array: np.ndarray) -> Array:
        return self.xp.asarray(array, device=self.device)

    def to_host(self, array: Array) -> np.ndarray:
        return np.from_dlpack(array, device="cpu")

    def get_free_memory(self) -> int:
        return machine.get_free_memory()

    def release_memory(self) -> None:
        """Return the library's cached memory to the device."""

    def cast(self, array: Array, dtype: str) -> Array:
        """Cast ``array`` to ``dtype``, without a copy if it has that type."""
        return self.xp.astype(array, getattr(self.xp, dtype), copy=False)

    def arange(self, start: int, stop: int, dtype: str = "int64") -> Array:
        return self.xp.arange(start, stop, dtype=getattr(self.xp, dtype), device=self.device)

    def take_rows(self, array: Array, rows: Array) -> Array:
        return self.xp.take(array, rows, axis=0)

    def empty(self, shape: tuple[int, ...], dtype: str) -> Array:
        return self.xp.empty(shape, dtype=getattr(self.xp, dtype), device=self.device)

    def make_contiguous(self, array: Array) -> Array:
        """Return ``array`` in C order, without a copy if it is. The standard has no notion of
        order.
        """
        return array

    def multiply_transposed(self, rows: Array, columns: Array, out: Array) -> None:
        """Write ``rows @ columns.T`` in full precision, whatever the caller has set."""
        if self.has_numpy_indexing:
            self.xp.matmul(rows, columns.T, out=out)
        else:
            out[...] = rows @ columns.T

    def sqrt_in_place(self, array: Array) -> None:
        """Replace each value with its square root."""
        array **= 0.5

    def sum_rows(self, array: Array) -> Array:
        """Sum equal rows to equal bits. A library's own sum may depend on a row's address."""
        while (width := array.shape[1]) > 1:
            half = width // 2
            partial_sums = array[:, :half] + array[:, half : 2 * half]
            if width % 2:
                partial_sums[:, :1] += array[:, -1:]
            array = partial_sums
        return array[:, 0]

    def sum_of_squares(self, array: Array) -> Array:
        """Sum the squares of each row. Equal rows get equal bits, as in ``sum_rows``."""
        return self.sum_rows(array * array)

    def record_event(self) -> Callable[[], object]:
        """Return a function that waits for the work that has been queued so far."""
        return lambda: None

    def sort_rows(self, block: Array) -> Array:
        return self.xp.sort(block, axis=1, stable=False)

    def take_from_rows(self, block: Array, indices: Array) -> Array:
        return self.xp.take_along_axis(block, indices, axis=1)

    def invert_orders(self, orders: Array) -> Array:
        """Invert the permutation in each row."""
        return self.xp.argsort(orders, axis=1, stable=False)

    def put_masked(self, block: Array, mask: Array, indices: Array, values: Array) -> None:
        """Write values where ``mask`` is set, which is at ``indices`` of the flattened block."""
        if self.has_numpy_indexing:  # a mask is slower, and makes the host wait for a device
            block.ravel()[indices] = values
        else:
            block[mask] = values

    def put_in_rows(self, block: Array, columns: Array, value: float) -> None:
        """Write to one column of each row."""
        if self.has_numpy_indexing:
            block[self.arange(0, block.shape[0]), columns] = value
        else:
            block[columns[:, None] == self.arange(0, block.shape[1])] = value

    def sum_by_index(self, indices: Array, values: Array, length: int) -> Array:
        """Sum non-negative int64 ``values`` by their index. It requires `has_numpy_indexing`."""
        sums = self.xp.zeros(length, dtype=self.xp.uint64)  # CuPy has no signed 64-bit scatter
        self.xp.add.at(sums, indices, values.view(self.xp.uint64))
        return sums.view(self.xp.int64)

    def compute_prefix_sums(self, block: Array) -> Array:
        """Return cumulative sums along each row, in float64."""
        return self.xp.cumulative_sum(block, axis=1, dtype=self.xp.float64)


class CudaBackend(Backend, ABC):
    """A library that can run compiled CUDA kernels on its arrays."""

    @property
    @abstractmethod
    def capability(self) -> int:
        """The device's compute capability, as in 90 for 9.0."""

    @abstractmethod
    def load_kernel(self, compiled: Any) -> Callable[[int, Sequence[Any]], None]:
        """Return a function of a program count and the run-time arguments of a Triton kernel.

        It queues the kernel on the current stream. Load and call it within ``activate_device``.
        """

    @abstractmethod
    def get_address(self, array: Array) -> int:
        """Return the device address of the array's first value."""
