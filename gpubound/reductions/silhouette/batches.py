"""How well the batches mix within each cell type: the mean of 1 - |s| over its cells."""

from collections.abc import Callable, Sequence

import numpy as np

from gpubound.backends import Array
from gpubound.engine import open_progress
from gpubound.metrics.table import Metric
from gpubound.reductions.distances import Distances
from gpubound.reductions.silhouette.scores import FindMeans, compute_silhouettes
from gpubound.reductions.silhouette.sums import (
    compute_cluster_means,
    compute_cluster_sums,
    estimate_shortcut_fraction,
)
from gpubound.validation.batches import CellType
from gpubound.validation.labels import Clusters

_MAX_SUMS = 2**21  # held at once, so that memory does not grow with the number of batches


def count_pairs(types: Sequence[CellType]) -> int:
    return sum(len(cell_type.cells) ** 2 for cell_type in types if cell_type.batches)


def estimate_pair_fraction(metric: Metric | None, types: Sequence[CellType]) -> float:
    """Return the cost of the shortcuts, relative to visiting all of `count_pairs`."""
    shapes = [
        (len(cell_type.batches.sizes), len(cell_type.cells))
        for cell_type in types
        if cell_type.batches
    ]
    costs = (n * n * estimate_shortcut_fraction(metric, count, n, n) for count, n in shapes)
    return sum(costs) / count_pairs(types)


def compute_mixing_scores(
    distances: Distances, types: Sequence[CellType], find_means: FindMeans
) -> list[float]:
    """Score each type that is not skipped. The columns are the cells of all types, in order."""
    backend, scores, first = distances.backend, [], 0
    progress, pairs = distances.settings.progress, count_pairs(types)
    with open_progress(progress, "batch silhouette", distances.n_columns, pairs) as show:
        for cell_type in types:
            rows = range(first, first := first + len(cell_type.cells))
            if cell_type.batches:
                subset = distances.select_subset(np.arange(rows.start, rows.stop))
                means = find_means(_with_partial_progress(show, rows, subset), cell_type.batches)
                values = compute_silhouettes(subset, cell_type.batches, means, find_means).values
                with backend.activate_device():
                    scores.append(1 - float(backend.xp.mean(backend.xp.abs(values))))
            show(rows.stop)
    return scores


def compute_means_to_others(distances: Distances, batches: Clusters) -> Array:
    """Return each cell's a and, as b, its mean distance to all cells of the other batches."""
    backend, n, count = distances.backend, distances.n_rows, len(batches.sizes)
    xp, progress, height = backend.xp, distances.settings.progress, max(1, _MAX_SUMS // count)
    with backend.activate_device(), open_progress(progress, "batch silhouette", n, n * n) as show:
        means = backend.empty((n, 2), "float64")
        for start in range(0, n, height):
            rows = range(start, min(start + height, n))
            view = distances if height >= n else distances.select_rows(np.arange(start, rows.stop))
            sums = compute_cluster_sums(_with_partial_progress(show, rows, view), batches)
            own_codes = backend.from_host(batches.codes[start : rows.stop])
            is_own = own_codes[:, None] == backend.arange(0, count)
            means[start : rows.stop, 0] = backend.sum_rows(xp.where(is_own, sums, 0.0))
            means[start : rows.stop, 1] = backend.sum_rows(xp.where(is_own, 0.0, sums))
        sizes = batches.cluster_weights[batches.codes]
        return means / backend.from_host(np.stack([np.maximum(sizes - 1, 1), n - sizes], axis=1))


def _with_partial_progress(
    show: Callable[[int], object], rows: range, distances: Distances
) -> Distances:
    """Return ``distances`` with passes that advance an outer progress bar across ``rows``."""
    return distances.with_progress(lambda done, total: show(rows.start + len(rows) * done // total))


MEAN_FUNCTIONS: dict[str, FindMeans] = {
    "asw": compute_cluster_means,
    "bras": compute_means_to_others,
}
