"""Each point's upper bound as a function of the size of its cluster."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from gpubound.engine import map_on_threads, raise_if_cancelled
from gpubound.engine.schedules import split_range
from gpubound.kernels.formulas.quotient import compute_quotient
from gpubound.reductions.bounds.constraints import SizeRange

MAX_EXACT_POINTS = 2048  # for more, a summary of each row replaces the sort
DUAL_ROUNDING = 16 * np.finfo(np.float64).eps  # added to a bound that is summed from multipliers
_SUMMARY_ERROR = 0.002
_FLOAT32_ERROR = 2.0**-24  # of rounding a bound
_CHUNK_VALUES = 2**16
_MAX_GROUPS, _GROUPS_PER_BATCH = 384, 32  # of sizes


def get_discretization_error(n: int) -> float:
    """Return by about how much a profile may overestimate a bound."""
    return 0.0 if n <= MAX_EXACT_POINTS else _SUMMARY_ERROR


class Choice(NamedTuple):
    """For each point, a rank (its cluster's size less 1) and its bound there."""

    ranks: np.ndarray
    bounds: np.ndarray


@dataclass(frozen=True)
class Profile:
    """If exact, ``table`` has the bounds at ``ranks``, which are the same for all the points.

    Otherwise it has the quotients at each point's breakpoints. Between two of those the bound is
    convex in 1 / rank, so a maximum is attained at a breakpoint or at an end of the range.
    """

    n: int
    ranks: np.ndarray
    table: np.ndarray
    is_exact: bool
    is_compiled: bool  # whether Numba is worth loading
    cached_bounds: dict[int, np.ndarray] = field(default_factory=dict)  # by size

    def select_rows(self, rows: np.ndarray) -> Self:
        ranks = self.ranks if self.is_exact else self.ranks[rows]
        cached = {size: bounds[rows] for size, bounds in self.cached_bounds.items()}
        return replace(self, ranks=ranks, table=self.table[rows], cached_bounds=cached)

    def cache_sizes(self, sizes: Sequence[int], threads: int) -> None:
        """Interpolate these sizes in one pass over the table."""
        if not self.is_exact:
            self.cached_bounds.update(self._interpolate_sizes(sizes, threads))

    def bound_sizes(self, sizes: Sequence[int]) -> list[np.ndarray]:
        """Return the points' bounds for each size."""
        if self.is_exact:
            columns = np.searchsorted(self.ranks[0], np.array(sizes) - 1)
            return list(np.ascontiguousarray(self.table.take(columns, axis=1).T))
        bounds = self.cached_bounds | self._interpolate_sizes(
            set(sizes) - self.cached_bounds.keys(), 1
        )
        return [bounds[size] for size in sizes]

    def list_ends(self, size_ranges: Sequence[SizeRange]) -> Iterator[tuple[Choice, Choice]]:
        """Yield the choices of the smallest and of the largest size of each range."""
        sizes = [size for size_range in size_ranges for size in size_range]
        choices = [
            Choice(np.full(len(self.table), size - 1.0), bounds)
            for size, bounds in zip(sizes, self.bound_sizes(sizes), strict=True)
        ]
        return zip(choices[::2], choices[1::2], strict=True)

    def bound_ranges(self, size_ranges: Sequence[SizeRange]) -> list[np.ndarray]:
        """Return the points' maximum bounds over each range of sizes."""
        if self.is_exact:
            windows = np.searchsorted(self.ranks[0], np.array(size_ranges) - [1, 0])
            return [self.table[:, first:stop].max(axis=1) for first, stop in windows]
        return [self.choose_sizes(0.0, *ends).bounds for ends in self.list_ends(size_ranges)]

    def group_sizes(self, size_range: SizeRange) -> Self:
        """Return a profile that is valid for a negative multiplier, whose term is not convex.

        Each column has the maximum bound of a group of sizes, at the rank of the smallest.
        """
        if self.is_exact:
            return self
        starts = np.unique(np.geomspace(*size_range, _MAX_GROUPS).round().astype(int)).tolist()
        groups = [(low, high - 1) for low, high in pairwise([*starts, size_range[1] + 1])]
        table = np.empty((len(self.table), len(groups)), np.float32)
        for batch in split_range(slice(0, len(groups)), _GROUPS_PER_BATCH):
            raise_if_cancelled()
            table[:, batch] = np.transpose(self.bound_ranges(groups[batch])) + _FLOAT32_ERROR
        ranks = np.array([starts]) - 1.0
        return replace(self, ranks=ranks, table=table, is_exact=True, cached_bounds={})

    def choose_sizes(self, multiplier: float, smallest: Choice, largest: Choice) -> Choice:
        """Maximize each point's bound - multiplier / size, from ``smallest`` to ``largest``."""
        if self.is_compiled:
            from gpubound.kernels.numba.best_columns import find_best_columns

            operands = self.table, 1.0 if self.is_exact else -1.0, self.ranks, float(multiplier)
            columns = find_best_columns(*operands, smallest.ranks, largest.ranks)
        else:
            columns = self._find_best_columns(multiplier, smallest.ranks, largest.ranks)
        is_larger = _score_choice(largest, multiplier) > _score_choice(smallest, multiplier)
        ranks = np.where(is_larger, largest.ranks, smallest.ranks)
        bounds = np.where(is_larger, largest.bounds, smallest.bounds).astype(np.float64, copy=False)
        (rows,) = np.nonzero(columns >= 0)
        indices = rows * self.table.shape[1] + columns[rows]
        values = self.table.take(indices).astype(np.float64, copy=False)
        inner = Choice(
            self.ranks.take(columns[rows] if self.is_exact else indices),
            values if self.is_exact else 1 - values,
        )
        is_better = _score_choice(inner, multiplier) > _score_choice(
            Choice(ranks[rows], bounds[rows]), multiplier
        )
        rows = rows[is_better]
        ranks[rows], bounds[rows] = inner.ranks[is_better], inner.bounds[is_better]
        return Choice(ranks, bounds)

    def _find_best_columns(
        self, multiplier: float, min_ranks: np.ndarray, max_ranks: np.ndarray
    ) -> np.ndarray:
        """Do what the kernel `find_best_columns` does, in NumPy."""
        columns, (rows,) = np.full(len(self.table), -1), np.nonzero(min_ranks < max_ranks)
        rows = rows[np.argsort((min_ranks + max_ranks)[rows])]  # so that a chunk's window is narrow
        for chunk in split_range(slice(0, len(rows)), max(1, _CHUNK_VALUES // self.table.shape[1])):
            indices = rows[chunk]
            low, high = min_ranks[indices, None], max_ranks[indices, None]
            if self.is_exact:  # any column of the window is allowed for every row
                first, last = np.searchsorted(self.ranks[0], [low.min(), high.max()])
                window = slice(first, last + 1)
                scores = self.table[indices, window] - multiplier / (self.ranks[:, window] + 1)
                columns[indices] = first + scores.argmax(axis=1)
                continue
            ranks = self.ranks[indices]
            is_inside = (low < ranks) & (ranks < high)
            losses = np.where(is_inside, self.table[indices] + multiplier / (ranks + 1), np.inf)
            columns[indices] = np.where(is_inside.any(axis=1), losses.argmin(axis=1), -1)
        return columns

    def _interpolate_sizes(
        self, sizes: Sequence[int] | set[int], threads: int
    ) -> dict[int, np.ndarray]:
        if not (sizes := sorted(set(sizes))):
            return {}
        queries, other_count = np.array(sizes, np.float64) - 1, self.n - 1
        result, width = np.empty((len(sizes), len(self.table)), np.float32), self.table.shape[1]

        @np.errstate(all="ignore")
        def interpolate_rows(rows: slice) -> None:
            ranks, quotients = self.ranks[rows], self.table[rows]
            shifts = np.arange(len(ranks))[:, None] * float(self.n)  # so that one search serves all
            after = np.searchsorted((ranks + shifts).ravel(), queries + shifts, side="right")
            indices = np.stack([after - 1, after])
            ranks, quotients = ranks.take(indices), quotients.take(indices)
            # A rank and its quotient determine the two sums, as fractions of the row's total.
            prefixes, suffixes = quotients * ranks, other_count - ranks
            weights = np.abs(ranks[::-1] - queries) / (prefixes + suffixes)
            prefix_sums, suffix_sums = (
                (weights * part).sum(axis=0) for part in (prefixes, suffixes)
            )
            interpolated = compute_quotient(queries, prefix_sums, suffix_sums, other_count)
            result[:, rows] = np.where(interpolated < 1, 1 - interpolated, 0).T

        height = max(1, 4 * _CHUNK_VALUES // (width + 8 * len(sizes)))
        map_on_threads(interpolate_rows, split_range(slice(0, len(self.table)), height), threads)
        result += _FLOAT32_ERROR
        return dict(zip(sizes, result.clip(max=1, out=result), strict=True))


def _score_choice(choice: Choice, multiplier: float) -> np.ndarray:
    return choice.bounds - multiplier / (choice.ranks + 1) if multiplier else choice.bounds
