"""A smoke test of whether kernels compile and run on this machine."""

import numpy as np
import triton.language as tl

from gpubound.backends import CudaBackend
from gpubound.kernels.triton.launch import kernel
from gpubound.kernels.triton.search import find_min_quotients

_MIN_SUPPORTED_CAPABILITY = 80  # the compute capability that Triton supports


def run_smoke_test(backend: CudaBackend) -> None:
    """Raise unless a kernel compiles, runs and gets its arguments."""
    with backend.activate_device():
        numbers = backend.arange(0, 2)
        _add_scalar(backend, 2, numbers, 2**40)
        is_correct = backend.to_host(numbers).tolist() == [2**40, 2**40 + 1]
        if backend.on_gpu and backend.capability < _MIN_SUPPORTED_CAPABILITY:
            is_correct &= _check_search(backend)
    if not is_correct:
        raise RuntimeError("a smoke test kernel gave a wrong result")


def _check_search(backend: CudaBackend) -> bool:
    """Run the kernel that is hardest to compile. In 0..1000, rank 100 has 50.5 over 550.5."""
    row = np.arange(1001, dtype=np.float32)[None]
    diagonal = np.array([0])
    ranks = np.array([[100, 900]])
    row, diagonal, ranks = map(backend.from_host, (row, diagonal, ranks))
    quotients = backend.to_host(find_min_quotients(backend, row, 1001, diagonal, ranks, "float32"))
    return bool(np.isclose(quotients, 50.5 / 550.5).all())


@kernel(warps=1)
def _add_scalar(numbers: tl.tensor, amount: tl.tensor) -> None:
    pointer = numbers + tl.program_id(0)
    tl.store(pointer, tl.load(pointer) + amount)
