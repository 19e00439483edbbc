"""Several clusterings of the same points, in the form that every implementation sums over."""

import itertools
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from gpubound.backends import Array
from gpubound.validation.labels import NOISE, Clusters
from gpubound.validation.preparation.prepared import PreparedInput

MEAN_BYTES = 40  # for each row and cluster, while the array API finds the means


class MeanFinder(Protocol):
    def __call__(self, sums: Array, rows: slice, first: int = 0) -> Array:
        """Return a, b and the neighbor of ``rows`` in each clustering, from their cluster sums.

        ``sums`` may start at cluster ``first``. A row whose own cluster is not in it has a = 0.
        """


class Clusterings:
    """Clusters are numbered consecutively across the clusterings, which share their weights."""

    def __init__(self, items: Sequence[Clusters]) -> None:
        self.items, self.weights = items, items[0].weights
        offsets = [0, *itertools.accumulate(len(clustering.sizes) for clustering in items)]
        self.offsets, self.cluster_count = np.array(offsets), offsets[-1]
        self.cluster_weights = np.concatenate([clustering.cluster_weights for clustering in items])
        # For each point and clustering: its cluster, or ``cluster_count`` if it has none.
        codes = np.array([clustering.codes for clustering in items]).T
        self.codes = np.add(codes, self.offsets[:-1], order="C")
        self.codes[codes == NOISE] = self.cluster_count

    @property
    def other_weights(self) -> np.ndarray:
        """For each point and clustering: the weight of the rest of its cluster, or else 1."""
        totals = self.cluster_weights.take(self.codes, mode="clip")
        if self.weights is None:
            return np.where(totals > 1, totals - 1, 1.0)
        # Subtracting a point that outweighs the rest would cancel.
        is_dominant = (weights := self.weights[:, None]) > 0.75 * totals
        remainders = np.bincount(self.codes.ravel(), np.where(is_dominant, 0, weights).ravel())
        others = np.where(is_dominant, remainders[self.codes], totals - weights)
        return np.where(others > 0, others, 1.0)

    def select_rows(self, prepared: PreparedInput) -> list[Array]:
        """Return `codes` and `other_weights` for the rows of ``prepared``, on its backend."""
        backend, tables = prepared.backend, (self.codes, self.other_weights)
        return [backend.take_rows(backend.from_host(x), prepared.diagonal_indices) for x in tables]

    def cast_weights(self, dtype: str) -> np.ndarray:
        return (
            np.ones(len(self.codes), dtype) if self.weights is None else self.weights.astype(dtype)
        )
