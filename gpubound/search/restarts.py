"""Starting points for local search: initializations, and perturbations of a local optimum."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpubound.search.distance_access import OnDemandDistances
from gpubound.search.partition import Moves, Partition, convert_to_silhouettes, select_within_quota

_EXCHANGE_PROBABILITY = 0.15
_INITIALIZATION_PERIOD = 8  # restarts, of which two may discard the best partition


@dataclass(frozen=True)
class Restarts:
    """Draws clusterings that have at least ``min_size`` points in every cluster."""

    access: OnDemandDistances
    min_size: int
    rng: Any

    def draw_start(self, best: Partition, restart: int, may_initialize: bool) -> Partition:
        access, phase = self.access, restart % _INITIALIZATION_PERIOD
        if may_initialize and phase == 0:
            return access.make_partition(self.draw_initial_labels())
        if may_initialize and phase == _INITIALIZATION_PERIOD // 2:
            return access.make_partition(self._draw_outlier_labels(best))
        access.add_step_work(20 * access.n)
        if best.sizes.min() == self.min_size and self.rng.random() < _EXCHANGE_PROBABILITY:
            return access.apply_moves(best, self._draw_exchange(best))
        return access.apply_moves(best, self._draw_rebuild(best))

    def draw_initial_labels(self) -> np.ndarray:
        """Assign each point to its nearest centre. The centres are drawn as in k-means++."""
        access, n = self.access, self.access.n
        rows = [access.read_rows(self.rng.choice(n, 1))[0].astype(np.float64)]
        nearest, trial_count = rows[0], 2 + int(np.log(access.cluster_count))
        for _ in range(access.cluster_count - 1):
            weights = (nearest / nearest.max()) ** 2 if nearest.any() else np.ones(n)
            centres = self.rng.choice(n, trial_count, p=weights / weights.sum())
            trial_rows = access.read_rows(centres).astype(np.float64)
            rows.append(trial_rows[np.minimum(trial_rows, nearest).sum(axis=1).argmin()])
            nearest = np.minimum(nearest, rows[-1])
        labels: np.ndarray = np.argmin(rows, axis=0)
        for cluster, row in enumerate(rows):
            if (deficit := self.min_size - np.count_nonzero(labels == cluster)) > 0:
                labels[self._list_movable_points(labels, row)[:deficit]] = cluster
        return labels

    def _draw_outlier_labels(self, best: Partition) -> np.ndarray:
        """Return one large cluster, and clusters of ``min_size`` around outlying points."""
        labels, negated_sums = np.zeros(self.access.n, np.int64), -best.sums.sum(axis=0)
        for cluster in range(1, len(best.sizes)):
            (remaining,) = np.nonzero(labels == 0)
            centre = remaining[self._draw_low_index(negated_sums[remaining], bias=6)]
            row = self.access.read_rows(np.array([centre]))[0]
            labels[remaining[np.argsort(row[remaining], kind="stable")[: self.min_size]]] = cluster
        return labels

    def _draw_exchange(self, best: Partition) -> Moves:
        """Exchange two points between a smallest cluster, which cannot shrink, and a neighbour."""
        first = self.rng.choice(np.flatnonzero(best.other_member_counts + 1 == best.sizes.min()))
        second = self.rng.choice(np.flatnonzero(best.labels == best.neighbours[first]))
        return Moves(np.array([first, second]), best.labels[[second, first]])

    def _draw_rebuild(self, best: Partition) -> Moves:
        """Move a cluster's points to their neighbours, and rebuild it around a random centre."""
        cluster, min_size = self._draw_low_index(_estimate_removal_losses(best)), self.min_size
        labels = np.where(best.labels == cluster, best.neighbours, best.labels)
        # A new cluster gains most where silhouettes are low, or points are far from all others.
        centre = self._draw_low_index(best.silhouettes if self.rng.random() < 0.7 else -best.a)
        movable = self._list_movable_points(labels, self.access.read_rows(np.array([centre]))[0])
        max_size = max(min_size, int(np.sum(labels == labels[centre])) * 2 // 3)
        size = int(min_size * ((max_size + 1) / min_size) ** self.rng.random())
        labels[movable[:size]] = cluster
        (points,) = np.nonzero(labels != best.labels)
        return Moves(points, labels[points])

    def _draw_low_index(self, values: np.ndarray, bias: int = 2) -> int:
        """Draw an index, with a higher probability for lower ``values``."""
        return int(np.argsort(values, kind="stable")[int(len(values) * self.rng.random() ** bias)])

    def _list_movable_points(self, labels: np.ndarray, distances: np.ndarray) -> np.ndarray:
        """Return the points that their clusters can lose, by increasing distance."""
        order = np.argsort(distances, kind="stable")
        return order[select_within_quota(labels[order], np.bincount(labels) - self.min_size)]


def _estimate_removal_losses(current: Partition) -> np.ndarray:
    """Estimate each cluster's loss: its points' b becomes their a, and the next mean their b."""
    means = current.compute_means()
    means[current.neighbours, np.arange(len(current.labels))] = np.inf
    new_silhouettes = convert_to_silhouettes(current.b, means.min(axis=0)) if len(means) > 2 else 0
    return np.bincount(current.labels, current.silhouettes - new_silhouettes, len(means))
