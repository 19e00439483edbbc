"""The child process that makes the kmedoids package interruptible."""

import os
import signal
import subprocess
import sys
import time

import numpy as np
import oracle
import psutil
import pytest

from gpubound.api import medoids

pytest.importorskip("kmedoids")

DISTANCES = oracle.compute_distances(np.random.default_rng(0).normal(size=(40, 3)))


@pytest.fixture
def force_child_process(monkeypatch):
    monkeypatch.setitem(medoids._MAX_IN_PROCESS_OPERATIONS, "pamsil", 0)
    monkeypatch.setattr(medoids, "_DEFAULT_MAX_IN_PROCESS_OPERATIONS", 0)


@pytest.mark.usefixtures("force_child_process")
@pytest.mark.parametrize("method", ["pamsil", "dynmsc"])
def test_child_process_returns_the_same_labels(method):
    np.testing.assert_equal(
        medoids.fit_medoids_interruptibly(DISTANCES, [2, 3], method),
        medoids.fit_medoids(DISTANCES, [2, 3], method),
    )


@pytest.mark.usefixtures("force_child_process")
def test_child_process_failure_is_reported():
    with pytest.raises(ChildProcessError, match="status 1: AttributeError"):
        medoids.fit_medoids_interruptibly(DISTANCES, [2], "unknown")


def wait_for_busy_child(process_id, timeout=120):
    """Return the child process once it has used enough CPU time to be past its imports."""
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:
        for child in psutil.Process(process_id).children():
            if child.cpu_times().user > 3:
                return child
        time.sleep(0.1)
    raise TimeoutError(f"process {process_id} had no busy child within {timeout} s")


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")
def test_sigint_stops_pamsil(tmp_path):
    np.save(path := tmp_path / "points.npy", np.random.default_rng(0).normal(size=(1200, 3)))
    command = [sys.executable, "-m", "gpubound", "sweep", path, "--k", "10", "--method", "pamsil"]
    with subprocess.Popen(
        command,
        stderr=subprocess.PIPE,
        text=True,
        # A shell's background job inherits an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            child = wait_for_busy_child(process.pid)
            process.send_signal(signal.SIGINT)
            _, stderr = process.communicate(timeout=10)
        finally:
            process.kill()
    assert process.returncode != 0
    assert "Traceback" not in stderr
    assert not child.is_running()
