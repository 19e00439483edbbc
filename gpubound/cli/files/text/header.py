"""Header detection, including headers whose names are numbers."""

import re

from gpubound.cli.files.text.rows import Rows, get_cell
from gpubound.validation.numbers import is_missing, is_number, parse_number

_is_integer = re.compile(r"-?\d+").fullmatch
_LITERAL = re.compile(  # a boolean, or the start of a vector
    r"(?i:true|false)$|(\w+\()?[\[({][\s\[]*([-+.]*\d|np\.)|([-+.\de]+[ ,;|]+){2}[-+.]*\d"
)


def detect_header(first: list[str], body: Rows, value_columns: list[int]) -> bool | None:
    """Return whether ``first`` holds column names, or None if that is ambiguous."""
    columns = [j for j in value_columns if is_number(get_cell(first, j))]
    has_words = any(is_word(get_cell(first, j)) for j in value_columns)
    if not columns or not body or _has_zero_diagonal([first, *body]):
        return has_words
    ids = [row[0] for row in body]
    has_corner = are_row_names(ids) and (not is_number(first[0]) or len(first) < len(body[0]))
    if _has_zero_diagonal(body) or (has_corner and len(ids) > 2 and set(ids) <= set(first)):
        return True
    top = list(map(_parse_cell, names := [first[j] for j in columns]))
    below = [[_parse_cell(get_cell(row, j)) for row in body] for j in columns]
    integer_count = sum(1 for row in body for j in columns if _is_integer(get_cell(row, j)))
    differs = all(map(_is_integer, names)) and integer_count < 0.1 * len(body) * len(top)
    has_index = has_corner and not first[0]
    if names == list(map(str, range(len(top)))):  # pandas' default names
        if has_index or (len(top) > 1 and has_words) or (len(top) > 2 and differs):
            return True
        is_ambiguous = differs or len(top) > 2 or (len(top) == 2 and len(body) > 10)
    else:  # years, or an axis such as wavelengths
        has_years = sum(map(_is_year, top)) > 1 and not any(all(map(_is_year, c)) for c in below)
        is_axis = len(top) > 1 and sorted(set(top)) in (top, top[::-1])
        differs = (differs and len(top) > 2) or all(map(_is_outlier, top, below))
        is_ambiguous = has_index or has_years or (is_axis and differs)
    return None if has_words or is_ambiguous else False


def is_value(cell: str) -> bool:
    return is_number(cell) or bool(_LITERAL.match(cell))


def is_word(cell: str) -> bool:
    return not is_value(cell) and not is_missing(cell)


def are_row_names(cells: list[str]) -> bool:
    is_unique = len(set(cells) - {""}) == len(cells)
    return is_unique and (all(map(_is_integer, cells)) or not is_number(cells[0]))


def _has_zero_diagonal(rows: Rows) -> bool:
    """Return whether ``rows`` are a dissimilarity matrix, or a sample of its first rows."""
    is_square = 1 < len(rows) == len(rows[0]) or 10 < len(rows) < len(rows[0])
    diagonal = (_parse_cell(get_cell(row, i)) for i, row in enumerate(rows))
    is_zero = is_square and all(abs(value) < 1e-3 for value in diagonal)
    return is_zero and any(_parse_cell(cell) > 0 for cell in rows[0] + rows[1])


def _is_outlier(value: float, column: list[float]) -> bool:
    low, high = min(column), max(column)
    return len(column) > 2 and not 2 * low - high <= value <= 2 * high - low


def _is_year(value: float) -> bool:
    return 1800 < value < 2200 and value.is_integer()


def _parse_cell(cell: str) -> float:
    return value if (value := parse_number(cell, ".")) == value else parse_number(cell, ",")
