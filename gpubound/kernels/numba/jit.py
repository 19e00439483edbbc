"""How kernels are compiled and cached."""

import contextlib
import functools
import logging
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

from gpubound.kernels import formulas
from gpubound.kernels.formulas.rebinding import Formula, rebind_globals

_SOURCES = [
    *sorted(Path(__file__).parent.glob("*.py")),
    *sorted(Path(formulas.__file__).parent.glob("*.py")),
]
_FINGERPRINT = zlib.crc32(b"".join(path.read_bytes() for path in _SOURCES))


class _FaultTolerantCache(FunctionCache):
    """The cache only saves time, so a fault in it costs a compilation and no more."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            # Numba's own method first imports all that compiling needs, which takes 0.2 s.
            rtsys.initialize(target_context)
            overload = self._load_overload(sig, target_context)
        except Exception:  # unpickling a damaged file can raise anything
            with contextlib.suppress(OSError):
                self.flush()  # or a damaged index would stop the new code from being saved
            overload = None
        if overload is None:
            _log_compilation()
        return overload

    def save_overload(self, sig: Any, data: Any) -> None:
        with contextlib.suppress(Exception):  # a full disk, or an index that is still damaged
            super().save_overload(sig, data)


@functools.cache
def _log_compilation() -> None:
    message = "Compiling kernels for this processor. It takes some seconds, and they are kept."
    logging.getLogger("gpubound").info(message)


def kernel(function: Callable[..., Any], variant: str = "") -> Any:
    """Compile on first call, release the GIL, and cache the result where that is possible."""
    # Numba names a cache entry after the function and checks only the function's own file, so it
    # would serve stale code after a change to a helper.
    function.__qualname__ += f"_{variant}_{_FINGERPRINT:08x}"
    compiled = numba.njit(function, nogil=True, error_model="numpy")
    with contextlib.suppress(RuntimeError, OSError):  # no cache directory is writable
        compiled._cache = _FaultTolerantCache(function)  # as enable_caching does
    return compiled


def inline(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call, and inline it there."""
    return numba.njit(
        function,
        error_model="numpy",
        forceinline=True,
        no_cpython_wrapper=True,
        no_cfunc_wrapper=True,
    )


def _select_scalar(condition: bool, if_true: float, if_false: float) -> float:
    return if_true if condition else if_false


SCALAR_FUNCTIONS = {
    "absolute": abs,
    "maximum": max,
    "minimum": min,
    "where": inline(_select_scalar),
}


def compile_scalar_formula(formula: Formula) -> Any:
    """Compile a shared formula as an inline function of scalars."""
    return rebind_globals(formula, SCALAR_FUNCTIONS, inline)


@inline
def apply_weight(value: Any, weights: Any, index: int) -> Any:
    """Multiply by ``weights[index]``. Numba specializes for None weights, which cost nothing."""
    if weights is None:
        return value
    return value * weights[np.uint64(index)]
