"""Row summaries on the array API, and the step from any implementation's summaries to quotients."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpubound.backends import Array, Backend, NumpyBackend
from gpubound.engine import Reader, RowPanels, RowReducer, Settings, Source, Tile
from gpubound.kernels.formulas import bins, quotient
from gpubound.kernels.formulas.rebinding import rebind_globals
from gpubound.reductions.sources.base import DistanceSource

BREAKPOINT_COUNT = bins.BIN_COUNT + 2


def summarize_rows(source: DistanceSource[Any], settings: Settings) -> RowReducer:
    """Accumulate each row's summary, as `gpubound.kernels.formulas.bins` defines it."""
    backend, n = _get_indexable_backend(source.backend), source.n_columns
    xp, (count_bits, fraction_bits) = backend.xp, bins.get_entry_layout(n, n)
    dtype = bins.get_summary_dtype(source.dtype, n)
    find_bin = rebind_globals(bins.find_bin, backend.functions)
    limits = [
        backend.from_host(np.array([limit], np.float32)) for limit in (0, 1, bins.BIN_COUNT - 1)
    ]

    def summarize_tile(tile: Tile) -> Array:
        values = backend.transfer_array(tile.values[:, :n], source.backend)
        totals = xp.sum(values, axis=1, keepdims=True, dtype=xp.float64)
        totals, is_zero = xp.where(totals > 0, totals, 1.0), values == 0
        nearest = xp.min(xp.where(is_zero, math.inf, values), axis=1, keepdims=True)
        nearest = xp.where(xp.count_nonzero(is_zero, axis=1, keepdims=True) > 1, 0.0, nearest)
        farthest = xp.max(values, axis=1, keepdims=True)
        threshold = xp.maximum(nearest, backend.cast(totals * (bins.MIN_EDGE / n), source.dtype))
        first_edge = xp.min(xp.where(values > threshold, values, farthest), axis=1, keepdims=True)
        header = xp.concat([nearest, farthest, first_edge], axis=1) / totals * (n - 1)
        first_bits, bins_per_bit = _locate_bins(backend, header)
        # The reciprocal of a subnormal mean would overflow, so its square root is applied twice.
        root_scale = backend.cast(math.sqrt(n - 1) / xp.sqrt(totals), source.dtype)
        values = xp.abs(backend.cast(values * root_scale * root_scale, "float32"))  # for -0.0
        bit_offsets = backend.cast(values.view(xp.int32) - first_bits, "float32")
        indices = backend.cast(
            find_bin(bit_offsets, backend.cast(bins_per_bit, "float32"), limits), "int64"
        )
        indices += backend.arange(0, height := values.shape[0])[:, None] * bins.BIN_COUNT
        entries = (backend.cast(values * 2.0**fraction_bits, "int64") << count_bits) + 1
        entries = backend.sum_by_index(
            xp.reshape(indices, (-1,)), xp.reshape(entries, (-1,)), height * bins.BIN_COUNT
        )
        entries = xp.reshape(entries, (height, -1))
        counts = backend.cast(entries & ((1 << count_bits) - 1), "float64")
        sums = backend.cast(entries >> count_bits, "float64") * 2.0**-fraction_bits
        summaries = backend.cast(xp.concat([header, counts, sums], axis=1), dtype)
        return source.backend.transfer_array(summaries, backend)

    return RowReducer(summarize_tile, (bins.SUMMARY_LENGTH,), dtype, 48, 48 * bins.BIN_COUNT)


def _get_indexable_backend(backend: Backend) -> Backend:
    """The standard has neither a bit cast nor a scatter, so other libraries use the host."""
    return backend if backend.has_numpy_indexing else NumpyBackend()


def _locate_bins(backend: Backend, header: Array) -> tuple[Array, Array]:
    """Return the float32 bits of each row's first edge, and its bins for each further bit."""
    xp, rounded = backend.xp, backend.cast(header, "float32")
    first_bits = xp.clip(rounded[:, 2:], min=bins.MIN_EDGE).view(xp.int32)
    last_bits = xp.maximum(xp.clip(rounded[:, 1:2], min=1.0).view(xp.int32), first_bits)
    ends = (backend.cast(bits, "float64") for bits in (first_bits, last_bits))
    return first_bits, bins.get_bins_per_bit(*ends)


def compute_breakpoints(
    backend: Backend, summaries: Array, n: int, tile_width: int, settings: Settings
) -> tuple[np.ndarray, np.ndarray]:
    """Return ranks, and lower bounds on the quotients there, for rows of ``n`` distances.

    Moving each bin's values to its two edges, with their sum unchanged, can only lower a prefix
    sum. The result is linear between the ranks, which increase from 0 to n - 1.
    """
    indexable = _get_indexable_backend(backend)
    truncation = 2.0 ** -bins.get_entry_layout(n, tile_width)[1]
    source = _Breakpoints(indexable, indexable.transfer_array(summaries, backend), n, truncation)
    accumulators = {
        "ranks": RowReducer(lambda tile: tile.values[0], (BREAKPOINT_COUNT,)),
        "quotients": RowReducer(lambda tile: tile.values[1], (BREAKPOINT_COUNT,), "float32"),
    }
    results = RowPanels().run(source, accumulators, Settings(None, settings.threads, False))
    return indexable.to_host(results["ranks"]), indexable.to_host(results["quotients"])


@dataclass
class _Breakpoints(Source):
    backend: Backend
    summaries: Array
    row_length: int
    truncation: float  # the maximum error of a value in a sum
    n_columns, bytes_per_value, min_threaded_work = 2 * BREAKPOINT_COUNT, 48, 2**18

    def __post_init__(self) -> None:
        self.n_rows = self.summaries.shape[0]

    def open_reader(self, max_rows: int, max_columns: int) -> Reader:
        return self._compute_tile

    def _compute_tile(self, rows: slice, columns: slice) -> tuple[Array, Array]:
        backend, xp, count, n = self.backend, self.backend.xp, bins.BIN_COUNT, self.row_length
        summaries = self.summaries[rows, :]
        first_bits, bins_per_bit = _locate_bins(backend, summaries[:, : bins.HEADER_LENGTH])
        steps = backend.arange(-1, count, "float32") * backend.cast(1 / bins_per_bit, "float32")
        edges = backend.cast(
            (backend.cast(steps, "int32") + first_bits).view(xp.float32), "float64"
        )
        edges[:, 0] = summaries[:, 0]
        edge_error = bins.get_edge_error(count / bins_per_bit)
        lows, highs = edges[:, :-1] * (1 - edge_error), edges[:, 1:] * (1 + edge_error)
        lows = xp.clip(lows - self.truncation, min=0.0)
        counts, sums = (
            xp.astype(summaries[:, k : k + count], xp.float64)
            for k in (bins.HEADER_LENGTH, bins.HEADER_LENGTH + count)
        )
        counts[:, 0] -= 1  # the point itself
        high_counts = (sums - counts * lows) / (highs - lows)
        high_counts = xp.minimum(xp.maximum(high_counts, xp.zeros_like(counts[:1, :1])), counts)

        ranks, quotients = (
            backend.empty((counts.shape[0], count + 2), "float64") for _ in range(2)
        )
        cumulative_sums = backend.compute_prefix_sums(sums)
        ranks[:, 1:-1] = inner_ranks = backend.compute_prefix_sums(counts) - high_counts
        prefix_sums = cumulative_sums - high_counts * highs
        suffix_sums = cumulative_sums[:, -1:] - prefix_sums
        quotients[:, 1:-1] = quotient.compute_quotient(inner_ranks, prefix_sums, suffix_sums, n - 1)
        ranks[:, 0], ranks[:, -1], quotients[:, 0], quotients[:, -1] = 0, n - 1, 1, 1
        quotients = xp.where((quotients < 1) & (ranks < n - 1), xp.abs(quotients), 1.0)
        # This covers the rounding of the values, and the overlap of the widened bins.
        return ranks, quotients * xp.clip(1 - 3 * (edge_error + self.truncation), min=2.0**-24)
