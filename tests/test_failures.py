"""Failures of the environment: the cache, the output and the cluster."""

import errno
import importlib.util
import json
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from support import LINE, LINE_LABELS, LINE_SCORE

import gpubound as gb
from gpubound.cli import main


@pytest.fixture
def make_kernel(tmp_path, monkeypatch):
    """Return a function that loads a kernel as a new process would, cached in ``tmp_path``."""
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    (path := tmp_path / "doubling.py").write_text("def double(x):\n    return 2 * x\n")

    def load_kernel():
        from gpubound.kernels.numba.jit import kernel

        spec = importlib.util.spec_from_file_location("doubling", path)
        monkeypatch.setitem(
            sys.modules, "doubling", module := importlib.util.module_from_spec(spec)
        )
        spec.loader.exec_module(module)
        return kernel(module.double)

    return load_kernel


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("retained_bytes", [0, 40])
def test_a_corrupt_cache_is_rebuilt(tmp_path, make_kernel, suffix, retained_bytes):
    make_kernel()(1)
    (path,) = tmp_path.rglob(f"*.{suffix}")
    path.write_bytes(path.read_bytes()[:retained_bytes])
    for hits in (0, 1):
        double = make_kernel()
        assert (double(4), sum(double.stats.cache_hits.values())) == (8, hits)


def test_a_cache_that_cannot_be_written(tmp_path, make_kernel):
    make_kernel()(1)
    (index,) = tmp_path.rglob("*.nbi")
    index.unlink()
    index.mkdir()
    assert make_kernel()(4) == 8


@pytest.fixture
def command(tmp_path):
    (path := tmp_path / "input.csv").write_text("x,group\n0,東\n1.5,東\n10,b\n11.5,b\n", "utf-8")
    return ["evaluate", str(path), "--labels", "group", "--points", str(tmp_path / "points.csv")]


def run_command(command, stdout, **environment):
    return subprocess.run(
        [sys.executable, "-m", "gpubound", *command, "--device", "cpu"],
        stdout=stdout,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | environment,
        cwd=Path(__file__).parents[1],
    )


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_disk_on_standard_output(command):
    with Path("/dev/full").open("w") as full:
        result = run_command(command, full)
    assert result.stderr == "Error: cannot write to standard output: No space left on device\n"
    assert (result.returncode, Path(command[-1]).exists()) == (1, True)


def test_a_closed_pipe_is_quiet(command):
    read_end, write_end = os.pipe()
    os.close(read_end)
    result = run_command(command, write_end)
    os.close(write_end)
    assert (result.returncode, result.stderr, Path(command[-1]).exists()) == (0, "", True)


def test_labels_that_the_terminal_cannot_encode(command):
    result = run_command(command, subprocess.PIPE, PYTHONIOENCODING="latin-1")
    assert result.returncode == 0
    assert "\\u6771" in result.stdout
    assert "PYTHONIOENCODING=utf-8" in result.stderr
    assert "東" in Path(command[-1]).read_text("utf-8")


def test_a_file_that_cannot_be_saved_is_named(monkeypatch, tmp_path, command):
    def raise_disk_full(*arguments, **keywords):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("pandas.DataFrame.to_csv", raise_disk_full)
    plot = tmp_path / "plot.svg"
    result = CliRunner().invoke(main, [*command, "--plot", str(plot), "--device", "cpu"])
    assert result.stderr == f"Error: cannot write {command[-1]}: No space left on device\n"
    assert (result.exit_code, "Silhouette" in result.stdout, plot.exists()) == (1, True, True)


def test_a_scheduler_with_no_workers(monkeypatch, caplog):
    distributed = pytest.importorskip("distributed")
    monkeypatch.setattr("gpubound.reductions.executors.dask_workers._POLL_SECONDS", 0.02)
    options = {"processes": False, "host": "127.0.0.1", "protocol": "tcp://"}
    options |= {"dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}

    def start_worker_after_warning():
        deadline = time.monotonic() + 10
        while "no workers" not in caplog.text and time.monotonic() < deadline:
            time.sleep(0.02)
        client.cluster.scale(1)

    with distributed.Client(n_workers=0, set_as_default=False, **options) as client:
        (thread := threading.Thread(target=start_worker_after_warning)).start()
        score = gb.silhouette_score(LINE, LINE_LABELS, client=client)
        thread.join()
    assert score == pytest.approx(LINE_SCORE)
    assert caplog.text.count("waiting for one to join") == 1


def test_a_command_says_when_it_compiles(command, tmp_path):
    cache = {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    arguments = ["bound", command[1], "--metric", "chebyshev", "--tuned"]
    first, second = (run_command(arguments, subprocess.PIPE, **cache) for _ in range(2))
    assert (first.stderr.count("Compiling kernels"), second.stderr) == (1, "")
    assert first.stdout == second.stdout != ""


def test_a_command_compiles_nothing_for_a_few_thousand_rows(tmp_path):
    np.save(path := tmp_path / "points.npy", X := np.random.default_rng(0).normal(size=(2000, 4)))
    printed = json.loads(CliRunner().invoke(main, ["bound", str(path), "--json"]).stdout)
    assert not printed["tuned"]
    assert printed["upper_bound"] == pytest.approx(gb.upper_bound(X, tuned=True), abs=1e-10)
