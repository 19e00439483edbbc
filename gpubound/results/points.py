"""The scores of each point of a clustering, and of each cluster."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpubound.validation.labels import Clusters


@dataclass(frozen=True)
class PointScores:
    ids: np.ndarray  # of all the points
    index: Any  # the input's own, if it has one
    retained_rows: np.ndarray  # the rows that are not noise, which the other fields describe
    clusters: Clusters
    neighbours: np.ndarray
    a: np.ndarray
    b: np.ndarray
    s: np.ndarray
    bound: np.ndarray
    constrained_bound: np.ndarray
    search_bound: float  # on the mean, under the constraint that a search from here keeps

    @property
    def cluster_order(self) -> list[int]:
        """The cluster indices in the natural order of their names, with 2 before 10."""
        names = self.clusters.names.tolist()
        if all(isinstance(name, int | float) for name in names):
            return sorted(range(len(names)), key=names.__getitem__)
        from natsort import index_natsorted, ns

        sort_keys = [name if isinstance(name, int | float) else str(name) for name in names]
        return index_natsorted(sort_keys, alg=ns.IGNORECASE)

    def build_point_frame(self) -> Any:
        import pandas as pd

        names, keys = self.clusters.names, ("a", "b", "s", "bound", "constrained_bound")
        columns = {
            "id": self.ids[self.retained_rows],
            "cluster": names[self.clusters.codes],
            "neighbour": names[self.neighbours],
        }
        index = self.retained_rows if self.index is None else self.index[self.retained_rows]
        return pd.DataFrame(columns | {key: getattr(self, key) for key in keys}, index)

    def build_cluster_columns(self) -> dict[str, list[Any]]:
        names, sizes, codes = self.clusters.names, self.clusters.sizes, self.clusters.codes
        pairs, pair_counts = np.unique(codes * len(sizes) + self.neighbours, return_counts=True)
        pairs = pairs[np.lexsort((-pair_counts, pairs // len(sizes)))]
        modal_neighbours = pairs[np.searchsorted(pairs // len(sizes), np.arange(len(sizes)))] % len(
            sizes
        )
        columns = {
            "cluster": names,
            "size": sizes,
            "silhouette": np.bincount(codes, self.s) / sizes,
            "negative": np.bincount(codes[self.s < 0], minlength=len(sizes)),
            "neighbour": names[modal_neighbours],
            "bound": np.bincount(codes, self.bound) / sizes,
            "constrained_bound": np.bincount(codes, self.constrained_bound) / sizes,
        }
        order = self.cluster_order
        return {key: values[order].tolist() for key, values in columns.items()}
