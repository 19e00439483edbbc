"""What the figures share, and the figure of the quotients."""

from typing import Any

import numpy as np

from gpubound.backends.extras import import_extra

STEPS = 1200  # across a plot: about one to a pixel
_MAX_LEGEND_LINES = 10  # as many as there are colours
_FIGURE = {"figsize": (8, 4.5), "layout": "constrained"}


def draw_quotients(quotients: np.ndarray, names: list[str], ax: Any) -> Any:
    ax, count = get_axes(ax), quotients.shape[1]
    log_indices = np.geomspace(1, count, STEPS).round().astype(int) - 1
    for line, name in zip(quotients, names, strict=True):
        peak = line.argmin()
        indices = np.unique([*log_indices, *(count - 1 - log_indices), peak])
        label = name if len(names) <= _MAX_LEGEND_LINES else None
        marked = [int(np.searchsorted(indices, peak))]
        ax.semilogx(indices + 1, 1 - line[indices], "o-", markevery=marked, lw=1.2, label=label)
    ax.set(xlabel="size of the point's cluster, k", ylabel="upper bound, 1 - q(k)", ylim=(0, 1.02))
    return add_legend(ax) if 0 < len(names) <= _MAX_LEGEND_LINES else ax.figure


def get_axes(ax: Any) -> Any:
    return ax or import_extra("matplotlib.pyplot").subplots(**_FIGURE)[1]


def create_figure(result: Any) -> Any:
    """Plot ``result`` without pyplot, which would retain the figure and might show it."""
    return result.plot(import_extra("matplotlib.figure").Figure(**_FIGURE).subplots())


def add_legend(ax: Any) -> Any:
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False, fontsize="small")
    return ax.figure
