"""The null model: the scores of clustered Gaussian samples with the points' mean and covariance."""

import contextlib
from dataclasses import replace
from typing import Any

import numpy as np

from gpubound.engine import limit_blas_threads
from gpubound.reductions.distances import Distances
from gpubound.search.run import SearchBudget, SearchConstraints, run_search
from gpubound.validation.arrays import Input, read_input
from gpubound.validation.preparation.pipeline import prepare_input
from gpubound.validation.preparation.prepared import PreparedPoints
from gpubound.validation.preparation.request import Request

# A null sample of this size represents any larger one. It scores slightly higher: conservative.
_SAMPLE_SIZE, _POINTS_PER_CLUSTER, _MAX_SAMPLE_SIZE = 1000, 20, 4000
_TOTAL_POINTS, _MIN_DRAWS, _MAX_DRAWS = 4000, 2, 8
_SAMPLED_VALUES, _SAMPLED_ROWS = 2**22, (1000, 16_000)  # for the covariance
_DEVIATIONS = 2.5
_MIN_DEVIATION = 0.5  # in units of score / sqrt(size), since so few draws may agree by chance
_WIDE_RATIO = 0.1  # features per point
_BULK_QUANTILE, _OUTLIER_FACTOR, _MIN_TRIMMED_SIZE = 0.99, 2, 20
_MAX_OFFSET_RATIO = 1000  # mean over spread; beyond it, angles only shrink in proportion
_BUDGET = SearchBudget(restarts=2, min_work=1, max_work=6e7)


def has_null_model(data: Input, distances: Distances) -> bool:
    """Return whether a Gaussian can model the data. It cannot model sparse or binary data."""
    prepared = distances.prepared
    if data.is_sparse or not isinstance(prepared, PreparedPoints):
        return False
    if not (prepared.metric.reductions and prepared.metric.degree):
        return False
    step = max(1, data.array.shape[0] // _SAMPLE_SIZE)
    subsample = data.source_backend.to_host(data.array[::step, ...])
    return not ((subsample == subsample.min(axis=0)) | (subsample == subsample.max(axis=0))).all()


def compute_null_range(
    distances: Distances, constraints: SearchConstraints, seed: int
) -> tuple[float, float] | None:
    """Return the range of null scores, or None if the clusters need too large a sample."""
    n, prepared = distances.n_columns, distances.prepared
    size = min(n, max(_SAMPLE_SIZE, _POINTS_PER_CLUSTER * constraints.cluster_count))
    if size > _MAX_SAMPLE_SIZE:
        return None
    # The points have been whitened already, if the metric does that.
    metric = replace(prepared.metric, fit=None, bound_keywords={})
    settings = replace(distances.settings, progress=False)
    request = Request(metric, "numpy", "cpu", None, settings)
    null_constraints = SearchConstraints(
        constraints.cluster_count, max(1, constraints.min_size * size // n)
    )
    rng = np.random.default_rng([seed, 1])  # the points themselves may have come from the seed
    (mean, root), scores = _estimate_moments(distances, rng), []
    is_wide = n <= _SAMPLE_SIZE and len(root) >= _WIDE_RATIO * n
    for _ in range(np.clip(_TOTAL_POINTS // size, _MIN_DRAWS, _MAX_DRAWS)):
        with limit_blas_threads():
            draws = rng.standard_normal((size, len(root)))
            points = mean + (_whiten_draws(draws) if is_wide else draws) @ root
        sample = prepare_input(read_input(points.astype(np.float32), "a null sample"), request)
        with contextlib.closing(Distances(sample, request)) as null_distances:
            scores.append(run_search(null_distances, None, null_constraints, _BUDGET, seed).score)
    # The range of so few draws would be too narrow.
    centre = float(np.mean(scores))
    deviation = max(float(np.std(scores, ddof=1)), _MIN_DEVIATION * abs(centre) / size**0.5)
    return centre - _DEVIATIONS * deviation, min(1.0, centre + _DEVIATIONS * deviation)


def _whiten_draws(draws: np.ndarray) -> np.ndarray:
    """Whiten ``draws``, or they would double the sampling noise in a wide covariance."""
    return np.asarray(np.linalg.qr(draws - draws.mean(axis=0))[0] * np.sqrt(len(draws) - 1))


def _trim_outliers(points: np.ndarray) -> np.ndarray:
    """Drop far outliers: one makes the Gaussian nearly a line, which outscores most clusters."""
    offsets = points - np.median(points[:: max(1, len(points) // 100)], axis=0)
    radii = np.linalg.norm(offsets / (np.abs(offsets).max() or 1.0), axis=1)
    bulk = np.quantile(radii, _BULK_QUANTILE, method="lower")
    can_trim = bulk and len(points) >= _MIN_TRIMMED_SIZE
    return points[radii <= _OUTLIER_FACTOR * bulk] if can_trim else points


def _estimate_moments(distances: Distances, rng: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the prepared points' mean, and a matrix whose Gram matrix is their covariance."""
    prepared, n = distances.prepared, distances.n_columns
    assert isinstance(prepared, PreparedPoints)
    count = min(n, np.clip(_SAMPLED_VALUES // prepared.columns.shape[1], *_SAMPLED_ROWS))
    with prepared.backend.activate_device():
        rows = prepared.select_rows(np.sort(rng.choice(n, count, replace=False))).rows[:, :]
        points = _trim_outliers(prepared.backend.to_host(rows).astype(np.float64))
    # Only angular metrics depend on the mean, and a large mean would lose float32 precision.
    mean, count = points.mean(axis=0), len(points)
    centred, mean = points - mean, mean * bool(prepared.metric.transform)
    spread, distance = np.abs(centred).max(), np.abs(mean).max()
    if distance > _MAX_OFFSET_RATIO * spread > 0:
        mean *= _MAX_OFFSET_RATIO * spread / distance
    largest = max(spread, np.abs(mean).max()) or 1.0
    centred /= largest * np.sqrt(count - 1)
    if count <= points.shape[1]:
        # The rows sum to 0, so one fewer can have the same Gram matrix.
        return mean / largest, centred[1:] - centred[0] / (np.sqrt(count) + 1)
    with limit_blas_threads():
        covariance = centred.T @ centred
        np.fill_diagonal(covariance, covariance.diagonal() * (1 + 1e-9) + 1e-200)  # if singular
        return mean / largest, np.linalg.cholesky(covariance).T
