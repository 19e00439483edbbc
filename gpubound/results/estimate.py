"""Estimates from a sample of the rows."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from gpubound.results.ranking import RankingKey
from gpubound.results.run import Run


@dataclass(frozen=True)
class Interval:
    """An estimate, and its 95% confidence interval.

    Attributes
    ----------
    value, low, high : float
    """

    value: float
    low: float
    high: float


@dataclass(frozen=True, repr=False)
class EstimateData:
    """The data of a `Estimate`, whose docstring describes the fields."""

    asw: Interval | None
    n_clusters_bound: Interval | None
    upper_bound: Interval
    constrained_bound: Interval
    n_clusters: int | None
    n_clusters_min_size: int | None
    min_cluster_size: int
    sample_size: int
    run: Run


@dataclass(frozen=True, repr=False, eq=False)
class RankedEstimatesData:
    """The data of a `RankedEstimates`, whose docstring describes the fields."""

    ranking_keys: dict[Any, RankingKey]
    estimates: Mapping[Any, EstimateData]
    skipped: dict[Any, str]
    method: str | None
