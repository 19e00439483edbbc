"""How well the batches mix, overall and in each cell type."""

from dataclasses import dataclass
from statistics import fmean
from typing import Any, Literal

from gpubound.results.formatting import to_json_value
from gpubound.results.run import Run


@dataclass(frozen=True, repr=False, eq=False)
class BatchSilhouetteData:
    """The data of a `BatchSilhouette`, whose docstring describes the fields."""

    method: Literal["asw", "bras"]
    scores: dict[Any, float]
    n_cells: dict[Any, int]
    n_batches: dict[Any, int]
    skipped: dict[Any, str]
    run: Run

    @property
    def score(self) -> float:
        """The mean over the cell types, each of which counts once whatever its size."""
        return fmean(self.scores.values())

    def __float__(self) -> float:
        return self.score

    def to_frame(self) -> Any:
        """Return a DataFrame with a row for each cell type that was scored."""
        import pandas as pd

        return pd.DataFrame(self._build_rows()).set_index("type")

    def to_summary_dict(self) -> dict[str, Any]:
        return {
            "method": self.method,
            "score": self.score,
            "metric": self.run.metric,
            "n_dropped": self.run.n_dropped,
            "types": [row | {"type": to_json_value(row["type"])} for row in self._build_rows()],
            "skipped": [
                {"type": to_json_value(k), "reason": reason} for k, reason in self.skipped.items()
            ],
        }

    def _build_rows(self) -> list[dict[str, Any]]:
        return [
            {"type": k, "n_cells": self.n_cells[k], "n_batches": self.n_batches[k], "score": score}
            for k, score in self.scores.items()
        ]
