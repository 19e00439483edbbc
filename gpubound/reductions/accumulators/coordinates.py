"""The cluster sums under the Manhattan metric, from one sort of each coordinate.

Along a coordinate, the gap between two adjacent values counts once for each member beyond it.
Prefix sums of those products give every point's distance to a cluster, and nothing cancels.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from gpubound.backends import Array, Backend
from gpubound.engine import Consumer, Reader, RowPanels, RowReducer, Settings, Source, Tile
from gpubound.reductions.accumulators.clusterings import Clusterings, MeanFinder
from gpubound.validation.preparation.prepared import PreparedInput, PreparedPoints


class SortedCoordinates(NamedTuple):
    """Each has a row for each coordinate."""

    values: Array  # in increasing order
    codes: Array  # the cluster of each value
    indices: Array  # for a compiled kernel, each value's point; otherwise each point's position


class CoordinateKernel(NamedTuple):
    # For each point: its weighted sums along these coordinates, for a group of clusters.
    sum_coordinates: Callable[[Backend, SortedCoordinates, Array, int], Array]
    make_mean_finder: Callable[[PreparedInput, Clusterings], MeanFinder]
    group_size: int = 1  # of clusters that are summed at once
    is_compiled: bool = False


def reduce_coordinates(
    points: PreparedPoints,
    clusterings: Clusterings,
    kernel: CoordinateKernel,
    to_means: bool,
    settings: Settings,
) -> Array:
    """Return the sums or, to bound the memory, a and b as each group of clusters ends."""
    backend, xp, d = points.backend, points.backend.xp, points.columns.shape[1]
    source = _GroupSums(points, clusterings, kernel, settings)
    find_means = kernel.make_mean_finder(points, clusterings)
    state: tuple[Array, list[Array]] = None, []  # the current group's sums, and the results so far

    def add_sums(sums_by_group: dict[int, Array], rows: slice) -> None:
        nonlocal state
        total, results = state
        for group, part in sums_by_group.items():
            total, first = part if total is None else total + part, group * kernel.group_size
            if rows.stop < (group + 1) * d:
                continue
            sums, total = (
                total[:, : min(kernel.group_size, clusterings.cluster_count - first)],
                None,
            )
            if points.rows is not points.columns:
                sums = backend.take_rows(sums, points.diagonal_indices)
            if to_means:
                means = find_means(sums, slice(None), first)
                a, b = means[:, 0, 0:1], means[:, 0, 1:2]
                results = [a + results[0], xp.minimum(b, results[1])] if results else [a, b]
            else:
                results = [*results, sums]
        state = total, results

    consumer = Consumer(lambda tile: tile.values, add_sums)
    RowPanels(is_ordered=True).run(source, {"": consumer}, settings, "silhouette")
    return xp.concat(state[1], axis=1)


class _GroupSums(Source):
    """A row is one group of clusters along one coordinate. A tile maps groups to their sums."""

    def __init__(
        self,
        points: PreparedPoints,
        clusterings: Clusterings,
        kernel: CoordinateKernel,
        settings: Settings,
    ) -> None:
        self.backend, self._kernel, (self.n_columns, self._d) = (
            points.backend,
            kernel,
            points.columns.shape,
        )
        self.n_rows = -(-clusterings.cluster_count // kernel.group_size) * self._d
        self.bytes_per_value = 0 if kernel.is_compiled else 64
        weights = clusterings.weights
        self._weights = None if weights is None else self.backend.from_host(weights)
        self._sorted = _Coordinates(points).sort_values(clusterings, kernel.is_compiled, settings)

    @property
    def preferred_rows(self) -> int:
        if self._kernel.is_compiled:
            return min(self._d, max(16, 2**20 // self.n_columns))
        return max(1, self.backend.block_values // self.n_columns)

    def open_reader(self, max_rows: int, max_columns: int) -> Reader:
        d, kernel = self._d, self._kernel

        def sum_group(group: int, rows: slice) -> Array:
            coordinates = slice(max(rows.start - group * d, 0), min(rows.stop - group * d, d))
            ordered = SortedCoordinates(*(array[coordinates, :] for array in self._sorted))
            return kernel.sum_coordinates(
                self.backend, ordered, self._weights, group * kernel.group_size
            )

        return lambda rows, _: {
            group: sum_group(group, rows) for group in range(rows.start // d, -(-rows.stop // d))
        }


class _Coordinates(Source):
    """A tile is some coordinates of every point, and the permutations that sort them."""

    bytes_per_value = 64

    def __init__(self, points: PreparedPoints) -> None:
        self.backend, self._points = points.backend, points.columns[:, :]
        self.n_columns, self.n_rows = points.columns.shape

    def open_reader(self, max_rows: int, max_columns: int) -> Reader:
        def read_tile(rows: slice, columns: slice) -> tuple[Array, Array]:
            values = self.backend.make_contiguous(self._points[:, rows].T)
            return values, self.backend.xp.argsort(values, axis=1, stable=False)

        return read_tile

    def sort_values(
        self, clusterings: Clusterings, is_compiled: bool, settings: Settings
    ) -> SortedCoordinates:
        backend, xp, shape = self.backend, self.backend.xp, (self.n_columns,)
        codes = backend.from_host(clusterings.codes[:, 0].astype("int32"))

        def take_codes(tile: Tile) -> Array:
            return xp.reshape(
                xp.take(codes, xp.reshape(tile.values[1], (-1,))), tile.values[1].shape
            )

        def take_indices(tile: Tile) -> Array:
            return tile.values[1] if is_compiled else backend.invert_orders(tile.values[1])

        dtype = "float32" if self._points.dtype == xp.float32 else "float64"
        accumulators = {
            "values": RowReducer(lambda tile: backend.take_from_rows(*tile.values), shape, dtype),
            "codes": RowReducer(take_codes, shape, "int32"),
            "indices": RowReducer(take_indices, shape, "int32" if is_compiled else "int64"),
        }
        schedule = RowPanels(panel_rows=max(1, 2 * backend.block_values // self.n_columns))
        settings = replace(settings, progress=False, memory_limit=None)
        return SortedCoordinates(**schedule.run(self, accumulators, settings))
