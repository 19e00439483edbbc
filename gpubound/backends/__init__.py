"""Array libraries and devices: their selection, and the operations that differ between them."""

from gpubound.backends.base import (
    Array,
    Backend,
    BackendError,
    CudaBackend,
    get_first_line,
    get_release,
    translate_memory_errors,
)
from gpubound.backends.choice import (
    BACKEND_NAMES,
    choose_backend,
    concatenate_batches,
    convert_to_host,
    list_gpu_libraries,
    locate_array,
)
from gpubound.backends.numpy_backend import NumpyBackend
