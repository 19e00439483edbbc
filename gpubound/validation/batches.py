"""Grouping the cells of each cell type by batch."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpubound.validation.labelings import prefix_errors
from gpubound.validation.labels import (
    NOISE,
    Clusters,
    encode_labels,
    find_noise,
    is_missing_label,
    read_labels,
    remap_codes,
)


@dataclass(frozen=True)
class CellType:
    name: Any
    cells: np.ndarray  # their rows in X, in the order of ``batches``
    batches: Clusters | None  # None if they have no silhouette
    skip_reason: str | None = None


def read_cell_types(labels: Any, batch: Any, n: int, noise: Any) -> list[CellType]:
    """Return the types that are not noise, largest first. At least one has a silhouette."""
    names, codes = encode_labels(labels, n)
    is_noise, sizes = find_noise(names, codes, noise, False), np.bincount(codes)
    retained = np.flatnonzero(~is_noise)
    if not len(retained):
        raise ValueError("every point is noise, so there is no cell type to score")
    by_size = retained[np.argsort(-sizes[retained], kind="stable")]
    types = Clusters(remap_codes(codes, by_size, len(names)), sizes[by_size], names[by_size])

    batch_codes = _encode_batches(batch, types.codes != NOISE)
    members = np.split(types.members, np.cumsum(types.sizes)[:-1])
    cell_types = [
        _group_by_batch(name, rows, batch_codes)
        for name, rows in zip(types.names.tolist(), members, strict=True)
    ]
    if not any(cell_type.batches for cell_type in cell_types):
        raise ValueError(
            "no cell type has a batch silhouette: each lies in one batch, or has one cell in each "
            "of its batches"
        )
    return cell_types


def _encode_batches(batch: Any, is_retained: np.ndarray) -> np.ndarray:
    with prefix_errors("batch"):
        names, codes = encode_labels(batch, len(is_retained))
    is_missing = np.array([is_missing_label(name) for name in names])
    if len(rows := np.flatnonzero(is_missing[codes] & is_retained)):
        raise ValueError(
            f"batch is missing (None or NaN) for {len(rows)} of the points, first in row "
            f"{rows[0]}; give them a batch, or pass missing='drop'"
        )
    return codes


def _group_by_batch(name: Any, cells: np.ndarray, batch_codes: np.ndarray) -> CellType:
    codes = batch_codes[cells]
    sizes = np.bincount(codes)
    if sizes.max() == len(cells):
        return CellType(name, cells, None, "only one batch")
    if sizes.max() == 1:
        return CellType(name, cells, None, "one cell in each batch")
    batches = read_labels(codes, len(cells))
    return CellType(name, cells[batches.members], batches.sort_by_cluster())
