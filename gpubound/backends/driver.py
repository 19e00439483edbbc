"""Direct queries to NVIDIA's driver, since importing Torch or CuPy takes seconds."""

import ctypes
import functools
import os
import sys
from dataclasses import dataclass

_NO_DEVICE = 100
_VERSION_MISMATCH = (803, 804)  # the kernel's module and the library differ in version
_REINSTALL = "sudo ubuntu-drivers install, or your system's equivalent"
_MAJOR, _MINOR, _FLOAT64_RATIO = 75, 76, 87  # of CUdevice_attribute


@dataclass(frozen=True)
class GpuInfo:
    device: str  # as in cuda:0
    name: str
    capability: int  # as in 90 for 9.0
    float64_slowdown: int  # against float32


@dataclass(frozen=True)
class Driver:
    cuda: tuple[int, int] | None = None  # the newest version that it supports
    gpus: tuple[GpuInfo, ...] = ()
    fault: str | None = None  # with the command that fixes it


@functools.cache
def load_driver_library() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None


def query_driver() -> Driver:
    """Query the driver. This initializes CUDA, after which a forked process cannot use it."""
    library = load_driver_library()
    if library is None:
        return Driver(fault=f"no NVIDIA driver: {_REINSTALL}; in Docker, run with --gpus all")
    version, count = ctypes.c_int(), ctypes.c_int()
    library.cuDriverGetVersion(ctypes.pointer(version))
    cuda = version.value // 1000, version.value % 1000 // 10
    if status := library.cuInit(0) or library.cuDeviceGetCount(ctypes.pointer(count)):
        return Driver(cuda, fault=_describe_status(status))
    if cuda < (12, 0):
        return Driver(cuda, fault=f"the driver is older than CUDA 12: {_REINSTALL}")
    gpus = tuple(_query_gpu(library, index) for index in range(count.value))
    return Driver(cuda, gpus, None if gpus else _describe_status(_NO_DEVICE))


def _query_gpu(library: ctypes.CDLL, index: int) -> GpuInfo:
    device, name = ctypes.c_int(), ctypes.create_string_buffer(256)
    library.cuDeviceGet(ctypes.pointer(device), index)
    library.cuDeviceGetName(name, len(name), device)

    def get_attribute(attribute: int) -> int:
        value = ctypes.c_int()
        library.cuDeviceGetAttribute(ctypes.pointer(value), attribute, device)
        return value.value

    capability = 10 * get_attribute(_MAJOR) + get_attribute(_MINOR)
    model = name.value.decode(errors="replace")
    return GpuInfo(f"cuda:{index}", model, capability, get_attribute(_FLOAT64_RATIO))


def _describe_status(status: int) -> str:
    if status == _NO_DEVICE and "CUDA_VISIBLE_DEVICES" in os.environ:
        return "every GPU is hidden: unset CUDA_VISIBLE_DEVICES"
    if status == _NO_DEVICE:
        return "the driver sees no GPU; nvidia-smi may say why"
    if status in _VERSION_MISMATCH:
        return "the driver is half updated: sudo reboot"
    return f"the driver is broken (CUDA error {status}): {_REINSTALL}"
