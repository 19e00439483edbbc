"""The public result classes: result data, with methods that call the renderers."""

import json
import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from gpubound.api.docstrings import compose_docstring
from gpubound.rendering import layouts
from gpubound.rendering.display import Block, render_html, render_text, wrap_for_notebook
from gpubound.rendering.page import render_notebook_view, render_page
from gpubound.rendering.saving import write_text
from gpubound.rendering.verdict import format_improvement_verdict, format_verdict
from gpubound.results import (
    BatchSilhouetteData,
    EstimateData,
    ImprovementData,
    RankedEstimatesData,
    ReportData,
    SweepData,
)
from gpubound.results.formatting import to_json_value


class Displayable(ABC):
    """A result that displays itself in a terminal and in a notebook, and converts to JSON."""

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """Return the result as JSON-compatible numbers, strings, lists and dictionaries."""

    @abstractmethod
    def _build_blocks(self) -> list[Block]: ...

    def to_json(self) -> str:
        """Return `to_dict` as a JSON string."""
        return json.dumps(self.to_dict(), indent=2)

    def __repr__(self) -> str:
        return render_text(self._build_blocks())

    def _repr_html_(self) -> str:
        return wrap_for_notebook(render_html(self._build_blocks()))


@dataclass(frozen=True, repr=False, eq=False)
class Report(Displayable, ReportData):
    """A clustering's scores and bounds.

    Attributes
    ----------
    name : object
        Its name in a sweep.
    asw, macro : float
        The mean silhouette of the points, and the mean of the clusters' means.
    asw_with_noise : float
        The mean silhouette of all the points, with 0 for each that is noise.
    verdict : str
        What is proved, what the search found, and whether data without clusters score as high.
    notes : list of str
        Any caveats.
    bounds : dict of str to float
        The upper bound for any clustering ("any"), or any that shares one property with this one
        ("n_clusters", "min_cluster_size", "cluster_sizes"). "macro" is for the sizes too.
    constraints, relative_errors : dict
        For each bound, a description of its constraint, and the score's maximum relative error.
    clusters, points : pandas.DataFrame
        A row for each cluster, and for each point that is not noise.
    n_clusters, n_noise : int
    sizes : NumPy array
        The cluster sizes, ascending.
    is_split_of_outliers : bool
        Whether the largest cluster holds over 99% of the points that are not noise.
    run : Run
        The points used and excluded, the metric and the device.
    ari, ami : float or None
        The agreement with ``truth``, over all the points.
    found : Improvement or None
        The best clustering that a short search found, with as many clusters.
    baseline : Baseline or None
        What data without clusters would score, where the input has a null model.
    """

    found: "Improvement | None" = None

    @property
    def verdict(self) -> str:
        return format_verdict(self)

    def to_dict(self) -> dict[str, Any]:
        table = self._scored.build_cluster_columns()
        rows = zip(*table.values(), strict=True)
        return {
            "asw": self.asw,
            "asw_with_noise": self.asw_with_noise,
            "macro": self.macro,
            **({} if self.ari is None else {"ari": self.ari, "ami": self.ami}),
            "verdict": self.verdict,
            "found": self.found and self.found.to_summary_dict(),
            "baseline": self.baseline and asdict(self.baseline),
            "bounds": dict(self.bounds),
            "constraints": {key: f"any {self.format_subject(key)}" for key in self.bounds},
            "relative_errors": self.relative_errors,
            "notes": self.notes,
            "n_clusters": self.n_clusters,
            **asdict(self.run),
            "clusters": [dict(zip(table, map(to_json_value, row), strict=True)) for row in rows],
        }

    def to_html(self, path: str | os.PathLike[str] | None = None) -> str:
        """Render the verdict, figure, clusters, worst points and bounds as a self-contained page.

        Parameters
        ----------
        path : str or path-like, optional
            A file to write the page to, atomically.

        Returns
        -------
        str
            The HTML.

        Raises
        ------
        ImportError
            If matplotlib is not installed.
        OSError
            If ``path`` cannot be written.
        """
        text = render_page(self)
        if path is not None:
            write_text(text, Path(path))
        return text

    @compose_docstring
    def plot(self, ax: Any = None) -> Any:
        """Draw the silhouettes and the line of scores.

        $plot
        """
        from gpubound.rendering.silhouette_plot import draw_silhouettes

        return draw_silhouettes(self, ax)

    def _repr_html_(self) -> str:
        return render_notebook_view(self)

    def _build_blocks(self) -> list[Block]:
        return layouts.lay_out_report(self)


@dataclass(frozen=True, repr=False, eq=False)
class Sweep(Displayable, SweepData):
    """Labelings ranked by ``asw_with_noise``, with any splits of outliers last.

    Attributes
    ----------
    reports : dict
        Each labeling's `Report`, by name, best first. Its ``points["cluster"]`` holds
        the labels.
    best : Report
        The first of them.
    skipped : dict
        The reason for each labeling that has no silhouette, such as one with a single cluster, or
        that has a cluster under ``min_cluster_size``.
    method : str or None
        The algorithm that generated the labelings for ``k``.
    """

    reports: dict[Any, Report]

    @property
    def best(self) -> Report:
        return next(iter(self.reports.values()))

    def to_dict(self) -> dict[str, Any]:
        reports = [
            {"name": to_json_value(report.name)}
            | report.ranking_key.to_summary_dict()
            | report.to_dict()
            for report in self.reports.values()
        ]
        return {
            "best": to_json_value(self.best.name),
            **asdict(self.best.run),
            "reports": reports,
            **_serialize_origin(self.skipped, self.method),
        }

    @compose_docstring
    def plot(self, ax: Any = None) -> Any:
        """Draw the scores and their upper bound against the cluster count.

        $plot
        """
        from gpubound.rendering.sweep_plot import draw_sweep

        bounds = [report.bounds["n_clusters"] for report in self.reports.values()]
        return draw_sweep(self.ranking_keys, bounds, ax)

    def _build_blocks(self) -> list[Block]:
        return layouts.lay_out_sweep(self)


@dataclass(frozen=True, repr=False, eq=False)
class Improvement(Displayable, ImprovementData):
    """The highest-scoring clustering that a search found.

    Attributes
    ----------
    labels : NumPy array of shape (n,)
        In the order of the rows of ``X``. Initial labels keep their names, and noise stays noise.
    asw : float
        Its exact average silhouette.
    given_asw : float or None
        That of the initial labels, which is never higher. None if there were none.
    n_moved : int or None
        The number of points whose label changed.
    n_clusters, min_cluster_size : int
        The constraint of the search.
    constraint : str
        Its description.
    bound : float
        The upper bound under that constraint.
    verdict : str
        What the search reached, and what the upper bound proves.
    run : Run
        The points used and excluded, the metric and the device.
    is_split_of_outliers : bool
        Whether its largest cluster holds over 99% of the points that are not noise.
    """

    @property
    def verdict(self) -> str:
        return format_improvement_verdict(self)

    def to_dict(self) -> dict[str, Any]:
        return self.to_summary_dict() | {"verdict": self.verdict} | asdict(self.run)

    def _build_blocks(self) -> list[Block]:
        return [self.verdict, self.run.format_description()]


@dataclass(frozen=True, repr=False, eq=False)
class Estimate(Displayable, EstimateData):
    """The silhouette and its upper bounds, estimated from a sample of the rows.

    Attributes
    ----------
    asw : Interval or None
        The average silhouette, if there are labels.
    n_clusters_bound : Interval or None
        The bound for ``n_clusters`` clusters of ``n_clusters_min_size`` points or more. That size
        is 1 unless the call passed ``min_cluster_size``. All three are None if the call passed
        neither labels nor ``n_clusters``, or a size too large for the labels' cluster count.
    upper_bound : Interval
        The bound for any clustering.
    constrained_bound : Interval
        The bound for clusters of ``min_cluster_size`` points or more.
    n_clusters, n_clusters_min_size, min_cluster_size : int or None
        The constraints of those bounds.
    sample_size : int
        The number of rows measured.
    run : Run
        The points used and excluded, the metric and the device.
    """

    def to_dict(self) -> dict[str, Any]:
        fields = asdict(self)
        run = fields.pop("run")
        return {"estimate": True, "confidence": 0.95, **fields, **run}

    def _build_blocks(self) -> list[Block]:
        return layouts.lay_out_estimate(self)


@dataclass(frozen=True, repr=False, eq=False)
class RankedEstimates(Displayable, RankedEstimatesData):
    """A `Sweep` of estimates. ``ranking_keys`` is ordered best first."""

    estimates: dict[Any, Estimate]

    def to_dict(self) -> dict[str, Any]:
        best = next(iter(self.ranking_keys))
        entries = [
            {"name": to_json_value(name)} | self.estimates[name].to_dict() | key.to_summary_dict()
            for name, key in self.ranking_keys.items()
        ]
        return {
            "estimate": True,
            "best": to_json_value(best),
            **asdict(self.estimates[best].run),
            "estimates": entries,
            **_serialize_origin(self.skipped, self.method),
        }

    def _build_blocks(self) -> list[Block]:
        return layouts.lay_out_ranked_estimates(self)


@dataclass(frozen=True, repr=False, eq=False)
class BatchSilhouette(Displayable, BatchSilhouetteData):
    """A score from 0 to 1, where 1 means that the batches mix fully. ``float()`` returns the score.

    Attributes
    ----------
    score : float
        The mean over the cell types, each of which counts once whatever its size.
    method : {"asw", "bras"}
    scores, n_cells, n_batches : dict
        For each cell type that was scored, from the largest down.
    skipped : dict
        The other cell types, each with the reason.
    run : Run
        The points used and excluded, the metric and the device.
    """

    def to_dict(self) -> dict[str, Any]:
        return self.to_summary_dict() | asdict(self.run)

    def format_description(self) -> str:
        return layouts.format_batch_score(self)

    def format_notes(self) -> list[str]:
        return layouts.format_batch_notes(self)

    def _build_blocks(self) -> list[Block]:
        return layouts.lay_out_batches(self)


def _serialize_origin(skipped: Mapping[Any, str], method: str | None) -> dict[str, Any]:
    return {"method": method, "skipped": {str(name): reason for name, reason in skipped.items()}}
