"""JSON lines: one object or array per line."""

import io
import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from gpubound.cli.files.declaration import File, file_format
from gpubound.cli.files.decoding import read_text
from gpubound.cli.files.guards import require_memory, translate_errors, validate_density
from gpubound.validation.cells import Cells

# The first line may be longer than the prefix that is searched.
_SIGNATURE = rb'\s*(\{\s*".*\}|\[[^\]\n]*\])[ \t\r]*\n\s*[\[{]|(\{ *"|\[ *[-\d]).{250000}'
_NUMBER_TYPES = {int, float, bool, type(None)}


@file_format("a JSON lines file", "typed", ".jsonl .ndjson", _SIGNATURE, "encoding")
def read_json_lines(file: File) -> Cells:
    fields: defaultdict[str, dict[int, Any]] = defaultdict(dict)  # name -> line number -> value
    line_numbers = []
    for number, line in enumerate(io.BytesIO(read_text(file.path, file.options.encoding)), 1):
        if line.strip():
            with translate_errors(f"table of JSON lines (line {number})"):
                if not isinstance(record := json.loads(line), dict | list):
                    raise ValueError("each line must hold one array or one object")
                for name, value in _flatten_record("", record):
                    fields[name][number] = value
            line_numbers.append(number)
    if not fields:
        raise ValueError("the file has no rows of data")
    cell_count, value_count = len(fields) * len(line_numbers), sum(map(len, fields.values()))
    validate_density(cell_count, "cells", value_count, "use the same keys on every line")
    require_memory(16 * cell_count, f"{cell_count:,} cells")
    with translate_errors("table of JSON lines"):
        columns = [_convert_column([*map(field.get, line_numbers)]) for field in fields.values()]
    header = [name.strip() for name in fields]
    return Cells(columns, header if any(header) else None, np.array(line_numbers), is_typed=True)


def _flatten_record(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Yield the leaves under dotted names. Numeric lists and Spark vectors are leaves."""
    if isinstance(value, dict) and not (name and _is_spark_vector(value)):
        for key, child in value.items():
            yield from _flatten_record(f"{name}.{key}" if name else key, child)
    elif isinstance(value, list) and set(map(type, value)) <= _NUMBER_TYPES:
        yield name, np.array(value, float)
    elif value is not None or "." not in name:
        yield name, value


def _is_spark_vector(value: dict[str, Any]) -> bool:
    return {"type", "values"} <= value.keys() <= {"type", "size", "indices", "values"}


def _convert_column(values: list[Any]) -> np.ndarray:
    types = set(map(type, values))
    if types <= _NUMBER_TYPES and all(abs(v) < 2**63 for v in values if type(v) is int):
        return np.array(values, float if None in values else None)
    if types <= {dict, type(None)}:
        import pyarrow as pa

        from gpubound.cli.files.arrow import convert_spark_vectors

        fields = {
            "size": pa.int64(),
            "indices": pa.list_(pa.int64()),
            "values": pa.list_(pa.float64()),
        }
        return convert_spark_vectors(pa.chunked_array([values], pa.struct(fields)))
    if not types <= {np.ndarray, type(None)}:
        values = [
            None if v is None or (type(v) is float and v != v) else str(v).strip() or None
            for v in values
        ]
    return np.fromiter(values, object, len(values))
