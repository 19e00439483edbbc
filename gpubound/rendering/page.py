"""A report as a page that needs no other file, and as the shorter view that a notebook shows."""

import base64
import html
import io
import warnings
from collections.abc import Sequence
from importlib import resources
from string import Template
from typing import Any

from gpubound.backends.extras import import_extra
from gpubound.rendering import layouts, sections
from gpubound.rendering.display import Block, render_html, wrap_for_notebook
from gpubound.rendering.plots import create_figure
from gpubound.rendering.score_line import build_score_line
from gpubound.rendering.verdict import format_verdict
from gpubound.results import ReportData, SweepData
from gpubound.results.formatting import escape_control_characters, shorten_name

_MAX_ROWS = 100  # of a table on a page
_PAGE_WORST_POINTS, _NOTEBOOK_WORST_POINTS = 20, 5
_SILHOUETTES = (
    "Each cluster's points in colour, from the best placed to the worst. "
    "The grey behind them is each point's upper bound, though not all can be reached at once."
)
_BOUNDS = (
    "Each bound is proved for every clustering of its kind. The worst-case error is the most by "
    "which this clustering can fall short of the best of them."
)


def render_page(
    report: ReportData,
    source: str = "",
    details: Sequence[str] = (),
    sweep: SweepData | None = None,
) -> str:
    """Render a self-contained HTML page.

    ``source`` names the data, and ``details`` say how they were read.
    ``sweep`` is the one that the report won, if any.
    """
    title = f"Silhouette report{': ' * bool(source)}{escape_control_characters(source)}"
    if sweep:
        title += f" ({shorten_name(report.name)}, the best of {len(sweep.reports):,})"
    body = [
        _render_summary(report),
        _render_figure(report, _SILHOUETTES),
        _render_section("What the numbers mean", _explain_scores(report)),
        _render_ranking(sweep) if sweep else "",
        _render_section("Clusters", sections.build_clusters_section(report)),
        _render_section(
            "Worst-placed points", sections.build_worst_points_section(report, _PAGE_WORST_POINTS)
        ),
        _render_section("Bounds", [_BOUNDS, *sections.build_bounds_section(report)]),
        _render_section("What was computed", [report.run.format_description(), *details]),
    ]
    template = Template(resources.files(__package__).joinpath("page.html").read_text("utf-8"))
    return template.substitute(title=html.escape(title), body="\n".join(body))


def render_notebook_view(report: ReportData) -> str:
    """Render a report without a figure, which is fast and needs no matplotlib."""
    blocks = [
        *sections.build_clusters_section(report),
        *sections.build_worst_points_section(report, _NOTEBOOK_WORST_POINTS),
        *sections.build_bounds_section(report),
        report.run.format_description(),
    ]
    return wrap_for_notebook(_render_summary(report) + render_html(blocks))


def _render_summary(report: ReportData) -> str:
    verdict = f'<p class="verdict"><b>{html.escape(format_verdict(report))}</b></p>'
    return verdict + build_score_line(report).render_html()


def _render_section(heading: str, blocks: Sequence[Block], figure: str = "") -> str:
    return f"<section><h2>{heading}</h2>{render_html(blocks, _MAX_ROWS)}{figure}</section>"


def _explain_scores(report: ReportData) -> list[str]:
    silhouette = (
        "A point's silhouette runs from -1 to 1. Near 1, it is much closer to its own cluster than "
        "to any other; below 0, it is closer to another. A clustering's score is the average."
    )
    baseline = (
        "“No clusters” is what one Gaussian distribution with the shape of these data scores when "
        "it is split into as many clusters. A score no higher shows no sign of clusters, though a "
        "higher one does not prove that there are any."
    )
    search = (
        "“Best found” is the highest score that a short search reached. "
        "A higher score need not be a truer clustering."
    )
    upper_bound = (
        "The upper bound is guaranteed, and the best possible score may lie well below it."
    )
    marks = [baseline] * bool(report.baseline) + [search] * bool(report.found) + [upper_bound]
    return [silhouette, " ".join(marks)]


def _render_ranking(sweep: SweepData) -> str:
    """Render the sweep, without what the page already says of its best report."""
    report_blocks = layouts.lay_out_report(sweep.best)
    blocks = [
        block.replace(format_verdict(sweep.best), "") if isinstance(block, str) else block
        for block in layouts.lay_out_sweep(sweep)
        if block not in report_blocks
    ]
    figure = _render_figure(
        sweep, "The score of each labeling. The rest of this page is about the best."
    )
    return _render_section("Ranking", blocks, figure)


def _render_figure(result: Any, caption: str) -> str:
    """Embed an SVG image. The browser renders its text, having fonts for more scripts."""
    image, settings = io.BytesIO(), {"svg.fonttype": "none", "svg.hashsalt": "gpubound"}
    with import_extra("matplotlib.style").context(["default", settings]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = create_figure(result)
        # As outlines, the thousands of steps of a silhouette plot would take a megabyte.
        for steps in figure.findobj(import_extra("matplotlib.patches").StepPatch):
            steps.set_rasterized(True)
        figure.savefig(image, format="svg", dpi=250, metadata={"Date": None})
    data_url = f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"
    picture = f'<img alt="{html.escape(caption)}" src="{data_url}">'
    return f"<figure>{picture}<figcaption>{html.escape(caption)}</figcaption></figure>"
