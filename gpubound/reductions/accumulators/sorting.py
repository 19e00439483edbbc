"""Quotients and bounds by sorting each row: the reference for the searches and summaries."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpubound.backends import Array, Backend
from gpubound.engine import RowReducer, Tile
from gpubound.kernels.formulas import quotient
from gpubound.kernels.formulas.rebinding import rebind_globals
from gpubound.kernels.formulas.tolerances import ROUNDING_MARGIN
from gpubound.reductions.sources.base import DistanceSource

SCAN_BYTES = 56  # for each value: the sorted tile, two cumulative sums and their temporaries


def search_bounds(
    source: DistanceSource[Any], rank_ranges: Sequence[tuple[int, int]]
) -> RowReducer:
    """Accumulate each row's bound over each inclusive range of ranks."""
    xp, start = source.backend.xp, min(first for first, _ in rank_ranges)
    ranks = range(start, max(last for _, last in rank_ranges) + 1)

    def sort_tile(tile: Tile) -> Array:
        quotients = _compute_quotients(source, tile, ranks)
        parts = (quotients[:, first - start : last + 1 - start] for first, last in rank_ranges)
        return convert_to_bounds(source, xp.stack([xp.min(part, axis=1) for part in parts], axis=1))

    return RowReducer(
        sort_tile, (len(rank_ranges),), "float64", SCAN_BYTES + source.backend.sort_bytes
    )


def bound_sizes(source: DistanceSource[Any], sizes: np.ndarray) -> RowReducer:
    """Accumulate each row's bound in a cluster of each of the increasing ``sizes``."""
    backend, ranks = source.backend, range(int(sizes[0]) - 1, int(sizes[-1]))
    indices = None if len(sizes) == len(ranks) else backend.from_host(sizes - sizes[0])

    def sort_tile(tile: Tile) -> Array:
        quotients = _compute_quotients(source, tile, ranks)
        selected = quotients if indices is None else backend.xp.take(quotients, indices, axis=1)
        return convert_to_bounds(source, selected)

    return RowReducer(sort_tile, (len(sizes),), "float64", SCAN_BYTES + backend.sort_bytes)


def list_quotients(source: DistanceSource[Any]) -> RowReducer:
    """Accumulate each row's q(k) for k = 1..n-1."""
    backend, n = source.backend, source.n_columns

    def sort_tile(tile: Tile) -> Array:
        quotients = _compute_quotients(source, tile, range(n - 1))
        return backend.xp.where(quotients < 1, quotients, 1.0)

    return RowReducer(sort_tile, (n - 1,), "float64", SCAN_BYTES + backend.sort_bytes)


def convert_to_bounds(source: DistanceSource[Any], quotients: Array) -> Array:
    compute_bound = rebind_globals(quotient.compute_bound, {"where": source.backend.xp.where})
    return compute_bound(quotients, ROUNDING_MARGIN[source.dtype])


def compute_sorted_sums(backend: Backend, block: Array, ranks: range) -> tuple[Array, Array, Array]:
    """Return the sorted rows and, for each rank, the prefix sum and the suffix sum."""
    xp, ordered = backend.xp, backend.sort_rows(block)  # the diagonal's 0 is first, at rank 0
    prefix_sums = backend.compute_prefix_sums(ordered[:, : ranks.stop])[:, ranks.start :]
    # The total minus a prefix sum would cancel.
    suffix_sums = backend.compute_prefix_sums(xp.flip(ordered[:, ranks.start + 1 :], axis=1))
    return ordered, prefix_sums, xp.flip(suffix_sums, axis=1)[:, : len(ranks)]


def _compute_quotients(source: DistanceSource[Any], tile: Tile, ranks: range) -> Array:
    """The result is NaN at rank 0, and in a row of zeros."""
    backend, n = source.backend, source.n_columns
    _, prefix_sums, suffix_sums = compute_sorted_sums(backend, tile.values[:, :n], ranks)
    rank = backend.arange(ranks.start, ranks.stop, "float64")
    return quotient.compute_quotient(rank, prefix_sums, suffix_sums, n - 1)
