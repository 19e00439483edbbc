"""The line of scores: the baseline, the clustering, the best found and the upper bound."""

import html
from dataclasses import dataclass

from gpubound.reductions.silhouette import SCORE_TOLERANCE
from gpubound.results import ReportData
from gpubound.results.formatting import format_distinct, format_rounded_up


@dataclass(frozen=True)
class Mark:
    """A score on the line, or a range of scores."""

    name: str
    text: str
    low: float
    high: float
    colour: str  # the same in a page and in its figure
    style: str  # of a line, by a name that both CSS and matplotlib know


@dataclass(frozen=True)
class ScoreLine:
    marks: list[Mark]
    caption: str  # says which clusterings the upper bound covers

    def render_text(self) -> str:
        return " | ".join(f"{mark.name} {mark.text}" for mark in self.marks) + f"\n{self.caption}"

    def render_html(self) -> str:
        """Render with inline styles, since a notebook may drop a style sheet."""
        cells = "".join(
            f'<div style="flex: 1 1 auto; border-top: 3px {mark.style} {mark.colour}; '
            f'padding: 0.4em 1em 0 0">{mark.name}<br>'
            f'<b style="font-size: 1.4em">{mark.text}</b></div>'
            for mark in self.marks
        )
        row = "display: flex; flex-wrap: wrap; gap: 0.6em; max-width: 52em; margin: 1.2em 0 0.6em"
        return f'<div style="{row}">{cells}</div><p>{html.escape(self.caption)}</p>'


def build_score_line(report: ReportData) -> ScoreLine:
    """Build the line. Without a search, the bound is for as many clusters, of any size."""
    asw, improvement, marks = report.asw, report.found, []
    if baseline := report.baseline:
        range_text = " to ".join(dict.fromkeys([f"{baseline.low:.3f}", f"{baseline.high:.3f}"]))
        marks.append(
            Mark("No clusters", range_text, baseline.low, baseline.high, "#a8741a", "solid")
        )
    score_text = best_text = f"{asw:.3f}"
    if improvement and improvement.asw - asw > SCORE_TOLERANCE:
        score_text, best_text = format_distinct(asw, improvement.asw)
    marks.append(Mark("This clustering", score_text, asw, asw, "#1b4f8f", "solid"))
    upper_bound, subject = report.bounds["n_clusters"], report.format_subject("n_clusters")
    if improvement:
        marks.append(
            Mark("Best found", best_text, improvement.asw, improvement.asw, "#1a7a4a", "dashed")
        )
        upper_bound, subject = improvement.bound, f"clustering {improvement.constraint}"
    bound_text = format_rounded_up(upper_bound, 3)
    marks.append(Mark("Upper bound", bound_text, upper_bound, upper_bound, "#555555", "dotted"))
    return ScoreLine(marks, f"The upper bound is proved for any {subject}.")
