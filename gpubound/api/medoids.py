"""Run the kmedoids package, in a child process if the input is large.

Its native code does not check for signals, so only killing a process can interrupt it. The child
runs this file as a script, which therefore imports nothing from gpubound.
"""

import contextlib
import importlib
import os
import pickle
import subprocess
import sys
from typing import Any

import numpy as np

# Operation counts that take about as long as starting the child process.
_MAX_IN_PROCESS_OPERATIONS = {"pamsil": 5e7}
_DEFAULT_MAX_IN_PROCESS_OPERATIONS = 1e9


def fit_medoids_interruptibly(
    distances: np.ndarray, cluster_counts: list[int], method: str
) -> dict[int, np.ndarray]:
    """Return the result of `fit_medoids`, or raise KeyboardInterrupt promptly on SIGINT."""
    operation_count = sum(cluster_counts) * len(distances) ** (3 if method == "pamsil" else 2)
    if operation_count < _MAX_IN_PROCESS_OPERATIONS.get(method, _DEFAULT_MAX_IN_PROCESS_OPERATIONS):
        return fit_medoids(distances, cluster_counts, method)
    with subprocess.Popen(
        [sys.executable, "-P", __file__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
    ) as process:
        try:
            assert process.stdin
            with contextlib.suppress(BrokenPipeError):  # the exit status reports the cause
                # Protocol 5 writes the array's buffer without copying it.
                pickle.dump((distances, cluster_counts, method), process.stdin, protocol=5)
            stdout, stderr = process.communicate()
        finally:
            process.kill()
            process.wait()
    if process.returncode:
        raise ChildProcessError(
            f"the {method} process exited with status {process.returncode}: "
            + stderr.decode(errors="replace").strip().rpartition("\n")[2]
        )
    labels_by_count: dict[int, np.ndarray] = pickle.loads(stdout)
    return labels_by_count


def fit_medoids(
    distances: np.ndarray, cluster_counts: list[int], method: str
) -> dict[int, np.ndarray]:
    """Return the labels for each of the ascending ``cluster_counts``; none if all points coincide.

    Each method starts from PAM's medoids and is deterministic. "dynmsc" selects one count.
    """
    kmedoids = importlib.import_module("kmedoids")
    # BUILD adds one medoid at a time, so its first k are its choice for k. It stops early when
    # every point coincides with a medoid.
    initial_medoids = kmedoids.pam_build(distances, cluster_counts[-1]).medoids
    if len(initial_medoids) < 2:
        return {}

    def fit_pam(k: int) -> Any:
        # With more threads, FasterPAM shuffles the points.
        return kmedoids.fasterpam(distances, initial_medoids[:k], n_cpu=1)

    if method == "pam":
        return {k: fit_pam(k).labels.astype(np.int64) for k in cluster_counts}
    if method == "dynmsc":
        min_count = min(cluster_counts[0], len(initial_medoids))
        result = kmedoids.dynmsc(distances, fit_pam(cluster_counts[-1]).medoids, min_count)
        return {result.bestk: result.labels.astype(np.int64)}
    refine = getattr(kmedoids, method)
    return {
        k: refine(distances, fit_pam(k).medoids).labels.astype(np.int64) for k in cluster_counts
    }


if __name__ == "__main__":
    pickle.dump(fit_medoids(*pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
