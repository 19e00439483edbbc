"""Applying ``missing="drop"`` and ``scale=True`` to a dataset."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from gpubound.backends import Array
from gpubound.backends.arithmetic import split_chunks
from gpubound.metrics.table import Metric
from gpubound.validation.arrays import Input
from gpubound.validation.dataset import Dataset
from gpubound.validation.labelings import prefix_errors
from gpubound.validation.labels import (
    Noise,
    encode_labels,
    mark_noise,
    mark_unlabeled_rows,
    read_label_vector,
)
from gpubound.validation.options import InputOptions
from gpubound.validation.preparation.scaling import may_be_matrix, standardize_features
from gpubound.validation.weights import WEIGHTS

_NEVER_NOISE = ("truth", "batch", WEIGHTS)


def clean_dataset(
    dataset: Dataset,
    metric: Metric | None,
    options: InputOptions,
    is_scaled: bool,
    kinds: list[str],
    scores_every_row: bool,
) -> tuple[Dataset, np.ndarray | None]:
    """Return the cleaned dataset, and the indices of the rows to retain or None for all.

    No row is removed yet, so that errors give input indices. ``kinds`` has the parameter name of
    each of the dataset's labels.
    """
    if not (options.drops_missing or is_scaled):
        return dataset, None
    data, is_dropped = dataset.data, np.zeros(dataset.n, bool)
    drops_by_value = options.drops_missing and not may_be_matrix(data, metric)
    for kind, labelings in zip(kinds, dataset.labels, strict=True) if options.drops_missing else ():
        if kind in _NEVER_NOISE or not Noise.from_option(options.noise).includes_missing:
            for labels in labelings.by_name.values():
                is_dropped |= mark_unlabeled_rows(labels, dataset.n)
    if drops_by_value:
        is_dropped |= _mark_incomplete_rows(data, metric)
    if is_scaled:
        is_included = ~is_dropped
        if not scores_every_row:
            is_included &= ~_find_common_noise(dataset, kinds, options.noise)
        if WEIGHTS in kinds:  # a weight of 0 removes a point
            is_included &= (
                read_label_vector(dataset.labels[kinds.index(WEIGHTS)].get_single(), dataset.n) != 0
            )
        data = standardize_features(data, metric, is_included)
    if drops_by_value:  # a row of zeros has an angle once it is scaled
        is_dropped |= _mark_undefined_rows(data, metric)
    return replace(dataset, data=data), np.flatnonzero(~is_dropped) if is_dropped.any() else None


def _find_common_noise(dataset: Dataset, kinds: list[str], noise: Any) -> np.ndarray:
    """Return a mask of the rows that are noise in every labeling."""
    masks = []
    for kind, labelings in zip(kinds, dataset.labels, strict=True):
        for labels in labelings.by_name.values() if kind not in _NEVER_NOISE else ():
            with prefix_errors(kind):
                names, codes = encode_labels(labels, dataset.n)
                masks.append(mark_noise(names, noise, allow_absent=True)[codes])
    return np.logical_and.reduce(masks) if masks else np.zeros(dataset.n, bool)


def _mark_incomplete_rows(data: Input, metric: Metric | None) -> np.ndarray:
    missing_value = metric.bound_keywords.get("missing_values", np.nan) if metric else np.nan
    if data.is_sparse:
        cells = data.array.tocoo()
        return np.isin(np.arange(cells.shape[0]), cells.row[np.isnan(cells.data)])
    xp = data.source_backend.xp
    return _mark_rows(data, lambda x: xp.any(xp.isnan(x) | (x == missing_value), axis=1))


def _mark_undefined_rows(data: Input, metric: Metric | None) -> np.ndarray:
    """Return a mask of the zero or constant rows for which the metric is undefined."""
    kind = metric.undefined_for if metric else ""
    if not kind:
        return np.zeros(data.array.shape[0], bool)

    def is_undefined(minimum: Any, maximum: Any) -> Any:
        return (minimum == maximum) if kind == "constant" else (minimum == 0) & (maximum == 0)

    if data.is_sparse:
        rows = data.array.tocsr()
        extremes = (np.ravel(values.toarray()) for values in (rows.min(axis=1), rows.max(axis=1)))
        return np.asarray(is_undefined(*extremes))
    xp = data.source_backend.xp
    return _mark_rows(data, lambda x: is_undefined(xp.min(x, axis=1), xp.max(x, axis=1)))


def _mark_rows(data: Input, predicate: Callable[[Array], Array]) -> np.ndarray:
    backend = data.source_backend
    with backend.activate_device():
        chunks = (backend.cast(data.array[rows, :], "float64") for rows in split_chunks(data.array))
        return np.concatenate([backend.to_host(predicate(chunk)) for chunk in chunks])
