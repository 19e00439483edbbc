"""Choosing a backend, and what can be checked of the GPU code without a GPU."""

import ast
import contextlib
import functools
import importlib.util
import inspect
import runpy
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from support import LINE, LINE_LABELS, LINE_MATRIX, LINE_SILHOUETTES, assert_accurate, make_data
from torch.utils._python_dispatch import TorchDispatchMode

import gpubound as gb
from gpubound.backends import Backend, choice

PACKAGE = Path(gb.__file__).parent


@pytest.mark.parametrize(
    ("make", "n", "options", "expected"),
    [
        (np.asarray, 100, {}, ("numpy", False)),
        (np.asarray, 2000, {}, ("numpy", True)),
        (np.asarray, 2000, {"backend": "numpy"}, ("numpy", True)),
        (torch.tensor, 2000, {}, ("numpy", True)),
        (torch.tensor, 100, {"backend": "torch"}, ("torch", False)),
        (np.asarray, 100, {"backend": "torch", "device": torch.device("cpu")}, ("torch", False)),
    ],
)
def test_the_selected_implementation(make, n, options, expected):
    X = make(make_data("gaussian", n, 4)[0])
    result = gb.evaluate(X, np.arange(n) % 2, **options).run
    assert (result.backend, result.tuned, result.device) == (*expected, "cpu")
    assert type(gb.upper_bound_samples(X, **options)) is type(X)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"backend": "cupy", "device": "cuda:99"}, "'cupy' (cannot run on 'cuda:99'|is not inst)"),
        ({"backend": "torch", "device": "cuda:99"}, "'torch' cannot run on 'cuda:99'"),
        ({"device": "cuda:99"}, "unavailable.*cupy.*torch"),
        ({"backend": "numpy", "device": "cuda"}, "only on the CPU"),
        ({"backend": "cupy", "device": "cpu"}, "only on CUDA"),
        ({"backend": "torch", "device": "cpu", "tuned": True}, "no tuned implementation"),
    ],
)
def test_an_explicit_backend_is_never_replaced(monkeypatch, options, cause):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    with pytest.raises(gb.BackendError, match=cause):
        gb.upper_bound(LINE, **options)


@pytest.mark.parametrize("library", ["cupy", "torch"])
def test_a_missing_library_is_named_with_its_install_command(monkeypatch, library):
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(
        gb.BackendError, match=f"'{library}' is not installed: pip install .*{library}"
    ):
        gb.upper_bound(LINE, backend=library)


@pytest.mark.parametrize("version", ["13.6.0", "14.0.1"])
def test_an_old_cupy_is_rejected(monkeypatch, version):
    cupy = pytest.importorskip("cupy")
    monkeypatch.setattr(cupy, "__version__", version)
    cause = f"CuPy {version} .* upgrade it to 14.1"
    with pytest.raises(gb.BackendError, match=cause):
        gb.upper_bound(LINE, backend="cupy", device="cuda:0")
    source_backend = choice._create_backend("cupy", "cuda:0")
    with pytest.raises(gb.BackendError, match=cause):
        choice.choose_backend(source_backend, "auto", None)
    assert choice.choose_backend(source_backend, "auto", "cpu").name == "numpy"


def test_a_gpu_backend_silences_numpy_too(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device", contextlib.nullcontext)
    backends = [choice._create_backend("torch", "cuda:0")]
    if importlib.util.find_spec("cupy"):
        backends.append(choice._create_backend("cupy", "cuda:0"))
        monkeypatch.setattr("cupy.cuda.Device", contextlib.nullcontext)
    for backend in backends:
        with backend.activate_device():
            assert np.isnan(np.zeros(1) / 0)


def test_a_small_call_imports_no_heavy_library():
    script = (
        "import sys, gpubound; gpubound.upper_bound([[0], [1], [5]]);"
        "print(*{'torch', 'cupy', 'numba', 'pandas', 'sklearn', 'scipy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == []


def test_the_callers_settings_change_nothing():
    X = torch.tensor(make_data("clustered", 200, 20, "float32")[0])
    expected = gb.upper_bound(X, backend="torch")
    with torch.autocast("cpu", torch.bfloat16), torch.device("meta"):
        assert gb.upper_bound(X, backend="torch") == expected
    with np.errstate(all="raise"):
        assert gb.upper_bound(np.ones((5, 2))) == 0


class SyncCounter(TorchDispatchMode):
    """Counts the operations that make the host wait for a device."""

    count = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        names = ("_local_scalar_dense", "nonzero", "masked_select", "unique")
        by_mask = "index" in str(operation) and "torch.bool" in str(
            [index.dtype for index in args[1] if index is not None]
            if isinstance(args[1], list)
            else ""
        )
        self.count += by_mask or any(name in str(operation) for name in names)
        return operation(*args, **kwargs or {})


@pytest.mark.parametrize(
    ("metric", "per_block"), [("euclidean", 1), ("manhattan", 0), ("precomputed", 0)]
)
def test_host_syncs_per_block(metric, per_block):
    X, labels = make_data("gaussian", 120, 20, "float32")
    X = torch.tensor(gb.pairwise_distances(X) if metric == "precomputed" else X)

    def count_extra_syncs(memory_limit):
        blocks = []
        options = {"metric": metric, "backend": "torch", "memory_limit": memory_limit}
        with SyncCounter() as counter:
            gb.upper_bound(X, progress=lambda *_: blocks.append(1), **options)
            gb.silhouette_samples(X, labels, progress=lambda *_: blocks.append(1), **options)
        return counter.count - per_block * len(blocks)

    assert count_extra_syncs("50kB") == count_extra_syncs("1GB")


def _find_uses(root):
    """Yield each dotted name under ``root`` in the package, with its call's keywords."""
    for path in PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            target = node.func if isinstance(node, ast.Call) else node
            if isinstance(target, ast.Attribute):
                _, separator, name = f".{ast.unparse(target)}".partition(f".{root}.")
                if separator and name.replace(".", "").isidentifier():
                    yield name, {keyword.arg for keyword in getattr(node, "keywords", [])}


@pytest.mark.parametrize(("root", "module"), [("xp", "array_api_compat.cupy"), ("cupy", "cupy")])
def test_cupy_has_every_name_and_keyword_that_is_used(root, module):
    namespace = pytest.importorskip(module)
    uses = [use for use in _find_uses(root) if use[0] != "__name__"]
    assert len(uses) > 5
    for name, keywords in uses:
        member = functools.reduce(getattr, name.split("."), namespace)
        # These two are compiled, and have no signature to compare with.
        is_opaque = name == "RawModule" or isinstance(member, getattr(namespace, "ufunc", ()))
        if keywords and not is_opaque:
            inspect.signature(member).bind_partial(**dict.fromkeys(keywords))


@pytest.mark.parametrize("data", [LINE, LINE_MATRIX], ids=["features", "matrix"])
def test_moves_between_the_host_and_a_gpu(gpu_config, data):
    on_gpu = gb.evaluate(gpu_config.to_device(data), LINE_LABELS).run
    assert on_gpu.device.startswith("cuda")
    moved = gb.evaluate(data, LINE_LABELS, backend=on_gpu.backend, device="cuda")
    assert moved.run.device == on_gpu.device
    assert moved.points.bound.mean() == pytest.approx(LINE_SILHOUETTES.mean())
    back = gb.upper_bound_samples(gpu_config.to_device(data), device="cpu")
    assert_accurate(gpu_config.to_host(back), LINE_SILHOUETTES, "float64")


def test_cupys_objects_have_the_members_that_are_used():
    cupy = pytest.importorskip("cupy")
    used = {
        cupy.cuda.Device: ["compute_capability", "mem_info", "id", "__enter__"],
        cupy.cuda.Stream: ["record"],
        cupy.cuda.Event: ["synchronize"],
        cupy.cuda.MemoryPointer: ["ptr"],
        cupy.RawModule: ["get_function"],
    }
    assert not [name for kind, names in used.items() for name in names if not hasattr(kind, name)]
    assert issubclass(cupy.cuda.memory.OutOfMemoryError, Backend.out_of_memory)


def test_cupys_gemm_takes_the_arguments_that_it_is_given(monkeypatch):
    libraries = pytest.importorskip("cupy_backends.cuda.libs")
    monkeypatch.setitem(vars(libraries), "cublas", mock.Mock())  # the real one needs cuBLAS
    gemm = runpy.run_path(importlib.util.find_spec("cupy.cublas").origin)["gemm"]
    bound = inspect.signature(gemm).bind("N", "T", "rows", "columns", out="block")
    assert list(bound.arguments) == ["transa", "transb", "a", "b", "out"]
