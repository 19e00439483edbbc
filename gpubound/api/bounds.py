"""The public functions of the bounds."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np

from gpubound.api.call import Average, MetricChoice, Options, open_call, read_average
from gpubound.api.docstrings import compose_docstring
from gpubound.backends import Array, convert_to_host
from gpubound.reductions import bounds as bound
from gpubound.reductions.distances import Distances
from gpubound.results import Run
from gpubound.validation.arrays import parse_row_indices
from gpubound.validation.options import InputOptions
from gpubound.validation.preparation.request import Selection

type Counts = int | Sequence[int] | None


@dataclass(frozen=True)
class BoundResult:
    upper_bound: float
    constraint: str  # its description
    run: Run


@compose_docstring
def upper_bound(
    X: Any,
    min_cluster_size: int = 1,
    *,
    n_clusters: Counts = None,
    cluster_sizes: Any = None,
    average: Average = "micro",
    tighten: bool = True,
    metric: MetricChoice = None,
    **options: Unpack[Options],
) -> float:
    """Compute an upper bound on the average silhouette of any clustering of ``X``.

    Parameters
    ----------
    $X
    $constraints
    average : {"micro", "macro"}, default "micro"
        The average to bound. "macro" needs ``cluster_sizes``.
    tighten : bool, default True
        False selects the bound of Sträng and Dinh, in which each point picks its own size.
    $keywords

    Returns
    -------
    float
        From 0 to 1. A score close to it is close to the best possible. A score far below it may
        still be the best possible.

    $raises

    Examples
    --------
    >>> round(upper_bound([[0], [1], [10], [11]]), 6)
    0.899749
    """
    constraint_arguments = (
        min_cluster_size,
        n_clusters,
        cluster_sizes,
        read_average(average),
        tighten,
    )
    return compute_bound(X, *constraint_arguments, metric=metric, **options).upper_bound


@compose_docstring
def upper_bound_samples(
    X: Any,
    min_cluster_size: int = 1,
    *,
    n_clusters: Counts = None,
    cluster_sizes: Any = None,
    metric: MetricChoice = None,
    **options: Unpack[Options],
) -> Array:
    """Compute an upper bound on each point's silhouette.

    The points compete for the clusters' capacity, so `upper_bound` may be below the mean of these.

    Parameters
    ----------
    $X
    $constraints
    $keywords

    Returns
    -------
    array of shape (n,)
        Float64, in the library and on the device of ``X``.

    $raises

    Examples
    --------
    >>> upper_bound_samples([[0], [1], [10], [11]]).round(4)
    array([0.9048, 0.8947, 0.8947, 0.9048])
    """
    call = open_call(X, metric, options, input_options=InputOptions(lists_columns=False))
    constraint = bound.read_constraint(
        call.count_points(), min_cluster_size, n_clusters, cluster_sizes
    )
    return call.compute(
        lambda distances: call.scatter_to_rows(
            bound.compute_point_bounds(distances, constraint), None, distances.backend
        )
    )


def compute_bound(
    X: Any, *constraint_arguments: Any, metric: MetricChoice = None, **options: Unpack[Options]
) -> BoundResult:
    """Compute `upper_bound`, with its `Run`. The extra arguments are for `read_constraint`."""
    call = open_call(X, metric, options, input_options=InputOptions(lists_columns=False))
    constraint = bound.read_constraint(call.count_points(), *constraint_arguments)

    def compute_result(distances: Distances) -> BoundResult:
        value = bound.compute_mean_bound(distances, constraint)
        return BoundResult(value, constraint.format_description(), call.describe_run(distances))

    return call.compute(compute_result)


@compose_docstring
def quotients(
    X: Any, rows: Any, *, metric: MetricChoice = None, **options: Unpack[Options]
) -> Array:
    """Compute the quotients q(k): in a cluster of k, a silhouette is at most 1 - q(k).

    Parameters
    ----------
    $X
    $rows
    $keywords

    Returns
    -------
    array of shape (len(rows), n - 1)
        Column k - 1 holds q(k). Float64, in the library and on the device of ``X``.

    $raises

    Examples
    --------
    >>> quotients([[0], [1], [10], [11]], [0]).round(4)
    array([[1.    , 0.0952, 0.5   ]])
    """
    call = open_call(X, metric, options, input_options=InputOptions(lists_columns=False))
    call.require_every_row("quotients")
    row_indices = parse_row_indices(rows, call.count_points())

    def compute_result(distances: Distances) -> Array:
        results = distances.reduce_all(
            "quotients", lambda source: {"q": bound.list_quotients(source)}
        )
        return call.transfer_to_source(results["q"], distances)

    return call.compute(compute_result, Selection(rows=row_indices))


@compose_docstring
def plot_quotients(
    X: Any, rows: Any, *, ax: Any = None, metric: MetricChoice = None, **options: Unpack[Options]
) -> Any:
    """Plot 1 - q(k) against k for selected points; see `quotients`.

    Parameters
    ----------
    $X
    $rows
    $ax
    $keywords

    Returns
    -------
    matplotlib.figure.Figure

    $raises
    """
    from gpubound.rendering.plots import draw_quotients

    lines = convert_to_host(quotients(X, rows, metric=metric, **options))
    names = np.char.add("row ", parse_row_indices(rows, lines.shape[1] + 1).astype(str))
    return draw_quotients(lines, names.tolist(), ax)
