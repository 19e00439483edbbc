"""CuPy, on a CUDA device. Importing this module imports CuPy."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import array_api_compat.cupy
import cupy
import numpy as np

from gpubound.backends.base import Array, Backend, BackendError, CudaBackend, get_release


class CupyBackend(CudaBackend):
    on_gpu = has_numpy_indexing = flushes_subnormals = True
    block_values = 2**26
    sort_bytes = 48  # CuPy sorts a copy as (row, value) pairs, and Thrust needs as much again

    def __init__(self, device: str) -> None:
        index = device.partition(":")[2]
        device_id = int(index) if index else cupy.cuda.runtime.getDevice()
        super().__init__("cupy", array_api_compat.cupy, cupy.cuda.Device(device_id))

    @property
    def device_name(self) -> str:
        return f"cuda:{self.device.id}"

    @contextlib.contextmanager
    def activate_device(self) -> Iterator[None]:
        with super().activate_device(), cupy.cuda.Device(self.device.id):
            yield

    def require_supported(self) -> None:
        if get_release(cupy) < (14, 1):
            raise BackendError(
                f"CuPy {cupy.__version__} can sort wrongly, with no error, when memory is short; "
                "upgrade it to 14.1 or newer"
            )

    def transfer_array(self, array: Array, origin: Backend) -> Array:
        with self.activate_device():
            if origin.name == "torch" and origin.on_gpu:
                if array.element_size() == 2:  # CuPy's bfloat16 needs a further package
                    array = array.float()
                return cupy.asarray(cupy.from_dlpack(array))
            if origin.name == "cupy":
                return cupy.asarray(array)
            return super().transfer_array(array, origin)

    def to_host(self, array: Array) -> np.ndarray:
        return np.asarray(cupy.asnumpy(array))

    def get_free_memory(self) -> int:
        with self.activate_device():
            return int(self.device.mem_info[0] + cupy.get_default_memory_pool().free_bytes())

    def release_memory(self) -> None:
        with self.activate_device():
            cupy.get_default_memory_pool().free_all_blocks()

    def make_contiguous(self, array: Array) -> Array:
        return cupy.ascontiguousarray(array)

    def multiply_transposed(self, rows: Array, columns: Array, out: Array) -> None:
        from cupy.cublas import gemm  # importing it loads cuBLAS

        gemm("N", "T", rows, columns, out=out)  # unlike matmul, it ignores CUPY_TF32

    def sqrt_in_place(self, array: Array) -> None:
        cupy.sqrt(array, out=array)  # CuPy's "**=" is a general power, many times slower

    def record_event(self) -> Callable[[], object]:
        wait: Callable[[], object] = (
            cupy.cuda.get_current_stream(self.device.id).record().synchronize
        )
        return wait

    @property
    def capability(self) -> int:
        return int(self.device.compute_capability)

    def load_kernel(self, compiled: Any) -> Callable[[int, Sequence[Any]], None]:
        # Triton's own launcher needs Torch, or ignores CuPy's stream, so CuPy runs the binary.
        path = next(path for name, path in compiled.metadata_group.items() if ".cubin" in name)
        function = cupy.RawModule(path=path).get_function(compiled.name)
        threads, shared = 32 * compiled.metadata.num_warps, compiled.metadata.shared
        entry = compiled.asm["ptx"].partition(f".entry {compiled.name}(")[2].partition(")")[0]
        parameter_count = entry.count(".param ")

        def launch_kernel(program_count: int, arguments: Sequence[Any]) -> None:
            # Triton appends pointers to scratch memory, which these kernels do not use.
            values = (*arguments, *[0] * (parameter_count - len(arguments)))
            values = tuple(np.int64(value) if isinstance(value, int) else value for value in values)
            function((program_count,), (threads,), values, shared_mem=shared)

        return launch_kernel

    def get_address(self, array: Array) -> int:
        return int(array.data.ptr)
