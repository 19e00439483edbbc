"""Torch's meta device holds no values, so it raises at any step that would wait for a GPU.

The checks of the input read values, so these tests start from a source of distances.
"""

import numpy as np
import pytest
import torch

from gpubound.backends.torch_backend import TorchBackend
from gpubound.engine import Settings
from gpubound.metrics.lookup import find_metric
from gpubound.reductions import bounds as bound
from gpubound.reductions import silhouette
from gpubound.reductions.distances import Distances
from gpubound.validation.labels import read_labels
from gpubound.validation.preparation.prepared import PreparedMatrix, PreparedPoints
from gpubound.validation.preparation.request import Request

N = 50
META = TorchBackend("meta")
REQUEST = Request(None, "torch", None, None, Settings(100_000, 1, False))


def get_prepared_fields(metric, implementation="array_api"):
    return META, implementation, find_metric(metric, {}), "float32", 3, 1.0, META.arange(0, N)


def make_feature_distances(metric, d, implementation="array_api"):
    points = torch.empty((N, d), device="meta")
    return Distances(
        PreparedPoints(*get_prepared_fields(metric, implementation), points, points, None), REQUEST
    )


def make_matrix_distances(shape):
    entries = torch.empty(shape, device="meta")
    return Distances(
        PreparedMatrix(*get_prepared_fields("precomputed"), entries, META, N, True, np.arange(N)),
        REQUEST,
    )


def assert_on_meta(array, *shape):
    assert (array.device.type, array.shape) == ("meta", shape)


def assert_runs_silhouette_and_distances(distances):
    assert_on_meta(
        silhouette.compute_cluster_means(distances, read_labels(np.arange(N) // 10, N)), N, 2
    )
    assert_on_meta(distances.to_array("float32"), N, N)


@pytest.mark.parametrize(
    "make",
    [
        lambda: make_feature_distances("euclidean", 3),
        lambda: make_feature_distances("manhattan", 9),
        lambda: make_feature_distances("chebyshev", 9),
        lambda: make_matrix_distances((N, N)),
        lambda: make_matrix_distances((N * (N - 1) // 2,)),
    ],
    ids=["euclidean", "manhattan", "chebyshev", "square", "condensed"],
)
def test_the_array_api_implementation(make):
    distances = make()
    assert_runs_silhouette_and_distances(distances)
    for constraint in (bound.Constraint(N, 3), bound.Constraint(N, sizes=(9, 41))):
        assert_on_meta(bound.compute_point_bounds(distances, constraint), N)
    results = distances.reduce_all("", lambda source: {"q": bound.list_quotients(source)})
    assert_on_meta(results["q"], N, N - 1)


@pytest.mark.parametrize("uses_blas", [False, True])
def test_the_steps_around_the_kernels(monkeypatch, uses_blas):
    def record_devices(kernel, backend, programs, *arguments, **constants):
        devices.update(array.device.type for array in arguments if not isinstance(array, int))

    pytest.importorskip("triton")
    devices = set()
    monkeypatch.setattr("gpubound.kernels.triton.launch.Kernel.__call__", record_devices)
    monkeypatch.setattr("gpubound.reductions.sources.triton.should_use_blas", lambda *_: uses_blas)
    monkeypatch.setattr(TorchBackend, "get_free_memory", lambda self: 10**9)
    assert_runs_silhouette_and_distances(make_feature_distances("euclidean", 9, "triton"))
    assert devices == {"meta"}
