"""Locating an array's backend, and choosing the backend of a call."""

import contextlib
import importlib.util
import re
from typing import Any

import array_api_compat as compat
import numpy as np

from gpubound.backends.base import Array, Backend, BackendError, get_first_line
from gpubound.backends.numpy_backend import NumpyBackend

BACKEND_NAMES = ("auto", "numpy", "cupy", "torch")
_GPU_LIBRARIES = {"cupy": '"cupy-cuda12x[ctk]" (or "cupy-cuda13x[ctk]")', "torch": "torch"}


def locate_array(data: Any) -> tuple[Array, Backend]:
    """Return ``data`` as an array without gradients, and the backend that holds it."""
    if compat.is_torch_array(data):
        if data.device.type not in ("cpu", "cuda"):
            raise BackendError(
                f"the tensor is on {data.device}, but only the CPU and CUDA are supported; "
                "pass tensor.cpu()"
            )
        return data.detach(), _create_backend("torch", str(data.device))
    if compat.is_cupy_array(data):
        return data, _create_backend("cupy", f"cuda:{data.device.id}")
    if _is_array_api_array(data):
        xp = compat.array_namespace(data)
        return data, Backend(xp.__name__, xp, compat.device(data))
    return np.asarray(data), NumpyBackend()


def convert_to_host(values: Any) -> np.ndarray:
    """Convert a small argument, such as labels or row indices, to a NumPy array."""
    array, source_backend = locate_array(concatenate_batches(values, 1))
    return source_backend.to_host(array)


def concatenate_batches(data: Any, ndim: int) -> Any:
    """Join a list of arrays: batches with ``ndim`` dimensions, or rows with one fewer."""
    if not (isinstance(data, list | tuple) and data and compat.is_array_api_obj(data[0])):
        return data
    if isinstance(data[0], np.generic) or not all(map(compat.is_array_api_obj, data)):
        return data
    arrays = [array.detach() if compat.is_torch_array(array) else array for array in data]
    try:
        xp = compat.array_namespace(*arrays)
        return xp.concat(arrays) if arrays[0].ndim >= ndim else xp.stack(arrays)
    except (RuntimeError, TypeError) as error:
        raise ValueError(f"the arrays in the list cannot be concatenated: {error}") from error


def choose_backend(source_backend: Backend, name: str, device: Any) -> Backend:
    """Return the backend for a call on an array of ``source_backend``.

    An explicit ``name`` or ``device`` is used, or raises. Without them, host input stays on the
    host.
    """
    if name not in BACKEND_NAMES:
        raise ValueError(f"unknown backend {name!r}; choose from {', '.join(BACKEND_NAMES)}")
    if device is not None:
        return _choose_for_device(source_backend, name, _parse_device(device))
    if name == "auto" and not source_backend.on_gpu and source_backend.name in BACKEND_NAMES:
        return NumpyBackend()
    if name in ("auto", source_backend.name):
        source_backend.require_supported()
        return source_backend
    if name == "numpy":
        return NumpyBackend()
    if source_backend.on_gpu:
        return _open_backend(name, source_backend.device_name)
    if name == "cupy":
        return _open_backend(name, "cuda")
    with contextlib.suppress(BackendError):
        return _open_backend(name, "cuda")
    return _open_backend(name, "cpu")


def list_gpu_libraries(source_backend: Backend) -> list[str]:
    """List the GPU libraries in the order to try them, that of ``source_backend`` first."""
    return sorted(_GPU_LIBRARIES, key=lambda library: library != source_backend.name)


def _choose_for_device(source_backend: Backend, name: str, device: str) -> Backend:
    if device == "cpu":
        if name == "cupy":
            raise BackendError("backend 'cupy' runs only on CUDA, not on device 'cpu'")
        return _open_backend(name, device) if name == "torch" else NumpyBackend()
    if name == "numpy":
        raise BackendError(f"backend 'numpy' runs only on the CPU, not on device {device!r}")
    if device == "cuda" and source_backend.on_gpu:
        device = source_backend.device_name
    if name != "auto":
        return _open_backend(name, device)
    failures = []
    for library in list_gpu_libraries(source_backend):
        try:
            return _open_backend(library, device)
        except BackendError as error:
            failures.append(str(error))
    raise BackendError(f"device {device!r} is unavailable: " + "; ".join(failures))


def _open_backend(library: str, device: str) -> Backend:
    if importlib.util.find_spec(library) is None:
        raise BackendError(
            f"backend {library!r} is not installed: pip install {_GPU_LIBRARIES[library]}"
        )
    try:
        backend = _create_backend(library, device)
        backend.require_supported()
        # A library can import and see a device, yet lack its compiler or cuBLAS.
        with backend.activate_device():
            probe = backend.from_host(np.ones((2, 2)))
            backend.to_host(probe @ probe + probe)
    except Exception as error:
        reason = get_first_line(error)
        raise BackendError(f"backend {library!r} cannot run on {device!r}: {reason}") from error
    return backend


def _create_backend(library: str, device: str) -> Backend:
    if library == "torch":
        from gpubound.backends.torch_backend import TorchBackend

        return TorchBackend(device)
    from gpubound.backends.cupy_backend import CupyBackend

    return CupyBackend(device)


def _parse_device(device: Any) -> str:
    is_cupy_device = type(device).__module__.startswith("cupy")
    name = f"cuda:{device.id}" if is_cupy_device else str(device).lower()
    if not re.fullmatch(r"cpu|cuda(:\d+)?", name):
        raise ValueError(f"unknown device {device!r}; use 'cpu', 'cuda' or 'cuda:N'")
    return name


def _is_array_api_array(data: Any) -> bool:
    """Return whether ``data`` is an eager, writable array of a library with no adapter here."""
    return (
        hasattr(data, "__array_namespace__")
        and not isinstance(data, np.ndarray | np.generic)
        and compat.is_writeable_array(data)
        and not compat.is_lazy_array(data)
    )
