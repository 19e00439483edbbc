"""``gpubound doctor``, and the conditions for a backend to use the compiled kernels."""

import json
import sys
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from click.testing import CliRunner
from fake_driver import H100, RTX_5090, T4, V100, fake_driver

import gpubound as gb
from gpubound.backends import NumpyBackend, choice
from gpubound.backends.torch_backend import TorchBackend
from gpubound.cli import diagnosis, main
from gpubound.kernels import support
from gpubound.reductions.bounds import plan
from gpubound.reductions.bounds.profile import MAX_EXACT_POINTS
from gpubound.validation.preparation import gpu_choice


@pytest.fixture(autouse=True)
def reduce_point_count(monkeypatch):
    monkeypatch.setattr(diagnosis, "_POINT_COUNT", 200)
    diagnosis._compute_expected.cache_clear()


def run_doctor():
    result = CliRunner().invoke(main, ["doctor", "--json"])
    report = json.loads(result.stdout)
    paths = {(row["backend"], row["device"], row["path"]): row for row in report["paths"]}
    return result.exit_code, report, paths


def test_working_backends_pass():
    status, report, paths = run_doctor()
    assert status == 0
    assert report["versions"]["numpy"] == np.__version__
    for path, is_default in (("plain", False), ("tuned", True)):
        assert paths["numpy", "cpu", path]["status"] == "ok"
        assert paths["numpy", "cpu", path]["is_default"] == is_default
    assert "numpy  cpu     tuned  ok" in CliRunner().invoke(main, ["doctor"]).stdout


def test_auto_selection_is_reported_with_its_reason(monkeypatch):
    fake_driver(monkeypatch, gpus=[T4])
    gpu = SimpleNamespace(name="cupy", device_name="cuda:0")
    monkeypatch.setattr(gpu_choice, "choose_backend", lambda *_: gpu)
    monkeypatch.setattr(gpu_choice, "get_kernels_unavailable_reason", lambda _: None)
    monkeypatch.setattr(gpu_choice, "get_triton_unavailable_reason", lambda _: None)
    monkeypatch.setattr(diagnosis, "run_checks", list)
    float32_choice, float64_choice = run_doctor()[1]["auto"]
    assert float32_choice == {
        "dtype": "float32",
        "backend": "cupy",
        "device": "cuda:0",
        "why_no_gpu": None,
    }
    assert (float64_choice["dtype"], float64_choice["backend"]) == ("float64", "numpy")
    text = CliRunner().invoke(main, ["doctor"]).stdout
    assert "float32  cupy on cuda:0\nfloat64  numpy on cpu (T4 computes float64 at 1/32" in text


def test_a_wrong_summary_is_a_mismatch(monkeypatch):
    monkeypatch.setattr(diagnosis, "_POINT_COUNT", MAX_EXACT_POINTS + 1)
    monkeypatch.setattr(diagnosis, "_CASES", ())
    backend, original = NumpyBackend(), plan.compute_breakpoints
    assert diagnosis._check_implementation(backend, "plain", is_default=True).status == "ok"

    def lower_quotients(*arguments):
        ranks, quotients = original(*arguments)
        return ranks, 0.95 * quotients

    monkeypatch.setattr(plan, "compute_breakpoints", lower_quotients)
    assert diagnosis._check_implementation(backend, "plain", is_default=True).status == "mismatch"


@pytest.mark.parametrize(
    ("fault", "expected"),
    [(lambda x: x + 1e-3 * x.mean(), "mismatch"), (lambda x: x.no_such_thing, "failed")],
)
def test_an_incorrect_implementation_sets_the_exit_status(monkeypatch, fault, expected):
    original = TorchBackend.compute_prefix_sums
    monkeypatch.setattr(TorchBackend, "compute_prefix_sums", lambda *args: fault(original(*args)))
    fake_driver(monkeypatch, version=None)
    status, _, paths = run_doctor()
    assert (status, paths["torch", "cpu", "plain"]["status"]) == (1, expected)
    assert paths["numpy", "cpu", "tuned"]["status"] == "ok"


@pytest.mark.parametrize(
    ("state", "fix"),
    [
        ({"version": None}, "no NVIDIA driver: sudo ubuntu-drivers install"),
        ({"status": 100}, "unset CUDA_VISIBLE_DEVICES"),
        ({"status": 803}, "sudo reboot"),
        ({"status": 999}, "broken (CUDA error 999): sudo ubuntu-drivers install"),
        ({"version": 11080, "gpus": [V100]}, "older than CUDA 12"),
    ],
)
def test_a_broken_driver_is_named_with_its_fix(monkeypatch, state, fix):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    fake_driver(monkeypatch, **state)
    status, _, paths = run_doctor()
    assert status == 0
    assert fix in paths["cupy", "cuda", "any"]["detail"]


@pytest.mark.parametrize(
    ("version", "second_gpu", "package", "torch_advice"),
    [
        (12080, T4, "cuda12x", "CUDA 12 or older: pip install --force-reinstall torch"),
        (13000, T4, "cuda13x", "CUDA 13 or older: pip install --force-reinstall torch"),
        (13000, V100, "cuda12x", "CUDA 12 that supports compute capability 7.0"),
    ],
)
def test_a_missing_or_broken_library_is_named_with_its_fix(
    monkeypatch, version, second_gpu, package, torch_advice
):
    def create_backend(library, device):
        if device != "cpu":
            raise RuntimeError("Torch not compiled with CUDA enabled")
        return TorchBackend(device)

    fake_driver(monkeypatch, version, gpus=[H100, second_gpu])
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.setattr(choice, "_create_backend", create_backend)
    _, report, paths = run_doctor()
    assert report["gpus"] == {"cuda:0": "H100", "cuda:1": second_gpu.name}
    install = f'not installed: pip install "cupy-{package}[ctk]>=14.1"'
    assert paths["cupy", "cuda:1", "any"]["detail"] == install
    assert "not compiled with CUDA" in paths["torch", "cuda:0", "any"]["detail"]
    assert torch_advice in paths["torch", "cuda:0", "any"]["detail"]


@pytest.fixture
def mock_gpu(monkeypatch):
    """Torch's CPU device, mocked as a GPU that Triton supports."""
    real_init = TorchBackend.__init__

    def init_as_gpu(backend, device):
        real_init(backend, device)
        backend.on_gpu = True

    monkeypatch.setattr(TorchBackend, "__init__", init_as_gpu)
    monkeypatch.setattr(TorchBackend, "capability", 90)
    for method in ("activate_device", "record_event", "get_free_memory"):
        monkeypatch.delattr(TorchBackend, method)
    monkeypatch.setattr(support, "_unavailable_reasons", {})
    pytest.importorskip("triton")
    return TorchBackend("cpu")


def is_tuned_on_torch(X):
    return gb.evaluate(X, np.arange(len(X)) % 2, backend="torch", device="cpu").run.tuned


def _raise_no_compiler(backend):
    raise RuntimeError("Failed to find C compiler.")


@pytest.mark.parametrize(
    ("target", "value", "fix"),
    [
        ("gpubound.kernels.support.sys", SimpleNamespace(platform="win32"), "needs Linux"),
        ("gpubound.backends.torch_backend.TorchBackend.capability", 70, "this GPU has 7.0"),
        ("triton.__version__", "3.2.0", "too old: pip install --upgrade torch"),
        (
            "gpubound.kernels.triton.smoke_test.run_smoke_test",
            _raise_no_compiler,
            "apt install gcc",
        ),
    ],
)
def test_without_triton_a_gpu_uses_the_array_api(monkeypatch, mock_gpu, target, value, fix):
    fake_driver(monkeypatch, 13000, gpus=[H100])
    monkeypatch.setattr(target, value)
    assert fix in support.get_kernels_unavailable_reason(mock_gpu)
    X = np.random.default_rng(0).random((1600, 2))
    assert not is_tuned_on_torch(X)


@pytest.mark.parametrize("works", [True, False])
def test_the_smoke_test_decides_on_capability_7_5(monkeypatch, mock_gpu, works):
    monkeypatch.setattr(TorchBackend, "capability", 75)
    smoke_test = (lambda backend: None) if works else _raise_no_compiler
    monkeypatch.setattr("gpubound.kernels.triton.smoke_test.run_smoke_test", smoke_test)
    assert (support.get_kernels_unavailable_reason(mock_gpu) is None) == works


@pytest.mark.parametrize(
    ("version", "gpu", "triton", "fix"),
    [
        (12080, H100, "3.9.0", 'driver to 580, or pip install --upgrade "triton>=3.6,<3.9"'),
        (12080, RTX_5090, "3.7.1", 'driver to 580, or pip install --upgrade "triton>=3.6,<3.7"'),
        (12080, H100, "3.8.0", "apt install gcc"),
        (12080, T4, "3.9.0", "apt install gcc"),
        (13000, H100, "3.9.0", "apt install gcc"),
        (12080, H100, None, 'not installed: pip install --upgrade "triton>=3.6,<3.9"'),
        (13000, H100, None, 'not installed: pip install --upgrade "triton>=3.6"'),
    ],
)
def test_the_suggested_triton_version_matches_the_driver(
    monkeypatch, mock_gpu, version, gpu, triton, fix
):
    fake_driver(monkeypatch, version, gpus=[gpu])
    monkeypatch.setattr(TorchBackend, "capability", gpu.capability)
    monkeypatch.setattr("gpubound.kernels.triton.smoke_test.run_smoke_test", _raise_no_compiler)
    if triton:
        monkeypatch.setattr("triton.__version__", triton)
    else:
        monkeypatch.setitem(sys.modules, "triton", None)
    assert fix in support.get_kernels_unavailable_reason(mock_gpu)


def test_out_of_memory_is_not_cached_as_a_triton_failure(monkeypatch, mock_gpu):
    smoke_test = mock.Mock(side_effect=[RuntimeError("Triton Error [CUDA]: out of memory"), None])
    monkeypatch.setattr("gpubound.kernels.triton.smoke_test.run_smoke_test", smoke_test)
    with pytest.raises(MemoryError):
        support.get_kernels_unavailable_reason(mock_gpu)
    assert support.get_kernels_unavailable_reason(mock_gpu) is None


def test_out_of_memory_is_reported(monkeypatch):
    fake_driver(monkeypatch, version=None)
    monkeypatch.setattr(
        diagnosis, "get_kernels_unavailable_reason", mock.Mock(side_effect=MemoryError)
    )
    assert any("the GPU is out of memory" in check.detail for check in diagnosis.run_checks())


def test_with_triton_a_gpu_uses_the_compiled_kernels(monkeypatch, interpreter, mock_gpu):
    monkeypatch.setattr("gpubound.validation.preparation.request._MIN_TUNED_PAIRS", 100)
    X = np.random.default_rng(0).random((12, 2))
    assert is_tuned_on_torch(X)
    assert not is_tuned_on_torch(X[:5])
