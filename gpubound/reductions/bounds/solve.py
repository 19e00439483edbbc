"""From prepared distances to a mean bound, and the bounds that apply to a clustering."""

from dataclasses import replace

import numpy as np

from gpubound.reductions.bounds.constraints import Constraint
from gpubound.reductions.bounds.plan import Plan, UpperBound, compute_uncoupled_bound
from gpubound.reductions.bounds.points import compute_point_bounds
from gpubound.reductions.bounds.profile import get_discretization_error
from gpubound.reductions.distances import Distances


def compute_mean_bound(distances: Distances, constraint: Constraint) -> float:
    upper_bound = UpperBound(1.0, np.ones(1))
    if constraint.is_coupled:
        plan = Plan([constraint], distances, is_capped=False)
        results = distances.reduce_all("bound", plan.make_accumulators)
        upper_bound = plan.solve_bounds(results, distances)[constraint]
        # Where coupling gains less than the profile loses, the paper's exact bound may be lower.
        gain = compute_uncoupled_bound(constraint, upper_bound.point_bounds) - upper_bound.bound
        if gain >= get_discretization_error(constraint.n):
            return upper_bound.bound
    return cap_by_exact_bound(upper_bound, distances, constraint).bound


def cap_by_exact_bound(
    upper_bound: UpperBound, distances: Distances, constraint: Constraint
) -> UpperBound:
    """Search every row for its exact bound, in one more pass."""
    point_bounds = distances.backend.to_host(compute_point_bounds(distances, constraint))
    uncoupled = compute_uncoupled_bound(constraint, point_bounds)
    return UpperBound(min(upper_bound.bound, uncoupled), point_bounds)


def make_matching_constraints(sizes: np.ndarray) -> dict[str, Constraint]:
    """Return the constraint of each bound in a report on clusters of these ``sizes``."""
    n, min_size, count = int(sizes.sum()), int(sizes[0]), len(sizes)
    exact_sizes = Constraint(n, min_size, sizes=tuple(sizes.tolist()))
    return {
        "any": Constraint(n),
        "n_clusters": Constraint(n, counts=(count, count)),
        "min_cluster_size": Constraint(n, min_size),
        "cluster_sizes": exact_sizes,
        "macro": replace(exact_sizes, macro=True),
    }


def reconcile_bounds(
    upper_bounds: dict[str, UpperBound], asw: float, macro: float
) -> dict[str, float]:
    """Cap the bound for sizes by those it implies, and keep rounding from violating any."""
    bounds = {key: upper_bound.bound for key, upper_bound in upper_bounds.items()}
    bounds["cluster_sizes"] = min(value for key, value in bounds.items() if key != "macro")
    return {key: max(value, macro if key == "macro" else asw) for key, value in bounds.items()}
