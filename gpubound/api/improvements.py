"""Searching for a clustering with a higher silhouette."""

import math
import numbers
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Unpack

import numpy as np

from gpubound import search
from gpubound.api.call import Call, MetricChoice, Options, open_labeled_call
from gpubound.api.docstrings import compose_docstring
from gpubound.api.results import Improvement, Report
from gpubound.reductions import bounds as bound
from gpubound.reductions.distances import Distances
from gpubound.results import Baseline, Run
from gpubound.results.formatting import pluralize
from gpubound.results.ranking import is_split_of_outliers
from gpubound.sampling.draws import draw_seed
from gpubound.validation.arrays import parse_integer
from gpubound.validation.labels import AUTO, Clusters
from gpubound.validation.preparation.request import Selection

_MAX_EFFORT = 10_000
_MAX_REPORT_SUMS = 2**24  # points times clusters: about 1 GB


@compose_docstring
def improve(
    X: Any,
    labels: Any = None,
    *,
    n_clusters: int | None = None,
    min_cluster_size: int | None = None,
    effort: float = 1,
    random_state: Any = 0,
    noise: Any = AUTO,
    metric: MetricChoice = None,
    **options: Unpack[Options],
) -> Improvement:
    """Search for the clustering with the highest silhouette, from ``labels`` or from none.

    The result never scores below ``labels``, and has as many clusters.

    Parameters
    ----------
    $X
    $labels
    n_clusters : int, optional
        The number of clusters. Required without ``labels``.
    min_cluster_size : int, optional
        Without one, a search would split off outliers. The default is half of the smallest initial
        cluster or, with no labels, a tenth of n / ``n_clusters``; both are rounded up.
    effort : float, default 1
        The search budget, as a multiple of the default.
    random_state : int, NumPy generator or None, default 0
        The seed of the search.
    $noise
    $keywords

    Returns
    -------
    Improvement
        The labels, their silhouette, and the upper bound under the same constraint.

    $raises

    Examples
    --------
    >>> result = improve([[0], [1], [2], [10], [11]], ["a", "a", "b", "b", "b"])
    >>> result.labels.tolist(), result.n_moved, round(result.asw, 3)
    (['a', 'a', 'a', 'b', 'b'], 1, 0.873)
    """
    if isinstance(effort, bool) or not (
        isinstance(effort, numbers.Real) and 0 < float(effort) <= _MAX_EFFORT
    ):
        raise ValueError(f"effort must be above 0 and at most {_MAX_EFFORT:,}, not {effort!r}")
    if labels is None and n_clusters is None:
        raise ValueError("give the labels to start from, or n_clusters to start from none")
    seed = draw_seed(random_state)
    call, initial = open_labeled_call(X, labels, noise, metric, options)
    retained_indices = initial.exclude_noise()[1] if initial else None
    if initial is None:
        constraint = _read_unlabeled_constraint(call, n_clusters, min_cluster_size)
    else:
        constraint = _read_labeled_constraint(initial, min_cluster_size)
        if n_clusters is not None and n_clusters != len(initial.sizes):
            raise ValueError(
                f"the labels have {len(initial.sizes)} clusters, but n_clusters is {n_clusters!r}; "
                "omit one of the two"
            )
    constraints = _to_search_constraints(constraint)
    search.validate_memory(constraint.n, constraints.cluster_count)

    def run_search(distances: Distances) -> Improvement:
        bounded = replace(constraints, bound=bound.compute_mean_bound(distances, constraint))
        budget = search.SearchBudget.for_improve(distances, constraints.cluster_count, effort)
        result = search.run_search(
            distances, initial and _get_codes(initial), bounded, budget, seed
        )
        return _build_improvement(result, initial, bounded, call, call.describe_run(distances))

    return call.compute(run_search, Selection(retained_indices))


def search_labelings(
    call: Call, counts: Iterable[int], min_cluster_size: int | None, random_state: Any
) -> dict[int, np.ndarray]:
    """Run `improve` from no labels for each count, without computing a bound."""
    all_constraints = [
        _to_search_constraints(_read_unlabeled_constraint(call, count, min_cluster_size))
        for count in counts
    ]

    seed = draw_seed(random_state)

    def run_searches(distances: Distances) -> dict[int, np.ndarray]:
        labelings = {}
        for constraints in all_constraints:
            budget = search.SearchBudget.for_improve(distances, constraints.cluster_count)
            result = search.run_search(distances, None, constraints, budget, seed)
            labelings[constraints.cluster_count] = result.labels
        return labelings

    return call.compute(run_searches)


@dataclass(frozen=True)
class ReportSearch:
    """The search and the baseline that a report gets."""

    seed: int
    min_size: int  # the caller's min_cluster_size, which also constrains the search

    def get_constraint(self, initial: Clusters) -> bound.Constraint:
        return _read_labeled_constraint(initial, max(self.min_size, _get_default_min_size(initial)))

    def should_cache_sums(self, initial: Clusters) -> bool:
        return int(initial.sizes.sum()) * len(initial.sizes) <= _MAX_REPORT_SUMS

    def extend_report(
        self, report: Report, initial: Clusters, call: Call, distances: Distances, sums: Any = None
    ) -> Report:
        points, start = report._scored, _get_codes(initial)
        constraints = replace(
            _to_search_constraints(self.get_constraint(initial)), bound=points.search_bound
        )
        if self.should_cache_sums(initial):
            budget = search.SearchBudget.for_report(distances)
            result = search.run_search(distances, start, constraints, budget, self.seed, sums)
        else:
            result = search.reassign_points(
                distances, start, points.s, points.neighbours, constraints
            )
        # The search recomputed the initial score, and its last bits may differ from the report's.
        score = result.score if result.score > result.initial_score else report.asw
        result = search.SearchResult(result.labels, score, report.asw)
        improvement = _build_improvement(result, initial, constraints, call, report.run)
        null_range = None
        if search.has_null_model(call.input_array, distances):
            null_range = search.compute_null_range(distances, constraints, self.seed)
        return replace(report, found=improvement, baseline=null_range and Baseline(*null_range))


def create_report_search(
    is_enabled: Any, random_state: Any, min_size: Any = None
) -> ReportSearch | None:
    if is_enabled not in (True, False):
        raise ValueError(f"search must be True or False, not {is_enabled!r}")
    return (
        ReportSearch(draw_seed(random_state), parse_integer(min_size) or 1) if is_enabled else None
    )


def _get_default_min_size(initial: Clusters) -> int:
    return math.ceil(int(initial.sizes[0]) / 2)


def _read_labeled_constraint(initial: Clusters, min_cluster_size: Any) -> bound.Constraint:
    smallest = int(initial.sizes[0])
    min_size = _get_default_min_size(initial) if min_cluster_size is None else min_cluster_size
    if (parse_integer(min_size) or 0) > smallest:
        raise ValueError(
            f"cluster {initial.names[:1].tolist()[0]!r} has {pluralize(smallest, 'point')}, "
            f"fewer than the minimum cluster size of {min_size:,}; lower it, or omit labels"
        )
    return bound.read_constraint(int(initial.sizes.sum()), min_size, len(initial.sizes))


def _read_unlabeled_constraint(
    call: Call, n_clusters: Any, min_cluster_size: Any
) -> bound.Constraint:
    n, count = call.count_points(), parse_integer(n_clusters)
    if count is None or not 2 <= count < n:
        raise ValueError(
            f"n_clusters must be an integer from 2 to {n - 1} (for {n} points), not {n_clusters!r}"
        )
    min_size = math.ceil(n / (10 * count)) if min_cluster_size is None else min_cluster_size
    return bound.read_constraint(n, min_size, count)


def _to_search_constraints(constraint: bound.Constraint) -> search.SearchConstraints:
    assert constraint.counts
    return search.SearchConstraints(constraint.counts[0], constraint.min_size)


def _get_codes(initial: Clusters) -> np.ndarray:
    return initial.exclude_noise()[0].codes


def _insert_dropped_rows(labels: np.ndarray, call: Call) -> np.ndarray:
    """Return a label for each row of X, with None for the dropped rows."""
    row_labels = np.full(call.dataset.n, None)
    row_labels[call.retained_rows] = labels
    return row_labels


def _build_improvement(
    result: search.SearchResult,
    initial: Clusters | None,
    constraints: search.SearchConstraints,
    call: Call,
    run: Run,
) -> Improvement:
    labels = initial.decode_labels(result.labels) if initial else result.labels
    return Improvement(
        labels=labels if call.retained_rows is None else _insert_dropped_rows(labels, call),
        asw=result.score,
        given_asw=result.initial_score if initial else None,
        n_moved=int(np.count_nonzero(result.labels != _get_codes(initial))) if initial else None,
        n_clusters=constraints.cluster_count,
        min_cluster_size=constraints.min_size,
        bound=max(constraints.bound, result.score),
        run=run,
        is_split_of_outliers=is_split_of_outliers(np.bincount(result.labels)),
    )
