"""Turning a caller's arrays and options into a `PreparedInput`."""

from dataclasses import replace

import numpy as np

from gpubound.backends import Backend, BackendError, locate_array
from gpubound.metrics.lookup import DEFAULT_METRIC
from gpubound.metrics.table import PRECOMPUTED, Metric
from gpubound.validation.arrays import Input, count_points
from gpubound.validation.preparation import sparse
from gpubound.validation.preparation.dense import (
    PointStorage,
    ScaledPoints,
    choose_distance_dtype,
    prepare_dense,
    validate_finite,
)
from gpubound.validation.preparation.matrix.checks import inspect_matrix
from gpubound.validation.preparation.matrix.graphs import densify_matrix
from gpubound.validation.preparation.matrix.malformed import validate_not_malformed_matrix
from gpubound.validation.preparation.matrix.rows import StoredMatrix
from gpubound.validation.preparation.prepared import (
    ImplementationName,
    PreparedMatrix,
    PreparedPoints,
)
from gpubound.validation.preparation.request import (
    ALL_POINTS,
    Request,
    Selection,
    choose_implementation,
    require_cpu,
)
from gpubound.validation.preparation.subnormals import upcast_if_subnormal
from gpubound.validation.preparation.underflow import rescale_if_all_close

_COORDINATES_PER_PAIR = {False: 128, True: 256}  # that cost as much as a pair, by is_quadratic
# Numba compiles anew for read-only arrays. Triton has its own layout of the points.
_STORAGE: dict[ImplementationName, PointStorage] = {"array_api": "arrays", "numba": "copies"}
_MAX_UNSCALED_ENTRY = 2.0**100
_MIN_STREAMED_POINTS = 2**20  # with fewer, whole rows are as fast, and exact


def prepare_input(
    data: Input, request: Request, selection: Selection = ALL_POINTS, other: Input | None = None
) -> PreparedPoints | PreparedMatrix:
    """Validate the input, and choose the device for its distances to ``other``, or to itself."""
    metric, shape = request.metric, tuple(data.array.shape)
    is_declared = metric is not None and metric.name == PRECOMPUTED
    has_matrix_shape = len(shape) == 1 or shape[0] == shape[1]
    if is_declared and other is not None:
        raise ValueError(f"{other.name} cannot be given with metric='precomputed'")
    if is_declared and not has_matrix_shape:
        raise ValueError(
            f"a dissimilarity matrix must be square, but {data.name} has shape {shape}"
        )
    if is_declared or (metric is None and other is None and has_matrix_shape):
        dense = densify_matrix(data, is_declared) if data.is_sparse else data
        if dense and (matrix := _prepare_matrix(dense, request, selection, is_declared)):
            return matrix
    if metric is None and other is None:
        validate_not_malformed_matrix(data)
    inputs = [data] if other is None else [data, other]
    metric = metric or request.default_metric or DEFAULT_METRIC
    return _prepare_points(inputs, metric, request, selection)


def _prepare_matrix(
    data: Input, request: Request, selection: Selection, is_declared: bool
) -> PreparedMatrix | None:
    """Return None if the input should be read as features."""
    n, source = count_points(data), data.source_backend
    backend, implementation = choose_implementation(source, request, n * n, has_fast_tiles=True)
    may_flush = backend.flushes_subnormals or source.flushes_subnormals or request.workers
    entries = upcast_if_subnormal(data).array if may_flush else data.array
    dtype = data.precision if entries is data.array else "float64"
    has_client = request.workers is not None and request.workers.client is not None
    if backend.name == "numpy" and (has_client or not source.on_gpu):
        entries, source = backend.transfer_array(entries, source), backend  # shares the memory
    with source.activate_device():
        stored = StoredMatrix(entries, source, n)
        result = inspect_matrix(data, stored, dtype, implementation == "numba", request.settings)
    if not (is_declared or result.resembles_matrix):
        return None
    result.raise_if_invalid(data, is_declared)
    if result.is_exactly_symmetric and source.name == "numpy" and entries.flags.f_contiguous:
        entries = entries.T  # the same values, with each row contiguous

    exponent = -80 if result.max_entry > _MAX_UNSCALED_ENTRY else 0  # so that sums stay finite
    with backend.activate_device():
        base = (backend, implementation, Metric(PRECOMPUTED), dtype, exponent, 1.0)
        matrix = PreparedMatrix(
            *base, backend.arange(0, n), entries, source, n, result.has_negatives, np.arange(n)
        )
        matrix = matrix if selection.order is None else matrix.select_subset(selection.order)
        return matrix if selection.rows is None else matrix.select_rows(selection.rows)


def _prepare_points(
    inputs: list[Input], metric: Metric, request: Request, selection: Selection
) -> PreparedPoints:
    (n, d), (n_columns, other_d) = inputs[0].array.shape, inputs[-1].array.shape
    if d != other_d:
        raise ValueError(f"{inputs[0].name} has {d} features but {inputs[-1].name} has {other_d}")
    order, rows = selection.order, selection.rows
    if order is not None:
        n = n_columns = len(order)
    n_rows = n if rows is None else len(rows)
    if metric.reductions and metric.accepts_missing and any(data.is_sparse for data in inputs):
        raise ValueError(
            f"metric {metric.name!r} takes no sparse input, where an absent entry may be 0 or a "
            "missing value; pass a dense array, with NaN for the missing values"
        )
    if metric.function is None:  # a caller's function gets the rows unchanged
        inputs = [_densify_if_dense_enough(data) for data in inputs]

    pairs = selection.pairs or n_rows * n_columns
    is_sparse = any(data.is_sparse for data in inputs)
    work = pairs * (1 + d / _COORDINATES_PER_PAIR[metric.is_quadratic])
    if not metric.reductions:
        request, work = require_cpu(request, f"metric {metric.name!r}"), pairs
    elif is_sparse:
        if request.tuned is not None and not request.tuned:
            raise BackendError("large sparse features have only a tuned implementation")
        request = replace(require_cpu(request, "a large sparse input"), tuned=True)
    dtype, has_fast_tiles = (
        choose_distance_dtype(inputs, metric),
        metric.is_quadratic and rows is None,
    )
    backend, implementation = choose_implementation(
        inputs[0].source_backend,
        request,
        work,
        pairs=pairs,
        dtype=dtype,
        has_fast_tiles=has_fast_tiles,
    )
    should_stream = selection.may_stream and n >= _MIN_STREAMED_POINTS
    if is_streamed := should_stream and _can_stream(inputs[0], metric, request):
        backend, implementation = inputs[0].source_backend, "numba"

    with backend.activate_device():
        if not metric.reductions:
            scaled = _prepare_unscaled(inputs, order, metric, backend)
        elif is_sparse:
            scaled = sparse.prepare_sparse(inputs, order, metric)
        else:
            if backend.flushes_subnormals:
                inputs = list(map(upcast_if_subnormal, inputs))
            storage = "copies" if request.workers else _STORAGE.get(implementation, "readers")
            storage = "readers" if is_streamed else storage
            scaled = prepare_dense(
                inputs, order, backend, metric, request.settings, storage=storage
            )
        if metric.check:
            named = zip((data.name for data in inputs), scaled.point_sets, strict=True)
            metric.check(backend, dict(named), order)
        units = (scaled.dtype, scaled.exponent * metric.degree, metric.divisor(d))
        diagonal = backend.arange(0, n) if len(inputs) == 1 else None
        arrays = (scaled.point_sets[0], scaled.point_sets[-1])
        points = PreparedPoints(
            backend, implementation, metric, *units, diagonal, *arrays, order, is_streamed
        )
        if not request.is_sum_only:
            points = rescale_if_all_close(points)
        return points if rows is None else points.select_rows(rows)


def _can_stream(data: Input, metric: Metric, request: Request) -> bool:
    is_on_cpu = request.backend in ("auto", "numpy") and str(request.device or "cpu") == "cpu"
    has_kernels = bool(metric.reductions) and request.tuned is not False and request.workers is None
    return is_on_cpu and has_kernels and data.source_backend.name == "numpy" and not data.is_sparse


def _densify_if_dense_enough(data: Input) -> Input:
    is_dense_enough = data.is_sparse and sparse.should_densify(data.array)
    return Input(data.name, *locate_array(data.array.toarray())) if is_dense_enough else data


def _prepare_unscaled(
    inputs: list[Input], order: np.ndarray | None, metric: Metric, host: Backend
) -> ScaledPoints:
    """Return unscaled rows for an external or callable metric, which may accept NaN."""
    point_sets = []
    for data in inputs:
        array = data.array
        if not data.is_sparse:
            array = host.transfer_array(array, data.source_backend)
        if not (metric.function or metric.accepts_missing or data.is_sparse):
            validate_finite(host, array, data.name, order)
        array = array.copy() if order is None else array[order]
        point_sets.append(array if metric.function else array.astype(np.float64, copy=False))
    return ScaledPoints(point_sets, 0, "float64")
