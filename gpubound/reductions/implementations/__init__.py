"""The operations that the array API, Numba and Triton each implement, as one module."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from gpubound.backends import Array
from gpubound.engine import Accumulator, Settings
from gpubound.reductions.accumulators.cluster_pairs import TileSummer
from gpubound.reductions.accumulators.clusterings import Clusterings, MeanFinder
from gpubound.reductions.accumulators.coordinates import CoordinateKernel
from gpubound.reductions.sources.base import DistanceSource
from gpubound.validation.preparation.prepared import PreparedInput, PreparedMatrix, PreparedPoints


class Implementation(Protocol):
    """Each accumulator gives one result for each row of ``source``, in the units of its tiles."""

    MAX_SEARCHES: int  # of one row; for more cluster sizes, sorting it is faster
    COORDINATE_KERNEL: CoordinateKernel

    def open_source(self, prepared: PreparedPoints | PreparedMatrix) -> DistanceSource[Any]: ...

    def sum_clusters(
        self, source: Any, clusterings: Clusterings, may_fuse: bool
    ) -> Accumulator[Any]:
        """Accumulate the sum of distances to each cluster. ``may_fuse`` if no other reads tiles."""

    def make_mean_finder(self, prepared: PreparedInput, clusterings: Clusterings) -> MeanFinder: ...

    def reduce_triangle(
        self, source: Any, clusterings: Clusterings, to_means: bool, settings: Settings
    ) -> Array | None:
        """Return the sums, or a and b, of sorted points from half the pairs; or None to decline."""

    def make_tile_summer(self, source: Any, clusterings: Clusterings) -> TileSummer:
        """Return how to sum the distances to one cluster of sorted points, for `ClusterPairs`."""

    def should_use_centroids(self, points: PreparedPoints, cluster_count: int) -> bool: ...

    def should_use_sorting(self, points: PreparedPoints, cluster_count: int) -> bool: ...

    def search_bounds(
        self, source: Any, rank_ranges: Sequence[tuple[int, int]]
    ) -> Accumulator[Any]:
        """Accumulate the exact bound over each range of ranks; above 1 if it did not converge."""

    def bound_sizes(self, source: Any, sizes: np.ndarray) -> Accumulator[Any]:
        """Accumulate the exact bound for each of the increasing cluster ``sizes``."""

    def summarize_rows(self, source: Any, settings: Settings) -> Accumulator[Any]:
        """Accumulate each row's summary, as `gpubound.kernels.formulas.bins` defines it."""


def get_implementation(prepared: PreparedInput) -> Implementation:
    """Import the module only now, since it may import a compiler."""
    if prepared.implementation == "numba":
        from gpubound.reductions.implementations import numba

        return numba
    if prepared.implementation == "triton":
        from gpubound.reductions.implementations import triton

        return triton
    from gpubound.reductions.implementations import array_api

    return array_api
