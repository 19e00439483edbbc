"""Finding two rows that sum to zero, whose Bray-Curtis distance would divide by it."""

import numpy as np

from gpubound.backends import Array, Backend
from gpubound.backends.arithmetic import split_chunks


def check_opposite_rows(
    backend: Backend, point_sets: dict[str, Array], order: np.ndarray | None
) -> None:
    sets = list(point_sets.values())
    # Opposite rows have opposite weighted sums, to the bit, and other rows hardly ever have.
    weights = np.random.default_rng(0).uniform(1, 2, sets[0].shape[1])
    keys = [_compute_weighted_sums(backend, points, weights) for points in sets]
    for i in np.flatnonzero(np.isin(-keys[0], keys[-1])).tolist():
        for j in np.flatnonzero(keys[-1] == -keys[0][i]).tolist():
            row, other = sets[0][i : i + 1, :], sets[-1][j : j + 1, :]
            if (i != j or len(sets) > 1) and not _compute_l1_norm(backend, row + other):
                first, second = (i, j) if order is None else sorted(order[[i, j]])
                cause = "are opposites" if _compute_l1_norm(backend, row) else "are both all zeros"
                raise ValueError(
                    f"rows {first} and {second} {cause}, so they have no braycurtis distance"
                )


def _compute_weighted_sums(backend: Backend, points: Array, weights: np.ndarray) -> np.ndarray:
    if hasattr(points, "nnz"):
        return np.asarray(points @ weights)
    factors = backend.from_host(weights)
    sums = [backend.sum_rows(points[row_slice, :] * factors) for row_slice in split_chunks(points)]
    return backend.to_host(backend.xp.concat(sums))


def _compute_l1_norm(backend: Backend, row: Array) -> float:
    return float(abs(row).sum() if hasattr(row, "nnz") else backend.xp.sum(abs(row)))
