"""The change in the sum of the silhouettes from moving one point."""

import numpy as np

from gpubound.search.distance_access import OnDemandDistances
from gpubound.search.partition import Moves, Partition, convert_to_silhouettes

_MIN_EXPONENT = -12  # of a softmin weight; smaller ones could be subnormal, which is slow


def estimate_gains(
    access: OnDemandDistances, current: Partition, points: np.ndarray, temperature: float = 0
) -> np.ndarray:
    """Return a row for each destination cluster and a column for each of ``points``.

    The point's own change is exact. The others' is first-order, and ignores changes of neighbour.
    With a ``temperature``, the others' b is a soft minimum, which anticipates those changes.
    """
    means, sizes, a, b = current.compute_means(), current.sizes, current.a, current.b
    is_neighbour, larger = means == b, np.maximum(a, b)
    per_unit = np.where((larger > 0) & (current.other_member_counts > 0), 1 / larger, 0)
    # The derivative of each silhouette by its point's sum of distances to each cluster.
    shares, shared_means = is_neighbour, np.broadcast_to(b, means.shape)
    if temperature:
        shares, shared_means = _soften_minimum(means, b, temperature)
    slopes = shares * (a * per_unit * per_unit)
    slopes *= (1 / sizes)[:, None]
    own_slopes = -b * per_unit * per_unit / np.maximum(current.other_member_counts, 1)
    own_terms = np.bincount(current.labels, own_slopes * a, len(sizes))
    at_means = np.einsum("kn,kn->k", slopes, shared_means) + own_terms
    slopes.put(current.own_indices, own_slopes)

    # An added point shifts each mean by its distance minus that mean, over the cluster's new size.
    effects = access.compute_weighted_sums(points, slopes) - at_means[:, None]
    means, is_neighbour, slopes = (array.take(points, 1) for array in (means, is_neighbour, slopes))
    a, b, origins, indices = a[points], b[points], current.labels[points], np.arange(len(points))
    effects += slopes * shared_means[:, points]  # exclude the point's effect on itself
    leaving_effects = effects[origins, indices] + own_slopes[points] * (a - b)
    leaving_effects *= (sizes / np.maximum(sizes - 1, 1))[origins]
    gains: np.ndarray = effects * (sizes / (sizes + 1))[:, None]

    second_means = np.where(is_neighbour, np.inf, means).min(axis=0)
    alternatives = np.minimum(a, second_means), np.minimum(a, b)
    gains += convert_to_silhouettes(means, np.where(is_neighbour, *alternatives))
    gains -= leaving_effects + current.silhouettes[points]
    gains[origins, indices] = -np.inf
    access.add_step_work(3 * gains.size)
    return gains


def _soften_minimum(
    means: np.ndarray, b: np.ndarray, temperature: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return each cluster's softmin weight in b, and its mean wherever that weight is not 0."""
    exponents = (b - means) / (temperature * b)
    is_near = exponents > _MIN_EXPONENT
    weights = np.exp(exponents, out=np.zeros_like(means), where=is_near)
    return weights / np.maximum(weights.sum(axis=0), 1), np.where(is_near, means, b)


def compute_exact_gains(access: OnDemandDistances, current: Partition, moves: Moves) -> np.ndarray:
    """Return the gain of each move in isolation. Only the means to its two clusters change."""
    points, origins, targets = moves.points, current.labels[moves.points], moves.targets
    rows, means, indices = access.read_rows(points), current.compute_means(), np.arange(len(points))
    all_points, smallest = np.arange(len(current.labels)), []
    for _ in range(3):
        nearest = means.argmin(axis=0)
        smallest.append((nearest, means[nearest, all_points]))
        means[nearest, all_points] = np.inf
    b = smallest[2][1]  # becomes the minimum mean over the clusters that the move leaves unchanged
    for nearest, mean in smallest[1::-1]:
        b = np.where((nearest == origins[:, None]) | (nearest == targets[:, None]), b, mean)

    labels = np.tile(current.labels, (len(points), 1))
    labels[indices, points] = targets
    a, has_other_members = current.a, current.other_member_counts > 0
    for clusters, sums, change in (
        (origins, current.sums[origins] - rows, -1),
        (targets, current.sums[targets] + rows, 1),
    ):
        is_member = labels == clusters[:, None]
        others = (current.sizes[clusters] + change)[:, None] - is_member
        sums /= np.maximum(others, 1)
        a, b = np.where(is_member, sums, a), np.where(is_member, b, np.minimum(b, sums))
        has_other_members = np.where(is_member, others > 0, has_other_members)
    access.add_step_work(3 * rows.size)
    changes = convert_to_silhouettes(a, b) * has_other_members - current.silhouettes
    return np.asarray(changes.sum(axis=1))
