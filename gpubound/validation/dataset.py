"""Determining what X is, and which label belongs to which point."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gpubound.backends import convert_to_host
from gpubound.validation import frames, matrices
from gpubound.validation.arrays import Input, choose_embedding, count_points, read_input
from gpubound.validation.cells import AnnotatedArray, Cells
from gpubound.validation.column_roles import Exclusion, is_id_name, is_label_name
from gpubound.validation.column_types import MAX_CATEGORY_COUNT, encode_categories
from gpubound.validation.label_cells import LabelColumn
from gpubound.validation.labelings import (
    Labelings,
    find_label_columns,
    match_labels,
    prefix_errors,
    to_label_columns,
)
from gpubound.validation.matching import Key
from gpubound.validation.matrices import PRECOMPUTED
from gpubound.validation.names import find_columns, make_unique_names
from gpubound.validation.options import InputOptions
from gpubound.validation.table import Table
from gpubound.validation.weights import WEIGHTS

type LabelSources = Sequence[tuple[str, Any]]

DEFAULT_INPUT_OPTIONS = InputOptions()
_MAX_DENSIFIED_CELLS = 2**22  # of a sparse frame


@dataclass(frozen=True)
class Dataset:
    data: Input
    n: int
    is_matrix: bool = False  # by the layout of its table; otherwise its values decide
    labels: list[Labelings] = field(default_factory=list)
    index: Any = None  # pandas', for results to carry
    table: Table | None = None
    ids: Any = None
    embedding: str | None = None
    categorical: tuple[int, ...] = ()  # the features that are codes of unordered categories

    @property
    def row_names(self) -> Any:
        """The ids of the points, or None if they have only row numbers."""
        keys = self.table.keys if self.table and self.ids is self.index else []
        named = [key.values for key in keys if not key.is_default]
        return named[0] if named else self.ids


@np.errstate(all="ignore")  # an infinite cell gets its own error
def read_dataset(
    X: Any,
    metric: str | None,
    sources: LabelSources = (),
    options: InputOptions = DEFAULT_INPUT_OPTIONS,
    embedding: str | None = None,
    name: str = "X",
) -> Dataset:
    """``sources`` has a pair for each source of labels: a prefix for its errors, and the labels.

    The labels are an array, a Series, a column's name, or a list of `LabelColumn` from one file.
    """
    X = _unwrap_points(frames.collect_lazy(X), metric, embedding)
    if isinstance(X, Dataset):
        return replace(X, labels=[Labelings({None: labels}) for _, labels in sources])
    sources = [(context, frames.collect_lazy(labels)) for context, labels in sources]
    if isinstance(X, Cells) or frames.is_frame(X):
        return _read_table(X, metric, sources, options, name)
    if options.columns or options.ignore or options.keep:
        flags = "--columns, --ignore and --keep apply" if options.is_command else "columns applies"
        raise ValueError(f"{flags} to tables, and this holds an array")
    if metric in ("gower", "hamming") and _has_mixed_types(X):
        cells = frames.read_object_array(np.asarray(X, object))
        return _read_table(cells, metric, sources, replace(options, columns=("*",)), name)
    return _read_array(X, metric, sources, options, name)


def read_second_input(Y: Any, first: Dataset) -> Input:
    """Read more points with the features of ``first``. A frame's columns are matched by name."""
    table, Y = first.table, frames.collect_lazy(Y)
    cells = frames.read_cells(Y)[0] if table and frames.is_frame(Y) else None
    if not (table and table.cells.header and cells and cells.header):
        if table and table.categories:
            raise ValueError("X has categories, so X and Y must both be frames with named columns")
        return read_dataset(Y, "euclidean", (), InputOptions(infers_roles=False), name="Y").data
    by_name, columns = dict(zip(make_unique_names(cells.header), cells.columns, strict=True)), []
    for j, name in zip(table.features, table.feature_names, strict=True):
        if name not in by_name:
            raise ValueError(f"Y has no column {name!r}, which is a feature of X")
        columns.append(by_name[name])
        if known := table.categories.get(j):
            if not (encoded := encode_categories(columns[-1], True, list(known.levels))):
                raise ValueError(f"column {name!r} holds categories in X, but not in Y")
            if known.is_ordered and (new := list(encoded.levels)[len(known.levels) :]):
                raise ValueError(
                    f"Y has {new[0]!r} in column {name!r}, which is not among the ordered "
                    "categories of X"
                )
            columns[-1] = encoded.codes
    cells = replace(cells, columns=columns, header=table.feature_names, declared={})
    return read_dataset(cells, "euclidean", (), InputOptions(columns=("*",)), name="Y").data


def _unwrap_points(X: Any, metric: str | None, embedding: str | None) -> Any:
    anndata = sys.modules.get("anndata")
    if anndata and isinstance(X, anndata.AnnData):
        key = choose_embedding(list(X.obsm), embedding)
        values = X.obsm[key] if key != "X" else X.X[:] if X.isbacked else X.X
        return AnnotatedArray(values, X.obs_names, X.obs, key)
    if embedding is not None:
        raise ValueError("embedding applies only to an AnnData object")
    if frames.is_series(X):
        if hasattr(X, "to_frame") and (
            (first := np.asarray(X.head(1))).ndim > 1
            or first.dtype.kind in "OmM"
            or getattr(frames.get_index(X), "nlevels", 1) == 2
        ):
            return X.to_frame()  # vectors, text, times or pairs
        values = np.asarray(X)
        return AnnotatedArray(
            values if metric == PRECOMPUTED else values[:, None], frames.get_index(X)
        )
    if isinstance(X, Cells) and (metric == PRECOMPUTED or not (metric or X.header)):
        is_line = 1 in (shape := (len(X.rows), len(X.columns))) and (metric or max(shape) > 3)
        if is_line and all(c.dtype.kind in "iuf" and np.isfinite(c).all() for c in X.columns):
            return AnnotatedArray(np.concatenate(X.columns))  # it may be a condensed matrix
    return X


def _has_mixed_types(X: Any) -> bool:
    if isinstance(X, list | tuple) and X and isinstance(X[0], list | tuple):
        X = np.array(X, object)
    is_table = isinstance(X, np.ndarray) and X.ndim == 2 and X.dtype.kind in "OU"
    return is_table and any(isinstance(cell, str) for cell in X.flat)


def _read_array(
    X: Any, metric: str | None, sources: LabelSources, options: InputOptions, name: str
) -> Dataset:
    source = X if isinstance(X, AnnotatedArray) else AnnotatedArray(X)
    if options.drops_missing and np.ma.is_masked(source.values):
        source = replace(source, values=source.values.astype(np.float64).filled(np.nan))
    data = read_input(source.values, name)
    if data.array.ndim == 1:
        counts = {count for _, labels in sources if (count := _count_labels(labels))}
        if not matrices.is_condensed(data.array.shape[0], metric, counts, options.is_command):
            data = replace(data, array=data.array[:, None])
    elif metric in (None, PRECOMPUTED) and isinstance(data.array, np.ndarray):
        data = replace(data, array=matrices.complete_matrix(data.array))
    n, labelings, ids = count_points(data), [], source.ids
    has_index = hasattr(ids, "equals")
    keys = []
    if ids is not None:
        keys.append(frames.make_index_key(ids) if has_index else Key("", convert_to_host(ids)))
    for context, labels in sources:
        with prefix_errors(context):
            is_name = isinstance(labels, str)
            columns = find_label_columns(labels, source) if is_name else to_label_columns(labels)
            labelings.append(match_labels(labels, columns, keys, n, options))
    index = ids if has_index else None
    if index is None and sources and _count_labels(sources[0][1]) == n:
        index = frames.get_index(sources[0][1])  # a Series of labels identifies an array's rows
    if isinstance(options.ids, str):
        ids = find_label_columns(options.ids, source)[0].cells
    ids = index if ids is None else ids
    return Dataset(data, n, labels=labelings, index=index, ids=ids, embedding=source.embedding)


def _count_labels(labels: Any) -> int | None:
    if isinstance(labels, list) and labels and isinstance(labels[0], LabelColumn):
        return len(labels[0].cells)
    return None if isinstance(labels, str) or not hasattr(labels, "__len__") else len(labels)


def _read_table(
    X: Any, metric: str | None, sources: LabelSources, options: InputOptions, name: str
) -> Dataset:
    index = frames.get_index(X)
    if not isinstance(X, Cells) and 0 in X.shape:
        read_input(np.empty(X.shape), name)  # which raises
    is_sparse = index is not None and X.size > _MAX_DENSIFIED_CELLS and frames.is_sparse(X)
    if is_sparse and options.columns:
        names = [labels for _, labels in sources if isinstance(labels, str)]
        X = X.iloc[:, sorted(find_columns([*map(str, options.columns), *names], list(map(str, X))))]
        options = replace(options, columns=(), infers_roles=False)
    dense = _select_dense_columns(X, sources) if is_sparse else X
    cells, array = (X, None) if isinstance(X, Cells) else frames.read_cells(dense)
    if any(column.dtype.kind == "c" for column in cells.columns):
        raise TypeError(f"{name} must hold real numbers, not complex ones")
    options = _resolve_column_names(options, cells)
    key = None if index is None else frames.make_index_key(index)
    roles = _find_roles(cells, sources, options)
    table, labelings = Table(cells, key, roles, options, "euclidean" if is_sparse else metric), []
    for context, labels in sources:
        with prefix_errors(context):
            labelings.append(_match_table_labels(labels, table, index, options))
    if is_sparse:
        table.validate_exclusions()
        values = X.loc[:, [str(key) not in table.exclusion_reasons for key in X]].sparse.to_coo()
    else:
        values = table.build_features(array)
        values = matrices.complete_matrix(values) if table.is_matrix else values
    unordered = {j for j, encoded in table.categories.items() if not encoded.is_ordered}
    categorical = tuple(k for k, j in enumerate(table.features) if j in unordered)
    data, n = read_input(values, name), len(cells.rows)
    is_named = isinstance(options.ids, str)
    ids = cells.columns[find_columns([options.ids], table.names)[0]] if is_named else index
    return Dataset(data, n, table.is_matrix, labelings, index, table, ids, None, categorical)


def _select_dense_columns(frame: Any, sources: LabelSources) -> Any:
    """Return the columns of a sparse frame that may have a role: mostly non-zero, or so named."""
    names = list(map(str, frame.columns))
    series_names = {str(frames.get_series_name(x)) for _, x in sources if frames.is_series(x)}
    selected = find_columns([labels for _, labels in sources if isinstance(labels, str)], names)
    for j, (name, (_, column)) in enumerate(zip(names, frame.items(), strict=True)):
        is_named = name in series_names or is_id_name(name) or is_label_name(name)
        selected += [j] * (is_named or column.sparse.density > 0.5)
    return frame.iloc[:, sorted(set(selected))]


def _resolve_column_names(options: InputOptions, cells: Cells) -> InputOptions:
    """Convert to the table's names. In a frame without a header, j is the name of column j."""

    def resolve_names(names: tuple[Any, ...]) -> tuple[str, ...]:
        if cells.header or options.is_command:
            return tuple(map(str, names))
        if names and isinstance(names[0], bool | np.bool_):
            names = tuple(np.flatnonzero(names))
        return tuple(f"column {int(j) + 1}" if str(j).isdecimal() else str(j) for j in names)

    return replace(
        options,
        columns=resolve_names(options.columns),
        categorical=resolve_names(options.categorical),
        infers_roles=options.infers_roles and not options.columns,
    )


def _find_roles(cells: Cells, sources: LabelSources, options: InputOptions) -> dict[int, Exclusion]:
    """Return the columns that the caller gave by name, or as a Series with the column's name."""
    names = make_unique_names(cells.header or [""] * len(cells.columns))
    roles: dict[int, Exclusion] = {}
    series_names = cells.header or list(map(str, range(len(names))))
    for context, source in (*sources, ("id", options.ids)):
        exclusion = Exclusion({WEIGHTS: "weights", "id": "id"}.get(context, "labels"))
        if isinstance(source, str):
            with prefix_errors(context):
                roles |= dict.fromkeys(find_columns([source], names), exclusion)
        elif (series := frames.read_label_column(source)) and series.name in series_names:
            j = series_names.index(series.name)
            column, max_levels = (
                cells.columns[j],
                max(len(set(series.cells.tolist())), MAX_CATEGORY_COUNT),
            )
            # Labels that are coarser than a numeric column may be those of a feature's clusters.
            is_ambiguous = column.dtype.kind in "iuf" and len(np.unique(column)) > max_levels
            if not (cells.header or j):  # an unnamed column has the name 0 in any frame
                is_ambiguous |= not np.array_equal(column, series.cells)
            if not is_ambiguous or (context == WEIGHTS and (cells.header or j)):
                roles[j] = exclusion
            elif (cells.header or j) and names[j] not in options.columns:
                evidence = "has the name of the labels, but other values"
                roles.setdefault(j, exclusion._replace(evidence=evidence))
    return roles


def _match_table_labels(labels: Any, table: Table, index: Any, options: InputOptions) -> Labelings:
    cells = table.cells
    if isinstance(labels, str):
        columns = [
            LabelColumn(table.names[j], cells.columns[j], cells.rows, cells.is_typed)
            for j in find_columns([labels], table.names)
        ]
    else:
        columns = to_label_columns(labels)
    if index is not None and frames.is_series(labels) and index.equals(frames.get_index(labels)):
        columns = [replace(column, keys=[]) for column in columns]  # they are already in order
    keys = table.list_join_keys(columns[0].keys) if columns and columns[0].keys else []
    labelings = match_labels(labels, columns, keys, len(cells.rows), options)
    if labelings.match.key:
        table.exclude_join_key(labelings.match.key)
    return labelings
