"""Choosing the rows of a sample. Every column is kept, so each row's value is exact."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpubound.validation.arrays import parse_integer
from gpubound.validation.labels import Clusters

_MIN_STRATUM_ROWS = 4  # to estimate its variance
_MAX_EQUAL_ROWS = 30
type Generator = Any  # NumPy's, or its RandomState; naming them would import numpy.random


def make_generator(random_state: Any) -> Generator:
    """Return scikit-learn's stream for a seed. None does not use NumPy's global stream."""
    if isinstance(random_state, np.random.Generator | np.random.RandomState):
        return random_state
    seed = parse_integer(random_state)
    if random_state is not None and (seed is None or not 0 <= seed < 2**32):
        raise ValueError(
            "random_state must be None, an integer from 0 to 2**32 - 1, or a NumPy "
            f"generator, not {random_state!r}"
        )
    return np.random.RandomState(seed)


def draw_seed(random_state: Any) -> int:
    """Return a seed for work that may be retried, and must then draw the same numbers."""
    generator, seed = make_generator(random_state), parse_integer(random_state)
    return int.from_bytes(generator.bytes(4)) if seed is None else seed


def validate_sample_size(sample_size: Any, min_size: int = 1) -> int:
    size = parse_integer(sample_size)
    if size is None or size < min_size:
        raise ValueError(f"sample_size must be an integer from {min_size} up, not {sample_size!r}")
    return size


def sample_score_rows(
    clusters: Clusters, sample_size: Any, random_state: Any, is_macro: bool
) -> np.ndarray | None:
    """Return indices into the members, or None if the sample would include all of them."""
    sizes, size = clusters.sizes, validate_sample_size(sample_size)
    if size >= sizes.sum():
        return None
    if is_macro:  # clusters have equal weight
        return Strata(sizes, np.minimum(sizes, -(-size // len(sizes)))).draw_rows(random_state)
    # With no noise, these are the points that scikit-learn would draw.
    points = Strata(sizes.sum(keepdims=True), np.array([size])).draw_rows(random_state)
    indices: np.ndarray = np.sort(np.argsort(clusters.members)[points])
    return indices


@dataclass(frozen=True)
class Strata:
    """Ranges of consecutive indices, and the number of rows drawn from each."""

    sizes: np.ndarray
    counts: np.ndarray

    @classmethod
    def from_cluster_sizes(cls, cluster_sizes: np.ndarray, sample_size: Any) -> "Strata":
        """Make a stratum for each cluster or, if they are too many, for each run of clusters."""
        n = int(cluster_sizes.sum())
        size = min(n, validate_sample_size(sample_size, _MIN_STRATUM_ROWS))
        max_strata = max(1, size // (2 * _MIN_STRATUM_ROWS))
        sizes = np.add.reduceat(
            cluster_sizes, np.arange(0, len(cluster_sizes), -(-len(cluster_sizes) // max_strata))
        )
        # Up to half of the sample is allocated equally, so that small clusters are represented.
        equal_counts = np.minimum(sizes, min(_MAX_EQUAL_ROWS, size // (2 * len(sizes))))
        ends = (
            np.cumsum(sizes - equal_counts)
            * (size - equal_counts.sum())
            // max(1, n - equal_counts.sum())
        )
        return cls(sizes, equal_counts + np.diff(ends, prepend=0))

    def draw_rows(self, random_state: Any) -> np.ndarray:
        """Return the sorted indices of a sample."""
        stratum_ids = np.repeat(np.arange(len(self.sizes)), self.sizes)
        shuffled = make_generator(random_state).permutation(len(stratum_ids))
        shuffled = shuffled[np.argsort(stratum_ids[shuffled], kind="stable")]
        stops = np.cumsum(self.sizes) - self.sizes + self.counts
        indices: np.ndarray = np.sort(shuffled[np.arange(len(stratum_ids)) < stops[stratum_ids]])
        return indices

    @property
    def row_weights(self) -> np.ndarray:
        """The number of points that each sampled row represents."""
        return np.repeat(self.sizes / self.counts, self.counts)

    def draw_half_mask(self, generator: Generator) -> np.ndarray:
        """Return a mask that selects half of the sampled rows in each stratum."""
        stratum_ids = np.repeat(np.arange(len(self.counts)), self.counts)
        order = np.lexsort((generator.permutation(len(stratum_ids)), stratum_ids))
        return np.asarray(np.argsort(order) % 2 == 0)

    def estimate_mean(self, values: np.ndarray) -> tuple[float, float]:
        """Return the population mean and its 95% margin, from the sample's ``values`` in order."""
        from scipy.special import stdtrit

        counts, weights = self.counts, self.sizes / self.sizes.sum()
        stratum_ids, stratum_degrees = (
            np.repeat(np.arange(len(counts)), counts),
            np.maximum(counts - 1, 1),
        )
        means = np.bincount(stratum_ids, values) / counts
        variances = np.bincount(stratum_ids, (values - means[stratum_ids]) ** 2) / stratum_degrees
        terms = weights**2 * (1 - counts / self.sizes) * variances / counts
        if not (variance := terms.sum()):
            return float(weights @ means), 0.0
        degrees = 1 / ((terms / variance) ** 2 / stratum_degrees).sum()  # Welch and Satterthwaite's
        return float(weights @ means), float(stdtrit(degrees, 0.975)) * math.sqrt(variance)
