"""Validating sample weights, and attaching them to a clustering."""

from dataclasses import replace
from typing import Any

import numpy as np

from gpubound.backends import convert_to_host
from gpubound.messages import format_rows
from gpubound.validation.labels import NOISE, Clusters

WEIGHTS = "sample_weight"
_MIN_WEIGHT_RATIO = 1e-12  # a cluster's other weights, summed, relative to its maximum


def read_weights(sample_weight: Any, n: int, input_indices: np.ndarray | None) -> np.ndarray:
    """Return the weights, scaled to a maximum of 1. Errors name rows by ``input_indices``."""
    try:
        weights = convert_to_host(sample_weight).astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{WEIGHTS} must hold numbers: {error}") from error
    if weights.shape not in ((n,), (n, 1)):
        raise ValueError(
            f"{WEIGHTS} must hold one weight for each of the {n} points, but its shape is "
            f"{weights.shape}"
        )
    weights = weights.reshape(n)
    if rows := format_rows(~(np.isfinite(weights) & (weights >= 0)), input_indices):
        raise ValueError(f"{WEIGHTS} is negative, infinite or missing in {rows}")
    if not weights.any():
        raise ValueError(f"{WEIGHTS} is 0 for every point")
    return np.asarray(weights / weights.max())


def apply_weights(clusters: Clusters, weights: np.ndarray) -> Clusters:
    """Scale each cluster's weights to a maximum of 1, for float32. Its means are unchanged."""
    codes, members = clusters.codes, clusters.members
    max_weights = np.maximum.reduceat(weights[members], np.cumsum(clusters.sizes) - clusters.sizes)
    weighted = replace(clusters, weights=np.where(codes == NOISE, 0, weights / max_weights[codes]))
    if (
        is_dominated := (weighted.cluster_weights < 1 + _MIN_WEIGHT_RATIO) & (clusters.sizes > 1)
    ).any():
        raise ValueError(
            f"one point of cluster {clusters.names[is_dominated].tolist()[0]!r} has a weight "
            f"of over {1 / _MIN_WEIGHT_RATIO:.0e} times all the others; to exclude those, "
            "set their weights to 0"
        )
    return weighted
