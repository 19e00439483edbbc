"""The bounds under many constraints, from one pass over the distances."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpubound.backends import Array
from gpubound.engine import Accumulator, map_on_threads
from gpubound.kernels.formulas import quotient
from gpubound.kernels.formulas.tolerances import ROUNDING_MARGIN
from gpubound.reductions.accumulators.summaries import compute_breakpoints
from gpubound.reductions.bounds import profile as profiles
from gpubound.reductions.bounds.constraints import Constraint, SizeRange
from gpubound.reductions.bounds.counts import compute_count_bound
from gpubound.reductions.bounds.points import (
    compute_point_bounds,
    convert_to_ranks,
    resolve_unconverged,
)
from gpubound.reductions.bounds.profile import Profile
from gpubound.reductions.bounds.transport import compute_transport_bound
from gpubound.reductions.distances import Distances
from gpubound.reductions.implementations import Implementation, get_implementation
from gpubound.reductions.sources.base import DistanceSource


@dataclass(frozen=True)
class UpperBound:
    bound: float
    point_bounds: np.ndarray


class Plan:
    """Each row is sorted if it is short, searched if no bound couples the points, or summarized."""

    def __init__(
        self, constraints: Iterable[Constraint], distances: Distances, is_capped: bool = True
    ) -> None:
        """``is_capped`` is whether to find the exact bound for any clustering beside a summary."""
        self.constraints, self._is_capped = list(dict.fromkeys(constraints)), is_capped
        self._n, self._settings = self.constraints[0].n, distances.settings
        if not distances.is_local:  # the plan is pickled, which a progress callback may not allow
            self._settings = replace(self._settings, progress=False)
        self._ranges = sorted({constraint.size_range for constraint in self.constraints})
        self._sizes = np.unique(
            [size for each in self.constraints for size in each.sizes or each.size_range]
        )

    def make_accumulators(self, source: DistanceSource[Any]) -> dict[str, Accumulator[Any]]:
        implementation = get_implementation(source.prepared)
        if not getattr(source.prepared, "is_streamed", False):
            if not any(constraint.is_coupled for constraint in self.constraints):
                return {"searches": self._search_bounds(implementation, source)}
            if self._n <= profiles.MAX_EXACT_POINTS:
                return {"sorted": implementation.bound_sizes(source, self._list_exact_sizes())}
        return {"summaries": implementation.summarize_rows(source, self._settings)}

    def _search_bounds(
        self, implementation: Implementation, source: DistanceSource[Any]
    ) -> Accumulator[Any]:
        return implementation.search_bounds(source, convert_to_ranks(self._ranges))

    def _list_exact_sizes(self) -> np.ndarray:
        has_ranges = not all(constraint.sizes for constraint in self.constraints)
        return np.arange(1, self._n) if has_ranges else self._sizes

    def collect_statistics(
        self, results: dict[str, Array], distances: Distances
    ) -> "BoundStatistics":
        """Transfer the results of the pass to the host. Summaries are removed from ``results``."""
        n, backend, is_tuned = self._n, distances.backend, distances.prepared.is_tuned
        if "searches" in results:
            bounds = backend.to_host(
                resolve_unconverged(distances, results["searches"], self._search_bounds)
            )
            unused = Profile(n, np.empty((1, 0)), np.empty((len(bounds), 0)), True, False)
            return BoundStatistics(unused, dict(zip(self._ranges, bounds.T.copy(), strict=True)))
        if "sorted" in results:
            ranks = self._list_exact_sizes()[None, :] - 1.0
            return BoundStatistics(
                Profile(n, ranks, backend.to_host(results["sorted"]), True, is_tuned), {}
            )
        is_streamed = getattr(distances.prepared, "is_streamed", False)
        width = distances.source.row_schedule.get_tile_width(n) if is_streamed else n
        with backend.activate_device():
            extremes = backend.to_host(results["summaries"][:, :2]).astype(np.float64)
            breakpoints = compute_breakpoints(
                backend, results.pop("summaries"), n, width, distances.settings
            )
        profile = Profile(n, *breakpoints, False, is_tuned)
        is_capped = self._is_capped and n > 4 and not is_streamed
        profile.cache_sizes(
            [*self._sizes.tolist(), *[3, n - 2] * is_capped], distances.settings.threads
        )
        exact = {(1, n - 1): _prove_free_bounds(distances, profile, extremes)} if is_capped else {}
        return BoundStatistics(profile, exact)

    def solve_bounds(
        self, results: dict[str, Array], distances: Distances
    ) -> dict[Constraint, UpperBound]:
        threads = distances.settings.threads if distances.prepared.is_tuned else 1
        statistics = self.collect_statistics(results, distances)
        bounds = map_on_threads(statistics.solve_bound, self.constraints, threads)
        return dict(zip(self.constraints, bounds, strict=True))


@np.errstate(all="ignore")
def _prove_free_bounds(distances: Distances, profile: Profile, extremes: np.ndarray) -> np.ndarray:
    """Return each row's exact bound for any cluster size.

    A row's extremes give the bound for the sizes 2 and n - 1 exactly. Only a row whose summary
    allows a higher bound for another size is searched.
    """
    n, (nearest, farthest) = profile.n, extremes.T
    margin = ROUNDING_MARGIN[distances.prepared.dtype]
    remainder = np.maximum(n - 1 - farthest * (1 + margin), 0)  # the difference may cancel
    quotients = np.fmin(
        quotient.compute_quotient(1, nearest, n - 1 - nearest, n - 1),
        quotient.compute_quotient(n - 2, remainder, farthest, n - 1),
    )
    bounds = quotient.compute_bound(quotients, margin) * (farthest > 0)
    if len(rows := np.flatnonzero(profile.bound_ranges([(3, n - 2)])[0] > bounds)):
        to_host = distances.backend.to_host
        view = distances.select_rows(to_host(distances.prepared.diagonal_indices)[rows])
        bounds[rows] = to_host(compute_point_bounds(view, Constraint(n)))
    return np.asarray(bounds)


@dataclass(frozen=True)
class BoundStatistics:
    profile: Profile
    exact_bounds: dict[SizeRange, np.ndarray]  # for some ranges of sizes

    def get_point_bounds(self, constraint: Constraint) -> np.ndarray:
        min_size, max_size = size_range = constraint.size_range
        if constraint.sizes:
            bounds = np.maximum.reduce(
                self.profile.bound_sizes(sorted(set(constraint.sizes))), dtype=float
            )
        elif size_range in self.exact_bounds:
            return self.exact_bounds[size_range]
        else:
            bounds = self.profile.bound_ranges([size_range])[0]
        for (low, high), exact in self.exact_bounds.items():
            if low <= min_size and max_size <= high:
                bounds = np.minimum(bounds, exact)
        return np.asarray(bounds)

    def solve_bound(self, constraint: Constraint) -> UpperBound:
        point_bounds = self.get_point_bounds(constraint)
        bound = compute_uncoupled_bound(constraint, point_bounds)
        if constraint.counts:
            bound = min(bound, compute_count_bound(self.profile, constraint))
        elif len(set(constraint.sizes)) > 1:
            sizes, repeats = np.unique(constraint.sizes, return_counts=True)
            weights = (
                constraint.n / (repeats.sum() * sizes) if constraint.macro else np.ones(len(sizes))
            )
            table = np.array(self.profile.bound_sizes(sizes.tolist())).T
            bound = min(bound, compute_transport_bound(table, weights, sizes * repeats))
        return UpperBound(float(bound), point_bounds)


def compute_uncoupled_bound(constraint: Constraint, point_bounds: np.ndarray) -> float:
    """Return the paper's bound. For macro, the smallest clusters get the highest bounds."""
    if not constraint.macro:
        return float(point_bounds.mean())
    sizes = np.array(constraint.sizes)
    return float((np.sort(point_bounds)[::-1] / sizes.repeat(sizes)).sum() / len(sizes))
