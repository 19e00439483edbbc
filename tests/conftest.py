import functools
import gc
import os
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pairwise_selection
import pytest
from support import BackendConfig

from gpubound.api import clusterers
from gpubound.backends.driver import load_driver_library

# Triton decides once, as it is imported, whether to compile or to interpret.
if load_driver_library() is None:
    os.environ["TRITON_INTERPRET"] = "1"

# Idle BLAS and OpenMP threads spin by default, which takes a core from the other test process.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")

_DESELECTED_GPU_CASES = pytest.StashKey[int]()
# Doctests cannot call importorskip without showing it to the reader.
_DOCTEST_REQUIREMENTS = {"examples.md": "anndata", "gpubound.api.sweeps.sweep": "kmedoids"}


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail the cases that find no GPU")
    parser.addoption(
        "--keep-gpu-cases",
        action="store_true",
        help="skip the cases that find no GPU one by one, instead of deselecting them",
    )
    parser.addoption(
        "--every-case", action="store_true", help="run the whole cross product of pairwise tests"
    )
    parser.addoption(
        "--data-dir",
        default=Path(__file__).resolve().parents[2] / "shared" / "data",
        help="the directory of third-party data sets; tests that need a missing one are skipped",
    )


def _make_strict_config():
    xp = pytest.importorskip("array_api_strict")
    device, host = xp.Device("device1"), xp.Device("CPU_DEVICE")
    return BackendConfig(
        lambda array: xp.asarray(array, device=device),
        lambda array: np.from_dlpack(array.to_device(host)),
    )


def _make_torch_config(input_device, **options):
    import torch

    return BackendConfig(
        lambda array: torch.tensor(array, device=input_device),
        lambda tensor: tensor.cpu().numpy(),
        {"backend": "torch", **options},
    )


def _make_cupy_config(**options):
    import cupy

    return BackendConfig(cupy.asarray, cupy.asnumpy, options)


def _make_read_only(array):
    view = array.view()
    view.flags.writeable = False
    return view


CPU_CONFIGS = {
    "numpy-plain": lambda: BackendConfig(_make_read_only, np.asarray, {"tuned": False}),
    "numpy-tuned": lambda: BackendConfig(_make_read_only, np.asarray, {"tuned": True}),
    "torch-cpu": lambda: _make_torch_config("cpu"),
    "strict": _make_strict_config,
}
GPU_CONFIGS = {
    "cupy-plain": lambda: _make_cupy_config(tuned=False),
    "cupy-tuned": lambda: _make_cupy_config(tuned=True),
    "torch-cuda-plain": lambda: _make_torch_config("cuda", tuned=False),
    "torch-cuda-tuned": lambda: _make_torch_config("cuda", tuned=True),
}
_GPU_PARAMS = [pytest.param(name, marks=pytest.mark.gpu) for name in GPU_CONFIGS]


@functools.cache
def _get_unavailable_reason(name):
    try:
        GPU_CONFIGS[name]().to_device(np.ones(1))
    except Exception as error:
        return f"{name} has no GPU: {type(error).__name__}"
    return None


def _is_gpu_missing(item):
    name = pairwise_selection.get_config_name(item)
    return name in GPU_CONFIGS and _get_unavailable_reason(name) is not None


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        if (module := _DOCTEST_REQUIREMENTS.get(item.name)) and not find_spec(module):
            item.add_marker(pytest.mark.skip(f"needs {module}"))
    if not config.getoption("--every-case"):
        redundant = pairwise_selection.find_redundant(items)
        items[:] = [item for item in items if item not in redundant]
    yield  # -k and -m are applied here, so they affect the count but not the pairwise selection
    if not (config.getoption("--require-gpu") or config.getoption("--keep-gpu-cases")):
        runnable = [item for item in items if not _is_gpu_missing(item)]
        config.stash[_DESELECTED_GPU_CASES] = count = len(items) - len(runnable)
        items[:] = runnable
        if hasattr(config, "workeroutput"):
            config.workeroutput["deselected_gpu_cases"] = count


def pytest_collection_finish():
    """Exclude the imported libraries and the test cases from later garbage collections."""
    gc.freeze()


def pytest_sessionfinish():
    gc.unfreeze()  # or Triton's bindings report the frozen objects as leaks at exit


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node):
    """Under xdist only the workers collect, and each finds the same count."""
    if count := getattr(node, "workeroutput", {}).get("deselected_gpu_cases"):
        node.config.stash[_DESELECTED_GPU_CASES] = count


def pytest_terminal_summary(terminalreporter, config):
    if count := config.stash.get(_DESELECTED_GPU_CASES, 0):
        terminalreporter.line(
            f"{count:,} GPU cases were deselected, since their library finds no GPU here "
            "(--require-gpu makes them fail)."
        )


@pytest.fixture(autouse=True, scope="session")
def skip_tests_without_kmedoids():
    """Skip a test when it reaches a kmedoids method, which `sweep` may select by default."""
    with pytest.MonkeyPatch.context() as patch:
        if find_spec("kmedoids") is None:
            patch.setattr(
                clusterers, "_fit_medoid_method", lambda *_: pytest.skip("needs kmedoids")
            )
        yield


def _open_config(request):
    name = request.param
    if name in GPU_CONFIGS and (reason := _get_unavailable_reason(name)):
        (pytest.fail if request.config.getoption("--require-gpu") else pytest.skip)(reason)
    return (CPU_CONFIGS | GPU_CONFIGS)[name]()


@pytest.fixture(params=[*CPU_CONFIGS, *_GPU_PARAMS])
def backend_config(request):
    return _open_config(request)


@pytest.fixture(params=_GPU_PARAMS)
def gpu_config(request):
    return _open_config(request)


@pytest.fixture(scope="session")
def interpreter():
    """Triton's interpreter, made several times faster."""
    if os.environ.get("TRITON_INTERPRET") != "1":
        pytest.skip("Triton is set to compile")
    functions = pytest.importorskip("triton.runtime.interpreter").InterpretedFunction
    call, prepared = functions.__call__, set()

    def prepare_each_module_once(function, *args, **keywords):
        if function.fn.__module__ in prepared:
            return function.rewrite()(*args, **keywords)
        prepared.add(function.fn.__module__)
        return call(function, *args, **keywords)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(functions, "__call__", prepare_each_module_once)
        yield


@pytest.fixture(params=["interpreted", *(p for p in _GPU_PARAMS if "tuned" in p.values[0])])
def triton_config(request):
    """Run Triton's kernels. The interpreter is too slow for the whole suite."""
    if request.param != "interpreted":
        return _open_config(request)
    request.getfixturevalue("interpreter")
    return _make_torch_config("cpu", device="cpu", tuned=True)
