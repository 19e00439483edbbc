"""Weka's ARFF tables. SciPy's reader fails on quoted or non-ASCII values and ignores weights."""

import re
from typing import Any

import numpy as np

from gpubound.cli.files.declaration import File, file_format
from gpubound.cli.files.decoding import read_text
from gpubound.cli.files.guards import translate_errors
from gpubound.validation.cells import Cells

_QUOTED = r"""'(?:\\.|[^'\\])*+'|"(?:\\.|[^"\\])*+\""""
_ATTRIBUTE = re.compile(rf"(?im)^[ \t]*@attribute\s+({_QUOTED}|[^\s{{]+)\s*(?:\{{(.*)\}}|(\w+))")
_VALUE = re.compile(rf"{_QUOTED}|%.*|[^,\s](?:(?! +[%{{])[^,\t])*")


@file_format("an ARFF file", "typed", ".arff", rb"(?i)(\s*+%.*)*+\s*@relation\s", "encoding")
def read_arff(file: File) -> Cells:
    text = read_text(file.path, file.options.encoding).decode()
    header, body = re.split(r"(?im)^[ \t]*@data\b.*|\Z", text, maxsplit=1)
    attributes = _ATTRIBUTE.findall(header)
    lines = enumerate(map(str.strip, body.split("\n")), header.count("\n") + 1)
    tokens = ((number, [v for v in _VALUE.findall(line) if v[0] != "%"]) for number, line in lines)
    rows = {number: row for number, row in tokens if row}
    if not rows:
        raise ValueError("the file has no rows of data")
    for number, row in rows.items():
        if row[0].startswith("{"):
            raise ValueError("sparse ARFF is not read; save the data as CSV, or in libsvm format")
        if row[-1].startswith("{"):
            raise ValueError(f"line {number} has an instance weight, which is not supported")
        if len(row) != len(attributes):
            raise ValueError(
                f"line {number} has {len(row)} values for {len(attributes)} attributes"
            )
    with translate_errors("ARFF table"):
        columns = list(map(_convert_column, attributes, zip(*rows.values(), strict=True)))
    names = [_remove_quotes(name) for name, _, _ in attributes]
    nominal: dict[int, list[Any]] = {j: [] for j, (_, levels, _) in enumerate(attributes) if levels}
    return Cells(columns, names, np.arange(1, len(rows) + 1), is_typed=True, declared=nominal)


def _convert_column(attribute: tuple[str, str, str], tokens: tuple[str, ...]) -> np.ndarray:
    name, levels, type_name = attribute
    values = [None if token.strip() == "?" else _remove_quotes(token) for token in tokens]
    if type_name.lower() in ("numeric", "real", "integer"):
        return np.array([np.nan if value is None else float(value) for value in values])
    if type_name.lower() == "relational":
        raise ValueError(f"attribute {name} is relational, which is not supported")
    if levels and (
        undeclared := set(values) - {None, *map(_remove_quotes, _VALUE.findall(levels))}
    ):
        raise ValueError(f"attribute {name} does not declare the value {undeclared.pop()!r}")
    return np.array(values, object)


def _remove_quotes(token: str) -> str:
    return re.sub(r"\\(['\"\\%])", r"\1", token[1:-1]) if token[0] in "'\"" else token.strip()
