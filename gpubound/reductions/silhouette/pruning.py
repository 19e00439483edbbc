"""The Euclidean a and b, without the clusters that cannot be a point's neighbor.

For a point x and a cluster with centroid μ, let |x - y|² over the members y have mean m and
variance v. Then max(|x - μ|², m³ / (m² + v)) <= (mean distance)² <= m. See docs/method.md.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpubound.backends import Array
from gpubound.backends.arithmetic import estimate_center
from gpubound.engine import Settings, map_on_threads
from gpubound.engine.schedules import split_range
from gpubound.reductions.accumulators.cluster_pairs import ClusterPairs
from gpubound.reductions.accumulators.clusterings import Clusterings
from gpubound.reductions.distances import Distances
from gpubound.reductions.implementations import get_implementation
from gpubound.validation.labels import Clusters
from gpubound.validation.preparation.prepared import PreparedPoints

_MAX_FRACTION = 0.75  # of the pairs of symmetric tiles, whose kernels are faster for each pair
_MAX_OVERHEAD = 0.25  # of the time of all the pairs, for the bounds
_MAX_PILOT_OVERHEAD = 0.05  # for the centroids, which show whether the bounds can help
_PILOT_ROWS = 256
_MAX_PANEL_VALUES = 2**23
_BYTES_PER_VALUE = 64  # for a bound of a panel, or for a candidate
_CANDIDATE_BUDGET, _MIN_CANDIDATES_PER_POINT = 2**27, 8  # the first in bytes, if there is no limit
_MAX_SQUARINGS, _SQUARING_BUDGET = 3, 0.012  # of a covariance, within this fraction of the pairs
_UNDERFLOW = {"float32": 2.0**-100, "float64": 2.0**-900}  # added to the error of a square


class _Costs(NamedTuple):
    """Approximate nanoseconds of one core, or of a GPU."""

    pair: float
    coordinate: float  # of a pair, in float32
    bound: float  # of a point and a cluster
    value: float  # of the points, for the moments
    cluster: float


_COSTS = {
    "numba": _Costs(0.08, 0.01, 5, 3, 3e5),
    "array_api": _Costs(3, 0.02, 5, 3, 3e5),
    "triton": _Costs(1e-3, 8e-5, 0.1, 0.02, 1.5e6),
}


def compute_pruned_means(
    distances: Distances, points: PreparedPoints, clusters: Clusters
) -> Array | None:
    """Return a and b for points that are sorted by cluster, or None if all the tiles are faster."""
    if points.is_sparse or not (points.metric.has_root and points.backend.has_numpy_indexing):
        return None
    if not _may_benefit(points, clusters.sizes, distances.settings):
        return None
    if (candidates := _Pruner(points, clusters, distances.settings).find_candidates()) is None:
        return None
    backend, clusterings = points.backend, Clusterings([clusters])
    own_sums, sums = ClusterPairs(clusters, candidates).sum_distances(
        distances.source,
        lambda source: get_implementation(points).make_tile_summer(source, clusterings),
        distances.settings,
    )
    means = backend.to_host(sums) / np.repeat(clusters.cluster_weights, list(map(len, candidates)))
    b = np.full(points.shape[0], np.inf)
    np.minimum.at(b, np.concatenate(candidates), means)
    a = backend.to_host(own_sums) / clusterings.other_weights[:, 0]
    return backend.from_host(np.stack([a, b], axis=1))


def _may_benefit(points: PreparedPoints, sizes: np.ndarray, settings: Settings) -> bool:
    n, d = points.columns.shape
    if limit := settings.memory_limit:  # it must cover the bounds of a panel, and one row of pairs
        panel_values = settings.threads * len(sizes) * _get_panel_rows(points, len(sizes))
        if limit < _BYTES_PER_VALUE * max(panel_values, 2 * int(sizes.max()) + d):
            return False
    costs = _COSTS["triton" if points.backend.on_gpu else points.implementation]
    if _get_fraction(sizes, n * int(sizes.min())) > _MAX_FRACTION:
        return False
    coordinate_cost = d * costs.coordinate * np.dtype(points.dtype).itemsize / 4
    pair_time = n * n / 2 * (costs.pair + coordinate_cost)
    pilot_time = n * d * costs.value + len(sizes) * costs.cluster / 4
    bound_time = len(sizes) * (n * (costs.bound + coordinate_cost) + costs.cluster)
    return bool(max(pilot_time / _MAX_PILOT_OVERHEAD, bound_time / _MAX_OVERHEAD) <= pair_time)


def _get_panel_rows(points: PreparedPoints, cluster_count: int) -> int:
    return max(256, min(points.backend.block_values, _MAX_PANEL_VALUES) // cluster_count)


def _get_fraction(sizes: np.ndarray, candidate_pairs: float) -> float:
    return float(
        (np.square(sizes, dtype=float).sum() + 2 * candidate_pairs) / float(sizes.sum()) ** 2
    )


@dataclass
class _Moments:
    """Of a cluster's members y, relative to its centroid, with r = |y|²."""

    centroid: Array
    variance: float  # the mean of r
    deviation: float  # of r
    skew: Array  # the covariance of y and r, over ``deviation``
    max_eigenvalue: float  # of the covariance; its mean eigenvalue until `_bound_eigenvalue` runs
    covariance: Array = None  # over ``variance``, if it is worth applying to each candidate


class _Pruner:
    def __init__(self, points: PreparedPoints, clusters: Clusters, settings: Settings) -> None:
        self._points, self._clusters, self._backend = points, clusters, points.backend
        self._threads = settings.threads if points.backend.is_threaded else 1
        ends, budget = np.cumsum(clusters.sizes), settings.memory_limit or _CANDIDATE_BUDGET
        self._max_candidates = max(budget // _BYTES_PER_VALUE, _MIN_CANDIDATES_PER_POINT * ends[-1])
        self._members = list(map(slice, (ends - clusters.sizes).tolist(), ends.tolist()))
        self._center = estimate_center(points.backend, points.columns)
        # Every error of a squared distance is within this fraction of the squared norms.
        self._error = (points.columns.shape[1] + 32) * float(np.finfo(points.dtype).eps)

    def find_candidates(self) -> list[np.ndarray] | None:
        """Return, for each cluster, the points whose neighbor it may be; or None if too many."""
        sizes, (n, d) = self._clusters.sizes, self._points.columns.shape
        indices = range(len(sizes))
        self._moments = self._map_tasks(self._compute_moments, indices)
        sample = np.linspace(0, n - 1, min(n, _PILOT_ROWS)).astype(np.int64)
        if not self._is_affordable(self._estimate_candidate_counts(sample)):
            return None
        squaring_work = np.sum(np.minimum(sizes, d).astype(float) ** 3) / (float(n) * n * d)
        squarings = int(min(_MAX_SQUARINGS, _SQUARING_BUDGET / squaring_work))
        self._map_tasks(lambda k: self._bound_eigenvalue(k, squarings), indices)
        if (bounded := self._bound_panels()) is None:
            return None
        codes, rows, thresholds = bounded
        order = np.argsort(codes.astype(np.min_scalar_type(len(sizes))), kind="stable")
        groups = np.split(order, np.cumsum(np.bincount(codes, minlength=len(sizes)))[:-1])
        candidates = self._map_tasks(
            lambda k: self._refine_candidates(k, rows[groups[k]], thresholds[groups[k]]), indices
        )
        return candidates if self._is_affordable(np.array(list(map(len, candidates)))) else None

    def _map_tasks(self, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        def run_task(item: Any) -> Any:
            with self._backend.activate_device():
                return function(item)

        return map_on_threads(run_task, items, self._threads)

    def _load_centered(self, rows: slice | Array) -> Array:
        return self._backend.cast(self._points.columns[rows, :] - self._center, self._points.dtype)

    def _multiply_transposed(self, left: Array, right: Array) -> Array:
        product = self._backend.empty((left.shape[0], right.shape[0]), self._points.dtype)
        self._backend.multiply_transposed(left, right, product)
        return product

    def _get_probabilities(self, k: int) -> Array | None:
        if (weights := self._clusters.weights) is None:
            return None
        return self._backend.from_host(
            weights[self._members[k]] / self._clusters.cluster_weights[k]
        )

    def _compute_moments(self, k: int) -> _Moments:
        backend, xp, dtype = self._backend, self._backend.xp, self._points.dtype
        members, probabilities = self._load_centered(self._members[k]), self._get_probabilities(k)
        size, d = members.shape
        if probabilities is None:
            centroid, probabilities = xp.sum(members, axis=0, dtype=xp.float64) / size, 1 / size
        else:
            centroid = xp.sum(members * probabilities[:, None], axis=0)
        members -= (centroid := backend.cast(centroid, dtype))
        radii = backend.cast(backend.sum_of_squares(members), "float64")
        variance = float(xp.sum(radii * probabilities))
        excess = radii / (variance or 1.0) - 1  # relative, so that its square cannot underflow
        spread = math.sqrt(float(xp.sum(excess * excess * probabilities)))
        factors = backend.cast(excess * probabilities / (spread or 1.0), dtype)[None, :]
        skew = self._multiply_transposed(factors, members.T)[0, :]
        return _Moments(centroid, variance, spread * variance, skew, variance / d)

    def _bound_eigenvalue(self, k: int, squarings: int) -> None:
        """Bound the largest eigenvalue by a Schatten norm, which each squaring tightens."""
        backend, xp, moments = self._backend, self._backend.xp, self._moments[k]
        if not moments.variance:
            return
        members, probabilities = self._load_centered(self._members[k]), self._get_probabilities(k)
        (size, d), scale = members.shape, moments.variance**-0.5
        members -= moments.centroid
        if probabilities is None:
            members *= scale / size**0.5
        else:
            members = backend.cast(
                members * (scale * xp.sqrt(probabilities))[:, None], self._points.dtype
            )
        factor = members if size < d else members.T
        matrix, bound = self._multiply_transposed(factor, factor), moments.variance
        if size >= 400 + 4 * d:  # d² operations for a candidate are then far fewer than its pairs
            moments.covariance = matrix
        for power in range(squarings + 1):
            norm = math.sqrt(float(xp.sum(backend.sum_of_squares(matrix))))
            bound *= norm ** (0.5**power)
            if power < squarings:
                matrix = matrix / norm
                matrix = self._multiply_transposed(matrix, matrix)
        moments.max_eigenvalue = 1.01 * bound + size * 2.0**-24 * self._error * moments.variance

    def _tabulate_moments(self) -> list[Array]:
        """Return the centroids, and columns with which v <= offset² + slope * |x - μ|²."""
        backend, xp, dtype = self._backend, self._backend.xp, self._points.dtype
        centroids, skews = (
            xp.stack([getattr(m, name) for m in self._moments]) for name in ("centroid", "skew")
        )
        variances, deviations, eigenvalues = np.array(
            [(m.variance, m.deviation, m.max_eigenvalue) for m in self._moments]
        ).T
        # v = var(r) - 4 u·cov(y, r) + 4 uᵀΣu for u = x - μ, and 2|u| <= |u|² / radius + radius.
        radii = np.sqrt(variances)
        skew_norms = np.sqrt(
            backend.to_host(backend.sum_of_squares(backend.cast(skews, "float64")))
        )
        offsets = np.sqrt(deviations) * np.sqrt(deviations + 2 * skew_norms * radii)
        slopes = 4 * eigenvalues + 2 * deviations * (skew_norms / np.where(radii > 0, radii, 1))
        columns = (variances, 1.01 * offsets, 1.01 * slopes)
        norms = backend.sum_of_squares(centroids)[:, None]
        return [centroids, norms, *(backend.from_host(c.astype(dtype)[:, None]) for c in columns)]

    def _find_unpruned(
        self, rows: slice | Array, tables: list[Array]
    ) -> tuple[Array, Array, Array]:
        """Return a mask of clusters by rows, the upper bounds, and their minimum for each row."""
        backend, xp, (centroids, centroid_norms, variances, offsets, slopes) = (
            self._backend,
            self._backend.xp,
            tables,
        )
        points = self._load_centered(rows)
        norms = backend.sum_of_squares(points) + centroid_norms
        squares = norms - 2 * self._multiply_transposed(centroids, points)
        errors = self._error * (norms + variances) + _UNDERFLOW[self._points.dtype]
        low, high = squares - errors, squares + errors
        codes = self._clusters.codes[rows if isinstance(rows, slice) else backend.to_host(rows)]
        own = backend.from_host(codes), backend.arange(0, len(codes))
        upper = high + variances
        upper[own] = math.inf
        thresholds, means = xp.min(upper, axis=0), low + variances
        relative_variances = (offsets / means) ** 2 + (slopes / means) * (high / means)
        is_pruned = (low > thresholds) | (means > thresholds * (1 + relative_variances))
        is_pruned[own] = True
        return ~is_pruned, upper, thresholds

    def _estimate_candidate_counts(self, sample: np.ndarray) -> np.ndarray:
        mask = self._find_unpruned(self._backend.from_host(sample), self._tabulate_moments())[0]
        return np.asarray(self._backend.to_host(mask).mean(axis=1) * self._points.shape[0])

    def _is_affordable(self, candidate_counts: np.ndarray) -> bool:
        sizes = self._clusters.sizes
        fraction = _get_fraction(sizes, float(sizes @ candidate_counts))
        return bool(fraction <= _MAX_FRACTION and candidate_counts.sum() <= self._max_candidates)

    def _bound_panels(self) -> list[np.ndarray] | None:
        """Return `_bound_panel` of all the rows, or None once that exceeds the budget."""
        counts: list[int] = []
        tables = self._tabulate_moments()
        height = _get_panel_rows(self._points, len(self._members))

        def bound_panel(rows: slice) -> tuple[np.ndarray, ...]:
            if sum(counts) > self._max_candidates:
                return ()
            part = self._bound_panel(rows, tables)
            counts.append(len(part[0]))
            return part

        parts = self._map_tasks(bound_panel, split_range(slice(0, self._points.shape[0]), height))
        if sum(counts) > self._max_candidates:
            return None
        return list(map(np.concatenate, zip(*parts, strict=True)))

    def _bound_panel(self, rows: slice, tables: list[Array]) -> tuple[np.ndarray, ...]:
        """Return the cluster, row and threshold of each candidate; inf if it sets the threshold."""
        mask, upper, thresholds = self._find_unpruned(rows, tables)
        xp, to_host = self._backend.xp, self._backend.to_host
        (indices,) = xp.nonzero(xp.reshape(mask, (-1,)))
        codes, columns = indices // mask.shape[1], indices % mask.shape[1]
        thresholds = xp.where(
            upper[codes, columns] > thresholds[columns], thresholds[columns], math.inf
        )
        return to_host(codes), to_host(columns) + rows.start, to_host(thresholds)

    def _refine_candidates(self, k: int, rows: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
        """Prune again with the exact variance v."""
        backend, moments, (doubtful,) = (
            self._backend,
            self._moments[k],
            np.nonzero(thresholds < np.inf),
        )
        if moments.covariance is None or not len(doubtful):
            return rows
        offsets = self._load_centered(backend.from_host(rows[doubtful]))
        offsets -= moments.centroid
        sums = (
            backend.sum_of_squares(offsets),
            backend.sum_rows(self._multiply_transposed(offsets, moments.covariance) * offsets),
            self._multiply_transposed(offsets, moments.skew[None, :])[:, 0],
            backend.sum_of_squares(moments.centroid[None, :]),
        )
        squares, quadratic, linear, centroid_norm = (
            backend.to_host(x).astype(np.float64) for x in sums
        )
        errors = (
            4 * self._error * (squares + centroid_norm + moments.variance)
            + _UNDERFLOW[self._points.dtype]
        )
        means = squares + moments.variance - errors
        deviation = moments.deviation / means
        # The terms of v may cancel, so it is raised by a fraction of their bound.
        allowance = 1e-3 + 8 * errors / means
        relative_variances = (
            (1 + allowance) * deviation**2
            - 4 * deviation * (linear / means)
            + 4 * (quadratic / means) * (moments.variance / means)
            + 4 * allowance * (moments.max_eigenvalue / means) * ((squares + errors) / means)
        )
        is_pruned = means > thresholds[doubtful] * (1 + np.maximum(relative_variances, 0))
        return np.delete(rows, doubtful[is_pruned])
