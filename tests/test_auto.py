"""When ``backend="auto"`` takes a GPU, and how it falls back when the GPU is out of memory."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from fake_driver import H100, T4, V100, fake_driver
from support import make_data

import gpubound as gb
from gpubound.backends import NumpyBackend
from gpubound.backends.torch_backend import TorchBackend
from gpubound.cli import main
from gpubound.kernels import support
from gpubound.validation.preparation import gpu_choice, request

X, LABELS = make_data("clustered", 300, 5, "float32")
CALLS = {
    "upper_bound": lambda **options: gb.upper_bound(X, n_clusters=4, **options),
    "upper_bound_samples": lambda **options: gb.upper_bound_samples(X, 9, **options),
    "quotients": lambda **options: gb.quotients(X, range(200), **options),
    "silhouette_score": lambda **options: gb.silhouette_score(
        X, LABELS, sample_size=200, random_state=np.random.default_rng(0), **options
    ),
    "silhouette_samples": lambda **options: gb.silhouette_samples(X, LABELS, **options),
    "pairwise_distances": lambda **options: gb.pairwise_distances(X, **options),
    "evaluate": lambda **options: gb.evaluate(X, LABELS, ids=iter(range(300)), **options).asw,
    "sweep": lambda **options: gb.sweep(
        X, iter([LABELS, LABELS % 2]), search=False, **options
    ).to_frame(),
    "estimate": lambda **options: (
        gb.estimate(
            X, LABELS, sample_size=200, random_state=np.random.default_rng(0), **options
        ).asw.low
    ),
}


@pytest.fixture
def libraries(monkeypatch):
    """Mock why each library cannot run the kernels, and record which were imported."""
    pytest.importorskip("triton")
    state = SimpleNamespace(unavailable_reasons={}, tried=[], device="cuda:0")

    def choose_backend_stub(source_backend, library, device):
        state.tried.append(library)
        return SimpleNamespace(name=library, device_name=state.device)

    monkeypatch.setattr(gpu_choice, "choose_backend", choose_backend_stub)
    monkeypatch.setattr(
        gpu_choice,
        "get_kernels_unavailable_reason",
        lambda backend: state.unavailable_reasons.get(backend.name),
    )
    return state


def test_it_takes_the_first_library_with_a_tuned_implementation(monkeypatch, libraries):
    fake_driver(monkeypatch, gpus=[H100])
    assert gpu_choice.find_faster_gpu(NumpyBackend(), "float64").name == "cupy"
    assert gpu_choice.find_faster_gpu(TorchBackend("cpu"), "float64").name == "torch"
    libraries.unavailable_reasons["cupy"] = "one cause"
    assert gpu_choice.find_faster_gpu(NumpyBackend(), "float64").name == "torch"
    libraries.unavailable_reasons["torch"] = "another"
    with pytest.raises(gb.BackendError, match=r"'cupy'.*one cause.*'torch'.*another"):
        gpu_choice.find_faster_gpu(NumpyBackend(), "float64")


@pytest.mark.parametrize(
    ("gpu", "platform", "cause"),
    [
        (T4, "linux", "float64 at 1/32"),
        (V100, "linux", "this GPU has 7.0"),
        (H100, "win32", "needs Linux"),
        (H100, "linux", "Triton is not installed"),
    ],
)
def test_a_slow_gpu_is_skipped_with_no_import(monkeypatch, libraries, gpu, platform, cause):
    fake_driver(monkeypatch, gpus=[gpu])
    monkeypatch.setattr(support, "sys", SimpleNamespace(platform=platform))
    if "not installed" in cause:
        monkeypatch.setitem(sys.modules, "triton", None)
    with pytest.raises(gb.BackendError, match=cause):
        gpu_choice.find_faster_gpu(NumpyBackend(), "float64")
    assert not libraries.tried


def test_the_current_gpu_is_the_one_checked(monkeypatch, libraries):
    fake_driver(monkeypatch, gpus=[H100, T4])
    libraries.device = "cuda:1"
    assert gpu_choice.find_faster_gpu(NumpyBackend(), "float32").device_name == "cuda:1"
    with pytest.raises(gb.BackendError, match="T4 computes float64"):
        gpu_choice.find_faster_gpu(NumpyBackend(), "float64")


class FakeGpu(NumpyBackend):
    """NumPy as a fake GPU that is out of memory after `max_allocations` allocations."""

    device_name = "cuda:0"

    def __init__(self):
        super().__init__()
        self.max_allocations, self.allocations, self.releases, self.requested_dtypes = (
            np.inf,
            0,
            0,
            [],
        )

    def _allocate(self):
        self.allocations += 1
        if self.allocations > self.max_allocations:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")

    def from_host(self, array):
        self._allocate()
        return super().from_host(array)

    def empty(self, shape, dtype):
        self._allocate()
        return super().empty(shape, dtype)

    def release_memory(self):
        self.releases += 1


@pytest.fixture
def gpu(monkeypatch):
    def find_faster_gpu(source_backend, dtype):
        gpu.requested_dtypes.append(dtype)
        return gpu

    gpu = FakeGpu()
    monkeypatch.setattr(request, "find_faster_gpu", find_faster_gpu)
    monkeypatch.setattr(request, "_MIN_GPU_PAIRS", 200**2)
    return gpu


@pytest.mark.parametrize(
    ("data", "options", "requested_dtypes"),
    [
        (X, {}, ["float32"]),
        (torch.tensor(X), {"tuned": True}, ["float32"]),
        (X.astype(int), {}, ["float64"]),
        (X, {"metric": "minkowski", "p": 0.5}, ["float64"]),
        (X[:100], {}, []),
        (X, {"tuned": False}, []),
        (X, {"device": "cpu"}, []),
        (X, {"backend": "numpy"}, []),
        (X, {"metric": "dice"}, []),
        (gb.pairwise_distances(X), {}, []),
    ],
)
def test_which_calls_look_for_a_gpu(gpu, data, options, requested_dtypes):
    run = gb.evaluate(data, LABELS[: len(data)], **options).run
    assert gpu.requested_dtypes == requested_dtypes
    assert (run.device == "cuda:0" and run.tuned) == bool(requested_dtypes)


@pytest.mark.parametrize("metric", ["cosine", "sqeuclidean", "manhattan"])
def test_a_silhouette_with_a_linear_time_shortcut_stays_on_the_cpu(monkeypatch, gpu, metric):
    monkeypatch.setattr(request, "_MIN_GPU_PAIRS", 250**2)
    gb.silhouette_score(X, np.arange(300) % 2, metric=metric)
    assert not gpu.requested_dtypes
    gb.silhouette_score(X, np.arange(300) % 20, metric=metric)
    assert gpu.requested_dtypes


@pytest.mark.parametrize("call", CALLS)
def test_a_gpu_that_fills_at_any_step_falls_back_to_the_cpu(gpu, call):
    expected = CALLS[call](device="cpu")
    CALLS[call]()
    allocation_count = gpu.allocations
    assert allocation_count > 1
    assert gpu.releases == 0
    for gpu.max_allocations in np.unique(np.linspace(0, allocation_count - 1, 6, dtype=int)):
        gpu.allocations = gpu.releases = 0
        np.testing.assert_array_equal(CALLS[call](), expected)
        assert gpu.releases == 1


def test_the_report_says_where_it_ran(gpu):
    assert gb.evaluate(X, LABELS).run.device == "cuda:0"
    gpu.max_allocations = 0
    assert gb.evaluate(X, LABELS).run.device == "cpu"


def test_other_errors_are_not_retried(gpu):
    def progress(done, total):
        raise RuntimeError("an illegal memory access was encountered")

    with pytest.raises(RuntimeError, match="illegal"):
        gb.upper_bound(X, progress=progress)
    assert gpu.releases == 0


def test_a_dask_worker_chooses_and_falls_back_likewise(gpu):
    options = {"n_workers": 1, "threads_per_worker": 2, "dashboard_address": None}
    options |= {"protocol": "tcp://", "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    expected = gb.upper_bound_samples(X, device="cpu")
    start = pytest.importorskip("distributed").Client
    with start(processes=False, set_as_default=False, host="127.0.0.1", **options) as client:
        gb.upper_bound(X, client=client, tuned=False)
        gb.upper_bound(X[:100], client=client)
        assert not gpu.requested_dtypes
        for gpu.max_allocations in (np.inf, 0, 12):
            gpu.allocations = gpu.releases = 0
            actual = gb.upper_bound_samples(X, client=client)
            np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5)
            assert gpu.allocations
            assert bool(gpu.releases) == (gpu.max_allocations < np.inf)


@pytest.fixture
def full_torch(monkeypatch):
    def empty(*_):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.\nMore.")

    monkeypatch.setattr(TorchBackend, "empty", empty)


@pytest.mark.parametrize("call", CALLS)
def test_a_named_backend_raises_memory_error(full_torch, call):
    with pytest.raises(MemoryError, match="CUDA out of memory"):
        CALLS[call](backend="torch")


def test_a_command_gives_one_message_for_a_full_gpu(full_torch, tmp_path):
    np.save(path := tmp_path / "x.npy", X)
    result = CliRunner().invoke(main, ["bound", str(path), "--backend", "torch"])
    assert result.exit_code == 1
    assert result.output == f"Error: {path}: CUDA out of memory. Tried to allocate 2.00 GiB.\n"


@pytest.mark.gpu
@pytest.mark.parametrize("gpu_config", ["cupy-tuned"], indirect=True)
def test_cupy_with_too_little_memory(monkeypatch, gpu_config):
    import cupy

    fake_driver(monkeypatch, 13000, gpus=[H100])
    monkeypatch.setattr(request, "_MIN_GPU_PAIRS", 200**2)
    assert gb.evaluate(X, LABELS).run.backend == "cupy"
    expected, pool = gb.evaluate(X, LABELS, device="cpu"), cupy.cuda.MemoryPool()
    pool.set_limit(size=8 * X.nbytes)
    with cupy.cuda.using_allocator(pool.malloc):
        actual = gb.evaluate(X, LABELS)
        assert pool.total_bytes() > 0
        assert pool.used_bytes() == 0
        with pytest.raises(MemoryError):
            gb.evaluate(X, LABELS, backend="cupy")
    assert (actual.run, actual.bounds) == (expected.run, expected.bounds)
