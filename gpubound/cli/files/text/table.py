"""Parsing of delimited text into typed columns, with Arrow."""

import contextlib
import functools
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from gpubound.backends.machine import get_default_thread_count
from gpubound.cli.files.arrow import expand_with_nan, to_numpy, to_text
from gpubound.cli.files.declaration import File, Text
from gpubound.cli.files.guards import require_memory
from gpubound.cli.files.text import rows as text
from gpubound.cli.files.text.layout import detect_layout
from gpubound.cli.files.text.separator import detect_separator
from gpubound.validation.cells import Cells
from gpubound.validation.names import find_columns, make_unique_names
from gpubound.validation.numbers import find_decimal_mark

_SPLIT_VECTOR = re.compile(r"(?m)^(\w*[\[({])+([-+.]*\d[-+.\de]*)?$(?s:.*)^[-+.\de]*[\])}]+,?$")


def read_table(source: Text, file: File) -> Cells:
    (data, separator), options = source, file.options
    separator = separator or detect_separator(data, options.skip_rows, options.decimal)
    data, start, names = detect_layout(text.remove_padding(data, separator), separator, options)
    text.validate_quotes(data, separator)
    if not (sample := list(text.sample_rows(data, separator).values())):
        raise ValueError("the file has no rows of data")
    if _SPLIT_VECTOR.search("\n".join(sample[-1])):
        raise ValueError("a vector is spread over several cells; quote it, or remove its brackets")
    label_indices = find_columns(file.labels, make_unique_names(names))
    cells = (cell for row in sample for j, cell in enumerate(row) if j not in label_indices)
    punctuated = [cell for cell in cells if "." in cell or "," in cell][:4000]
    decimal = options.decimal or find_decimal_mark(punctuated, separator)
    require_memory(16 * len(names) * data.count(b"\n"), f"{len(names):,} columns")
    try:
        columns = _split_columns(data, separator, len(names))
    except pa.ArrowInvalid:  # ragged rows
        data = text.join_rows(_pad_rows(data, separator, len(names), start), separator)
        columns = _split_columns(data, separator, len(names))
    has_text = functools.reduce(pc.or_, (pc.binary_length(c).cast(pa.bool_()) for c in columns))
    row_numbers = start + 1 + np.flatnonzero(to_numpy(has_text))
    is_square = 0 <= len(names) - len(row_numbers) <= 1

    def convert_column(index: int) -> np.ndarray:
        column, columns[index] = columns[index], None  # releases its memory
        column = column if len(column) == len(row_numbers) else column.filter(has_text)
        numbers = None if index in label_indices else _parse_numbers(column, decimal, is_square)
        return to_text(column) if numbers is None else numbers

    with ThreadPoolExecutor(get_default_thread_count()) as pool:
        arrays = list(pool.map(convert_column, range(len(names))))
    pa.default_memory_pool().release_unused()
    return Cells(arrays, names if any(names) else None, row_numbers, decimal)


def _split_columns(data: bytes, separator: str, width: int) -> list[Any]:
    types = {str(index): pa.string() for index in range(width)}
    block_size = min(max(1 << 22, 4096 * width, 64 * data.find(b"\n")), 1 << 30)
    table = csv.read_csv(
        pa.BufferReader(data),
        csv.ReadOptions(column_names=list(types), block_size=block_size),
        csv.ParseOptions(delimiter=separator, newlines_in_values=True, ignore_empty_lines=False),
        csv.ConvertOptions(check_utf8=False, column_types=types),
    )
    return list(map(pc.utf8_trim_whitespace, table.columns))


def _pad_rows(data: bytes, separator: str, width: int, start: int) -> Iterator[list[str]]:
    for number, (row, _) in enumerate(text.iter_rows(data, separator), start + 1):
        if len(row := text.collapse_tabs(row, width, separator)) > width:
            raise ValueError(f"row {number} has more cells than the table's {width} columns")
        yield row + [""] * (width - len(row))


def _parse_numbers(column: Any, decimal: str | None, is_square: bool) -> np.ndarray | None:
    """Return integers or finite floats, with NaN for absent cells, or None to keep the text."""
    mask = pc.binary_length(column).cast(pa.bool_())
    if is_square:  # a matrix may mark its diagonal or a triangle as absent
        mask = pc.invert(pc.match_substring_regex(column, "^(|NA|NaN|nan|-)$"))
    column = column if pc.all(mask).as_py() else column.filter(mask)
    if decimal == ",":  # a point then groups digits, and must fail the cast
        column = pc.replace_substring(pc.replace_substring(column, ".", "'"), ",", ".")
    for dtype in (pa.int64(), pa.float64()):
        with contextlib.suppress(pa.ArrowInvalid):
            column[:64].cast(dtype)  # fails early, whereas a full cast continues to the last cell
            numbers = to_numpy(column.cast(dtype))
            if dtype == pa.int64():  # zero-padded and hexadecimal integers are ids
                is_id = pc.any(pc.match_substring_regex(column, "^0."))
            else:  # and so are integers that overflow int64
                is_id = pc.all(pc.ascii_is_decimal(column))
            is_text = is_id.as_py() or not np.isfinite(numbers).all()
            return None if is_text else expand_with_nan(numbers, to_numpy(mask))
    return None
