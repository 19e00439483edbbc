"""Detection of a table's width, header and first data row from a sample of rows."""

import io
import itertools
import re
import statistics

from gpubound.cli.files.declaration import ReadOptions
from gpubound.cli.files.guards import require_memory
from gpubound.cli.files.text import rows as text
from gpubound.cli.files.text.header import are_row_names, detect_header, is_value, is_word


class _Sample:
    """The first rows, with the width and the value columns of the data among them."""

    def __init__(self, data: bytes, separator: str) -> None:
        rows, self.separator = text.sample_rows(data, separator), separator
        body = [row for row in rows.values() if any(map(is_value, row))]
        if not (body := body[len(body) // 2 :]):
            raise ValueError("the file holds no table of numbers; check --separator and --decimal")
        counts = {len(row) - row.count("") for row in body}
        if len(counts) == 1 and counts <= set(map(len, rows.values())) - {1}:
            body = [text.collapse_tabs(row, min(counts), separator) for row in body]
        self.width = width = statistics.mode(map(len, body))
        self.rows = {i: text.collapse_tabs(row, width, separator) for i, row in rows.items()}
        columns = itertools.islice(itertools.zip_longest(*body, fillvalue=""), width)
        self.value_columns = [j for j, column in enumerate(columns) if any(map(is_value, column))]

    def is_data(self, row: list[str]) -> bool:
        return len(row) == self.width and any(is_value(row[j]) for j in self.value_columns)

    def is_header(self, row: list[str]) -> bool:
        fits = len(row) == self.width if self.separator == " " else len(row) >= self.width
        return fits and all(is_word(row[j]) for j in self.value_columns if j or row[0])

    def is_comment(self, line: str) -> bool:
        row, has_ids = text.split_line(line, self.separator), 0 not in self.value_columns
        if not text.DEFINITE_COMMENT_PREFIX.match(line):
            is_row = len(row) >= self.width > 1 and (self.separator != " " or self.is_data(row))
            is_id = line[1:2].isdecimal() or (has_ids and not any(map(is_word, row[1:])))
            return not (is_row or is_id or re.match(r"#(N/A|[A-Z/0]+[!?])", line))
        if has_ids and self.separator != " " and self.is_data(row):
            raise ValueError(f"{row[0]!r} may start a comment or a row; delete it or quote it")
        return True

    def find_first_row(self) -> int:
        """Return the index of the first row below the titles."""
        for (index, row), (next_index, next_row) in itertools.pairwise(self.rows.items()):
            if self.is_data(row):
                break
            is_detached = next_index > index + 1 or row[0].startswith(("#", "%"))
            if self.is_header(row) and not (is_detached and self.is_header(next_row)):
                return index
        for index, row in self.rows.items():
            is_short = len(row) < self.width - 1 or len(row) - row.count("") == 1 < self.width
            is_title = is_short or (self.separator == " " and len(row) > self.width)
            if not (is_title and any(map(is_word, row))) or self.parse_shape(row):
                return index
        return index

    def parse_shape(self, row: list[str]) -> int | None:
        """Return the row count in a shape line, as in PHYLIP (``6``) or word2vec (``6 3``)."""
        pattern = rf"([3-9]|[1-9]\d+)( +({self.width}|{self.width - 1}))?"
        return int(match[1]) if (match := re.fullmatch(pattern, " ".join(row))) else None


def detect_layout(
    data: bytes, separator: str, options: ReadOptions
) -> tuple[bytes, int, list[str]]:
    """Return the data rows, the index of the first one, and a name or "" for each column."""
    source = b"\n" * options.skip_rows + text.skip_rows(data, separator, options.skip_rows)
    head = source[: source.find(b"\n", 1 << 22) + 1 or None]
    sample = _Sample(text.remove_comments(head, text.DEFINITE_COMMENT_PREFIX.match), separator)
    data = _pad_triangle(text.remove_comments(source, sample.is_comment), separator)
    sample = sample if data == source else _Sample(data, separator)
    index, width = sample.find_first_row(), sample.width
    first, *body = (row for other, row in sample.rows.items() if other >= index)
    line, _, below = (data := text.skip_rows(data, separator, index)).partition(b"\n")
    has_header, names = detect_header(first, body, sample.value_columns), first
    if body and not options.header and (row_count := sample.parse_shape(first)):
        is_match = row_count == sum(not row.isspace() for row in io.BytesIO(below))
        if is_match and len(first) < width:
            return below, index + 1, [""] * width
        has_header = None if is_match or len(first) < width else has_header
    if line.endswith(sep := separator.encode()) and below.partition(b"\n")[0].count(sep) != width:
        names = first + [""] * (width - len(first))
    elif len(first) == width - 1 and body and are_row_names(ids := [row[0] for row in body]):
        names = ["", *first]  # R omits the header cell of its row names, which it sorts or quotes
        if has_header and "".join(ids).isdecimal() and ids != sorted(ids, key=int):
            has_header = line.startswith(b'"') or None
    # numpy.savetxt writes the header as a comment.
    above = b"\n".join(head.split(b"\n", index)[:index]).rstrip().rpartition(b"\n")[2].decode()
    comment = text.split_line(above.lstrip("#% ") if above[:1] in "#%" else "", separator)
    is_commented = len(comment) == width and sample.is_header(comment)
    if options.header is not None and not (is_commented and has_header is False):
        has_header = options.header
    if has_header is None:
        raise ValueError(
            f"row {index + 1} ({', '.join(first[:4])}) may be a title, a shape, column names or "
            f"data; pass --skip-rows {index + 1} to skip it, or else --header or --no-header"
        )
    if has_header:
        return text.skip_rows(data, separator, 1), index + 1, names
    if index > min(sample.rows) and re.fullmatch(rb"-?\d+,\d+", line) and separator == ",":
        raise ValueError(f"row {index + 1} may be one number or two; pass --decimal , or add names")
    return data, index, comment if is_commented else [""] * width


def _pad_triangle(data: bytes, separator: str) -> bytes:
    """Return a triangle as a square with NaN in the absent cells, and other data unchanged."""
    sample = list(text.sample_rows(data, separator).values())
    steps = {len(b) - len(a) for a, b in itertools.pairwise(sample[1:])}
    if steps not in ({1}, {-1}) or len(sample) < 4:
        return data
    rows, (step,) = [row for row, _ in text.iter_rows(data, separator)], steps
    first, *body = filter(None, rows)
    is_header = not first[0] or any(map(is_word, first[1:])) or first == [str(len(body))]
    if not is_header and len(first) + step == len(body[0]):
        body.insert(0, first)
    lengths = [len(row) for row in body[::step]]
    if lengths[0] > 2 or lengths != list(range(lengths[0], lengths[0] + len(body))):
        return data
    require_memory(32 * len(body) ** 2, f"a matrix of {len(body):,} rows")
    name_count = int(lengths[0] == 2 or not first[0] or any(is_word(row[0]) for row in body))
    for row in body:
        index = len(row) if step == 1 else name_count
        row[index:index] = ["NaN"] * (name_count + len(body) - len(row))
    return text.join_rows(rows, separator)
