"""Errors for cells and rows of a table that would silently change a result."""

import re
from typing import Any

import numpy as np

from gpubound.validation.cells import Cells
from gpubound.validation.column_types import is_missing_cell
from gpubound.validation.names import normalize_text
from gpubound.validation.numbers import list_currencies
from gpubound.validation.options import InputOptions

_SUMMARY_NAME = re.compile(
    r"(?i)(?:(?P<total>(?:grand |sub)?totals?|sum)|(?P<mean>mean|average))\b"
)


def validate_cells(
    cells: Cells, j: int, name: str, values: np.ndarray, options: InputOptions, allows_missing: bool
) -> None:
    """Raise for the first cell of column ``j`` that is not a number.

    In Python a missing value passes, and is checked after the rows of noise are excluded.
    """
    column, advice = cells.columns[j], options.advise_exclusion(name)
    if column.dtype.kind == "O" and len(currencies := list_currencies(column.tolist())) > 1:
        raise ValueError(
            f"column {name!r} holds amounts in {' and '.join(currencies)}; convert them to one "
            f"currency, or {advice}"
        )
    rows = np.flatnonzero(~np.isfinite(values)).tolist()
    if allows_missing or options.drops_missing or not options.is_command:
        rows = [i for i in rows if column.dtype.kind == "O" and not is_missing_cell(column[i])]
    if not rows:
        return
    is_empty = is_missing_cell(cell := column[rows[0]]) and not isinstance(cell, str)
    cause = "is empty" if is_empty else f"holds {str(cell)!r}, which is not a finite number"
    cause += f" ({len(rows)} such cells in all)" * (len(rows) > 1)
    if options.is_command and rows[0] < 3 and not is_empty:
        advice += "; --skip-rows skips a title"
    if is_missing_cell(cell):
        advice += ". --missing drop excludes rows with missing values, and --metric gower uses them"
    raise ValueError(
        f"row {cells.rows[rows[0]]}, column {name!r} {cause}; fix the cell, delete the row, or "
        f"{advice}"
    )


def validate_spelling(name: str, levels: list[Any], options: InputOptions) -> None:
    """Raise if two categories differ only in case. Short codes, such as "Aa" and "AA", may."""
    first_spellings: dict[str, str] = {}
    for level in (level for level in levels if isinstance(level, str) and len(level) > 2):
        if (other := first_spellings.setdefault(normalize_text(level), level)) != level:
            raise ValueError(
                f"column {name!r} holds both {other!r} and {level!r}; fix the spelling, "
                f"{options.advise_on_column(name)}"
            )


def validate_no_summary_row(points: np.ndarray, cells: Cells) -> None:
    """Raise if one of the last rows holds the totals or the means of the rows above it."""
    texts = [column for column in cells.columns if column.dtype.kind == "O"]
    for i in range(max(3, len(points) - 3), len(points)):
        # A word that recurs in its column is a category, such as a cluster named "average".
        matches = ((c, _SUMMARY_NAME.match(c[i])) for c in texts if isinstance(c[i], str))
        kinds = {m.lastgroup for c, m in matches if m and c.tolist().count(c[i]) == 1}
        if not (kinds or np.isclose(points[i, 0], np.nansum(points[:i, 0]), 1e-3, 0)):
            continue
        row, above = np.nan_to_num(points[i]), points[:i].astype(np.float64)
        totals = np.nansum(above, axis=0)
        is_total = np.isclose(row, totals, rtol=1e-3, atol=0)
        is_mean = np.isclose(row, totals / (above == above).sum(axis=0), rtol=1e-2, atol=0)
        # A few small counts may add up to the next row by chance.
        has_many_terms = i > 3 and np.count_nonzero(np.nan_to_num(above)) > 2 * len(row)
        is_unnamed_total = is_total.all() and np.count_nonzero(row) > 1 and has_many_terms
        if (
            is_unnamed_total
            or ("total" in kinds and is_total.any())
            or ("mean" in kinds and is_mean.any())
        ):
            raise ValueError(f"row {cells.rows[i]} sums up the rows above it; delete it")
