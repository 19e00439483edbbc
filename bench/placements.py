"""The device placement of the GPU benchmarks' points: a GPU, or the CPU as a fallback."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

_CPU_FALLBACK_POINTS = 2100  # still enough for `evaluate` to use row summaries


@dataclass(frozen=True)
class Placement:
    to_device: Callable
    options: dict
    on_gpu: bool

    def limit_size(self, n):
        return n if self.on_gpu else min(n, _CPU_FALLBACK_POINTS)

    def call_function(self, function, *arguments, **keywords):
        return function(*arguments, progress=False, **self.options, **keywords)


def create_gpu_placement(library):
    """Require the Triton kernels, since the array API implementation would take many minutes."""
    if library == "cupy":
        from cupy import asarray as to_device
    else:
        import torch

        def to_device(array):
            return torch.as_tensor(array, device="cuda")

    to_device(np.ones(1))  # raises if there is no GPU
    return Placement(to_device, {"tuned": True}, on_gpu=True)


def create_cpu_placement(library):
    if library == "cupy":
        return Placement(np.asarray, {"device": "cpu", "tuned": True}, on_gpu=False)
    import torch

    return Placement(torch.as_tensor, {"backend": "torch", "device": "cpu"}, on_gpu=False)
