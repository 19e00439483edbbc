"""A clustering with each point's distance sums, from which the effect of a move follows."""

import functools
from typing import NamedTuple

import numpy as np

_MIN_GAIN = 1e-10


class Moves(NamedTuple):
    points: np.ndarray
    targets: np.ndarray  # the destination cluster of each point

    def select_moves(self, indices: np.ndarray | slice) -> "Moves":
        return Moves(self.points[indices], self.targets[indices])


class Partition:
    """``sums`` has a row for each cluster and a column for each point. No cluster is empty."""

    def __init__(self, labels: np.ndarray, sums: np.ndarray) -> None:
        self.labels, self.sums, self.sizes = labels, sums, np.bincount(labels, None, len(sums))
        self.own_indices = labels * len(labels) + np.arange(len(labels))  # flat, into ``sums``
        self.other_member_counts = self.sizes[labels] - 1
        self.a = sums.take(self.own_indices) / np.maximum(self.other_member_counts, 1)
        self.b = self.compute_means().min(axis=0)
        self.silhouettes = convert_to_silhouettes(self.a, self.b) * (self.other_member_counts > 0)
        self.score = float(self.silhouettes.sum()) / len(labels)

    def compute_means(self) -> np.ndarray:
        """Return each point's mean distance to each cluster; infinite for its own. Not cached."""
        means: np.ndarray = self.sums * (1 / self.sizes)[:, None]
        means.put(self.own_indices, np.inf)
        return means

    @functools.cached_property
    def neighbours(self) -> np.ndarray:
        return np.asarray(self.compute_means().argmin(axis=0))

    def is_better_than(self, other: "Partition") -> bool:
        return self.score > other.score + _MIN_GAIN

    def relabel_points(self, moves: Moves) -> np.ndarray:
        labels = self.labels.copy()
        labels[moves.points] = moves.targets
        return labels

    def filter_moves(self, moves: Moves, min_size: int) -> Moves:
        """Keep the first moves out of each cluster, as long as it retains ``min_size`` points."""
        return moves.select_moves(
            select_within_quota(self.labels[moves.points], self.sizes - min_size)
        )


def select_within_quota(clusters: np.ndarray, quotas: np.ndarray) -> np.ndarray | slice:
    """Return an index that selects each cluster's first entries, up to its quota."""
    counts = np.bincount(clusters, None, len(quotas))
    if (counts <= quotas).all():
        return slice(None)
    ranks = np.empty_like(clusters)
    starts = np.repeat(np.cumsum(counts) - counts, counts)
    ranks[np.argsort(clusters, kind="stable")] = np.arange(len(clusters)) - starts
    return np.asarray(ranks < quotas[clusters])


def convert_to_silhouettes(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Clip the result, since an updated sum that should be 0 may be slightly negative."""
    larger = np.maximum(a, b)
    values: np.ndarray = np.divide(b - a, larger, out=np.zeros_like(larger), where=larger > 0)
    return values.clip(-1, 1, out=values)
