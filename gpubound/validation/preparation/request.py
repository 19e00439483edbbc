"""The options of a call, and the choice of backend and implementation."""

import contextlib
import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gpubound.backends import Backend, BackendError, choose_backend, locate_array
from gpubound.engine import Settings
from gpubound.kernels.support import get_kernels_unavailable_reason
from gpubound.metrics.table import Metric
from gpubound.validation.preparation.gpu_choice import find_faster_gpu
from gpubound.validation.preparation.prepared import (
    ImplementationName,
    PreparedMatrix,
    PreparedPoints,
)

# Below this much work the array API implementation finishes before Numba has loaded.
_MIN_TUNED_PAIRS = 1500**2
# A command makes one call, which alone must amortize loading Numba and perhaps compiling.
# A call that only sums or copies the distances of a matrix or of BLAS gains far less.
_MIN_AMORTIZED_PAIRS = 5500**2
_MIN_GPU_PAIRS = 50_000**2  # about a second on the CPU, which is what starting CUDA takes


@dataclass(frozen=True)
class Workers:
    """The devices, or the Dask workers, that share the rows of a pass."""

    backend: str
    devices: tuple[Any, ...]
    tuned: bool | None
    client: Any = None

    @property
    def names(self) -> tuple[str, str]:
        return self.backend, "Dask workers" if self.client else " ".join(map(str, self.devices))


@dataclass(frozen=True)
class Request:
    """The options that determine what to compute, and on which device."""

    metric: Metric | None
    backend: str
    device: Any
    tuned: bool | None
    settings: Settings
    workers: Workers | None = None
    pair_fraction: float = 1.0  # the cost of a CPU shortcut, relative to visiting every pair
    is_command: bool = False
    is_sum_only: bool = False  # whether the distances are only summed or copied
    auto_selected_gpus: list[Backend] = field(default_factory=list)  # for input on the host
    default_metric: Metric | None = None  # for features, in place of the Euclidean


@dataclass(frozen=True)
class Selection:
    order: np.ndarray | None = None  # the indices of the retained points, in their new order
    rows: np.ndarray | None = None  # the rows to compute, as indices into ``order``
    may_stream: bool = False  # whether the reducers accept very long rows in column chunks
    pairs: int | None = None  # that the work will visit, if not every row with every column


ALL_POINTS = Selection()


def configure_workers(request: Request, client: Any) -> Request:
    """Set ``workers``. The request's own device then only validates and prepares the input."""
    has_list = isinstance(request.device, list | tuple)
    if has_list and (client is not None or not request.device):
        raise ValueError("a list of devices must have at least one, and cannot go with a client")
    if client is not None:
        if not hasattr(client, "register_plugin") or client.asynchronous:
            raise TypeError(f"client must be a synchronous distributed.Client, not {client!r}")
        workers = Workers(request.backend, (request.device,), request.tuned, client)
        return replace(request, backend="auto", device="cpu", workers=workers)
    if not has_list:
        return request
    for device in request.device:  # so that an invalid device raises immediately
        choose_backend(locate_array([])[1], request.backend, device)
    workers = Workers(request.backend, tuple(request.device), request.tuned)
    return replace(
        request, device=workers.devices[0], workers=workers if workers.devices[1:] else None
    )


def choose_implementation(
    source_backend: Backend,
    request: Request,
    work: float,
    *,
    pairs: int = 0,
    dtype: str = "float64",
    has_fast_tiles: bool = False,
) -> tuple[Backend, ImplementationName]:
    """Return the backend, and the implementation to run on it.

    ``pairs`` is the number of distances to compute from features, in ``dtype``. A matrix has none:
    reading it on the host is faster than transferring it to a GPU. ``has_fast_tiles`` is whether
    the array API implementation gets the distances at little cost, from a matrix or from BLAS.
    """
    if request.tuned not in (None, True, False):
        raise ValueError(f"tuned must be True, False or None, not {request.tuned!r}")
    backend = choose_backend(source_backend, request.backend, request.device)
    is_unconstrained = (
        backend.name == "numpy" and request.backend == "auto" and request.device is None
    )
    is_large = pairs * request.pair_fraction >= _MIN_GPU_PAIRS
    if is_unconstrained and is_large and request.tuned in (None, True):
        with contextlib.suppress(BackendError):
            request.auto_selected_gpus.append(backend := find_faster_gpu(source_backend, dtype))
            return backend, _get_tuned_implementation(backend)
    tuned = _get_tuned_implementation(backend)
    if request.tuned is None:
        has_kernels = backend.name == "numpy" or backend.on_gpu
        is_unlimited = request.settings.memory_limit is None  # array API tiles need more memory
        if (
            is_sum_only := request.is_sum_only
            and has_fast_tiles
            and is_unlimited
            and backend.name == "numpy"
        ):
            work *= request.pair_fraction
        min_work = _MIN_AMORTIZED_PAIRS if request.is_command or is_sum_only else _MIN_TUNED_PAIRS
        should_use_kernels = (
            has_kernels and work >= min_work and not get_kernels_unavailable_reason(backend)
        )
        return backend, tuned if should_use_kernels else "array_api"
    if request.tuned and (reason := get_kernels_unavailable_reason(backend)):
        raise BackendError(
            f"backend {backend.name!r} has no tuned implementation on "
            f"{backend.device_name}: {reason}"
        )
    return backend, tuned if request.tuned else "array_api"


def _get_tuned_implementation(backend: Backend) -> ImplementationName:
    return "numba" if backend.name == "numpy" else "triton"


def require_cpu(request: Request, subject: str) -> Request:
    if request.backend in ("cupy", "torch") or str(request.device or "cpu").lower() != "cpu":
        raise BackendError(f"{subject} runs only on backend 'numpy', on the CPU")
    return replace(request, device="cpu")


def transfer_prepared(
    prepared: PreparedPoints | PreparedMatrix, request: Request
) -> PreparedPoints | PreparedMatrix:
    """Transfer to the requested device or, if none is requested, to a GPU that is faster."""
    if isinstance(prepared, PreparedPoints) and (
        prepared.is_sparse or not prepared.metric.reductions
    ):
        require_cpu(request, f"metric {prepared.metric.name!r} on this input")
        return prepared
    pairs = math.prod(prepared.shape) if isinstance(prepared, PreparedPoints) else 0
    source, work = prepared.backend, math.inf if prepared.is_tuned else 0
    backend, name = choose_implementation(source, request, work, pairs=pairs, dtype=prepared.dtype)
    with backend.activate_device():
        if (diagonal := prepared.diagonal_indices) is not None:
            diagonal = backend.transfer_array(diagonal, source)
        prepared = replace(
            prepared, backend=backend, implementation=name, diagonal_indices=diagonal
        )
        if isinstance(prepared, PreparedMatrix):
            return prepared
        rows = columns = backend.transfer_array(prepared.columns, source)
        if prepared.rows is not prepared.columns:
            rows = backend.transfer_array(prepared.rows, source)
        return replace(prepared, rows=rows, columns=columns)
