"""From a metric's name and keywords to its entry in the table."""

import math
import numbers
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from gpubound.kernels.formulas.coordinate_reduction import CoordinateReduction
from gpubound.metrics.table import (
    METRICS,
    WEIGHTED_GOWER_REDUCTIONS,
    Metric,
    make_minkowski_reductions,
)

_P_RANGE = (0.05, 1e6)  # beyond it, the root or the power overflows
_BY_NAME = {name: entry for entry in METRICS for name in (entry.name, *entry.aliases.split())}
DEFAULT_METRIC = _BY_NAME["euclidean"]


def find_metric(metric: Any, keywords: Mapping[str, Any]) -> Metric | None:
    """Return the metric for a name, an alias or a function, with ``keywords`` bound."""
    if callable(metric):
        return Metric(
            getattr(metric, "__name__", "function"), function=metric, bound_keywords=keywords
        )
    entry = _BY_NAME.get(metric.lower()) if isinstance(metric, str) else None
    if entry is None and metric is not None:
        names = ", ".join(entry.name for entry in METRICS)
        raise ValueError(f"unknown metric {metric!r}; give a function, or choose from {names}")
    keywords = {name: value for name, value in keywords.items() if value is not None}
    if "squared" in keywords and entry in (None, DEFAULT_METRIC):  # as in scikit-learn
        entry = _BY_NAME["sqeuclidean"] if keywords.pop("squared") else DEFAULT_METRIC
    if unknown := sorted(keywords.keys() - set(entry.keywords.split() if entry else ())):
        owner = f"metric {entry.name!r}" if entry else "the default metric"
        raise TypeError(
            f"unexpected keyword argument {unknown[0]!r}: neither an option nor one for {owner}"
        )
    if entry is None:
        return None
    if "w" in keywords and entry.name == "gower":
        return replace(entry, reductions=WEIGHTED_GOWER_REDUCTIONS, bound_keywords=keywords)
    if "w" in keywords:  # SciPy has the weighted forms
        return Metric(
            entry.name,
            accepts_booleans=entry.accepts_booleans,
            undefined_for=entry.undefined_for,
            bound_keywords=keywords,
        )
    if "p" in keywords:
        return replace(entry, reductions=_get_minkowski_reductions(keywords["p"]))
    return replace(entry, bound_keywords=keywords)


def bind_categorical(metric: Metric | None, indices: tuple[int, ...]) -> Metric | None:
    """Bind the ``indices`` of categorical features to ``metric``, if it accepts them."""
    if metric and "categorical" in metric.keywords.split():
        return replace(metric, bound_keywords={**metric.bound_keywords, "categorical": indices})
    return metric


def _get_minkowski_reductions(p: Any) -> tuple[CoordinateReduction, ...]:
    low, high = _P_RANGE
    if not (isinstance(p, numbers.Real) and (low <= float(p) <= high or p == math.inf)):
        raise ValueError(f"p must be a number from {low} to {high:,.0f}, or inf, not {p!r}")
    name = {1: "manhattan", 2: "euclidean", math.inf: "chebyshev"}.get(float(p))
    return _BY_NAME[name].reductions if name else make_minkowski_reductions(float(p))
