"""The rule by which labelings of the same points are ranked, best first."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

MAX_OUTLIER_FRACTION = 0.01  # of the points; smaller clusters that together hold fewer are outliers
_OUTLIER_PENALTY = 3.0  # silhouettes run from -1 to 1, so such a split falls below all the others
NO_SILHOUETTE_SCORE = -5.0  # lower still


def is_split_of_outliers(sizes: np.ndarray) -> bool:
    return bool(sizes.sum() - sizes.max() < MAX_OUTLIER_FRACTION * sizes.sum())


@dataclass(frozen=True, eq=False)
class RankingKey:
    """All that decides a labeling's rank."""

    asw: float  # of the points that are not noise
    sizes: np.ndarray
    n_noise: int

    @property
    def retained_fraction(self) -> float:
        retained_count = int(self.sizes.sum())
        return retained_count / (retained_count + self.n_noise)

    @property
    def asw_with_noise(self) -> float:
        return self.asw * self.retained_fraction

    @property
    def is_split_of_outliers(self) -> bool:
        return is_split_of_outliers(self.sizes)

    @property
    def ranking_score(self) -> float:
        """The score to rank by; the highest is best."""
        return self.asw_with_noise - _OUTLIER_PENALTY * self.is_split_of_outliers

    def to_summary_dict(self) -> dict[str, Any]:
        return {
            "n_clusters": len(self.sizes),
            "n_noise": self.n_noise,
            "smallest_cluster": int(self.sizes.min()),
            "asw_with_noise": self.asw_with_noise,
            "is_split_of_outliers": self.is_split_of_outliers,
        }


def rank_names(ranking_keys: Mapping[Any, RankingKey]) -> list[Any]:
    """Return the names, best first. Ties keep their input order."""
    return sorted(ranking_keys, key=lambda name: -ranking_keys[name].ranking_score)
