"""Recognizing tables and vectors that hold dissimilarities, and not features."""

import itertools
import math
import re
from collections.abc import Collection
from typing import Any

import numpy as np

from gpubound.validation.cells import Cells
from gpubound.validation.column_roles import is_id_name, is_label_name
from gpubound.validation.column_types import is_integral
from gpubound.validation.matching import Key
from gpubound.validation.names import as_text
from gpubound.validation.options import InputOptions

PRECOMPUTED = "precomputed"
_ENDPOINT_NAMES = [{"from", "to"}, {"source", "target"}, {"i", "j"}, {"row", "col"}, {"src", "dst"}]


def is_condensed(
    length: int, metric: str | None, label_counts: Collection[int], is_command: bool
) -> bool:
    """Return whether a vector has a value for each pair of points, and not for each point."""
    n = (1 + math.isqrt(1 + 8 * length)) // 2
    is_triangular = n * (n - 1) // 2 == length
    if metric == PRECOMPUTED and not is_triangular:
        raise ValueError(
            f"X is 1-D, so it is read as a condensed matrix, but its length, {length}, is not "
            "n(n-1)/2 for any n"
        )
    if metric or not is_triangular:
        return metric == PRECOMPUTED
    if length != n and set(label_counts) in ({length}, {n}):
        return n in label_counts
    option = "--metric {}" if is_command else "metric={!r}"
    raise ValueError(
        f"X is 1-D, and its {length:,} values may be one feature, or the distances between {n:,} "
        f"points; pass {option.format('euclidean')} for a feature, or "
        f"{option.format(PRECOMPUTED)} for distances"
    )


def complete_matrix(array: np.ndarray) -> np.ndarray:
    """Fill a square array in which exactly the diagonal, one triangle or both are NaN."""
    if array.dtype.kind == "f" and _is_strict_triangle(array):
        array = np.pad(array, [(0, 0), (0, 1)], constant_values=np.nan)
    if array.dtype.kind != "f" or array.shape != (n := len(array), n) or n < 3:
        return array
    if not np.isnan(array[[0, 0, -1], [0, -1, 0]]).any():
        return array
    is_missing, lower = np.isnan(array), np.tri(n, k=-1, dtype=bool)
    parts = (is_missing.diagonal(), is_missing[lower], is_missing.T[lower])
    if any(part.any() != part.all() for part in parts) or (parts[1][0] and parts[2][0]):
        return array
    return np.nan_to_num(np.where(is_missing, array.T, array), nan=0, posinf=np.inf, neginf=-np.inf)


def _is_strict_triangle(array: np.ndarray) -> bool:
    """Return whether it is a lower triangle without its diagonal, and so its last column."""
    is_narrow = array.shape == (len(array), len(array) - 1) and np.isnan(array[0, 0])
    return bool(is_narrow and (np.isnan(array) != np.tri(len(array), len(array) - 1, -1)).all())


def find_matrix_columns(
    cells: Cells, numeric: dict[int, np.ndarray], excluded: dict[int, str], index: Key | None
) -> list[int] | None:
    """Return the column of each row, if the table is a square matrix or a triangle of one."""
    if (n := len(cells.rows)) > 2 * len(numeric) + 1 or n < 2:
        return None
    blank = np.full(n, np.nan)
    values = {j: blank for j, reason in excluded.items() if reason == "empty"} | numeric
    header = cells.header or list(map(str, range(len(cells.columns))))
    # No row is named after a column of labels or ids, but "id_7" may be the name of a point.
    names = {
        j: header[j]
        for j in sorted(values)
        if any(map(str.isdigit, header[j]))
        or not is_integral(values[j])
        or (header[j] and not (is_id_name(header[j]) or is_label_name(header[j])))
    }
    id_columns = [j for j, reason in excluded.items() if reason in ("id", "text", "ignored")]
    candidates = {j: cells.columns[j] for j in [*id_columns, *list(numeric)[:2]]}
    candidates |= {-1: index.values} if index else {}
    for j, row_names in candidates.items() if cells.header or index else ():
        if order := _match_names(row_names, {k: v for k, v in names.items() if k != j}, values):
            return order
    order = sorted(values)
    if not -1 <= len(order) - n <= 1:
        return None
    array = np.column_stack([values[j] for j in order[-n:]])
    is_symmetric = len(order) >= n and _is_symmetric(list(enumerate(order[-n:])), values)
    return order[-n:] if is_symmetric or complete_matrix(array) is not array else None


def _match_names(
    row_names: np.ndarray, names: dict[int, str], values: dict[int, np.ndarray]
) -> list[int] | None:
    """Return the column of each row, if most rows are named after a column."""
    exact = {name: j for j, name in names.items()}
    normalized = {_normalize_name(name): j for j, name in names.items()}
    texts = list(map(as_text, row_names.tolist()))
    order = [exact.get(text, normalized.get(_normalize_name(text), -1)) for text in texts]
    matches = [(i, j) for i, j in enumerate(order) if j >= 0]
    if 2 * len({j for _, j in matches}) <= len(texts):
        return None
    are_numbers = all(_normalize_name(texts[i]).isdecimal() for i, _ in matches)
    if are_numbers and not _is_symmetric(matches[:64], values):  # numbers may match by chance
        return None
    unmatched = [j for j in names.keys() - set(order) if not np.isnan(values[j]).all()]
    if -1 in order:
        cause = f"no column is {texts[order.index(-1)]!r}"
    elif len(set(order)) < len(order):
        cause = "two rows have the same name"
    elif unmatched:
        cause = f"no row is {names[min(unmatched)]!r}"
    else:
        return order
    raise ValueError(
        f"the rows are named after the columns, as in a matrix of distances, but {cause}; give the "
        "matrix one row and one column for each point, and exclude any other column. If "
        "these are features, name the metric 'euclidean'"
    )


def _is_symmetric(diagonal: list[tuple[int, int]], values: dict[int, np.ndarray]) -> bool:
    """Return whether the first row mirrors the first column, and the ``diagonal`` cells are 0."""

    def read_cells(indices: Any) -> np.ndarray:
        return np.array([values[j][i] for i, j in indices], np.float64)

    top, left = diagonal[0]
    row = read_cells((top, j) for _, j in diagonal)
    column = read_cells((i, left) for i, _ in diagonal)
    sizes = np.nan_to_num(np.fmax(np.abs(row), np.abs(column)))
    errors = np.fmax(np.abs(row - column), np.abs(read_cells(diagonal)))
    return bool(sizes.any() and not (errors > 1e-2 * np.median(sizes)).any())


def _normalize_name(name: str) -> str:
    """R turns the column "1-a" into "X1.a", and a spreadsheet turns the row 007 into 7."""
    return re.sub(r"^x?0*(?=\d)", "", re.sub(r"[\W_]", "", name.casefold()))


def validate_not_pairs(columns: dict[str, np.ndarray], options: InputOptions) -> None:
    """Raise if two of a table's leading ``columns`` list pairs of points."""
    names = [
        k
        for k, v in columns.items()
        if isinstance(v[0], str | np.integer) or (v.dtype.kind == "f" and is_integral(v))
    ]
    for first, second in itertools.combinations(names[:5], 2) if len(columns) > 2 else ():
        others = [
            v for k, v in columns.items() if k not in (first, second) and v.dtype.kind in "iuf"
        ]
        has_names = {first.casefold(), second.casefold()} in _ENDPOINT_NAMES
        is_edge_list = has_names or (len(columns) == 3 and columns[first].dtype.kind == "O")
        if others and _are_pairs(columns[first], columns[second], others, is_edge_list):
            option = "--columns" if options.is_command else "columns=[...]"
            raise ValueError(
                f"columns {first!r} and {second!r} list pairs of points, so the rows are not "
                "points; pivot the table into a square matrix of distances, with a row and a "
                f"column for each point or, if the rows are points, name the features with {option}"
            )


def _are_pairs(
    left: np.ndarray, right: np.ndarray, others: list[np.ndarray], is_edge_list: bool
) -> bool:
    """One of ``others`` must be symmetric. Only an edge list may omit many pairs."""
    if len(set(zip(map(str, left[:256]), map(str, right[:256]), strict=True))) < len(left[:256]):
        return False  # most tables return here, before the slower checks
    if not is_edge_list and len(set(left[: 2**20].tolist())) > 2 * len(left) ** 0.5 + 2:
        return False
    sources, targets = (list(map(as_text, column.tolist())) for column in (left, right))
    rows = {pair: i for i, pair in enumerate(zip(sources, targets, strict=True))}
    count, shared_count = len({*sources, *targets}), len(set(sources) & set(targets))
    if len(rows) < len(sources) or shared_count < max(1, (count - 2) / 2):
        return False
    pair_count = len({frozenset(pair) for pair in rows if pair[0] != pair[1]})
    is_complete = pair_count >= (0.5 if left.dtype.kind == "O" else 0.9) * count * (count - 1) / 2
    mirrored = [rows.get((target, source), i) for (source, target), i in rows.items()]
    loops = [i for (source, target), i in rows.items() if source == target]
    return ((count > 3 and is_complete) or (is_edge_list and len(rows) >= count)) and any(
        np.allclose(values, values[mirrored], 1e-2, 0)
        and np.allclose(values[loops], values[loops[:1]], 0, 1e-2 * np.ptp(values))
        for values in others
        if np.ptp(values)
    )
