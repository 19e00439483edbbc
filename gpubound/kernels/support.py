"""Whether a backend can run the tuned implementation, and if not, why."""

import importlib.util
import os
import sys

from gpubound.backends import (
    Backend,
    CudaBackend,
    get_first_line,
    get_release,
    translate_memory_errors,
)
from gpubound.backends.driver import query_driver

_MIN_TRITON_RELEASE: tuple[int, ...] = (3, 6)
_MIN_CAPABILITY = 75  # Triton promises only 8.0, so there the smoke test decides
# For GPUs from each capability, the first Triton that builds its binaries with CUDA 13.
_CUDA_13_FROM = {100: (3, 7), 90: (3, 9)}
_unavailable_reasons: dict[tuple[str, str], str | None] = {}


def get_kernels_unavailable_reason(backend: Backend) -> str | None:
    """Return why `backend` cannot run the kernels, with the command that fixes it, or None."""
    if backend.name == "numpy":
        return None
    interpreted = backend.name == "torch" and os.environ.get("TRITON_INTERPRET") == "1"
    if not (isinstance(backend, CudaBackend) and (backend.on_gpu or interpreted)):
        return "the kernels are for NumPy, and for CuPy or Torch on CUDA"
    key = backend.name, backend.device_name
    if key not in _unavailable_reasons:
        _unavailable_reasons[key] = _check_triton(backend)
    return _unavailable_reasons[key]


def get_triton_unavailable_reason(capability: int | None) -> str | None:
    """Return why a GPU cannot run Triton, as far as is known without importing any library."""
    if sys.platform != "linux":
        return "Triton needs Linux (on Windows, WSL 2 will do)"
    if capability is not None and capability < _MIN_CAPABILITY:
        return f"the kernels need compute capability 7.5, and this GPU has {capability / 10}"
    if importlib.util.find_spec("triton") is None:
        return f"Triton is not installed: {_format_install_command(capability)}"
    return None


def _check_triton(backend: CudaBackend) -> str | None:
    capability = backend.capability if backend.on_gpu else None
    if reason := get_triton_unavailable_reason(capability):
        return reason
    is_torch, release = backend.name == "torch", _MIN_TRITON_RELEASE
    try:
        import triton

        if (release := get_release(triton)) < _MIN_TRITON_RELEASE:
            upgrade = (
                "pip install --upgrade torch" if is_torch else _format_install_command(capability)
            )
            return f"Triton {triton.__version__} is too old: {upgrade}"
        from gpubound.kernels.triton.smoke_test import run_smoke_test

        with translate_memory_errors():
            run_smoke_test(backend)
    except MemoryError:
        raise  # unrelated to Triton, so it must not be cached
    except Exception as error:
        fix = _format_install_command(capability)
        if (
            unloadable_release := _find_unloadable_release(capability)
        ) and release >= unloadable_release:
            fix = f"it builds for CUDA 13 on this GPU: update the driver to 580, or {fix}"
        elif is_torch:  # only Triton's launcher, which Torch uses, is built at run time
            fix = "it needs a C compiler and Python's headers: apt install gcc python3-dev"
        return f"Triton cannot run a kernel ({get_first_line(error)}); {fix}"
    return None


def _find_unloadable_release(capability: int | None) -> tuple[int, int] | None:
    """Return the first Triton release whose binaries for `capability` the driver cannot load."""
    releases = [
        release
        for min_capability, release in _CUDA_13_FROM.items()
        if (capability or 0) >= min_capability
    ]
    cuda = query_driver().cuda if releases else None
    return min(releases) if cuda and cuda < (13, 0) else None


def _format_install_command(capability: int | None) -> str:
    unloadable_release = _find_unloadable_release(capability)
    upper_limit = f",<{unloadable_release[0]}.{unloadable_release[1]}" if unloadable_release else ""
    return f'pip install --upgrade "triton>=3.6{upper_limit}"'
