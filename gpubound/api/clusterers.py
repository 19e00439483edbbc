"""Generate clusterings to sweep, with scikit-learn, the kmedoids package or the search."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal, get_args

import numpy as np

from gpubound.api.call import Call
from gpubound.api.improvements import search_labelings
from gpubound.api.medoids import fit_medoids_interruptibly
from gpubound.backends import NumpyBackend
from gpubound.backends.extras import import_extra
from gpubound.engine.settings import format_size
from gpubound.metrics.table import PRECOMPUTED, Metric
from gpubound.reductions.distances import Distances
from gpubound.sampling.draws import draw_seed
from gpubound.validation.arrays import parse_integer
from gpubound.validation.preparation.prepared import PreparedPoints

type Method = Literal["kmeans", "pam", "search", "pamsil", "fastmsc", "dynmsc"]
METHODS: tuple[str, ...] = get_args(Method.__value__)
_MAX_PAMSIL_POINTS = 3000  # points; each of its steps takes time K * n ** 3
_MAX_DEFAULT_PAM_POINTS = 10_000  # points, whose matrix takes 800 MB
_MAX_RESTART_POINTS = 10_000  # points, for k-means
_METRICS_WITHOUT_MEAN = (PRECOMPUTED, "hamming", "haversine")  # of distances, categories and angles


def read_counts(k: Any) -> Sequence[int]:
    """Return the distinct cluster counts in ascending order. A range is not materialized."""
    if isinstance(k, range) and k:
        return k if k.step > 0 else k[::-1]
    is_collection = (
        isinstance(k, Iterable) and not isinstance(k, str) and getattr(k, "ndim", None) != 0
    )
    counts = set[int]()
    for value in k if is_collection else [k]:
        if (count := parse_integer(value)) is None:
            raise ValueError(f"k must be an integer, or a range or list of them, not {k!r}")
        counts.add(count)
    if not counts:
        raise ValueError("k is empty; give at least one number of clusters")
    return sorted(counts)


def choose_method(call: Call, method: Any) -> str:
    if method is not None:
        if method not in METHODS:
            raise ValueError(f"method must be one of {', '.join(METHODS)}, not {method!r}")
        return str(method)
    # With no metric named, only the values tell features from a matrix.
    if _should_use_k_means(
        call.request.metric or call.compute(lambda distances: distances.prepared.metric)
    ):
        return "kmeans"
    return (
        "search"
        if call.count_points() > _MAX_DEFAULT_PAM_POINTS or _describe_memory_shortage(call)
        else "pam"
    )


def make_clusterings(
    call: Call, counts: list[int], method: str, min_cluster_size: int | None, random_state: Any
) -> dict[int, np.ndarray]:
    """Return the labels for each count, except that DynMSC selects one count itself."""
    if method == "search":
        return search_labelings(call, counts, min_cluster_size, random_state)
    if method == "kmeans":
        return _fit_k_means(call, counts, random_state)
    return _fit_medoid_method(call, counts, method)


def _should_use_k_means(metric: Metric) -> bool:
    """Return whether the mean of some rows represents them under ``metric``."""
    is_special = metric.accepts_missing or metric.accepts_booleans or metric.function is not None
    return not is_special and metric.name not in _METRICS_WITHOUT_MEAN


def _fit_k_means(call: Call, counts: list[int], random_state: Any) -> dict[int, np.ndarray]:
    k_means, seed = import_extra("sklearn.cluster").KMeans, draw_seed(random_state)
    points = call.compute(lambda distances: _get_k_means_points(call, distances))
    restart_count = 10 if call.count_points() <= _MAX_RESTART_POINTS else 1
    return {
        k: k_means(k, n_init=restart_count, random_state=seed).fit_predict(points) for k in counts
    }


def _get_k_means_points(call: Call, distances: Distances) -> Any:
    prepared, data, advice = distances.prepared, call.input_array, "use the method pam or search"
    if not isinstance(prepared, PreparedPoints):
        raise ValueError(f"k-means needs features, not distances; {advice}")
    if prepared.metric.name == "gower" or call.dataset.categorical:
        cause = "categories" if call.dataset.categorical else "metric 'gower'"
        raise ValueError(f"k-means takes means, which do not suit {cause}; {advice}")
    # These metrics are Euclidean on the transformed points, so k-means applies.
    is_transformed = prepared.metric.is_quadratic and (
        prepared.metric.transform or prepared.metric.fit
    )
    if is_transformed and not prepared.is_sparse:
        return prepared.backend.to_host(prepared.columns[:, :])
    if data.is_sparse:
        return data.array if call.retained_rows is None else data.array.tocsr()[call.retained_rows]
    points = data.source_backend.to_host(data.array)
    points = points if call.retained_rows is None else points[call.retained_rows]
    if prepared.metric.accepts_missing and np.isnan(points).any():
        raise ValueError(f"k-means cannot take missing values; {advice}")
    return points


def _describe_memory_shortage(call: Call) -> str:
    """Return why the full matrix does not fit in memory, or "" if it does."""
    size = call.count_points() ** 2 * np.dtype(call.input_array.precision).itemsize
    if size <= (free := NumpyBackend().get_free_memory()) / 3:  # a child process holds a copy
        return ""
    return f"{format_size(size)}, which is over a third of the {format_size(free)} that is free"


def _fit_medoid_method(call: Call, counts: list[int], method: str) -> dict[int, np.ndarray]:
    import_extra("kmedoids")
    advice = "use the method search, or kmeans for features"
    if reason := _describe_memory_shortage(call):
        raise MemoryError(f"{method} needs all the distances, {reason}; {advice}")
    if method == "pamsil" and call.count_points() > _MAX_PAMSIL_POINTS:
        raise ValueError(f"pamsil would take hours on over {_MAX_PAMSIL_POINTS:,} points; {advice}")
    if method == "dynmsc" and counts[-1] - counts[0] >= len(counts):
        raise ValueError("dynmsc tries every k from the minimum to the maximum; give a range")
    D = call.compute(
        lambda distances: distances.backend.to_host(distances.to_array(call.input_array.precision))
    )
    if not (labels_by_count := fit_medoids_interruptibly(D, counts, method)):
        raise ValueError("all the points coincide, so there are no clusters to make")
    return labels_by_count
