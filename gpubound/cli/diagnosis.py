"""The checks of ``gpubound doctor``: which backends are usable, and whether they are correct."""

import functools
import importlib.metadata
import importlib.util
import platform
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from gpubound import __version__
from gpubound.api.bounds import upper_bound_samples
from gpubound.api.reports import evaluate
from gpubound.api.silhouettes import silhouette_samples
from gpubound.backends import Backend, BackendError, choose_backend, get_first_line, locate_array
from gpubound.backends.driver import Driver, query_driver
from gpubound.kernels.support import get_kernels_unavailable_reason
from gpubound.reductions.bounds import get_discretization_error
from gpubound.validation.preparation.gpu_choice import find_faster_gpu

_LIBRARIES = ("numpy", "numba", "cupy", "torch", "triton")
_POINT_COUNT = 2100  # enough to run every stage of the search, and summaries in evaluate
_CASES = (("euclidean", 8), ("euclidean", 80), ("manhattan", 8))  # 80 features use BLAS
_TOLERANCE = 1e-5
_CUDA_13_MIN_CAPABILITY = 75


@dataclass(frozen=True)
class CheckResult:
    backend: str
    device: str
    path: str  # the implementation: plain, tuned or any
    status: Literal["ok", "unusable", "mismatch", "failed"]
    detail: str
    is_default: bool = False  # whether this backend and device use it for large inputs


@dataclass(frozen=True)
class AutoChoice:
    """The selection of ``backend="auto"`` for a large host array of one dtype."""

    dtype: str
    backend: str
    device: str
    why_no_gpu: str | None = None


def get_versions() -> dict[str, str | None]:
    """Read versions from package metadata, which is available even if the import fails."""
    by_name: dict[str, str | None] = {"python": platform.python_version(), "gpubound": __version__}
    packages = importlib.metadata.packages_distributions()
    for library in _LIBRARIES:
        builds = [
            importlib.metadata.version(name) + f" ({name})" * (name != library)
            for name in sorted(set(packages.get(library, ())))
        ]
        by_name[library] = " and ".join(builds) or None
    cuda = query_driver().cuda
    return by_name | {"CUDA driver": f"{cuda[0]}.{cuda[1]}" if cuda else None}


def list_gpus() -> dict[str, str]:
    return {gpu.device: gpu.name for gpu in query_driver().gpus}


def iter_auto_choices() -> Iterator[AutoChoice]:
    host = locate_array([])[1]
    for dtype in ("float32", "float64"):
        try:
            gpu = find_faster_gpu(host, dtype)
        except BackendError as error:
            yield AutoChoice(dtype, host.name, host.device_name, str(error))
        else:
            yield AutoChoice(dtype, gpu.name, gpu.device_name)


def run_checks() -> Iterator[CheckResult]:
    driver, host = query_driver(), locate_array([])[1]
    targets = [("numpy", "cpu"), ("torch", "cpu")]
    targets += [(name, device) for name in ("cupy", "torch") for device in list_gpus() or ["cuda"]]
    for name, device in targets:
        try:
            if device != "cpu" and driver.fault:
                raise BackendError(driver.fault)
            backend = choose_backend(host, name, device)
        except BackendError as error:
            advice = _suggest_fix(name, device, driver, error)
            yield CheckResult(name, device, "any", "unusable", advice)
            continue
        has_kernels = name == "numpy" or backend.on_gpu
        try:
            unavailable_reason = get_kernels_unavailable_reason(backend) if has_kernels else None
        except MemoryError as error:
            cause = get_first_line(error)
            unavailable_reason = f"the GPU is out of memory ({cause}); see nvidia-smi"
        is_default = not has_kernels or unavailable_reason is not None
        yield _check_implementation(backend, "plain", is_default=is_default)
        if unavailable_reason:
            yield CheckResult(name, device, "tuned", "unusable", unavailable_reason)
        elif has_kernels:
            yield _check_implementation(backend, "tuned", is_default=True)


def _suggest_fix(library: str, device: str, driver: Driver, error: BackendError) -> str:
    """Return why ``library`` cannot run on ``device``, and the command that fixes it."""
    is_installed = importlib.util.find_spec(library) is not None
    if device == "cpu" or driver.fault or driver.cuda is None:
        reinstall = f"; pip install --force-reinstall {library}"
        return str(error) + reinstall * (is_installed and device == "cpu")
    # One installation must support every GPU.
    min_capability = min(gpu.capability for gpu in driver.gpus)
    needs_cuda_12 = min_capability < _CUDA_13_MIN_CAPABILITY
    cuda = 12 if needs_cuda_12 else min(driver.cuda[0], 13)
    cause = str(error) if is_installed else "not installed"
    if library == "cupy":
        install = f'pip install "cupy-cuda{cuda}x[ctk]>=14.1"'
        uninstall = "pip uninstall -y cupy-cuda12x cupy-cuda13x"
        return f"{cause}; {uninstall} && {install}" if is_installed else f"{cause}: {install}"
    if needs_cuda_12:
        return (
            f"{cause}; it needs a build for CUDA 12 that supports compute capability "
            f"{min_capability / 10}: take the command from PyTorch's site"
        )
    install = "pip install --force-reinstall torch" if is_installed else "pip install torch"
    return (
        f"{cause}; it needs a build for CUDA {cuda} or older: "
        f"{install}, or the command that PyTorch's site gives for that"
    )


def _check_implementation(backend: Backend, path: str, *, is_default: bool) -> CheckResult:
    target = backend.name, backend.device_name, path
    options = {"backend": backend.name, "device": backend.device_name, "tuned": path == "tuned"}
    try:
        pairs = zip(_compute_results("float32", **options), _compute_expected(), strict=True)
        error, bound_error = (
            float(np.max(np.abs(actual - expected))) for actual, expected in pairs
        )
    except Exception as failure:
        return CheckResult(*target, "failed", get_first_line(failure), is_default)
    # Summaries raise a bound by up to the discretization error, differently per implementation.
    bound_tolerance = _TOLERANCE + get_discretization_error(_POINT_COUNT)
    is_correct = error <= _TOLERANCE and bound_error <= bound_tolerance
    detail = f"largest error {error:.0e}, and {bound_error:.0e} in evaluate's bounds"
    return CheckResult(*target, "ok" if is_correct else "mismatch", detail, is_default)


@functools.cache
def _compute_expected() -> tuple[np.ndarray, np.ndarray]:
    return _compute_results("float64", backend="numpy", tuned=False)


def _compute_results(dtype: str, **options: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the exact per-point values, and the bounds that are computed from summaries."""
    labels, exact, options = np.arange(_POINT_COUNT) % 40, [], options | {"progress": False}
    for metric, feature_count in _CASES:
        X = _generate_points(labels, feature_count, dtype)
        exact.append(upper_bound_samples(X, 20, metric=metric, **options))
        exact.append(silhouette_samples(X, labels, metric=metric, **options))
    uneven_labels = np.digitize(labels, [4, 16])  # so that the size constraints are active
    X = _generate_points(uneven_labels, 8, dtype)
    report = evaluate(X, uneven_labels, search=False, **options)
    points = report.points
    exact.append(points["s"])
    return np.stack(exact), np.r_[list(report.bounds.values()), points["constrained_bound"]]


def _generate_points(labels: np.ndarray, feature_count: int, dtype: str) -> np.ndarray:
    rng = np.random.default_rng(feature_count)
    centers = rng.normal(size=(40, feature_count))
    X: np.ndarray = centers[labels] + 0.3 * rng.normal(size=(len(labels), feature_count))
    return X.astype(np.float32).astype(dtype)
