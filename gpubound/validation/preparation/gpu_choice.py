"""The GPU that ``backend="auto"`` selects for large input on the host."""

from gpubound.backends import (
    Backend,
    BackendError,
    choose_backend,
    get_first_line,
    list_gpu_libraries,
)
from gpubound.backends.driver import GpuInfo, query_driver
from gpubound.kernels.support import get_kernels_unavailable_reason, get_triton_unavailable_reason

# GPUs designed for float64 take twice as long as for float32, and the rest 32 or 64 times.
_MAX_FLOAT64_SLOWDOWN = 4


def find_faster_gpu(source_backend: Backend, dtype: str) -> Backend:
    """Return a GPU that is faster than the CPU in ``dtype``, or raise BackendError with why not.

    Only the Triton implementation is faster: the array API one sorts, and computes in float64.
    """
    driver = query_driver()
    if driver.fault:
        raise BackendError(driver.fault)
    gpu_reasons = {gpu.device: _get_unavailable_reason(gpu, dtype) for gpu in driver.gpus}
    if all(gpu_reasons.values()):  # this avoids importing a library, which takes seconds
        raise BackendError("; ".join(dict.fromkeys(map(str, gpu_reasons.values()))))
    reasons = []
    for library in list_gpu_libraries(source_backend):
        try:
            backend = choose_backend(source_backend, library, "cuda")
            reason = gpu_reasons[backend.device_name] or get_kernels_unavailable_reason(backend)
            if not reason:
                return backend
            reasons.append(f"backend {library!r} on {backend.device_name}: {reason}")
        except (BackendError, MemoryError) as error:
            reasons.append(get_first_line(error))
    raise BackendError("; ".join(reasons))


def is_slow_in_float64(backend: Backend) -> bool:
    gpus = [gpu for gpu in query_driver().gpus if gpu.device == backend.device_name]
    return any(gpu.float64_slowdown > _MAX_FLOAT64_SLOWDOWN for gpu in gpus)


def _get_unavailable_reason(gpu: GpuInfo, dtype: str) -> str | None:
    if reason := get_triton_unavailable_reason(gpu.capability):
        return reason
    if dtype == "float64" and gpu.float64_slowdown > _MAX_FLOAT64_SLOWDOWN:
        return (
            f"{gpu.name} computes float64 at 1/{gpu.float64_slowdown} of its speed; "
            "pass float32, or name the device"
        )
    return None
