"""The figure of a sweep."""

import re
from collections import defaultdict
from typing import Any

import numpy as np

from gpubound.rendering.plots import add_legend, get_axes
from gpubound.results.formatting import shorten_name
from gpubound.results.ranking import RankingKey

_NUMBER = re.compile(r"(\d+(?:\.\d+)?(?:e-\d+)?)")
_COLOURS = ("C0", "C1", "C2", "C4", "C5", "C6", "C8", "C9")  # red is for the best
_NO_SERIES_COLOUR = "0.3"  # the colour of a labeling that is in no series
_MAX_LABELS, _MAX_LABEL_LENGTH = 60, 24
_SIDES = ((0, 1), (0, -1), (1, 0), (-1, 0), (1, 1), (-1, 1), (1, -1), (-1, -1))
_LABEL_DISTANCES = (
    7,
    18,
    30,
    45,
    60,
)  # in points, from a dot to its name; all but the first get a line
_MARKER_RADIUS = 4  # the clearance around a dot's centre, in points


def draw_sweep(ranking_keys: dict[Any, RankingKey], bounds: list[float], ax: Any) -> Any:
    """Draw the labelings, which come best first; ``bounds`` has each one's bound for its K."""
    ax, names, rows = get_axes(ax), list(ranking_keys), ranking_keys.values()
    counts = np.array([len(key.sizes) for key in rows])
    scores = np.array([key.asw_with_noise for key in rows])
    is_split = np.array([key.is_split_of_outliers for key in rows])

    # Noise lowers a bound as it lowers the score. The highest at each K covers all that are there.
    scaled_bounds = np.multiply(bounds, [key.retained_fraction for key in rows])
    distinct = np.unique(counts)
    highest = [scaled_bounds[counts == count].max() for count in distinct]
    ax.plot(distinct, highest, "_", color="black", ms=14, mew=1.5, label="bound for K clusters")

    colours = [_NO_SERIES_COLOUR] * len(names)
    for k, members in enumerate(find_series(names)):
        colour = _COLOURS[k % len(_COLOURS)]
        ax.plot(counts[members], scores[members], color=colour, lw=1.2, zorder=1)
        for index in members:
            colours[index] = colour
    for mask, marker, label in ((~is_split, "o", None), (is_split, "x", "split of outliers")):
        if mask.any():
            shades = np.array(colours)[mask]
            ax.scatter(counts[mask], scores[mask], 22, shades, marker=marker, label=label)
    ax.plot(counts[0], scores[0], "o", color="C3", fillstyle="none", ms=11, label="best")

    ax.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)
    margin, has_noise = max(0.5, 0.1 * np.ptp(counts)), any(key.n_noise for key in rows)
    ax.set(xlabel="clusters, K", xlim=(counts.min() - margin, counts.max() + margin))
    ax.set(ylabel="silhouette" + ", with noise as 0" * has_noise)
    ax.set_ylim(min(0, scores.min() - 0.08), max(highest) + 0.08)
    figure = add_legend(ax)
    _label_markers(ax, names, np.c_[counts, scores], colours, np.c_[distinct, highest])
    return figure


def find_series(names: list[Any]) -> list[list[int]]:
    """Group the indices of the names that differ in only one number, ordered by that number."""
    by_pattern = defaultdict[tuple[str, ...], dict[int, list[float]]](dict)
    for index, name in enumerate(names):
        # Integers name the labelings of a plain list, which need not be related.
        if not isinstance(name, int) and len(parts := _NUMBER.split(str(name))) > 1:
            by_pattern[tuple(parts[::2])][index] = list(map(float, parts[1::2]))
    series = []
    for numbers in by_pattern.values():
        # In a grid of settings, the one with the most values runs along each series.
        varying = int(
            np.argmax([len(set(column)) for column in zip(*numbers.values(), strict=True)])
        )
        by_fixed_values = defaultdict[tuple[float, ...], list[int]](list)
        for index, values in sorted(numbers.items(), key=lambda pair: pair[1][varying]):
            by_fixed_values[(*values[:varying], *values[varying + 1 :])].append(index)
        series += [members for members in by_fixed_values.values() if len(members) > 1]
    return series


def _label_markers(
    ax: Any, names: list[Any], dots: np.ndarray, colours: list[str], other_marks: np.ndarray
) -> None:
    """Label the markers, best first, at the nearest free position, off the lines if it can.

    A name with no free position is omitted.
    """
    from matplotlib.transforms import Bbox

    ax.figure.figure.draw_without_rendering()  # the layout settles the size of the axes
    pixels = ax.figure.dpi / 72
    centres = ax.transData.transform(np.vstack([dots, other_marks]))
    occupied = [
        Bbox([item - _MARKER_RADIUS * pixels, item + _MARKER_RADIUS * pixels]) for item in centres
    ]
    joined = (line for line in ax.lines if line.get_linestyle() != "None")
    lines = [line.get_path().transformed(ax.transData) for line in joined]
    # Dots of one K stand in a column, so a line straight up or down would run through the others.
    offsets = [
        (distance, np.array(s))
        for distance in _LABEL_DISTANCES
        for s in _SIDES
        if s[0] or distance == _LABEL_DISTANCES[0]
    ]
    for name, dot, centre, colour in zip(names[:_MAX_LABELS], dots, centres, colours, strict=False):
        text = shorten_name(name, _MAX_LABEL_LENGTH)
        style = {"fontsize": "x-small", "color": colour, "parse_math": False, "in_layout": False}
        probe = ax.text(*dot, text, **style)
        half = probe.get_window_extent().size / 2 + pixels
        probe.remove()
        candidates = []
        for distance, side in offsets:
            shift = side * (distance * pixels / np.hypot(*side) + half)
            box = Bbox([centre + shift - half, centre + shift + half])
            if ax.bbox.count_contains(box.corners()) == 4 and not box.count_overlaps(occupied):
                is_crossed = any(line.intersects_bbox(box, filled=False) for line in lines)
                candidates.append((is_crossed, distance, shift, box))
        if candidates:
            _, distance, shift, box = min(candidates, key=lambda item: item[:2])
            occupied.append(box)
            leader = (
                {"arrowstyle": "-", "color": "0.6", "lw": 0.6}
                if distance > _LABEL_DISTANCES[0]
                else None
            )
            alignment = {"textcoords": "offset points", "ha": "center", "va": "center"}
            ax.annotate(text, dot, shift / pixels, arrowprops=leader, **alignment, **style)
