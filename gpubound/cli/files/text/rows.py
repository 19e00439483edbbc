"""Row-level operations on delimited text."""

import csv
import io
import itertools
import re
from collections.abc import Callable, Iterable, Iterator

type Rows = list[list[str]]

# Prefixes that cannot start an id or a colour. QIIME 2 lists its column types after #q2:.
DEFINITE_COMMENT_PREFIX = re.compile(r"[#%]+(?: |$)|#q2:|##(?!#)|%%")


def remove_padding(data: bytes, separator: str) -> bytes:
    """Remove runs of spaces and spaces before a quote, which Arrow's parser does not support."""
    if separator == " ":
        data = data.replace(b"\t", b" ")
        while b"  " in data:
            data = data.replace(b"  ", b" ")
        return data.replace(b"\n ", b"\n").replace(b" \n", b"\n").strip(b" ")
    padding = re.compile(b'(%b) +(?=")' % re.escape(separator.encode()))
    return padding.sub(rb"\1", data) if padding.search(data, 0, 1 << 16) else data


def iter_rows(data: bytes, separator: str) -> Iterator[tuple[list[str], int]]:
    """Yield each row's stripped cells, without trailing empty ones, and its end offset."""
    csv.field_size_limit(2**31 - 1)  # a cell may hold a long vector
    stream = io.BytesIO(data)
    for row in csv.reader(map(bytes.decode, stream), delimiter=separator):
        while row and not row[-1].strip():
            row.pop()
        yield list(map(str.strip, row)), stream.tell()


def sample_rows(data: bytes, separator: str) -> dict[int, list[str]]:
    """Return the first non-empty rows by index: 200, or as few as 24 of a wide table."""
    rows, cell_count = {}, 0
    for index, (row, _) in enumerate(iter_rows(data, separator)):
        if row:
            rows[index], cell_count = row, cell_count + len(row)
        if len(rows) >= (24 if cell_count > 4000 else 200):
            break
    return rows


def skip_rows(data: bytes, separator: str, count: int) -> bytes:
    ends = (end for _, end in itertools.islice(iter_rows(data, separator), count))
    return data[max(ends, default=0) :]


def split_line(line: str, separator: str) -> list[str]:
    return next(iter_rows(line.encode(), separator), ([], 0))[0]


def join_rows(rows: Iterable[Iterable[object]], separator: str) -> bytes:
    csv.writer(stream := io.StringIO(), delimiter=separator, lineterminator="\n").writerows(rows)
    return stream.getvalue().encode()


def validate_quotes(data: bytes, separator: str) -> None:
    """Raise at an unclosed quote, which would absorb all later rows. An inch mark is valid."""
    if b'"' in data and (data.count(b'"') % 2 or separator == "\t"):  # TSV is often unquoted
        lines = map(bytes.decode, io.BytesIO(data))
        try:
            sum(map(len, csv.reader(lines, delimiter=separator, strict=True)))
        except csv.Error as error:
            raise ValueError("the rows do not form a table: a quote is not closed") from error


def remove_comments(data: bytes, is_comment: Callable[[str], object]) -> bytes:
    """Replace comment lines outside quoted cells by empty lines, which preserves row numbers."""
    if not (b"#" in data or b"%" in data) or not re.search(rb"\n *[#%]", b"\n" + data):
        return data
    pattern = rb'(?m)^ *([#%].*)|(?<![^\s,;|])"[^"]*+(?:""[^"]*+)*+"'
    return re.sub(pattern, lambda m: b"" if m[1] and is_comment(m[1].decode()) else m[0], data)


def get_cell(row: list[str], index: int) -> str:
    return row[index] if index < len(row) else ""


def collapse_tabs(row: list[str], width: int, separator: str) -> list[str]:
    """Remove alignment tabs from a row that has exactly ``width`` non-empty cells."""
    cells = list(filter(None, row))
    return cells if separator == "\t" and len(cells) == width else row
