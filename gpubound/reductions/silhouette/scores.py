"""From each point's two means to its silhouette, and from those to a score."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from gpubound.backends import Array, Backend
from gpubound.backends.arithmetic import scale_by_power_of_two
from gpubound.reductions.distances import Distances
from gpubound.reductions.silhouette.sums import compute_cluster_means
from gpubound.validation.labels import Clusters
from gpubound.validation.preparation import underflow

SCORE_TOLERANCE = 1e-6  # a smaller difference between two scores may come from float32 distances

type FindMeans = Callable[[Distances, Clusters], Array]


@dataclass(frozen=True)
class Silhouettes:
    backend: Backend
    clusters: Clusters
    points: np.ndarray  # the columns whose silhouettes these are
    values: Array
    means: Array  # with the underflowed rows recomputed

    def compute_average(self, kind: str, weights: np.ndarray | None = None) -> float:
        """Return the "micro" or "macro" mean. ``weights`` has an entry for each column."""
        with self.backend.activate_device():
            if kind == "micro" and weights is None:
                return float(self.backend.xp.mean(self.values))
            fractions = np.ones(len(self.points)) if weights is None else weights[self.points]
            if kind == "macro":
                codes = self.clusters.codes[self.points]
                fractions = fractions / np.bincount(codes, fractions)[codes]
            device_weights = self.backend.from_host(fractions / fractions.sum())
            return float(self.backend.xp.sum(self.values * device_weights))


def compute_silhouettes(
    distances: Distances,
    clusters: Clusters,
    means: Array,
    find_means: FindMeans = compute_cluster_means,
) -> Silhouettes:
    """Convert ``means``. ``find_means`` recomputes them for rows whose distances underflowed."""
    backend = distances.backend
    points = backend.to_host(distances.prepared.diagonal_indices)
    with backend.activate_device():
        means, row_scaled = _repair_underflow(distances, clusters, means, find_means)
        xp, a, b = backend.xp, row_scaled[:, 0], row_scaled[:, 1]
        has_other_members = backend.from_host((clusters.sizes > 1)[clusters.codes[points]])
        larger = xp.maximum(a, b)
        values = xp.where(has_other_members & (larger > 0), (b - a) / larger, 0.0)
    return Silhouettes(backend, clusters, points, values, means)


def _repair_underflow(
    distances: Distances, clusters: Clusters, means: Array, find_means: FindMeans
) -> tuple[Array, Array]:
    """Return the means in the units of a tile, and with each row in units that do not underflow."""
    prepared, xp, weights = distances.prepared, distances.backend.xp, clusters.weights
    if not underflow.may_underflow(prepared):
        return means, means
    is_low = xp.maximum(means[:, :1], means[:, 1:2]) < underflow.get_min_reliable_distance(prepared)
    if not (xp.any(is_low) and (rescaled := underflow.rescale_tiny_values(prepared))):
        return means, means
    rescaled_distances = Distances(
        rescaled, replace(distances.request, workers=None)
    ).with_progress(False)
    recomputed = find_means(rescaled_distances, clusters)
    has_tiny_weights = (
        weights is not None and weights.min() < underflow.MIN_WEIGHT_RATIO * weights.max()
    )
    if has_tiny_weights and xp.any(is_low & (recomputed[:, :2] > 0)):
        raise ValueError(
            "the weights and the features both span more than float64 can weigh together; "
            f"set the weights below {underflow.MIN_WEIGHT_RATIO:g} of the largest to 0"
        )
    row_scaled = xp.where(is_low, recomputed, means)
    scale_by_power_of_two(recomputed[:, :2], prepared.exponent - rescaled.exponent)
    return xp.where(is_low, recomputed, means), row_scaled
