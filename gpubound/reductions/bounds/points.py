"""The exact upper bound on each point's silhouette."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpubound.backends import Array
from gpubound.engine import Accumulator
from gpubound.reductions.bounds.constraints import Constraint, SizeRange
from gpubound.reductions.distances import Distances
from gpubound.reductions.implementations import Implementation, array_api, get_implementation
from gpubound.reductions.sources.base import DistanceSource

type BoundFactory = Callable[[Implementation, DistanceSource[Any]], Accumulator[Any]]


def compute_point_bounds(distances: Distances, constraint: Constraint) -> Array:
    """Return each row's bound over the sizes that its cluster may have."""
    sizes = np.unique(constraint.sizes)

    def make_accumulator(
        implementation: Implementation, source: DistanceSource[Any]
    ) -> Accumulator[Any]:
        if len(sizes) > implementation.MAX_SEARCHES:
            bounds = implementation.bound_sizes(source, sizes)
        else:
            size_ranges = [(size, size) for size in sizes.tolist()] or [constraint.size_range]
            bounds = implementation.search_bounds(source, convert_to_ranks(size_ranges))
        return bounds.map_results(lambda values, _: source.backend.xp.max(values, axis=1), ())

    bounds = distances.reduce_rows(
        "bound", lambda source: make_accumulator(get_implementation(source.prepared), source)
    )
    return resolve_unconverged(distances, bounds, make_accumulator)


def convert_to_ranks(size_ranges: Sequence[SizeRange]) -> list[tuple[int, int]]:
    """Rank 0 is a singleton. Its bound is 0, so it is included only if no other size is allowed."""
    return [(min(max(1, low - 1), high - 1), high - 1) for low, high in size_ranges]


def resolve_unconverged(
    distances: Distances, bounds: Array, make_accumulator: BoundFactory
) -> Array:
    """Sort the rows on which Triton's search did not converge, which have a bound above 1.

    This follows the pass, so that the host does not wait for the device after each tile.
    """
    backend = distances.backend
    if distances.is_local and distances.prepared.implementation != "triton":
        return bounds
    with backend.activate_device():
        if len(rows := np.unique(np.nonzero(backend.to_host(bounds > 1))[0])):
            view = distances.select_rows(backend.to_host(distances.prepared.diagonal_indices)[rows])
            exact = view.reduce_rows("bound", lambda source: make_accumulator(array_api, source))
            bounds[backend.from_host(rows)] = exact
    return bounds
