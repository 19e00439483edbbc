"""Reading any data frame or Series that narwhals supports."""

from dataclasses import replace
from typing import Any

import numpy as np

from gpubound.validation.cells import Cells
from gpubound.validation.label_cells import LabelColumn
from gpubound.validation.matching import Key


def is_frame(data: Any) -> bool:
    return hasattr(type(data), "columns")


def is_series(data: Any) -> bool:
    is_index = hasattr(type(data), "nlevels")
    return not is_index and any(hasattr(type(data), name) for name in ("to_frame", "num_chunks"))


def collect_lazy(data: Any) -> Any:
    """Evaluate a lazy frame or Series. Anything else is returned unchanged."""
    if not (is_frame(data) or is_series(data)):
        return data
    if hasattr(type(data), "__dask_graph__"):  # narwhals has no lazy Series
        return data.compute()
    is_eager = is_series(data) or hasattr(type(data), "__len__")
    return data if is_eager else _wrap_native(data).lazy().collect().to_native()


def get_index(data: Any) -> Any:
    """Return the pandas-like index of a frame or Series, or None if its library has none."""
    return data.index if hasattr(type(data), "iloc") else None


def get_column_names(frame: Any) -> list[Any]:
    return list(frame.column_names if hasattr(type(frame), "column_names") else frame.columns)


def make_index_key(index: Any) -> Key:
    return Key("" if index.name is None else str(index.name), index.to_numpy())


def get_series_name(series: Any) -> Any:
    """Return the name, or None. A column of an Arrow table keeps its name in ``_name``."""
    name = getattr(series, "name", getattr(series, "_name", None))
    return None if isinstance(name, str) and not name else name


def is_sparse(frame: Any) -> bool:
    dtypes = set(frame.dtypes) if get_index(frame) is not None else {None}
    return all(getattr(dtype, "fill_value", None) == 0 for dtype in dtypes)


def read_cells(frame: Any) -> tuple[Cells, np.ndarray | None]:
    """Return the cells and, if all are numbers of one type, a view of them as one array."""
    (row_count, column_count), array, declared = frame.shape, None, {}
    has_index = get_index(frame) is not None
    names = get_column_names(frame)
    dtypes = list(set(frame.dtypes)) if has_index else []
    if len(dtypes) == 1 and isinstance(dtypes[0], np.dtype) and dtypes[0].kind in "biufc":
        columns = list((array := frame.to_numpy()).T)
    else:
        if len(set(names)) < column_count:  # narwhals requires unique names
            unique = list(map(str, range(column_count)))
            frame = frame.set_axis(unique, axis=1) if has_index else frame.rename_columns(unique)
        series = list(_wrap_native(frame).iter_columns())
        columns = list(map(_read_values, series))
        orders = enumerate(map(_get_category_order, series))
        declared = {j: order for j, order in orders if order is not None}
    header = None if names == list(range(column_count)) else list(map(str, names))
    return Cells(columns, header, np.arange(row_count), is_typed=True, declared=declared), array


def read_object_array(array: np.ndarray) -> Cells:
    """Return the cells of a 2-D array whose columns have different types."""
    return Cells(list(array.T), None, np.arange(len(array)), is_typed=True)


def read_label_column(labels: Any) -> LabelColumn | None:
    """Return None unless ``labels`` is a Series, or a frame with one column."""
    if is_frame(labels) and labels.shape[1] == 1:
        labels = _wrap_native(labels)[:, 0].to_native()
    if not is_series(labels):
        return None
    series, name, index = _wrap_native(labels), get_series_name(labels), get_index(labels)
    values = _read_values(series) if series.null_count() else series.to_numpy()
    column = LabelColumn(None if name is None else str(name), values, np.arange(len(values)), True)
    return column if index is None else replace(column, keys=[make_index_key(index)])


def _wrap_native(data: Any) -> Any:
    import narwhals

    return narwhals.from_native(data, allow_series=True)


def _get_category_order(series: Any) -> list[Any] | None:
    """Return the categories if they are ordered, [] if they are not, and None for other types."""
    import narwhals

    if series.dtype == narwhals.Enum:
        return list(series.dtype.categories)
    if series.dtype != narwhals.Categorical:
        return None
    native = series.to_native()  # narwhals does not give the order of an Arrow dictionary
    arrow_type = native.type if hasattr(type(native), "num_chunks") else native.dtype
    is_ordered = getattr(getattr(arrow_type, "pyarrow_dtype", arrow_type), "ordered", False)
    return series.to_arrow().dictionary.to_pylist() if is_ordered else []


def _read_values(series: Any) -> np.ndarray:
    """Return a column of `Cells`."""
    values: np.ndarray = series.to_numpy()
    if values.ndim > 1:
        return np.fromiter(values, object, len(values))
    if values.dtype.kind in "mM" or (values.dtype.kind != "O" and series.dtype.is_numeric()):
        return values
    is_null = series.is_null().to_numpy()
    if values.dtype.kind in "OU" or is_null.any():  # Arrow's dictionaries convert without nulls
        values = values.astype(object)
        values[is_null] = None
    return values
