"""The silhouette and its bounds from a sample of the rows, each against all the columns."""

import math
from typing import Any, NamedTuple

import numpy as np

from gpubound.reductions import bounds as bound
from gpubound.reductions import silhouette
from gpubound.reductions.bounds.counts import compute_held_out_terms
from gpubound.reductions.bounds.plan import BoundStatistics
from gpubound.reductions.distances import Distances
from gpubound.sampling.draws import Strata
from gpubound.validation.labels import Clusters


class Interval(NamedTuple):
    value: float
    low: float
    high: float


def estimate_from_sample(
    distances: Distances,
    strata: Strata,
    half_mask: np.ndarray,
    clusters: Clusters | None,
    constraints: list[bound.Constraint],
) -> tuple[Interval | None, dict[bound.Constraint, Interval]]:
    """Estimate from ``distances``, whose rows are the sample, in order; see `draw_half_mask`."""
    # Exact searches after the summaries would gain less than the sampling error.
    plan = bound.Plan(constraints, distances, is_capped=len(half_mask) == distances.n_columns)
    backend = distances.backend

    def make_accumulators(source: Any) -> dict[str, Any]:
        means = {"means": silhouette.accumulate_means(source, [clusters])} if clusters else {}
        return plan.make_accumulators(source) | means

    results = distances.reduce_all("estimate", make_accumulators)
    statistics, asw = plan.collect_statistics(results, distances), None
    bounds = {
        constraint: _estimate_count_bound(strata, half_mask, statistics, constraint)
        if constraint.counts
        else _estimate_uncoupled_bound(strata, statistics, constraint)
        for constraint in constraints
    }
    if clusters:
        means, find_means = results["means"][:, 0, :], silhouette.compute_means_and_neighbours
        silhouettes = silhouette.compute_silhouettes(distances, clusters, means, find_means)
        asw = _estimate_silhouette(strata, backend.to_host(silhouettes.values))
    return asw, bounds


def _estimate_silhouette(strata: Strata, values: np.ndarray) -> Interval:
    mean, margin = strata.estimate_mean(values)
    # A misassigned point scores about minus the mean. The sample may miss all such
    # points where they are as rare as 2 in each sample-sized part of the data.
    fraction = len(values) / strata.sizes.sum()
    missed_error = 2 * (2 * max(0.0, mean)) / len(values) * math.sqrt(1 - fraction)
    low = max(-1.0, mean - math.hypot(margin, missed_error))
    return Interval(mean, low, min(1.0, mean + margin))


def _estimate_count_bound(
    strata: Strata, half_mask: np.ndarray, statistics: BoundStatistics, constraint: bound.Constraint
) -> Interval:
    """Estimate the bound for a cluster count."""
    if len(half_mask) == constraint.n:
        return Interval(*[statistics.solve_bound(constraint).bound] * 3)
    # A multiplier fitted to the rows that it is averaged over is biased low, so each half of the
    # sample uses the multiplier fitted to the other.
    terms, max_value = np.empty(len(half_mask)), 1.0
    for fit_mask in (half_mask, ~half_mask):
        terms[~fit_mask], max_term = compute_held_out_terms(
            statistics.profile, constraint, fit_mask, strata.row_weights
        )
        max_value = max(max_value, max_term)
    error = bound.get_discretization_error(constraint.n)
    coupled = _estimate_bound(strata, terms, constraint, error, max_value)
    # A poor multiplier can give a higher bound than none.
    uncoupled = _estimate_uncoupled_bound(strata, statistics, constraint)
    return Interval(*map(min, coupled, uncoupled))


def _estimate_uncoupled_bound(
    strata: Strata, statistics: BoundStatistics, constraint: bound.Constraint
) -> Interval:
    is_exact = constraint.size_range in statistics.exact_bounds
    error = 0.0 if is_exact else bound.get_discretization_error(constraint.n)
    return _estimate_bound(strata, statistics.get_point_bounds(constraint), constraint, error)


def _estimate_bound(
    strata: Strata,
    point_bounds: np.ndarray,
    constraint: bound.Constraint,
    error: float,
    max_value: float = 1.0,
) -> Interval:
    """Estimate a mean bound. ``error`` is the relative error allowed for a summary's quotient.

    No point, in the sample or out of it, has a value above ``max_value``.
    """
    (mean, margin), n, size = strata.estimate_mean(point_bounds), constraint.n, len(point_bounds)
    # One sample in twenty misses this many points altogether. They may be outliers, with bounds
    # near 0, or duplicates, with up to 1 if they are enough to fill a cluster.
    missed_count = 0.0 if size == n else math.log(0.05) / math.log1p(-size / n)
    below = math.hypot(margin, missed_count / n * mean) + error * max(0.0, 1 - mean)
    fill_fraction = min(1.0, missed_count / constraint.min_size)
    above = math.hypot(margin, missed_count / n * (max_value - mean) * fill_fraction)
    return Interval(mean, max(0.0, mean - below), min(1.0, mean + above))
