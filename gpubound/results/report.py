"""The data of a report, and of a sweep of reports."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpubound.results.improvement import Baseline, ImprovementData
from gpubound.results.points import PointScores
from gpubound.results.ranking import RankingKey
from gpubound.results.run import Run


@dataclass(frozen=True, repr=False, eq=False)
class ReportData:
    """The data of a `Report`, whose docstring describes the fields."""

    name: Any
    asw: float
    macro: float
    bounds: dict[str, float]
    constraints: dict[str, str]
    run: Run
    _scored: PointScores
    ari: float | None = None
    ami: float | None = None
    found: ImprovementData | None = None
    baseline: Baseline | None = None

    @property
    def n_clusters(self) -> int:
        return len(self._scored.clusters.sizes)

    @property
    def n_noise(self) -> int:
        return self.run.n_noise

    @property
    def ranking_key(self) -> RankingKey:
        """The values that a sweep ranks by."""
        return RankingKey(self.asw, self.sizes, self.n_noise)

    @property
    def asw_with_noise(self) -> float:
        """The average silhouette over all the points, with 0 for each that is noise."""
        return self.ranking_key.asw_with_noise

    @property
    def sizes(self) -> np.ndarray:
        """The cluster sizes, ascending."""
        return self._scored.clusters.sizes

    @property
    def is_split_of_outliers(self) -> bool:
        """Whether the largest cluster holds over 99% of the points that are not noise."""
        return self.ranking_key.is_split_of_outliers

    @property
    def relative_errors(self) -> dict[str, float | None]:
        """For each bound, the score's maximum relative error; None if it is not positive."""
        return {
            key: 1 - s / self.bounds[key] if s > 0 else None
            for key, s in self._get_scores().items()
        }

    @property
    def notes(self) -> list[str]:
        count = np.count_nonzero(self._scored.bound >= 1)
        note = (
            f"{count:,} points have duplicates, which give each a bound of 1. "
            "The constrained bounds are tighter."
        )
        return [note] if count > self.run.n / 100 else []

    @functools.cached_property
    def clusters(self) -> Any:
        """A DataFrame with a row for each cluster."""
        import pandas as pd

        return pd.DataFrame(self._scored.build_cluster_columns())

    @functools.cached_property
    def points(self) -> Any:
        """A DataFrame with a row for each point that is not noise, under the input's own index."""
        return self._scored.build_point_frame()

    def to_frame(self) -> Any:
        """Return a DataFrame with a row for each bound."""
        import pandas as pd

        columns = {
            "constraint": {key: f"any {self.format_subject(key)}" for key in self.bounds},
            "score": self._get_scores(),
        }
        return pd.DataFrame(
            columns | {"bound": self.bounds, "relative_error": self.relative_errors}
        )

    def _get_scores(self) -> dict[str, float]:
        """Return the score that each bound applies to."""
        return {key: self.macro if key == "macro" else self.asw for key in self.bounds}

    def format_subject(self, key: str) -> str:
        """Describe the clusterings that the bound ``key`` covers."""
        return f"clustering {self.constraints[key]}".strip()


@dataclass(frozen=True, repr=False, eq=False)
class SweepData:
    """The data of a `Sweep`, whose docstring describes the fields."""

    reports: Mapping[Any, ReportData]
    skipped: dict[Any, str]
    method: str | None

    @property
    def best(self) -> ReportData:
        return next(iter(self.reports.values()))

    @property
    def ranking_keys(self) -> dict[Any, RankingKey]:
        return {name: report.ranking_key for name, report in self.reports.items()}

    @property
    def agreement_keys(self) -> list[str]:
        """The attributes that compare each labeling with ``truth``, if that was passed."""
        return [] if self.best.ari is None else ["ari", "ami"]

    def to_frame(self) -> Any:
        """Return a DataFrame with a row for each labeling."""
        import pandas as pd

        keys = ["asw", "macro", *self.agreement_keys]
        rows = [
            report.ranking_key.to_summary_dict()
            | {key: getattr(report, key) for key in keys}
            | {f"bound_{key}": bound for key, bound in report.bounds.items()}
            for report in self.reports.values()
        ]
        return pd.DataFrame(rows, index=list(self.reports))
