"""What the comparison times: gpubound in each configuration, and the reference libraries."""

import contextlib
import importlib.util
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import gpubound as gb
from gpubound.api.call import open_call
from gpubound.backends import choose_backend, locate_array
from gpubound.engine import RowReducer
from gpubound.kernels.support import get_kernels_unavailable_reason

_SCRIPT_BLOCK = {True: 2**27, False: 2**22}  # distances at a time, on a GPU and off one


@dataclass
class Implementation:
    """A job takes the points, the labels and the metric."""

    name: str
    backend: object
    jobs: dict[str, Callable]
    is_gpubound: bool = False

    def synchronize(self):
        """Wait for all queued work."""
        self.backend.record_event()()

    def get_first_rows(self, job, result, count):
        """Return each point's value on the host; for `evaluate`, its silhouette and bound."""
        if job != "evaluate":
            return self.backend.to_host(result[:count])
        points = result.points if self.is_gpubound else result
        return np.array([points["s"][:count], points["bound"][:count]])


def list_implementations():
    host, implementations = locate_array([])[1], []
    for name, device in (("numpy", "cpu"), ("cupy", "cuda"), ("torch", "cuda"), ("torch", "cpu")):
        if name == "torch" and any(entry.backend.name == name for entry in implementations):
            continue
        with contextlib.suppress(gb.BackendError):
            backend = choose_backend(host, name, device)
            tuned_options = [False] if get_kernels_unavailable_reason(backend) else [False, True]
            implementations += [
                _create_gpubound_implementation(backend, tuned) for tuned in tuned_options
            ]
            if name == "torch":
                implementations.append(
                    Implementation(
                        f"torch script {device}", backend, {"bound": compute_torch_bounds}
                    )
                )
            if name == "cupy" and importlib.util.find_spec("cuml"):
                implementations.append(Implementation("cuML", backend, {"silhouette": _run_cuml}))
    implementations.append(Implementation("scikit-learn", host, {"silhouette": _run_scikit_learn}))
    if importlib.util.find_spec("silhouette_upper_bound"):
        jobs = {"bound": _run_reference_bound, "evaluate": _run_reference_report}
        implementations.append(Implementation("silhouette-upper-bound", host, jobs))
    return implementations


def _create_gpubound_implementation(backend, tuned):
    options = {"backend": backend.name, "device": backend.device_name, "tuned": tuned}

    def open_source(X, labels, metric):
        open_call(X, metric, call_options).compute(lambda distances: distances.source)

    def compute_distances(X, labels, metric):
        first_column = RowReducer(lambda tile: backend.cast(tile.values[:, 0], "float64"))
        open_call(X, metric, call_options).compute(
            lambda distances: distances.reduce_all("", lambda _: {"d": first_column})
        )

    call_options = options | {"progress": False}
    jobs = {
        "set-up": open_source,
        "distances": compute_distances,
        "bound": lambda X, labels, metric: gb.upper_bound_samples(X, metric=metric, **call_options),
        "silhouette": lambda X, labels, metric: gb.silhouette_samples(
            X, labels, metric=metric, **call_options
        ),
        "evaluate": lambda X, labels, metric: gb.evaluate(
            X, labels, metric=metric, search=False, **call_options
        ),
    }
    device_type = backend.device_name.partition(":")[0]
    return Implementation(
        f"{backend.name} {device_type} {'tuned' if tuned else 'plain'}", backend, jobs, True
    )


def compute_torch_bounds(X, labels, metric):
    """Compute the bound by a naive sort, in blocks of rows that fit in memory."""
    import torch

    n, bounds = len(X), []
    rank = torch.arange(1, n - 1, device=X.device, dtype=X.dtype)
    if metric == "cosine":
        X = torch.nn.functional.normalize(X)
    for rows in X.split(max(1, _SCRIPT_BLOCK[X.is_cuda] // n)):
        if metric == "cosine":
            block = 1 - rows @ X.T
        else:
            block = torch.cdist(rows, X, p={"euclidean": 2, "manhattan": 1}.get(metric, np.inf))
        sums = block.sort(dim=1).values[:, 1:].cumsum(dim=1)
        prefix_sums, suffix_sums = sums[:, :-1], sums[:, -1:] - sums[:, :-1]
        bounds.append(1 - (prefix_sums * (n - 1 - rank) / (suffix_sums * rank)).amin(dim=1))
    return torch.cat(bounds)


def _run_scikit_learn(X, labels, metric):
    from sklearn.metrics import silhouette_samples

    return silhouette_samples(X, labels, metric=metric)


def _compute_matrix(X, metric):
    from sklearn.metrics import pairwise_distances

    D = pairwise_distances(X, metric=metric)
    np.fill_diagonal(D, 0)
    return D


def _run_reference_bound(X, labels, metric):
    from silhouette_upper_bound import upper_bound_samples

    return upper_bound_samples(_compute_matrix(X, metric))


def _run_reference_report(X, labels, metric):
    """Compute the silhouettes, and the three of a report's five bounds that the package has."""
    import silhouette_upper_bound as package

    D, sizes = _compute_matrix(X, metric), np.bincount(labels)
    return {
        "s": _run_scikit_learn(D, labels, "precomputed"),
        "bound": package.upper_bound_samples(D),
        "min_cluster_size": package.upper_bound(D, int(sizes.min())),
        "macro": package.upper_bound_macro_silhouette(D, sizes),
    }


def _run_cuml(X, labels, metric):
    from cuml.metrics.cluster import silhouette_samples

    return silhouette_samples(X, labels, metric=metric.replace("manhattan", "l1"))
