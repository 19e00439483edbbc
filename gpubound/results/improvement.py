"""What a search found, and what data without clusters would score."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpubound.reductions.bounds import Constraint
from gpubound.results.run import Run


@dataclass(frozen=True)
class Baseline:
    """The range of the best scores of Gaussian null samples with the points' covariance.

    A score within it shows no sign of clusters. A score above it does not prove that there are any.

    Attributes
    ----------
    low, high : float
    """

    low: float
    high: float


@dataclass(frozen=True, repr=False, eq=False)
class ImprovementData:
    """The data of a `Improvement`, whose docstring describes the fields."""

    labels: np.ndarray
    asw: float
    given_asw: float | None
    n_moved: int | None
    n_clusters: int
    min_cluster_size: int
    bound: float
    run: Run
    is_split_of_outliers: bool = False

    @property
    def constraint(self) -> str:
        """The description of the constraint, to follow the word "clustering"."""
        return Constraint(
            self.run.n, self.min_cluster_size, (self.n_clusters,) * 2
        ).format_description()

    def to_summary_dict(self) -> dict[str, Any]:
        keys = ("asw", "given_asw", "n_moved", "n_clusters", "min_cluster_size", "bound")
        return {key: getattr(self, key) for key in (*keys, "is_split_of_outliers")}
