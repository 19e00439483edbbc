"""Reading of a file that holds labels, and optionally ids."""

import re
from pathlib import Path

import numpy as np

from gpubound.cli.files.declaration import File, ReadOptions, Text
from gpubound.cli.files.load import detect_format, load_file
from gpubound.cli.files.output import unescape_formula
from gpubound.cli.files.text import rows as text
from gpubound.cli.files.text.separator import NO_SEPARATOR, detect_separator
from gpubound.validation.cells import AnnotatedArray, Cells
from gpubound.validation.label_cells import LabelColumn
from gpubound.validation.matching import Key, overlaps_mostly
from gpubound.validation.names import find_columns, make_unique_names, normalize_text
from gpubound.validation.numbers import is_number

_MAX_ID_CANDIDATES = 8  # columns of the points
_IMPROVE_HEADER = re.compile(rb"(id[,\t])?cluster([,\t]given)?\n")


def read_label_file(
    path: Path, column: str | None, points: Cells | AnnotatedArray, options: ReadOptions
) -> list[LabelColumn]:
    """Return the column named ``column``, or every column that does not hold ids."""
    file_format, point_ids = detect_format(path), _list_id_candidates(points)
    point_count = len(points.rows) if isinstance(points, Cells) else int(points.values.shape[0])
    content: Cells | AnnotatedArray
    if file_format.kind == "text":
        source = file_format.read(File(path, options))
        content = _parse_text(source, path, point_ids, point_count)
    elif ".h5ad" in file_format.suffixes and not column:
        raise ValueError("name the column of obs that holds the labels, as FILE:COLUMN")
    else:
        labels = [column] if column and file_format.kind != "array" else []
        content = load_file(File(path, labels=labels))
    if isinstance(content, Cells):
        return _select_table_columns(content, column, point_ids)
    return _select_array_columns(content, column, point_count)


def _select_table_columns(
    cells: Cells, column: str | None, point_ids: list[list[str]]
) -> list[LabelColumn]:
    header = cells.header or [""] * len(cells.columns)
    names = make_unique_names(header)
    requested = find_columns([column], names) if column else []
    candidates = {
        j: Key(header[j], cells.columns[j]) for j in range(len(names)) if j not in requested
    }
    keys = {
        j: key for j, key in candidates.items() if len(names) > 1 and _holds_ids(key, point_ids)
    }
    if not (indices := requested or [j for j in candidates if j not in keys]):
        raise ValueError("every column has mostly distinct values; name the labels as FILE:COLUMN")
    return [
        LabelColumn(names[j], cells.columns[j], cells.rows, cells.is_typed, [*keys.values()])
        for j in indices
    ]


def _select_array_columns(
    content: AnnotatedArray, column: str | None, point_count: int
) -> list[LabelColumn]:
    keys = [] if content.ids is None else [Key("", content.ids)]
    if not (labelings := content.columns):
        array = np.asarray(content.values)
        if array.ndim not in (1, 2) or not array.size:
            raise ValueError(f"its shape is {array.shape}, but labels must be 1-D or 2-D")
        is_transposed = len(array) != point_count and (
            array.shape[-1] == point_count or len(array) == 1
        )
        array = np.atleast_2d(array if is_transposed else array.T)  # one labeling per row
        names = list(map(str, range(len(array))))
        labelings = {names[i]: np.array(array[i]) for i in find_columns([column or "*"], names)}
    return [
        LabelColumn(name, labels, np.arange(len(labels)), True, keys)
        for name, labels in labelings.items()
    ]


def _holds_ids(key: Key, point_ids: list[list[str]]) -> bool:
    if key.name in ("cluster", "given"):
        return False
    distinct_fraction = len(set(key.texts)) / len(key.texts)
    is_match = normalize_text(key.name) == "id" or any(
        overlaps_mostly(ids, key.texts) for ids in point_ids
    )
    return distinct_fraction > (0.5 if is_match else 0.9)


def _parse_text(source: Text, path: Path, point_ids: list[list[str]], point_count: int) -> Cells:
    improve_rows = _parse_improve_output(source.data, path, point_count)
    rows = improve_rows or read_label_rows(source)
    known_ids = {cell for ids in point_ids for cell in ids}
    for row in rows.values():
        for j, cell in enumerate(row):
            if cell not in known_ids and (improve_rows or unescape_formula(cell) in known_ids):
                row[j] = unescape_formula(cell)
    has_header = improve_rows or _has_header(list(rows.values()), point_ids, point_count)
    header = rows.pop(min(rows)) if has_header else None
    if not rows:
        raise ValueError("it has no labels")
    columns = [np.array(column, object) for column in zip(*rows.values(), strict=True)]
    return Cells(columns, header, np.array(list(rows)))


def _parse_improve_output(data: bytes, path: Path, point_count: int) -> dict[int, list[str]] | None:
    """Parse the output of ``improve --out`` literally, whatever its ids and labels contain."""
    if not (match := _IMPROVE_HEADER.match(data)):
        return None
    is_tabbed = b"\t" in match[0] or (b"," not in match[0] and path.suffix.lower() == ".tsv")
    rows = [row for row, _ in text.iter_rows(data, "\t" if is_tabbed else ",")]
    width = len(rows[0])
    if len(rows) != point_count + 1 or not all(0 < len(row) <= width for row in rows):
        return None
    return {
        number: [text.get_cell(row, j) for j in range(width)] for number, row in enumerate(rows, 1)
    }


def _has_header(rows: list[list[str]], point_ids: list[list[str]], point_count: int) -> bool:
    first, *body = rows
    for ids in point_ids if len(first) > 1 else ():
        for column in zip(*rows, strict=True):
            if overlaps_mostly(ids, column):
                return normalize_text(column[0]) not in set(map(normalize_text, ids))
    is_repeated = any(cell == row[j] for row in body for j, cell in enumerate(first))
    if len(body) == point_count:
        return not is_repeated or first[-1] == "0" or len(first) > 1  # pandas names a Series 0
    if is_repeated or first[-1].lstrip("-")[:1].isdecimal():
        return len(first) > 1 and first[0].lower() in ("", "id")
    # With many clusters, the first point is likely to be a singleton.
    return len(rows) != point_count or len({row[-1] for row in body}) <= point_count / 2


def _list_id_candidates(points: Cells | AnnotatedArray) -> list[list[str]]:
    if isinstance(points, AnnotatedArray):
        columns = [] if points.ids is None else [points.ids]
    else:
        columns = [column for column in points.columns if column.dtype.kind in "Oi"]
    keys = (
        Key("", column)
        for column in columns[:_MAX_ID_CANDIDATES]
        if not isinstance(column[0], np.ndarray)
    )
    return [
        key.texts
        for key in keys
        if 2 * len(set(key.texts)) > len(key.texts) and not key.is_row_counter
    ]


def read_label_rows(source: Text) -> dict[int, list[str]]:
    """Return rows of equal width by row number, without titles, comments and empty columns."""
    data, separator = source
    if not separator or (separator != NO_SEPARATOR and separator.encode() not in data):
        separator = detect_separator(data)  # --separator may be meant only for the points
    data = text.remove_padding(data, separator)
    uncommented = text.remove_comments(data, text.DEFINITE_COMMENT_PREFIX.match)
    data = uncommented if uncommented.strip().count(b"\n") > 1 else data  # labels such as "# 1"
    text.validate_quotes(data, separator)
    rows = {i: row for i, (row, _) in enumerate(text.iter_rows(data, separator), 1) if row}
    if not (body := list(rows.values())[len(rows) // 2 :]):
        raise ValueError("it is empty")
    # Spaces and commas are part of the labels, unless the first column holds ids.
    id_count = len({row[0] for row in rows.values()})
    is_phrase = separator == " " and not all(is_number(cell) for row in body for cell in row)
    is_prose = separator == "," != source.separator and data.count(b",") == data.count(b", ")
    is_prose = is_prose and len(set(map(len, rows.values()))) > 1
    if (is_phrase or is_prose) and id_count < min(len(rows), max(4, len(rows) / 2 + 1)):
        return read_label_rows(Text(source.data, NO_SEPARATOR))
    if max(counts := {len(row) - row.count("") for row in body}) > 1:
        start = min(i for i, row in rows.items() if row[1:] or data[:1] == b'"')  # below titles
        rows = {i: r for i, r in rows.items() if i >= start and (r[1:] or r[0][0] not in "#%")}
        if counts == {2}:
            rows = {i: text.collapse_tabs(row, 2, separator) for i, row in rows.items()}
        if len(rows[start]) == max(map(len, body)) - 1:
            rows[start].insert(0, "")  # R omits the header cell of its row names
    indices = {j for row in list(rows.values())[1:] or body for j, cell in enumerate(row) if cell}
    return {i: [text.get_cell(row, j) for j in sorted(indices)] for i, row in rows.items()}
