"""The summaries of rows of distances, as `gpubound.kernels.formulas.bins` defines them.

A program counts a row into its own bins, which stay in the second-level cache. The additions are
atomic, but of integers, so their order does not change the result.
"""

import triton
import triton.language as tl

from gpubound.backends import Array, CudaBackend
from gpubound.kernels.formulas import bins
from gpubound.kernels.triton import probes
from gpubound.kernels.triton.functions import compile_formula
from gpubound.kernels.triton.launch import kernel

_COPIES = tl.constexpr(32)  # of each bin, so that the threads of a warp never share an address
_MAX_PROGRAMS = 768  # about as many as a large GPU runs at once
_UNROLL = tl.constexpr(16)  # values that each thread loads before its first addition
_BIN_COUNT, _MIN_EDGE = tl.constexpr(bins.BIN_COUNT), tl.constexpr(bins.MIN_EDGE)
_HEADER_LENGTH, _SUMMARY_LENGTH = map(tl.constexpr, (bins.HEADER_LENGTH, bins.SUMMARY_LENGTH))
_get_bins_per_bit, _find_bin = map(compile_formula, (bins.get_bins_per_bit, bins.find_bin))

BYTES_PER_ROW = 8 * (_COPIES.value * bins.BIN_COUNT + bins.SUMMARY_LENGTH)  # at most


def summarize_rows(
    backend: CudaBackend, block: Array, n: int, diagonal_indices: Array, dtype: str
) -> Array:
    """Return the summary of each row of a C-ordered block."""
    height, width = block.shape
    programs = triton.cdiv(height, triton.cdiv(height, _MAX_PROGRAMS))
    histograms = backend.empty((programs, _COPIES.value * bins.BIN_COUNT), "int64")
    summaries = backend.empty((height, bins.SUMMARY_LENGTH), dtype)
    outputs = histograms, summaries, *bins.get_entry_layout(n, n)
    _summarize_rows(backend, programs, block, height, width, n, diagonal_indices, *outputs)
    return summaries


@kernel(probes.WARPS)
def _summarize_rows(
    block_ptr: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    n: tl.tensor,
    diagonal_ptr: tl.tensor,
    histogram_ptr: tl.tensor,
    summary_ptr: tl.tensor,
    count_bits: tl.tensor,
    fraction_bits: tl.tensor,
) -> None:
    i, lane, bin_index = (
        tl.program_id(0).to(tl.int64),
        tl.arange(0, probes.LANES),
        tl.arange(0, _BIN_COUNT),
    )
    histogram_ptr += i * (_COPIES * _BIN_COUNT)
    one = tl.full((), 1, tl.int64)
    unit, zero = (one << fraction_bits).to(tl.float32), tl.zeros((), tl.float32)
    limits = zero, zero + 1, zero + (_BIN_COUNT - 1)
    while i < height:
        row_ptr, output_ptr = block_ptr + i * width, summary_ptr + i * _SUMMARY_LENGTH
        nearest, _, farthest, total = probes.summarize_row(row_ptr, n, tl.load(diagonal_ptr + i))
        total, other_count = tl.where(total > 0, total, 1.0), (n - 1).to(tl.float64)
        threshold = tl.maximum(nearest, total / n.to(tl.float64) * _MIN_EDGE)
        first_edge = tl.minimum(probes.find_next_value(row_ptr, n, threshold), farthest)
        first_edge = tl.maximum(first_edge / total * other_count, _MIN_EDGE)
        nearest, farthest = nearest / total * other_count, farthest / total * other_count
        tl.store(output_ptr, nearest.to(summary_ptr.dtype.element_ty))
        tl.store(output_ptr + 1, farthest.to(summary_ptr.dtype.element_ty))
        tl.store(output_ptr + 2, first_edge.to(summary_ptr.dtype.element_ty))
        first_bits = first_edge.to(tl.float32).to(tl.int32, bitcast=True)
        last_bits = tl.maximum(farthest.to(tl.float32), 1.0).to(tl.int32, bitcast=True)
        last_bits = tl.maximum(first_bits, last_bits)
        bins_per_bit = _get_bins_per_bit(first_bits.to(tl.float64), last_bits.to(tl.float64))
        bins_per_bit = bins_per_bit.to(tl.float32)
        # The reciprocal of a subnormal mean would overflow, so its square root is applied twice.
        root_scale = (tl.sqrt(other_count) / tl.sqrt(total)).to(block_ptr.dtype.element_ty)
        for copy in tl.static_range(_COPIES):
            tl.store(histogram_ptr + copy * _BIN_COUNT + bin_index, 0)
        tl.debug_barrier()
        start, length = 0, n.to(tl.int32)
        while start < length:
            loaded: tl.tuple = ()
            for k in tl.static_range(_UNROLL):
                column = start + k * probes.LANES + lane
                loaded += (tl.load(row_ptr + column, column < length, 0.0),)
            for k in tl.static_range(_UNROLL):
                value = tl.abs((loaded[k] * root_scale * root_scale).to(tl.float32))  # for -0.0
                bit_offset = (value.to(tl.int32, bitcast=True) - first_bits).to(tl.float32)
                index = _find_bin(bit_offset, bins_per_bit, limits).to(tl.int32)
                tl.atomic_add(
                    histogram_ptr + lane % _COPIES * _BIN_COUNT + index,
                    ((value * unit).to(tl.int64) << count_bits) + 1,
                    start + k * probes.LANES + lane < length,
                    sem="relaxed",
                )
            start += _UNROLL * probes.LANES
        tl.debug_barrier()
        entries = tl.zeros((_BIN_COUNT,), tl.int64)
        for copy in tl.static_range(_COPIES):
            entries += tl.load(histogram_ptr + copy * _BIN_COUNT + bin_index, volatile=True)
        counts = entries & ((one << count_bits) - 1)
        sums = (entries >> count_bits).to(tl.float64) / unit.to(tl.float64)
        tl.store(output_ptr + _HEADER_LENGTH + bin_index, counts.to(summary_ptr.dtype.element_ty))
        tl.store(
            output_ptr + _HEADER_LENGTH + _BIN_COUNT + bin_index,
            sums.to(summary_ptr.dtype.element_ty),
        )
        tl.debug_barrier()
        i += tl.num_programs(0)
