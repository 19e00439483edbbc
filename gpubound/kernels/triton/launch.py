"""How kernels are compiled and launched.

A kernel is compiled for its arrays' types, its constants and the GPU, and for nothing else, so the
binaries that are inspected without a GPU are the ones that run on one.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from gpubound.backends import Array, CudaBackend

_POINTERS = {"float32": "*fp32", "float64": "*fp64", "int64": "*i64"}
_ALIGNMENT = 16  # the only divisibility that Triton accepts as a hint


@dataclass(frozen=True)
class Kernel:
    """A Triton function whose arguments are arrays and 64-bit integers, and then constants."""

    function: Any
    warps: int
    aligned: tuple[str, ...]  # the addresses and strides that are multiples of _ALIGNMENT

    def __call__(
        self, backend: CudaBackend, program_count: int, *arguments: Array | int, **constants: Any
    ) -> None:
        for name in self.aligned:
            value = arguments[self.function.arg_names.index(name)]
            assert (
                value if isinstance(value, int) else backend.get_address(value)
            ) % _ALIGNMENT == 0
        if triton.knobs.runtime.interpret:
            self.function[(program_count,)](*arguments, **constants)
            return
        types = tuple(map(_get_argument_type, arguments))
        key = (self, backend.name, backend.device_name, types, *constants.items())
        if key not in _loaded_kernels:
            _loaded_kernels[key] = backend.load_kernel(
                self.compile(types, constants, backend.capability)
            )
        _loaded_kernels[key](program_count, arguments)

    def compile(self, types: tuple[str, ...], constants: dict[str, Any], capability: int) -> Any:
        names = self.function.arg_names
        signature = dict(zip(names, [*types, *["constexpr"] * len(constants)], strict=True))
        attributes = {
            (names.index(name),): [["tt.divisibility", _ALIGNMENT]] for name in self.aligned
        }
        return triton.compile(
            ASTSource(self.function, signature, constants, attributes),
            target=GPUTarget("cuda", capability, 32),
            options={"num_warps": self.warps, "enable_fp_fusion": True},
        )


_loaded_kernels: dict[tuple[Any, ...], Callable[..., None]] = {}


def kernel(warps: int, aligned: tuple[str, ...] = ()) -> Callable[[Any], Kernel]:
    return lambda function: Kernel(triton.jit(function), warps, aligned)


def get_dtype_name(array: Array) -> str:
    return str(array.dtype).removeprefix("torch.")


def _get_argument_type(argument: Array | int) -> str:
    return "i64" if isinstance(argument, int) else _POINTERS[get_dtype_name(argument)]
