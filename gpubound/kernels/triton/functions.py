"""Triton's functions for the functions that the shared formulas call, and for long sums."""

import functools
from typing import Any

import triton
import triton.language as tl

from gpubound.kernels.formulas.coordinate_reduction import CoordinateReduction
from gpubound.kernels.formulas.rebinding import Formula, rebind_globals


@functools.cache
def compile_formula(formula: Formula) -> Any:
    """Compile a shared formula as a function of Triton's tensors."""
    return rebind_globals(formula, _FUNCTIONS, triton.jit, tl.constexpr)


@functools.cache
def compile_reduction(reduction: CoordinateReduction) -> tuple[Any, Any]:
    return reduction.rebind_globals(_FUNCTIONS, triton.jit, tl.constexpr)


# Float64 has no instruction for these two, and its emulation spends most of its time on NaN.
@triton.jit
def select_max(x: tl.tensor, y: tl.tensor) -> tl.tensor:
    return tl.where(x > y, x, y) if x.dtype == tl.float64 else tl.maximum(x, y)


@triton.jit
def select_min(x: tl.tensor, y: tl.tensor) -> tl.tensor:
    return tl.where(x < y, x, y) if x.dtype == tl.float64 else tl.minimum(x, y)


@triton.jit
def start_sum(zeros: tl.tensor) -> tl.tuple:
    """Return a Kahan sum and its compensation term, so that float32 suffices."""
    return zeros, zeros


@triton.jit
def add_to_sum(running: tl.tuple, value: tl.tensor) -> tl.tuple:
    value -= running[1]
    total = running[0] + value
    return total, (total - running[0]) - value


@triton.jit
def finish_sum(running: tl.tuple) -> tl.tensor:
    return running[0].to(tl.float64) - running[1].to(tl.float64)


# The interpreter swaps the attributes of ``tl`` while it runs, so they are looked up at each call.
@triton.jit
def _compute_abs(x: tl.tensor) -> tl.tensor:
    return tl.abs(x)


@triton.jit
def _compute_floor(x: tl.tensor) -> tl.tensor:
    return tl.floor(x)


@triton.jit
def _select_where(condition: tl.tensor, x: tl.tensor, y: tl.tensor) -> tl.tensor:
    return tl.where(condition, x, y)


@triton.jit
def _compute_sqrt(x: tl.tensor) -> tl.tensor:
    return tl.sqrt(x)


@triton.jit
def _compute_power(base: tl.tensor, EXPONENT: tl.constexpr) -> tl.tensor:
    if EXPONENT == 3:
        result = base * base * base
    elif EXPONENT == 4:
        result = (base * base) * (base * base)
    else:
        result = tl.exp2(tl.log2(base) * EXPONENT)
    return result


_FUNCTIONS = {
    "absolute": _compute_abs,
    "floor": _compute_floor,
    "maximum": select_max,
    "minimum": select_min,
    "power": _compute_power,
    "sqrt": _compute_sqrt,
    "where": _select_where,
    # Triton evaluates annotations, and its interpreter looks for the language among the globals.
    "Any": tl.tensor,
    "tl": tl,
}
