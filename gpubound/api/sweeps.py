"""Ranking many clusterings of the same points."""

from collections.abc import Iterable
from typing import Any, Unpack

from gpubound.api.call import MetricChoice, Options
from gpubound.api.candidates import SweepRequest, collect_candidates
from gpubound.api.clusterers import Method
from gpubound.api.docstrings import compose_docstring
from gpubound.api.estimates import estimate_clustering
from gpubound.api.improvements import create_report_search
from gpubound.api.reports import compute_reports
from gpubound.api.results import RankedEstimates, Sweep
from gpubound.results.ranking import RankingKey, rank_names
from gpubound.sampling.draws import validate_sample_size
from gpubound.validation.labels import AUTO


@compose_docstring
def sweep(
    X: Any,
    labelings: Any = None,
    *,
    k: int | Iterable[int] | None = None,
    method: Method | None = None,
    min_cluster_size: int | None = None,
    search: bool = True,
    random_state: Any = 0,
    noise: Any = AUTO,
    truth: Any = None,
    ids: Any = None,
    metric: MetricChoice = None,
    **options: Unpack[Options],
) -> Sweep:
    """Evaluate many clusterings of the same points, and rank them by average silhouette.

    Each point of noise counts as 0, so excluding points gains nothing. A split of outliers, whose
    smaller clusters together hold under 1% of the points, ranks below every other labeling.

    With ``scale=True`` one scale serves all the labelings: that of the points that at least one of
    them scores.

    Parameters
    ----------
    $X
    labelings : mapping, sequence or DataFrame of label arrays, optional
        Those of a sequence are named 0, 1, ... Those with the same noise share one pass.
    k : int, range or list, optional
        Generate a labeling for each of these cluster counts, named "k=2", "k=3", ...
        A k below 2, or not below the number of points, has no silhouette and goes to ``skipped``.
    method : {"kmeans", "pam", "search", "pamsil", "fastmsc", "dynmsc"}, optional
        The algorithm for ``k``. "search" is `improve`. "pam" and the last three need the kmedoids
        package and memory for all the distances, and "dynmsc" selects one k itself. The default is
        "kmeans" where rows can be averaged. For a matrix, a callable, or a metric of categories,
        booleans, missing values or angles, it is "pam", or "search" above 10,000 points.
    min_cluster_size : int, optional
        Skip a labeling with a smaller cluster. The method "search" generates none that is smaller.
    $noise
    $report_parameters
    $keywords

    Returns
    -------
    Sweep
        A `Report` for each labeling, best first. Only the best gets the search.

    $raises

    Examples
    --------
    >>> sweep([[0], [1], [10], [11]], {"odd": [0, 1, 0, 1], "near": [0, 0, 1, 1]}).best.name
    'near'
    >>> result = sweep([[0], [1], [10], [11], [20], [21]], k=range(2, 5), method="pam")
    >>> result.best.name, result.best.points["cluster"].nunique()
    ('k=3', 3)
    """
    report_search = create_report_search(search, random_state, min_cluster_size)
    request = SweepRequest(labelings, k, method, min_cluster_size, random_state, noise, truth, ids)
    candidates = collect_candidates(X, request, metric, options)
    clusterings, has_truth = candidates.clusterings, truth is not None
    reports = compute_reports(candidates.call, clusterings, has_truth, ids, report_search)
    return Sweep(reports, candidates.skipped, candidates.method)


def sweep_by_sample(
    X: Any,
    labelings: Any,
    *,
    sample_size: int,
    k: Any,
    method: str | None,
    min_cluster_size: int | None,
    random_state: Any,
    noise: Any,
    metric: MetricChoice,
    **options: Unpack[Options],
) -> RankedEstimates:
    """Rank as `sweep` does, with `estimate` in place of `evaluate`."""
    validate_sample_size(sample_size)  # before any time goes into making clusterings
    request = SweepRequest(labelings, k, method, min_cluster_size, random_state, noise)
    candidates = collect_candidates(X, request, metric, options)
    estimates, ranking_keys = {}, {}
    for name, clusters in candidates.clusterings.items():
        estimates[name] = estimate = estimate_clustering(
            candidates.call, clusters, sample_size, random_state
        )
        assert estimate.asw
        ranking_keys[name] = RankingKey(estimate.asw.value, clusters.sizes, estimate.run.n_noise)
    ranked_keys = {name: ranking_keys[name] for name in rank_names(ranking_keys)}
    return RankedEstimates(ranked_keys, estimates, candidates.skipped, candidates.method)
