"""The figure of a report: each point's silhouette, and beside them the line of scores."""

import itertools
from typing import Any

import numpy as np
from scipy.optimize import isotonic_regression

from gpubound.backends.extras import import_extra
from gpubound.rendering.plots import STEPS, add_legend, get_axes
from gpubound.rendering.score_line import Mark, build_score_line
from gpubound.results import ReportData
from gpubound.results.formatting import format_rounded_up, shorten_name

_LIGHT, _DARK = "0.92", "0.8"
_MIN_WIDE_FRACTION = (
    1 / 200
)  # of the points; a smaller cluster is too thin to separate its neighbours
_LINE_WIDTH = 11.5  # the width of the line of scores and its labels, in font sizes
_LABEL_HEIGHT = 3  # in font sizes: two lines and a space


def draw_silhouettes(report: ReportData, ax: Any) -> Any:
    ax, points, n = get_axes(ax), report._scored, report.run.n
    order, line = points.cluster_order, build_score_line(report)
    sizes = points.clusters.sizes[order]
    ends = np.cumsum(sizes)
    lines = np.stack([points.s, points.constrained_bound, points.bound])
    lines = lines[:, np.lexsort((-points.s, np.argsort(order)[points.clusters.codes]))]
    # A step is the mean of its points, so each area stays true to its average.
    edges = np.linspace(0, n, STEPS + 1).astype(int)
    edges = np.union1d(edges, ends if len(sizes) <= STEPS else [n])
    s, constrained, unconstrained = np.add.reduceat(lines, edges[:-1], axis=1) / np.diff(edges)
    fill_style = {"edges": edges, "fill": True, "linewidth": 0}
    for values, colour, key, subject in (
        (unconstrained, _LIGHT, "any", "each point's upper bound"),
        (constrained, _DARK, "cluster_sizes", "the same, for these sizes"),
    ):
        label = f"{subject}; overall {format_rounded_up(report.bounds[key], 3)}"
        ax.stairs(values, color=colour, label=label, **fill_style)
    colours = _assign_colours(np.searchsorted(ends, edges[:-1], side="right"), sizes)
    for colour in np.unique(colours):
        ax.stairs(np.where(colours == colour, s, 0), color=colour, **fill_style)

    # The line of scores lies within the axes, since a caller's figure may have no margin for it.
    width, height = ax.bbox.size * 72 / ax.figure.dpi / _get_font("small").get_size_in_points()
    fraction = max(0.5, 1 - _LINE_WIDTH / width)
    lowest = min(0, s.min(), *(mark.low for mark in line.marks))
    ax.set(xlim=(0, n / fraction), ylim=(lowest - 0.02, 1), ylabel="silhouette")
    ax.set_xlabel(f"{n:,} points, by cluster", x=fraction / 2)
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines["bottom"].set_bounds(0, n)
    names = [shorten_name(name, 19) for name in points.clusters.names[order].tolist()]
    em = n / (fraction * width)
    # The layout may take the space for the names out of the axes, after this is drawn.
    height -= _label_clusters(ax, names, sizes, em)
    spacing = 1 / max(height / _LABEL_HEIGHT, len(line.marks))
    _draw_score_line(ax, line.marks, n, em, spacing)
    figure = add_legend(ax)
    ax.get_legend().set_title(line.caption, _get_font("small"))
    return figure


def _get_font(size: str) -> Any:
    return import_extra("matplotlib.font_manager").FontProperties(size=size)


def _assign_colours(cluster_of_step: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Colour each step. A cluster differs from the last one drawn, and the last wide one."""
    # Grey is kept for the upper bounds.
    palette = list(import_extra("matplotlib.colors").TABLEAU_COLORS)
    palette_cycle = itertools.cycle(colour for colour in palette if colour != "tab:gray")
    drawn, step_indices = np.unique(cluster_of_step, return_inverse=True)
    colours, last_wide = list[str](), None
    for is_wide in sizes[drawn] >= _MIN_WIDE_FRACTION * sizes.sum():
        colours.append(next(colour for colour in palette_cycle if colour != last_wide))
        last_wide = colours[-1] if is_wide else last_wide
    return np.array(colours)[step_indices]


def _label_clusters(ax: Any, names: list[str], sizes: np.ndarray, em: float) -> float:
    """Name as many as fit, the largest first, and return the names' height in font sizes.

    ``em`` is the size of the font, along the axis.
    """
    centres, visible = np.cumsum(sizes) - sizes / 2, list[int]()
    for k in np.argsort(-sizes, kind="stable")[:STEPS].tolist():
        if not visible or np.abs(centres[visible] - centres[k]).min() >= 1.7 * em:
            visible.append(k)
    visible.sort()
    font, labels = _get_font("small"), [names[k] for k in visible]
    measure_text = import_extra("matplotlib.textpath").text_to_path.get_text_width_height_descent
    widths = np.array([measure_text(label, font, ismath=False)[0] for label in labels])
    widths = widths / font.get_size_in_points() + 0.4  # with a space between names
    is_crowded = bool(np.any(np.diff(centres[visible]) < em * (widths[1:] + widths[:-1]) / 2))
    ax.set_xticks(
        centres[visible], labels, rotation=90 * is_crowded, size="small", parse_math=False
    )
    return float(widths.max()) if is_crowded else 1


def _draw_score_line(ax: Any, marks: list[Mark], n: int, em: float, spacing: float) -> None:
    """Draw the line vertically. ``spacing`` is a label's fraction of the axes' height."""
    (bottom, top), x = ax.get_ylim(), n + 1.5 * em
    marks = sorted(marks, key=lambda mark: mark.low + mark.high)
    middles = np.array([(mark.low + mark.high) / 2 for mark in marks])
    heights = _spread_heights(middles, spacing * (top - bottom), bottom, top)
    ax.plot([x, x], [bottom, top], color=_DARK, lw=1)
    for mark, middle, height in zip(marks, middles, heights, strict=True):
        style = {"color": mark.colour, "clip_on": False}
        if mark.low < mark.high:
            ax.fill_between([0, x], mark.low, mark.high, alpha=0.3, lw=0.5, **style)
            ax.plot([x, x], [mark.low, mark.high], lw=5, solid_capstyle="butt", **style)
        else:
            line_style = {"linestyle": mark.style, "lw": 1.2, "markevery": [1], "markersize": 5}
            ax.plot([0, x], [middle, middle], marker="o", **line_style, **style)
        ax.plot([x, x + 1.7 * em], [middle, height], lw=0.6, **style)
        ax.text(x + 2 * em, height, f"{mark.name}\n{mark.text}", va="center", size="small", **style)


def _spread_heights(
    sorted_heights: np.ndarray, spacing: float, bottom: float, top: float
) -> np.ndarray:
    """Return the nearest heights that are ``spacing`` apart, and half that from either end."""
    offsets = spacing * np.arange(len(sorted_heights))
    nearest = isotonic_regression(sorted_heights - offsets).x
    heights: np.ndarray = offsets + nearest.clip(
        bottom + spacing / 2, top - spacing / 2 - offsets[-1]
    )
    return heights
