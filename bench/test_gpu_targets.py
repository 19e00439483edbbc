"""The targets on an H100, for float32 and 32 features unless stated. They skip without a GPU.

The quick ones come first, so that a run that times out has the most figures.
"""

import functools
import timeit

import pytest
from implementations import compute_torch_bounds
from timing import make_uneven_clusters

import gpubound as gb

WARM_UP_POINTS = 50_000


@pytest.fixture
def check_target(check_target, placement):
    """Check no target under the CPU fallback, whose times do not predict a GPU's."""
    if placement.on_gpu:
        return check_target
    return functools.partial(check_target, is_checked=False, detail="a small case on the CPU")


def time_job(placement, job, n, d=32):
    """Time ``job``, which returns its result on the host and so synchronizes the device."""
    X, labels = make_uneven_clusters(placement.limit_size(n), d)
    X = placement.to_device(X)
    job(X[:WARM_UP_POINTS], labels[:WARM_UP_POINTS])
    rounds = 3 if placement.on_gpu and n < 10**6 else 1
    return min(timeit.repeat(lambda: job(X, labels), number=1, repeat=rounds))


def time_evaluate(placement, n):
    return time_job(
        placement, functools.partial(placement.call_function, gb.evaluate, search=False), n
    )


def time_upper_bound(placement, n, d=32, **keywords):
    return time_job(
        placement, lambda X, _: placement.call_function(gb.upper_bound, X, **keywords), n, d
    )


def test_evaluate_of_100_000(placement, check_target):
    check_target(1000 * time_evaluate(placement, 100_000), " ms", maximum=500)


def test_bound_of_100_000(placement, check_target):
    check_target(1000 * time_upper_bound(placement, 100_000), " ms", maximum=100)


@pytest.mark.parametrize("placement", ["torch"], indirect=True)
def test_bound_of_100_000_against_the_torch_script(placement, check_target):
    reference_seconds = time_job(
        placement, lambda *data: compute_torch_bounds(*data, "euclidean").cpu(), 100_000
    )
    check_target(reference_seconds / time_upper_bound(placement, 100_000), "x", minimum=10)


def test_manhattan_bound_of_40_000_with_125_features(placement, check_target):
    check_target(
        1000 * time_upper_bound(placement, 40_000, 125, metric="manhattan"), " ms", maximum=100
    )


def test_silhouette_of_a_million(placement, check_target):
    job = functools.partial(placement.call_function, gb.silhouette_score)
    check_target(time_job(placement, job, 10**6), " s", maximum=2)


# Both libraries launch the same kernels, so each long job runs on one. Torch counts its peak.
@pytest.mark.parametrize("placement", ["torch"], indirect=True)
def test_bound_of_a_million(placement, check_target):
    import torch

    if placement.on_gpu:
        torch.cuda.reset_peak_memory_stats()
    check_target(time_upper_bound(placement, 10**6), " s", maximum=10)
    if placement.on_gpu:
        check_target(torch.cuda.max_memory_allocated() / 1e9, " GB", maximum=4)


@pytest.mark.parametrize("placement", ["cupy"], indirect=True)
def test_evaluate_of_a_million(placement, check_target):
    check_target(time_evaluate(placement, 10**6), " s", maximum=40)
