"""A complete search: one local search, then restarts until the work budget is spent."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from gpubound.backends import NumpyBackend
from gpubound.engine import open_progress
from gpubound.engine.settings import format_size
from gpubound.reductions.distances import Distances
from gpubound.reductions.silhouette import (
    SCORE_TOLERANCE,
    compute_cluster_means,
    compute_silhouettes,
)
from gpubound.search.distance_access import estimate_pair_cost, make_clusters, open_distance_access
from gpubound.search.local_search import LocalSearch
from gpubound.search.partition import Partition, select_within_quota
from gpubound.search.restarts import Restarts

_BYTES_PER_SUM = 64  # for each point and cluster, with a step's temporaries
_MOVE_FRACTIONS = (1, 1 / 4)  # of the reassignments, tried in this order
_PROGRESS_STEPS = 100


@dataclass(frozen=True)
class SearchBudget:
    """The work is in the units of `gpubound.search.distance_access`."""

    restarts: float
    min_work: float  # restarts continue until this much is done, so that small problems get more
    max_work: float
    is_smoothed: bool = False  # whether the search begins with `ascend_smoothed`

    @classmethod
    def for_improve(cls, distances: Distances, cluster_count: int, effort: float = 1) -> Self:
        pass_work = 30 * distances.n_columns**2 * estimate_pair_cost(distances.prepared)
        restarts, max_work = 50 + 3 * cluster_count, max(8e9, pass_work)
        return cls(effort * restarts, effort * 2e8, effort * max_work, is_smoothed=True)

    @classmethod
    def for_report(cls, distances: Distances) -> Self:
        """Return a budget that, with the final scoring, takes under twice the rest of a report."""
        pass_work = distances.n_columns**2 * (estimate_pair_cost(distances.prepared) / 3 + 2)
        return cls(8, 2e7, max(3e8, pass_work))


@dataclass(frozen=True)
class SearchConstraints:
    cluster_count: int
    min_size: int  # points in a cluster
    bound: float = 1.0  # the search stops at this score


@dataclass(frozen=True)
class SearchResult:
    labels: np.ndarray
    score: float
    initial_score: float


def run_search(
    distances: Distances,
    initial_labels: np.ndarray | None,
    constraints: SearchConstraints,
    budget: SearchBudget,
    seed: int,
    sums: np.ndarray | None = None,
) -> SearchResult:
    """Return ``initial_labels``, which are numbered from 0, unless a clustering scores higher.

    ``sums`` is their `compute_cluster_sums`, if already computed.
    """
    validate_memory(distances.n_columns, constraints.cluster_count)
    access, restart_count = open_distance_access(distances, constraints.cluster_count), 0
    restarts = Restarts(access, constraints.min_size, np.random.default_rng(seed))

    def get_fraction_done() -> float:
        restart_fraction = min(restart_count / budget.restarts, access.work / budget.min_work)
        return min(1.0, max(restart_fraction, access.work / budget.max_work))

    progress = distances.settings.progress
    bar = open_progress(progress, "search", _PROGRESS_STEPS, int(budget.max_work), "%")
    with bar as report, np.errstate(all="ignore"):
        local_search = LocalSearch(
            access,
            restarts.min_size,
            budget.max_work,
            lambda: report(int(99 * get_fraction_done())),
        )
        labels = restarts.draw_initial_labels() if initial_labels is None else initial_labels
        best = access.make_partition(labels) if sums is None else Partition(labels, sums.T.copy())
        initial = SearchResult(labels, score := _compute_score(distances, best), score)
        if constraints.bound - best.score > SCORE_TOLERANCE:
            best = local_search.ascend_smoothed(best) if budget.is_smoothed else best
            best = local_search.find_optimum(best)
        while constraints.bound - best.score > SCORE_TOLERANCE and get_fraction_done() < 1:
            restart_count += 1
            start = restarts.draw_start(best, restart_count, may_initialize=initial_labels is None)
            if (candidate := local_search.find_optimum(start, best.score)).is_better_than(best):
                best = candidate
        # Updated sums accumulate rounding error, and a callable metric may be asymmetric.
        if best.labels is not labels:
            score = _compute_score(distances, access.make_partition(best.labels))
        report(_PROGRESS_STEPS)
    if score - initial.score <= SCORE_TOLERANCE:
        return initial
    return SearchResult(_match_labels(labels, best), score, initial.score)


def reassign_points(
    distances: Distances,
    labels: np.ndarray,
    values: np.ndarray,
    neighbours: np.ndarray,
    constraints: SearchConstraints,
) -> SearchResult:
    """Move the points with negative silhouettes to their neighbours, lowest first.

    This one step replaces the search if the sums for every point and cluster exceed memory.
    """
    initial_score = float(values.mean())
    points = np.argsort(values, kind="stable")[: (values < 0).sum()]
    points = points[select_within_quota(labels[points], np.bincount(labels) - constraints.min_size)]
    for fraction in _MOVE_FRACTIONS if len(points) else ():
        selected, new_labels = points[: int(np.ceil(fraction * len(points)))], labels.copy()
        new_labels[selected] = neighbours[selected]
        clusters = make_clusters(new_labels, constraints.cluster_count)
        means = compute_cluster_means(distances, clusters)
        score = compute_silhouettes(distances, clusters, means).compute_average("micro")
        if score - initial_score > SCORE_TOLERANCE:
            return SearchResult(new_labels, score, initial_score)
    return SearchResult(labels, initial_score, initial_score)


def validate_memory(n: int, cluster_count: int) -> None:
    size = _BYTES_PER_SUM * n * cluster_count
    if size > 10**8 and size > NumpyBackend().get_free_memory():
        raise MemoryError(
            f"a search among {n:,} points in {cluster_count:,} clusters needs {format_size(size)}, "
            "which is more memory than is free"
        )


def _compute_score(distances: Distances, partition: Partition) -> float:
    """Return the score with underflowed distances recomputed, which `Partition` does not do."""
    with distances.backend.activate_device():
        means = distances.backend.from_host(np.stack([partition.a, partition.b], axis=1))
    clusters = make_clusters(partition.labels, len(partition.sizes))
    return compute_silhouettes(distances, clusters, means).compute_average("micro")


def _match_labels(initial_labels: np.ndarray, best: Partition) -> np.ndarray:
    """Renumber the clusters, which restarts permute, by greatest overlap with the initial ones."""
    cluster_count = len(best.sizes)
    pairs, overlaps = np.unique(best.labels * cluster_count + initial_labels, return_counts=True)
    names, is_free = np.full(cluster_count, -1), np.ones(cluster_count, bool)
    for pair in pairs[np.argsort(-overlaps, kind="stable")].tolist():
        new, old = divmod(pair, cluster_count)
        if names[new] < 0 and is_free[old]:
            names[new], is_free[old] = old, False
    names[names < 0] = np.flatnonzero(is_free)
    return np.asarray(names[best.labels])
