"""Judging one clustering, or many, from one pass over the distances."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any, Unpack

import numpy as np

from gpubound.api.call import Call, MetricChoice, Options, open_call
from gpubound.api.docstrings import compose_docstring
from gpubound.api.improvements import ReportSearch, create_report_search
from gpubound.api.results import Report
from gpubound.backends import Array
from gpubound.backends.extras import import_extra
from gpubound.reductions import bounds as bound
from gpubound.reductions import silhouette
from gpubound.reductions.distances import Distances
from gpubound.results import PointScores
from gpubound.results.ranking import rank_names
from gpubound.validation.labelings import prefix_errors
from gpubound.validation.labels import (
    AUTO,
    NOISE,
    Clusters,
    encode_labels,
    read_labels,
    validate_no_missing,
)
from gpubound.validation.options import InputOptions
from gpubound.validation.preparation.request import Selection


@compose_docstring
def evaluate(
    X: Any,
    labels: Any,
    *,
    search: bool = True,
    random_state: Any = 0,
    noise: Any = AUTO,
    truth: Any = None,
    ids: Any = None,
    metric: MetricChoice = None,
    **options: Unpack[Options],
) -> Report:
    """Compute a clustering's silhouettes, its bounds, and a verdict on how near the best it is.

    Parameters
    ----------
    $X
    $labels
    $noise
    $report_parameters
    $keywords

    Returns
    -------
    Report
        Print it, or read ``asw`` (the mean silhouette), ``verdict``, ``bounds``, ``clusters``,
        ``points`` and, after a search, ``found`` and ``baseline``. It has ``plot`` and ``to_html``.

    $raises

    Examples
    --------
    >>> evaluate([[0], [1], [10], [11]], ["a", "a", "b", "b"]).verdict
    'Proved optimal: no clustering scores higher.'
    """
    sources = [("", labels), *get_truth_source(truth)]
    call = open_call(X, metric, options, sources, InputOptions(noise=noise, ids=ids))
    clusters = read_labels(call.get_labels(), call.count_points(), noise)
    report_search = create_report_search(search, random_state)
    return compute_reports(call, {None: clusters}, truth is not None, ids, report_search)[None]


def get_truth_source(truth: Any) -> list[tuple[str, Any]]:
    return [] if truth is None else [("truth", truth)]


def compute_reports(
    call: Call,
    clusterings: dict[Any, Clusters],
    has_truth: bool,
    ids: Any,
    search: ReportSearch | None,
) -> dict[Any, Report]:
    """Return the reports by name, best first. Only the best gets the ``search``."""
    n, evaluation = call.count_points(), _Evaluation(call, _read_ids(call, ids), search)
    if has_truth:
        metrics = import_extra("sklearn.metrics")
        with prefix_errors("truth"):
            class_names, classes = encode_labels(call.get_labels(-1), n)
            validate_no_missing(class_names, classes, ", or pass missing='drop'")
    reports = evaluation.rank_clusterings(clusterings)
    for name, clusters in clusterings.items() if has_truth else ():
        # Each noise point is a cluster of its own, so that excluding points gains nothing.
        pair = (classes, np.where(clusters.codes == NOISE, -1 - np.arange(n), clusters.codes))
        ari, ami = metrics.adjusted_rand_score(*pair), metrics.adjusted_mutual_info_score(*pair)
        reports[name] = replace(reports[name], ari=float(ari), ami=float(ami))
    return reports


def _read_ids(call: Call, ids: Any) -> np.ndarray:
    n, is_in_dataset = call.dataset.n, ids is None or isinstance(ids, str)
    ids = call.dataset.row_names if is_in_dataset else np.fromiter(ids, object)
    if ids is not None and len(ids) != n:
        raise ValueError(f"ids must name each of the {n} points, but there are {len(ids)}")
    return np.arange(n) if ids is None else np.asarray(ids)


@dataclass(frozen=True)
class _PassResult:
    """What one pass over the distances yields for one labeling."""

    clusters: Clusters  # without noise
    rows: np.ndarray  # the row of X for each of its points
    means: Array
    upper_bounds: dict[str, bound.UpperBound]
    search_bound: float


@dataclass(frozen=True)
class _Evaluation:
    call: Call
    ids: np.ndarray
    search: ReportSearch | None

    def rank_clusterings(self, clusterings: dict[Any, Clusters]) -> dict[Any, Report]:
        if len(clusterings) == 1:
            return self._run_pass(clusterings, is_best=True)
        by_noise_mask, reports = dict[bytes, dict[Any, Clusters]](), dict[Any, Report]()
        for name, clusters in clusterings.items():
            noise_mask = np.packbits(clusters.codes == NOISE).tobytes()
            by_noise_mask.setdefault(noise_mask, {})[name] = clusters
        for group in by_noise_mask.values():
            reports |= self._run_pass(group)
        # Ties are broken by the order of `clusterings`, not by that of the groups.
        best = rank_names({name: reports[name].ranking_key for name in clusterings})[0]
        reports[best] = self._add_search(reports[best], clusterings[best])
        names = rank_names({name: reports[name].ranking_key for name in clusterings})
        return {name: reports[name] for name in names}

    def _add_search(self, best: Report, labeling: Clusters) -> Report:
        if not self.search:
            return best
        extend_report = partial(self.search.extend_report, best, labeling, self.call)
        return self.call.compute(extend_report, Selection(labeling.exclude_noise()[1]))

    def _run_pass(self, group: dict[Any, Clusters], is_best: bool = False) -> dict[Any, Report]:
        """Evaluate labelings with the same noise. The best comes alone, and gets the search."""
        call, search, first = self.call, self.search, next(iter(group.values()))
        labelings = [labeling.exclude_noise()[0] for labeling in group.values()]
        retained_indices = first.exclude_noise()[1]
        rows = call.get_row_indices(retained_indices)
        constraints = [bound.make_matching_constraints(clusters.sizes) for clusters in labelings]
        search_constraints = [search.get_constraint(clusters) for clusters in labelings if search]
        all_constraints = [*chain(*(each.values() for each in constraints)), *search_constraints]

        def create_reducers(plan: bound.Plan, source: Any) -> dict[str, Any]:
            reducers: dict[str, Any] = {"means": silhouette.accumulate_means(source, labelings)}
            reducers |= plan.make_accumulators(source)
            if is_best and search and search.should_cache_sums(first):
                reducers["sums"] = silhouette.accumulate_sums(source, labelings[0])
            return reducers

        def build_reports(distances: Distances) -> dict[Any, Report]:
            plan = bound.Plan(all_constraints, distances)
            results = distances.reduce_all("evaluate", partial(create_reducers, plan))
            solved, sums, reports = plan.solve_bounds(results, distances), results.get("sums"), {}
            for k, (name, clusters) in enumerate(zip(group, labelings, strict=True)):
                upper_bounds = {
                    key: solved[constraint] for key, constraint in constraints[k].items()
                }
                search_bound = solved[search_constraints[k]].bound if search else 1.0
                result = _PassResult(
                    clusters, rows, results["means"][:, k, :], upper_bounds, search_bound
                )
                reports[name] = self._build_report(name, result, distances)
            if search and is_best:
                sums = None if sums is None else distances.backend.to_host(sums)
                reports[name] = search.extend_report(reports[name], first, call, distances, sums)
            return reports

        return call.compute(build_reports, Selection(retained_indices))

    def _build_report(self, name: Any, result: _PassResult, distances: Distances) -> Report:
        clusters, to_host = result.clusters, distances.backend.to_host
        silhouettes = silhouette.compute_silhouettes(
            distances, clusters, result.means, silhouette.compute_means_and_neighbours
        )
        asw, macro = silhouettes.compute_average("micro"), silhouettes.compute_average("macro")
        s, means = to_host(silhouettes.values), to_host(silhouettes.means)
        upper_bounds, constraints = (
            dict(result.upper_bounds),
            bound.make_matching_constraints(clusters.sizes),
        )
        gap = min(upper_bounds[key].bound for key in constraints if key != "macro") - asw
        if silhouette.SCORE_TOLERANCE < gap < bound.get_discretization_error(distances.n_columns):
            # The error of the summaries may hide a proof of optimality.
            upper_bounds["cluster_sizes"] = bound.cap_by_exact_bound(
                upper_bounds["cluster_sizes"], distances, constraints["cluster_sizes"]
            )
        bounds = bound.reconcile_bounds(upper_bounds, asw, macro)
        a, b = distances.prepared.rescale_to_input_units(means[:, :2]).T
        point_scores = PointScores(
            ids=self.ids,
            index=self.call.dataset.index,
            retained_rows=result.rows,
            clusters=clusters,
            neighbours=means[:, 2].astype(np.int64),
            a=a,
            b=b,
            s=s,
            bound=np.maximum(upper_bounds["any"].point_bounds, s),
            constrained_bound=np.maximum(upper_bounds["cluster_sizes"].point_bounds, s),
            search_bound=min(result.search_bound, bounds["n_clusters"]),
        )
        descriptions = {key: each.format_description() for key, each in constraints.items()}
        run = self.call.describe_run(distances)
        return Report(name, asw, macro, bounds, descriptions, run, point_scores)
