"""Inferring the type of a column from its cells, and converting the cells to that type."""

import math
import numbers
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from gpubound.validation.label_cells import MISSING_MARKER
from gpubound.validation.labels import is_missing_label
from gpubound.validation.numbers import is_missing, parse_number
from gpubound.validation.vectors import holds_vectors

# "padded" is digits with leading zeros, or too many for an integer. "quantity" has a unit.
# "mixed" has a few numbers and recurring words, such as 1, 2 and "3+".
type ColumnType = Literal[
    "numeric", "padded", "quantity", "mixed", "vector", "date", "text", "empty"
]

MAX_CATEGORY_COUNT = 12  # distinct values that count as categories in a table of any length
_SAMPLE_SIZE = 1000
_BOOLEANS = {"true": 1.0, "false": 0.0}
_INTEGER, _FLOAT = re.compile(r"-?\d+"), re.compile(r"-?\d+(\.\d+)?(e[-+]?\d+)?")
_QUANTITY = re.compile(r"[~<>≈≤≥]? ?-?\d[\d,]*(?:\.\d+)?(\D{0,12}[23]?)")
_EMBEDDED_LIST = re.compile(r"\[\s*(-?\d[\d.e+-]*[,\s]+){2}")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    rf"(?i)(\d{{1,4}}([-/.])\d\d?\2\d{{1,4}}|\d\d?[- ]?{_MONTH}[- ]?\d{{2,4}}"
    rf"|{_MONTH} \d\d?,? \d{{4}})([ T].*)?|\d\d?:\d\d(:[\d.]+)?( ?[ap]m)?"
)


@dataclass(frozen=True)
class Categories:
    levels: dict[Any, int]  # the code of each category, from 1
    codes: np.ndarray  # of each cell, with NaN for a missing value
    is_ordered: bool  # whether the codes are ranks

    def format_description(self) -> str:
        count, missing_count = len(self.levels), np.count_nonzero(np.isnan(self.codes))
        noun = f"{'ordered ' * self.is_ordered}{'category' if count == 1 else 'categories'}"
        return f"{count:,} {noun}" + f", {missing_count:,} missing" * bool(missing_count)


def infer_type(column: np.ndarray, decimal: str | None) -> ColumnType:
    if (kind := column.dtype.kind) in "mM":
        return "quantity" if kind == "m" else "date"
    if kind != "O":
        return "empty" if column[0] != column[0] and np.isnan(column).all() else "numeric"
    if not (cells := sample_cells(column)):
        return "empty"
    if holds_vectors(cells):
        return "vector"
    are_digits = all(isinstance(cell, str) and cell.isdecimal() for cell in cells)
    if are_digits and any(len(cell) > 18 or (cell[0] == "0" and len(cell) > 1) for cell in cells):
        return "padded"
    values = parse_numbers(np.fromiter(cells, object), decimal)
    words = [str(cell) for cell, value in zip(cells, values, strict=True) if value != value]
    # One recurring word among varied numbers, such as "<LOD", is a bad cell of a numeric column.
    if 2 * len(words) <= len(cells) or len(set(words)) <= len(set(values[values == values])):
        is_ordinal = (
            len(set(map(str, cells))) <= MAX_CATEGORY_COUNT and 20 * len(words) > len(cells) + 20
        )
        is_ordinal &= not (values % 1 > 0).any()
        return ("text" if 2 * len(words) > len(cells) else "mixed") if is_ordinal else "numeric"
    if 2 * sum(bool(_DATE.fullmatch(word)) for word in words[:64]) > len(words[:64]):
        return "date"
    units = [match[1].strip() for word in words if (match := _QUANTITY.fullmatch(word))]
    has_unit = len(units) >= 0.8 * len(words) and len(set(units)) <= 3
    has_unit |= all(map(_EMBEDDED_LIST.search, words[:16]))
    return (
        "quantity"
        if has_unit and len(set(words)) > min(MAX_CATEGORY_COUNT, len(words) / 4)
        else "text"
    )


def sample_cells(column: np.ndarray) -> list[Any]:
    """Return cells that are not missing, from the whole length of the column."""
    for cells in (column[:: -(-len(column) // _SAMPLE_SIZE)], column):
        if present := [cell for cell in cells.tolist() if not is_missing_cell(cell)]:
            return present[:_SAMPLE_SIZE]
    return []


def is_missing_cell(cell: Any) -> bool:
    if isinstance(cell, str):
        return is_missing(cell)
    return not hasattr(cell, "__len__") and is_missing_label(cell)


def is_integral(values: np.ndarray) -> bool:
    """Return whether no value has a fractional part. NaN is ignored."""
    return values.dtype.kind != "f" or not (values[0] % 1 > 0 or (values % 1 > 0).any())


def parse_numbers(column: np.ndarray, decimal: str | None) -> np.ndarray:
    """Return the values, with NaN for each cell that is not a number."""
    if column.dtype.kind in "mM":
        return np.where(np.isnat(column), np.nan, column.view(np.int64))
    if column.dtype.kind != "O":
        return column
    is_float_literal = (_INTEGER if decimal == "," else _FLOAT).fullmatch

    def parse_cell(cell: Any) -> float:
        if not isinstance(cell, str):
            is_real = isinstance(cell, numbers.Number | np.bool_) and not isinstance(cell, complex)
            return float(cell) if is_real else math.nan
        if is_float_literal(cell):
            return float(cell)
        boolean = _BOOLEANS.get(cell.strip().lower())
        return parse_number(cell, decimal) if boolean is None else boolean

    return np.array([parse_cell(cell) for cell in column.tolist()], np.float64)


def encode_categories(
    column: np.ndarray, is_typed: bool, known: Sequence[Any] = (), is_ordered: bool = False
) -> Categories | None:
    """Number the categories, those in ``known`` first. Return None for unhashable cells."""
    cells, levels, code_by_cell = column.tolist(), dict[Any, int](), dict[Any, float]()
    try:
        distinct = dict.fromkeys([*known, *cells])
    except TypeError:
        return None
    for cell in distinct:
        if isinstance(level := cell, str):  # "None" and "-" are valid categories
            level = unicodedata.normalize("NFC", cell).strip()
            is_marker = not is_typed and (level == "?" or MISSING_MARKER.fullmatch(level))
            level = None if is_marker or not level else level
        is_null = is_missing_label(level)
        code_by_cell[cell] = np.nan if is_null else levels.setdefault(level, len(levels) + 1)
    codes = np.fromiter(map(code_by_cell.get, cells), float, len(cells))
    return Categories(levels, codes, is_ordered)
