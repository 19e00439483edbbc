"""The public functions of the silhouette."""

from collections.abc import Callable
from typing import Any, Unpack

import numpy as np

from gpubound.api.call import Average, Call, MetricChoice, Options, open_call, read_average
from gpubound.api.docstrings import compose_docstring
from gpubound.backends import Array
from gpubound.reductions import silhouette
from gpubound.reductions.distances import Distances
from gpubound.sampling.draws import sample_score_rows
from gpubound.validation.labels import Clusters, read_labels
from gpubound.validation.options import InputOptions
from gpubound.validation.preparation.request import Selection
from gpubound.validation.weights import WEIGHTS, apply_weights, read_weights


@compose_docstring
def silhouette_score(
    X: Any,
    labels: Any,
    *,
    average: Average = "micro",
    noise: Any = None,
    sample_weight: Any = None,
    sample_size: int | None = None,
    random_state: Any = None,
    metric: MetricChoice = None,
    **options: Unpack[Options],
) -> float:
    """Compute the exact average silhouette of a clustering.

    Parameters
    ----------
    $X
    $labels
    average : {"micro", "macro"}, default "micro"
        The mean over the points, or the mean of the clusters' means.
    $weighted_labels
    sample_size : int, optional
        Estimate the score from this many points. Each is still measured against all the points.
    random_state : int or NumPy generator, optional
        The seed of the sample.
    $keywords

    Returns
    -------
    float
        From -1 to 1.

    $raises

    Examples
    --------
    >>> round(silhouette_score([[0], [1], [10], [11]], ["a", "a", "b", "b"]), 6)
    0.899749
    """
    is_macro = read_average(average)
    (call, clusters, weights), rows = (
        _read_inputs(X, labels, noise, sample_weight, metric, options),
        None,
    )
    if sample_size is not None:
        rows = sample_score_rows(clusters, sample_size, random_state, is_macro)
    weights = None if weights is None else weights[clusters.members]
    return reduce_silhouettes(
        call, clusters, rows, lambda silhouettes: silhouettes.compute_average(average, weights)
    )


@compose_docstring
def silhouette_samples(
    X: Any,
    labels: Any,
    *,
    noise: Any = None,
    sample_weight: Any = None,
    metric: MetricChoice = None,
    **options: Unpack[Options],
) -> Array:
    """Compute the exact silhouette of each point.

    Parameters
    ----------
    $X
    $labels
    $weighted_labels
    $keywords

    Returns
    -------
    array of shape (n,)
        Float64, in the library and on the device of ``X``. A point alone in its cluster has 0,
        and a point that is noise, was dropped or has weight 0 has NaN.

    $raises

    Examples
    --------
    >>> silhouette_samples([[0], [1], [10], [11], [30]], [4, 4, 7, 7, 9]).round(4)
    array([0.9048, 0.8947, 0.8947, 0.9048, 0.    ])
    """
    call, clusters, _ = _read_inputs(X, labels, noise, sample_weight, metric, options)
    return reduce_silhouettes(
        call,
        clusters,
        None,
        lambda silhouettes: call.scatter_to_rows(
            silhouettes.values, clusters.members, silhouettes.backend
        ),
    )


def _read_inputs(
    X: Any, labels: Any, noise: Any, sample_weight: Any, metric: MetricChoice, options: Options
) -> tuple[Call, Clusters, np.ndarray | None]:
    input_options = InputOptions(noise=noise, lists_columns=False)
    if sample_weight is None:
        call = open_call(X, metric, options, [("", labels)], input_options)
        return call, read_labels(call.get_labels(), call.count_points(), noise), None
    call = open_call(X, metric, options, [("", labels), (WEIGHTS, sample_weight)], input_options)
    weights = read_weights(call.get_labels(1), call.count_points(), call.retained_rows)
    clusters = read_labels(call.get_labels(), call.count_points(), noise, counts=weights > 0)
    return call, apply_weights(clusters, weights), weights


def reduce_silhouettes[Result](
    call: Call,
    clusters: Clusters,
    rows: np.ndarray | None,
    finish: Callable[[silhouette.Silhouettes], Result],
) -> Result:
    in_order, n = clusters.sort_by_cluster(), int(clusters.sizes.sum())
    shape = (n if rows is None else len(rows), n)
    pair_fraction = silhouette.estimate_shortcut_fraction(
        call.request.metric, len(clusters.sizes), *shape
    )

    def compute_result(distances: Distances) -> Result:
        means = silhouette.compute_cluster_means(distances, in_order)
        return finish(silhouette.compute_silhouettes(distances, in_order, means))

    return call.mark_sum_only(pair_fraction=pair_fraction).compute(
        compute_result, Selection(clusters.members, rows)
    )
