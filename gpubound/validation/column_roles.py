"""Inferring that a column holds ids, labels or scores, and is not a feature.

A column is excluded only if both its name and its values indicate the role. Values that indicate
ids under any other name make the column ambiguous.
"""

import functools
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpubound.validation.column_types import MAX_CATEGORY_COUNT, is_integral

# These match a name in the form that `_normalize_name` returns.
_ENTITY = (
    r"(account|case|cell|client|cust|customer|obs|participant|patient|person|sample|subject|user)"
)
_ID = re.compile(
    rf"(.* )?(id|uid|uuid|guid)|barcode|pk|id .*|({_ENTITY}|row)id|unnamed 0|index level \d"
)
_NUMBERING = re.compile(
    rf"({_ENTITY} ?|row ?|sl? |sr )?(no|nr|num|number|key|code|index|idx|names?)|{_ENTITY}|row|#|"
)
_LABELS = re.compile(
    r"(?!(n|num|number|count) )((.* )?(clust|clusters?|clustering|labels?|truth|res( \d+)+)"
    r"|(.* )?(k ?means|k ?medoids|leiden|louvain|h?dbscan|hclust|gmm)"
    r"|((true|pred|predicted|y) )?(class|segment|topic|target|pred|prediction))"
    r"( id| no| number)?( ?\d+)*"
)
_MEASURE = re.compile(
    r"(.* )?(t|time|days?|date|week|month|year|age|period|rank|count|freq|score|price|amount"
    r"|income|spend|pop|population|dist|distance)( .*)?"
)
_SCORES = re.compile(r"(.* )?(silhouettes?|sil width)( .*)?")
_POINT_TABLE = {"neighbour", "a", "b", "s", "bound", "constrained_bound"}  # of Report.points
_MIN_ROWS = 10  # fewer values may be consecutive, or distinct, by chance


class Exclusion(NamedTuple):
    reason: str  # as a result lists it
    evidence: str = ""  # for an inferred role, which a result must list or raise an error for
    is_ambiguous: bool = False  # whether the evidence is too weak to exclude the column


@functools.lru_cache(4096)
def _normalize_name(name: str) -> str:
    """Return the words in lower case, separated by single spaces."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=ID)(?=[A-Z][a-z])", " ", name)
    return " ".join(re.findall(r"[^\W_]+|#", spaced.casefold()))


def is_id_name(name: str) -> bool:
    return bool(_ID.fullmatch(_normalize_name(name)))


def is_label_name(name: str) -> bool:
    return bool(_LABELS.fullmatch(_normalize_name(name)))


def infer_text_role(name: str, level_count: int) -> Exclusion | None:
    if is_label_name(name) and level_count > 1:
        return Exclusion("looks like labels", "is named like labels")
    return Exclusion("id") if is_id_name(name) else None


def infer_numeric_role(
    name: str, values: np.ndarray, header: Sequence[str], following: Sequence[np.ndarray] | None
) -> Exclusion | None:
    """``following`` has the other numeric columns if this is the first, and is None otherwise."""
    if values.dtype == bool:
        return None
    words = _normalize_name(name)
    is_score = _SCORES.fullmatch(words) and not (np.abs(values) > 1).any()
    if is_score or (name in _POINT_TABLE and _POINT_TABLE.issubset(header)):
        return Exclusion("silhouettes", "holds the silhouettes of a clustering")
    is_numbering = _NUMBERING.fullmatch(words) if name else following is not None
    cluster_count = re.fullmatch(r"k ?(\d+)", words)
    is_named = is_numbering or cluster_count or is_id_name(name) or is_label_name(name)
    is_consecutive = (
        float(values[-1]) - values[0] == len(values) - 1 and (np.diff(values) == 1).all()
    )
    if not (is_named or following or is_consecutive) or not is_integral(values):
        return None
    if len(levels := np.unique(values[np.isfinite(values)]).astype(np.float64)) < 2:
        return None
    is_distinct, is_dense = len(levels) >= 0.9 * len(values), np.ptp(levels) < 2 * len(levels)
    if is_label_name(name) or (cluster_count and int(cluster_count[1]) == (levels >= 0).sum()):
        is_indicator = (
            not cluster_count and levels.tolist() == [0, 1] and _has_numbered_sibling(name, header)
        )
        is_codes = is_dense and -2 <= levels[0] <= 1 and not (is_distinct or is_indicator)
        return (
            Exclusion("looks like labels", "is named and numbered like labels")
            if is_codes
            else None
        )
    if is_id_name(name):
        is_certain = is_distinct or (
            len(levels) > MAX_CATEGORY_COUNT and not words.startswith("id ")
        )
        return Exclusion("id", "" if is_certain else "is named like ids, but its values repeat")
    is_index = len(values) >= _MIN_ROWS and values[0] in (0, 1) and is_consecutive
    if is_numbering and is_index:
        return Exclusion("row number")
    if is_numbering and name and following is not None and is_distinct:
        return Exclusion("id")
    if is_numbering and name and (is_distinct or (np.diff(values) >= 0).all()):
        return Exclusion("id", "is named and numbered like ids")
    if (
        is_distinct
        and (following or is_consecutive)
        and not _MEASURE.fullmatch(words)
        and _resembles_ids(levels, values, following or [])
    ):
        return Exclusion("id", "has a different integer in each row, so it may hold ids", True)
    return None


def _has_numbered_sibling(name: str, header: Sequence[str]) -> bool:
    stem = name.rstrip("0123456789")
    return stem != name and sum(other.rstrip("0123456789") == stem for other in header) > 1


def _resembles_ids(levels: np.ndarray, values: np.ndarray, others: Sequence[np.ndarray]) -> bool:
    """Return whether leading, distinct integers are more likely assigned than measured."""
    if len(levels) < _MIN_ROWS or levels[0] < 0 or 1500 < levels[0] < levels[-1] < 2035:  # years
        return False
    if np.ptp(levels) < 2 * len(levels):  # measurements in so narrow a range would repeat
        return True
    values, *others = (np.nan_to_num(column.astype(np.float64)) for column in (values, *others))
    if (variance_ratio := values.var() / sum(column.var() for column in others)) < 1:
        return False
    is_sorted = (np.diff(values) >= 0).all()
    has_fixed_width = levels[0] >= 1e5 and len(f"{levels[0]:.0f}") == len(f"{levels[-1]:.0f}")
    ranks = [np.sort(column).searchsorted(column) for column in (values, *others[:16])]
    is_correlated = (np.abs(np.corrcoef(ranks)[0, 1:]) * len(values) ** 0.5 > 3.5).any()
    return bool(is_sorted or has_fixed_width or variance_ratio > 4e6 or not is_correlated)
