"""Estimates from a sample of the rows, each against all the columns."""

from typing import Any, Unpack

import numpy as np

from gpubound.api.call import Call, MetricChoice, Options, open_labeled_call
from gpubound.api.docstrings import compose_docstring
from gpubound.api.results import Estimate
from gpubound.reductions import bounds as bound
from gpubound.reductions.distances import Distances
from gpubound.results import Interval
from gpubound.sampling.draws import Strata, make_generator
from gpubound.sampling.estimates import estimate_from_sample
from gpubound.validation.arrays import parse_integer
from gpubound.validation.labels import AUTO, Clusters
from gpubound.validation.preparation.request import Selection


@compose_docstring
def estimate(
    X: Any,
    labels: Any = None,
    *,
    sample_size: int,
    random_state: Any = None,
    min_cluster_size: int | None = None,
    n_clusters: int | None = None,
    noise: Any = AUTO,
    metric: MetricChoice = None,
    **options: Unpack[Options],
) -> Estimate:
    """Estimate the silhouette and its bounds, with 95% intervals. The result is not a proof.

    Features may be a memory-mapped file larger than memory. ``labels`` is optional.

    Parameters
    ----------
    $X
    $labels
    sample_size : int
        The number of rows to measure, each against all the points. Every cluster is sampled, if
        that allows 8 rows for each.
    random_state : int or NumPy generator, optional
        The seed of the sample.
    min_cluster_size : int, optional
        For ``constrained_bound``. The default is the size of the smallest cluster, or 1.
        An explicit value also applies to ``n_clusters_bound``.
    n_clusters : int, optional
        For ``n_clusters_bound``, which estimates ``upper_bound(X, n_clusters=n_clusters)``.
        The default is the number of clusters in ``labels``.
    $noise
    $keywords

    Returns
    -------
    Estimate
        An `Interval` for the silhouette, and for each bound.

    $raises

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(5000, 8))
    >>> result = estimate(X, sample_size=500, random_state=0).upper_bound
    >>> round(result.low, 2), round(result.high, 2)
    (0.7, 0.71)
    """
    call, labeling = open_labeled_call(X, labels, noise, metric, options)
    return estimate_clustering(
        call, labeling, sample_size, random_state, min_cluster_size, n_clusters
    )


def estimate_clustering(
    call: Call,
    labeling: Clusters | None,
    sample_size: int,
    random_state: Any,
    min_cluster_size: int | None = None,
    n_clusters: int | None = None,
) -> Estimate:
    clusters, retained_indices = labeling.exclude_noise() if labeling else (None, None)
    sizes = clusters.sizes if clusters else np.array([call.count_points()])
    n, default_min_size = int(sizes.sum()), sizes[0] if clusters else 1
    constraint = bound.read_constraint(
        n, default_min_size if min_cluster_size is None else min_cluster_size
    )
    unconstrained = bound.Constraint(n)
    count_min_size = 1 if min_cluster_size is None else constraint.min_size
    count_constraint = _read_count_constraint(n, count_min_size, n_clusters, len(sizes))
    count_range = count_constraint.counts if count_constraint else None
    strata, generator = Strata.from_cluster_sizes(sizes, sample_size), make_generator(random_state)
    rows, half = strata.draw_rows(generator), strata.draw_half_mask(generator)

    def compute_estimate(distances: Distances) -> Estimate:
        constraints = [item for item in (unconstrained, constraint, count_constraint) if item]
        asw, bounds = estimate_from_sample(distances, strata, half, clusters, constraints)
        return Estimate(
            asw=asw and Interval(*asw),
            n_clusters_bound=Interval(*bounds[count_constraint]) if count_constraint else None,
            upper_bound=Interval(*bounds[unconstrained]),
            constrained_bound=Interval(*bounds[constraint]),
            n_clusters=count_range[0] if count_range else None,
            n_clusters_min_size=count_constraint.min_size if count_constraint else None,
            min_cluster_size=constraint.min_size,
            sample_size=len(rows),
            run=call.describe_run(distances),
        )

    points = clusters.members[rows] if clusters else rows
    return call.compute(compute_estimate, Selection(retained_indices, points, may_stream=True))


def _read_count_constraint(
    n: int, min_size: int, n_clusters: Any, label_count: int
) -> bound.Constraint | None:
    """Constrain to ``n_clusters``, or else to ``label_count`` if that is feasible."""
    if n_clusters is None:
        is_feasible = 2 <= label_count <= n // min_size
        return bound.read_constraint(n, min_size, label_count) if is_feasible else None
    count = parse_integer(n_clusters)
    if count is None or not 2 <= count <= n // min_size:
        size_clause = f", at least {min_size} in each" * (min_size > 1)
        raise ValueError(
            f"n_clusters must be one integer from 2 to {n // min_size} ({n} points{size_clause}) "
            f"for an estimate, not {n_clusters!r}"
        )
    return bound.read_constraint(n, min_size, count)
