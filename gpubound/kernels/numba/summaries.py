"""The summaries of rows of distances, as `gpubound.kernels.formulas.bins` defines them."""

from typing import Any

import numpy as np

from gpubound.kernels.formulas import bins
from gpubound.kernels.numba import probes, simd
from gpubound.kernels.numba.jit import compile_scalar_formula, inline, kernel

_get_bins_per_bit = compile_scalar_formula(bins.get_bins_per_bit)
_find_bin = compile_scalar_formula(bins.find_bin)
_CHUNK_LENGTH = 512  # values, whose bins stay in the first-level cache
_COPIES = 4  # of each bin, so that consecutive additions do not wait for each other


@kernel
def find_statistics(block: Any, width: int) -> np.ndarray:
    """Return each row's two smallest values, its first edge, its largest value and its total."""
    statistics = np.empty((len(block), 5))
    for i in range(len(block)):
        statistics[i] = _scan_row(block, i, width)
    return statistics


@inline
def _scan_row(block: Any, i: int, width: int) -> Any:
    values = simd.get_pointer(block, i * block.shape[1])
    length = probes.pad_row(values, width)
    lowest, nearest, farthest, total = probes.summarize_row(values, length, True)
    threshold = max(nearest, bins.MIN_EDGE * total / width)
    first_edge = probes.find_extremes(values, length, threshold, farthest)[0]
    return lowest, nearest, first_edge, farthest, total


def summarize_rows(
    block: np.ndarray, width: int, row_length: int, statistics: np.ndarray | None, dtype: str
) -> np.ndarray:
    """``statistics`` are those of the whole rows, if the block has only some of their columns."""
    summaries = np.empty((len(block), bins.SUMMARY_LENGTH), dtype)
    layout = row_length, *bins.get_entry_layout(row_length, width)
    _summarize_rows(block, width, layout, statistics, summaries)
    return summaries


@kernel
def _summarize_rows(block: Any, width: int, layout: Any, statistics: Any, summaries: Any) -> None:
    row_length, count_bits, fraction_bits = layout
    histogram = np.empty(_COPIES * bins.BIN_COUNT, np.int64)
    indices, scaled = np.empty(_CHUNK_LENGTH, np.uint32), np.empty(_CHUNK_LENGTH, np.float32)
    copy_indices = np.empty(_CHUNK_LENGTH, np.uint32)  # in 32 bits, which keep the vectors full
    for j in range(_CHUNK_LENGTH):
        copy_indices[j] = j % _COPIES
    unit, count_limit = np.float32(2.0**fraction_bits), 1 << count_bits
    limits = np.float32(0), np.float32(1), np.float32(bins.BIN_COUNT - 1)
    for i in range(len(block)):
        if statistics is None:
            _, nearest, first_edge, farthest, total = _scan_row(block, i, width)
        else:
            _, nearest, first_edge, farthest, total = statistics[i]
        summary, total = summaries[i], total or 1.0
        nearest, farthest = nearest / total * (row_length - 1), farthest / total * (row_length - 1)
        first_edge = max(first_edge / total * (row_length - 1), nearest, bins.MIN_EDGE)
        summary[0], summary[1], summary[2] = nearest, farthest, first_edge
        first_bits = np.float32(first_edge).view(np.int32)
        last_bits = np.float32(max(farthest, 1.0)).view(np.int32)
        bins_per_bit = np.float32(_get_bins_per_bit(first_bits, max(first_bits, last_bits)))
        # The reciprocal of a subnormal mean would overflow, so its square root is applied twice.
        root_scale = simd.cast_to_element(block, np.sqrt(row_length - 1) / np.sqrt(total))
        histogram[:] = 0
        for start in range(0, width, _CHUNK_LENGTH):
            chunk = block[i, start : min(start + _CHUNK_LENGTH, width)]
            for j in range(len(chunk)):
                value = np.float32(abs(chunk[j]) * root_scale * root_scale)  # -0.0 has a sign bit
                bit_offset = np.float32(np.int32(value.view(np.int32) - first_bits))
                index = np.int32(_find_bin(bit_offset, bins_per_bit, limits))
                indices[j], scaled[j] = index * _COPIES + copy_indices[j], value * unit
            for j in range(len(chunk)):  # only this loop is not vectorized
                histogram[indices[j]] += np.int64(scaled[j]) * count_limit + 1
        counts, sums = summary[bins.HEADER_LENGTH :], summary[-bins.BIN_COUNT :]
        for k in range(bins.BIN_COUNT):
            entry = 0
            for copy in range(_COPIES):
                entry += histogram[k * _COPIES + copy]
            counts[k] = entry & (count_limit - 1)
            sums[k] = (entry >> count_bits) * (1 / np.float64(unit))
