"""The constraints that define which clusterings a bound covers."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpubound.backends import convert_to_host
from gpubound.validation.arrays import parse_integer

type SizeRange = tuple[int, int]  # minimum and maximum, inclusive


@dataclass(frozen=True)
class Constraint:
    n: int
    min_size: int = 1  # points in a cluster
    counts: SizeRange | None = None  # of clusters
    sizes: tuple[int, ...] = ()  # of all the clusters, in increasing order
    macro: bool = False
    tighten: bool = True

    @property
    def size_range(self) -> SizeRange:
        """The sizes that a cluster may have."""
        if self.sizes:
            return self.sizes[0], self.sizes[-1]
        return self.get_size_range(self.counts[0] if self.counts else 2)

    def get_size_range(self, count: int) -> SizeRange:
        return self.min_size, self.n - (count - 1) * self.min_size

    @property
    def is_coupled(self) -> bool:
        """Whether the bound is more than the mean of the points' own bounds."""
        return self.tighten and bool(self.counts or self.sizes)

    def format_description(self) -> str:
        """Return the phrase that follows "clustering"; empty if there is no constraint."""
        if self.sizes:
            return "with these cluster sizes"
        size_clause = f" of {self.min_size:,} points or more" * (self.min_size > 1)
        if not self.counts:
            return size_clause and f"into clusters{size_clause}"
        return (
            f"into {' to '.join(f'{k:,}' for k in sorted(set(self.counts)))} clusters{size_clause}"
        )


def read_constraint(
    n: int,
    min_cluster_size: Any = 1,
    n_clusters: Any = None,
    cluster_sizes: Any = None,
    macro: bool = False,
    tighten: bool = True,
) -> Constraint:
    min_size = parse_integer(min_cluster_size)
    if min_size is None or not 1 <= min_size <= n // 2:
        raise ValueError(
            f"min_cluster_size must be an integer from 1 to {n // 2} "
            f"(half of the {n} points), not {min_cluster_size!r}"
        )
    if tighten not in (True, False):
        raise ValueError(f"tighten must be True or False, not {tighten!r}")
    counts = None if n_clusters is None else _parse_counts(n_clusters, n, min_size)
    if cluster_sizes is None:
        if macro:
            raise ValueError("a bound on the macro silhouette needs cluster_sizes")
        return Constraint(n, min_size, counts, tighten=tighten)
    sizes = _parse_sizes(cluster_sizes, n)
    if sizes[0] < min_size:
        raise ValueError(f"cluster_sizes has a cluster of {sizes[0]}, below min_cluster_size")
    if counts and not counts[0] <= len(sizes) <= counts[1]:
        raise ValueError(f"cluster_sizes has {len(sizes)} clusters, but n_clusters={n_clusters!r}")
    return Constraint(n, sizes[0], None, sizes, macro, tighten)


def _parse_counts(n_clusters: Any, n: int, min_size: int) -> SizeRange:
    """Return the range of cluster counts, clipped to the feasible ones."""
    if isinstance(n_clusters, range):
        values = [*n_clusters[:1], *n_clusters[-1:]]
    else:
        values = np.ravel(convert_to_host(n_clusters)).tolist()
    numbers = [number for value in values if (number := parse_integer(value)) is not None]
    if numbers and len(numbers) == len(values):
        min_count, max_count = max(2, min(numbers)), min(n // min_size, max(numbers))
        if min_count <= max_count:
            return min_count, max_count
    size_clause = f", at least {min_size} in each" * (min_size > 1)
    raise ValueError(
        f"n_clusters must be an integer from 2 to {n // min_size} ({n} points{size_clause}), "
        f"or a range of them, not {n_clusters!r}"
    )


def _parse_sizes(cluster_sizes: Any, n: int) -> tuple[int, ...]:
    values = convert_to_host(cluster_sizes)
    is_vector = values.ndim == 1 and values.dtype.kind in "iuf"
    if not (is_vector and ((values >= 0) & (values <= n) & (values == np.floor(values))).all()):
        raise ValueError(f"cluster_sizes must be a list of integers from 0 to {n - 1}")
    sizes = np.sort(values[values > 0].astype(np.int64))
    if sizes.sum() != n:
        raise ValueError(f"cluster_sizes must sum to the {n} points, but they sum to {sizes.sum()}")
    if len(sizes) < 2:
        raise ValueError(f"cluster_sizes must name 2 to {n} clusters, not one")
    return tuple(sizes.tolist())
