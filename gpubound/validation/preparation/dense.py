"""Validating dense features, and scaling them so that their distances do not overflow."""

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from gpubound.backends import Array, Backend
from gpubound.backends.arithmetic import get_chunk_rows, scale_by_power_of_two, split_chunks
from gpubound.engine import Reader, RowPanels, RowReducer, Settings, Source
from gpubound.messages import format_rows
from gpubound.metrics.table import Metric
from gpubound.validation.arrays import Input

# Points are scaled, exactly, so that the largest coordinate is just under 2 ** _TARGET_EXPONENT.
# Then float32 can sum 2 ** 38 squares, and has the widest range for small differences.
_TARGET_EXPONENT = 44
# Coordinates further than this many powers of two below the largest have differences whose
# squares underflow.
_MAX_EXPONENT_RANGE = {"float32": 82, "float64": 500}
_LARGE_MAGNITUDE = 1e100
_MIN_SAFE_MAGNITUDE = 2.0**-400

# What the prepared points are: copies; arrays that may be the caller's own, if nothing had to be
# changed; or readers, which prepare rows each time that they are read.
type PointStorage = Literal["copies", "arrays", "readers"]


@dataclass(frozen=True)
class ScaledPoints:
    """The inputs' selected rows, transformed and scaled: arrays, or `PointReader`."""

    point_sets: list[Array]
    exponent: int  # they are scaled by 2 ** exponent
    dtype: str  # a type that can hold their distances


def prepare_dense(
    inputs: list[Input],
    order: np.ndarray | None,
    backend: Backend,
    metric: Metric,
    settings: Settings,
    *,
    storage: PointStorage,
) -> ScaledPoints:
    """Transform and scale the inputs. ``order`` has the rows to retain of a single input."""
    readers = _create_readers(inputs, order, backend, metric)
    scans = [reader.scan_extremes(settings, storage != "readers") for reader in readers]
    units = _choose_units(readers, scans, metric)
    if readers[0].precision == "float64" and units[0] < 0:  # scaling down may lose the minimum
        full_scans = [r.scan_extremes(settings, False, needs_minimum=True) for r in readers]
        units = _choose_units(readers, full_scans, metric)
    if storage == "readers":
        return ScaledPoints([replace(reader, units=units) for reader in readers], *units)
    point_sets = [scan["rows"] for scan in scans]
    may_share = storage == "arrays" and readers[0].precision == "float64" and units[0] >= 0
    if may_share and all(map(_needs_no_scaling, point_sets)):
        return ScaledPoints(point_sets, 0, "float64")
    point_sets = [
        backend.xp.asarray(rows, copy=True) if reader.may_alias_input else rows
        for reader, rows in zip(readers, point_sets, strict=True)
    ]
    return ScaledPoints([_scale_points(backend, rows, *units) for rows in point_sets], *units)


def _needs_no_scaling(points: Array) -> bool:
    """Return whether it is float64 on the host, with no value at 0 or close to underflow."""
    if not (isinstance(points, np.ndarray) and points.dtype == np.float64):
        return False
    # Without a temporary: as an unsigned integer the minimum is the positive value nearest to 0,
    # and as a signed one the negative value nearest to 0.
    nearest = (points.view(kind).min().view(np.float64) for kind in (np.uint64, np.int64))
    return all(abs(value) > _MIN_SAFE_MAGNITUDE for value in nearest)


def select_points(backend: Backend, points: Array, rows: Array) -> Array:
    """Select prepared points: a copy from an array, or a new reader from a reader."""
    if isinstance(points, PointReader):
        indices = rows if points.row_indices is None else points.row_indices[rows]
        return replace(points, row_indices=indices)
    return backend.take_rows(points, rows)


def _create_readers(
    inputs: list[Input], order: np.ndarray | None, backend: Backend, metric: Metric
) -> list["PointReader"]:
    precision = choose_distance_dtype(inputs, metric)
    row_indices = None if order is None else backend.from_host(order)
    arrays = [backend.transfer_array(data.array, data.source_backend) for data in inputs]
    readers = [
        PointReader(data.name, backend, array, row_indices, precision, metric.transform)
        for data, array in zip(inputs, arrays, strict=True)
    ]
    if not metric.fit:
        return readers
    for reader in readers:
        validate_finite(backend, reader.array, reader.name, order, metric.accepts_missing)
    all_points = readers[0] if len(readers) == 1 else backend.xp.concat([r[:, :] for r in readers])
    fitted = metric.fit(backend, all_points, **metric.bound_keywords)
    return [replace(reader, transform=fitted) for reader in readers]


def _choose_units(
    readers: list["PointReader"], scans: list[dict[str, Array]], metric: Metric
) -> tuple[int, str]:
    if not metric.is_rescaled:
        return 0, readers[0].precision
    backend, smallest, largest = readers[0].backend, math.inf, 0.0
    for reader, scan in zip(readers, scans, strict=True):
        magnitudes = backend.to_host(scan["extremes"])
        if not math.isfinite(maximum := float(magnitudes[:, -1].max())):
            order = None if reader.row_indices is None else backend.to_host(reader.row_indices)
            validate_finite(backend, reader.array, reader.name, order)
            first = {"first": RowReducer(lambda tile: backend.cast(tile.values[:, 0], "float64"))}
            column = RowPanels().run(reader, first, Settings(None, 1, False))["first"]
            if rows := format_rows(np.isnan(backend.to_host(column)), order):
                raise make_undefined_error(reader.name, metric, rows)
            largest = math.inf
        smallest = min(smallest, float(magnitudes[:, 0].min()))
        largest = max(largest, maximum)
    return choose_scale(smallest, largest, readers[0].precision)


def _scale_points(backend: Backend, points: Array, exponent: int, dtype: str) -> Array:
    """Cast and scale ``points``, possibly in place."""
    points = backend.cast(points, dtype) if dtype == "float64" else points
    scale_by_power_of_two(points, exponent)
    return points


def choose_distance_dtype(inputs: list[Input], metric: Metric) -> str:
    has_large_root = any(reduction.p < 1 for reduction in metric.reductions)
    # A learned transform gives float64 points, and a second reduction reads the tile in that dtype.
    reads_tile = metric.fit is not None and len(metric.reductions) > 1
    return "float64" if has_large_root or reads_tile else max(data.precision for data in inputs)


def validate_finite(
    backend: Backend, array: Array, name: str, order: np.ndarray | None, allow_nan: bool = False
) -> None:
    xp = backend.xp
    if not xp.isdtype(array.dtype, "real floating"):
        return
    if math.isfinite(float(xp.min(array))) and math.isfinite(float(xp.max(array))):
        return
    chunks = split_chunks(array)
    for cause, predicate in (("NaN", xp.isnan), ("inf", xp.isinf)):
        if allow_nan and cause == "NaN":
            continue
        masks = (xp.any(predicate(array[chunk, :]), axis=1) for chunk in chunks)
        mask = np.concatenate(list(map(backend.to_host, masks)))
        if rows := format_rows(mask if order is None else mask[order], order):
            raise make_non_finite_error(name, cause, rows)


def make_non_finite_error(name: str, cause: str, rows: str) -> ValueError:
    advice = ": missing='drop' excludes such rows, and metric='gower' accepts NaN"
    return ValueError(f"{name} has {cause} in {rows}; fill or drop them{advice * (cause == 'NaN')}")


def make_undefined_error(name: str, metric: Metric, rows: str) -> ValueError:
    cause = metric.undefined_for or "too large"
    advice = "; missing='drop' (--missing drop) excludes it" * bool(metric.undefined_for)
    return ValueError(
        f"{name} is {cause} in {rows}, and such a row has no {metric.name} distance{advice}"
    )


def choose_scale(smallest: float, largest: float, precision: str) -> tuple[int, str]:
    """Return a power of two to scale by, and a dtype that can hold the distances."""
    exponent = math.frexp(largest)[1]
    exponent_range = exponent - math.frexp(smallest)[1] if largest else 0
    # Tiny values among ordinary ones are left to `gpubound.validation.preparation.underflow`.
    is_too_wide = exponent_range > _MAX_EXPONENT_RANGE["float64"] and largest > _LARGE_MAGNITUDE
    if largest == math.inf or is_too_wide:
        raise ValueError(
            f"the features run from {smallest:.3g} to {largest:.3g} in size, more than float64 "
            "distances can span; if the largest stands for a missing value, fill or drop it"
        )
    # Scaling down stops before the smallest value loses digits.
    min_exponent = min(0, sys.float_info.min_exp - math.frexp(smallest)[1])
    dtype = "float64" if exponent_range > _MAX_EXPONENT_RANGE["float32"] else precision
    return max(_TARGET_EXPONENT - exponent, min_exponent), dtype


@dataclass
class PointReader(Source):
    """The selected rows, transformed a block at a time so that the temporaries stay small."""

    name: str
    backend: Backend
    array: Array
    row_indices: Array
    precision: str
    transform: Callable[[Backend, Array], Array] | None
    units: tuple[int, str] | None = None
    bytes_per_value, min_threaded_work = 40, 2**20

    def __post_init__(self) -> None:
        self.n_rows = (self.array if self.row_indices is None else self.row_indices).shape[0]
        self.n_columns = getattr(self.transform, "column_count", self.array.shape[1])
        self.shape = (self.n_rows, self.n_columns)

    @property
    def preferred_rows(self) -> int:
        return min(super().preferred_rows, get_chunk_rows(self))

    @property
    def may_alias_input(self) -> bool:
        """Whether the rows from `scan_extremes` may be the caller's own."""
        is_unchanged = self.row_indices is None and self.transform is None
        return is_unchanged and self.value_count < self.min_threaded_work

    def __getitem__(self, key: tuple[slice | Array, slice]) -> Array:
        return self.read_rows(key[0])[:, key[1]]

    def read_rows(self, key: slice | Array) -> Array:
        backend, array, indices = self.backend, self.array, self.row_indices
        rows = array[key, :] if indices is None else backend.take_rows(array, indices[key])
        rows = backend.make_contiguous(backend.cast(rows, self.precision))
        rows = self.transform(backend, rows) if self.transform else rows
        return _scale_points(backend, rows + 0.0, *self.units) if self.units else rows

    def open_reader(self, max_rows: int, max_columns: int) -> Reader:
        return lambda rows, _: self.read_rows(rows)

    def scan_extremes(
        self, settings: Settings, include_rows: bool, needs_minimum: bool = False
    ) -> dict[str, Array]:
        """Return the extreme non-zero magnitudes of each row's block, and optionally the rows.

        In float64 the minimum seldom matters: it is set to the maximum unless ``needs_minimum``.
        """
        xp = self.backend.xp

        def compute_extremes(block: Array) -> Array:
            maximum = xp.maximum(-xp.min(block), xp.max(block))
            if self.precision == "float64" and not needs_minimum and maximum < _LARGE_MAGNITUDE:
                return xp.reshape(maximum, (1, 1))
            if not (minimum := xp.min(magnitudes := xp.abs(block))) > 0:
                minimum = xp.min(xp.where(magnitudes > 0, magnitudes, math.inf))
            return xp.stack([minimum, maximum])[None, :]

        if self.value_count < self.min_threaded_work:
            rows = self.read_rows(slice(0, self.n_rows))
            return {"extremes": compute_extremes(rows), "rows": rows}
        dtype = "float32" if self.read_rows(slice(0, 1)).dtype == xp.float32 else "float64"
        reducers = {"extremes": RowReducer(lambda tile: compute_extremes(tile.values), (2,), dtype)}
        if include_rows:
            reducers["rows"] = RowReducer(lambda tile: tile.values, (self.n_columns,), dtype)
        return RowPanels().run(self, reducers, replace(settings, progress=False, memory_limit=None))
