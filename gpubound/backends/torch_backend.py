"""Torch, on the CPU or a CUDA device. Importing this module imports Torch."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import array_api_compat.torch
import numpy as np
import torch
import torch.utils.dlpack

from gpubound.backends.base import Array, Backend, CudaBackend

_precision_lock = threading.Lock()


class TorchBackend(CudaBackend):
    sort_bytes = 48  # Torch always sorts int64 indices along with the values
    has_numpy_indexing = True
    out_of_memory = torch.OutOfMemoryError

    def __init__(self, device: str) -> None:
        if device == "cuda":
            device = f"cuda:{torch.cuda.current_device()}"
        super().__init__("torch", array_api_compat.torch, torch.device(device))
        self.on_gpu = self.device.type == "cuda"
        if self.on_gpu:
            self.block_values = 2**26

    @contextlib.contextmanager
    def activate_device(self) -> Iterator[None]:
        device = torch.cuda.device(self.device) if self.on_gpu else contextlib.nullcontext()
        with super().activate_device(), device:
            yield

    def transfer_array(self, array: Array, origin: Backend) -> Array:
        if origin.name == "cupy":
            return torch.utils.dlpack.from_dlpack(array).to(self.device)
        if origin.name == "torch":
            return array.to(self.device)
        return super().transfer_array(array, origin)

    def from_host(self, array: np.ndarray) -> Array:
        # Torch takes no read-only, reversed or byte-swapped array, so it gets a copy.
        copy = np.array(array, dtype=array.dtype.newbyteorder("="), order="C")
        return torch.from_numpy(copy).to(self.device)

    def to_host(self, array: Array) -> np.ndarray:
        if array.dtype == torch.bfloat16:  # NumPy has no such type
            array = array.float()
        return np.asarray(array.numpy(force=True))

    def get_free_memory(self) -> int:
        if not self.on_gpu:
            return super().get_free_memory()
        cached = torch.cuda.memory_reserved(self.device) - torch.cuda.memory_allocated(self.device)
        return int(torch.cuda.mem_get_info(self.device)[0] + cached)

    def release_memory(self) -> None:
        torch.cuda.empty_cache()

    def sum_by_index(self, indices: Array, values: Array, length: int) -> Array:
        return values.new_zeros(length).index_add_(0, indices, values)

    def compute_prefix_sums(self, block: Array) -> Array:
        if block.shape[0] == 1:  # CUDA sums a lone row in an order that varies between calls
            return super().compute_prefix_sums(block.expand(2, -1))[:1]
        return super().compute_prefix_sums(block)

    def make_contiguous(self, array: Array) -> Array:
        return array.contiguous()

    def multiply_transposed(self, rows: Array, columns: Array, out: Array) -> None:
        with _use_full_precision():
            torch.mm(rows, columns.T, out=out)  # autocast leaves a call with out= alone

    def record_event(self) -> Callable[[], object]:
        if not self.on_gpu:
            return super().record_event()
        wait: Callable[[], object] = (
            torch.cuda.current_stream(self.device).record_event().synchronize
        )
        return wait

    @property
    def capability(self) -> int:
        major, minor = torch.cuda.get_device_capability(self.device)
        return 10 * major + minor

    def load_kernel(self, compiled: Any) -> Callable[[int, Sequence[Any]], None]:
        # Triton's launcher also takes the constants. They come last, and it skips them.
        constants = [None] * len(compiled.src.constants)
        return lambda program_count, arguments: compiled[program_count, 1, 1](
            *arguments, *constants
        )

    def get_address(self, array: Array) -> int:
        return int(array.data_ptr())


@contextlib.contextmanager
def _use_full_precision() -> Iterator[None]:
    """Disable reduced precision. The setting is process-wide, and read as a product is queued."""
    matmul = torch.backends.cuda.matmul
    with _precision_lock:
        if (precision := matmul.fp32_precision) in ("ieee", "none"):
            yield
            return
        # cudnn.fp32_precision is the setting for all of CUDA, which matmul inherits.
        is_inherited = torch.backends.cudnn.fp32_precision == precision
        matmul.fp32_precision = "ieee"
        try:
            yield
        finally:
            matmul.fp32_precision = "none" if is_inherited else precision
