"""Conversion of Arrow data to NumPy. Arrow's own ``to_numpy`` is avoided: it imports pandas."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpubound.cli.files.guards import require_memory
from gpubound.validation.cells import Cells

_SPARK_VECTOR_FIELDS = {"type", "size", "indices", "values"}


def to_numpy(column: Any) -> np.ndarray:
    """Convert a chunked numeric or boolean column that has no nulls."""
    if pa.types.is_boolean(column.type):
        return to_numpy(column.cast(pa.uint8())).view(bool)
    chunks = [np.from_dlpack(chunk) for chunk in column.chunks if len(chunk)]
    return np.concatenate(chunks) if chunks else np.empty(0)


def to_text(column: Any) -> np.ndarray:
    cells = (None if cell is None else str(cell).strip() or None for cell in column.to_pylist())
    return np.fromiter(cells, object, len(column))


def expand_with_nan(numbers: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return an array with ``numbers`` where ``mask`` is true, and NaN elsewhere."""
    if mask.all():
        return numbers
    column = np.full(len(mask), np.nan, numbers.dtype if numbers.dtype.kind == "f" else float)
    column[mask] = numbers
    return column


def to_cells(table: Any) -> Cells:
    if not table.num_rows or not table.num_columns:
        raise ValueError("the file has no rows of data")
    index_levels = (table.schema.pandas_metadata or {}).get("index_columns", [])
    named_columns, declared = [*_convert_index(table, index_levels)], {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        if name not in index_levels:
            if pa.types.is_dictionary(column.type):
                declared[len(named_columns)] = _get_category_order(column)
            named_columns += _flatten_column(name, column)
    header = [name.strip() for name, _ in named_columns]
    columns, rows = [column for _, column in named_columns], np.arange(1, len(table) + 1)
    return Cells(columns, header if any(header) else None, rows, is_typed=True, declared=declared)


def _get_category_order(column: Any) -> list[Any]:
    if not column.type.ordered:
        return []
    dictionaries = pa.chunked_array([chunk.dictionary for chunk in column.chunks])
    return list(dict.fromkeys(_convert_column(dictionaries)))


def _convert_index(table: Any, levels: list[Any]) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the levels of a pandas index. A RangeIndex is stored only as metadata."""
    for level in levels:
        if isinstance(level, dict):
            name, values = level["name"], np.arange(level["start"], level["stop"], level["step"])
        elif level in table.column_names:
            name = None if level.startswith("__index_level_") else level
            values = _convert_column(table[level])
        else:
            continue
        is_default = not name and np.array_equal(values, np.arange(len(table)))
        if len(values) == len(table) and not is_default:  # the metadata of a slice can be stale
            yield str(name or ""), values


def _flatten_column(name: str, column: Any) -> Iterator[tuple[str, np.ndarray]]:
    if not pa.types.is_struct(column.type):
        yield name, _convert_column(column)
    elif {field.name for field in column.type} == _SPARK_VECTOR_FIELDS:
        yield name, convert_spark_vectors(column)
    else:
        for field, child in zip(column.type, column.flatten(), strict=True):
            yield from _flatten_column(f"{name}.{field.name}", child)


def _convert_column(column: Any) -> np.ndarray:
    dtype = column.type
    if isinstance(dtype, pa.BaseExtensionType) and hasattr(dtype.storage_type, "value_type"):
        return _convert_column(pa.chunked_array([chunk.storage for chunk in column.chunks]))
    if pa.types.is_dictionary(dtype):
        if _is_numeric(dtype.value_type) or pa.types.is_temporal(dtype.value_type):
            return _convert_column(column.cast(dtype.value_type))
        return to_text(column)  # Arrow cannot cast a dictionary of string views, as Polars writes
    if hasattr(dtype, "value_type") and _is_numeric(dtype.value_type):
        return _convert_vectors(column)
    if pa.types.is_temporal(dtype) and not pa.types.is_duration(dtype):
        return to_text(column.cast(pa.string()))
    if not _is_numeric(dtype) or (dtype == pa.uint64() and (pc.max(column).as_py() or 0) >= 2**63):
        return to_text(column)
    if pa.types.is_decimal(dtype):  # only the cast from a string is correctly rounded
        column = column.cast(pa.string()).cast(pa.float64())
    elif pa.types.is_integer(dtype):
        column = column.cast(pa.int64())
    elif pa.types.is_float16(dtype):
        column = column.cast(pa.float32())
    return expand_with_nan(to_numpy(column.drop_null()), to_numpy(column.is_valid()))


def _is_numeric(dtype: Any) -> bool:
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
    return any(test(dtype) for test in tests)


def _convert_vectors(column: Any) -> np.ndarray:
    offsets = np.cumsum(to_numpy(pc.list_value_length(column).drop_null()), dtype=int)
    vectors = iter(np.split(_convert_column(pc.list_flatten(column)), offsets))
    cells = (next(vectors) if is_valid else None for is_valid in to_numpy(column.is_valid()))
    return np.fromiter(cells, object, len(column))


def convert_spark_vectors(column: Any) -> np.ndarray:
    """Return dense vectors. A sparse one has a size and indices, and a dense one only values."""
    sizes = pc.struct_field(column, "size").to_pylist()
    vectors = _convert_column(pc.struct_field(column, "values"))
    value_count = sum(filter(None, sizes))
    require_memory(16 * value_count, f"{value_count:,} values")
    for i, indices in enumerate(_convert_column(pc.struct_field(column, "indices"))):
        if sizes[i] is not None and indices is not None:
            if ((indices < 0) | (indices >= sizes[i])).any():
                raise ValueError(f"the sparse vector in row {i + 1} has an index beyond its size")
            dense = np.zeros(sizes[i])
            dense[indices.astype(int)] = vectors[i]
            vectors[i] = dense
    return vectors
