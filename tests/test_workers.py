"""Calls from pools of workers, and under a container's limits."""

import multiprocessing
import sys
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from support import make_data

import gpubound as gb
from gpubound.backends import machine
from gpubound.engine import Settings

X, LABELS = make_data("gaussian", 1600, 70)


def compute_scores(_=None):
    report = gb.evaluate(X, LABELS)
    return gb.upper_bound(X), gb.silhouette_score(X, LABELS), *report.bounds.values()


def compute_scores_and_threads(_):
    return compute_scores(), Settings.parse(None, None, None).threads


@pytest.mark.skipif(sys.platform != "linux", reason="fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_multiprocessing(monkeypatch, method):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    expected = pytest.approx(compute_scores(), abs=1e-12)
    with multiprocessing.get_context(method).Pool(2) as pool:
        assert pool.map_async(compute_scores_and_threads, range(2)).get(120) == [(expected, 1)] * 2


def test_joblib(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    actual = joblib.Parallel(2, timeout=120)(
        map(joblib.delayed(compute_scores_and_threads), range(2))
    )
    assert (
        actual
        == [(pytest.approx(compute_scores(), abs=1e-12), max(1, joblib.cpu_count() // 2))] * 2
    )


def test_threads():
    with ThreadPoolExecutor(4) as pool:
        assert (
            list(pool.map(compute_scores, range(4)))
            == [pytest.approx(compute_scores(), abs=1e-12)] * 4
        )


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/pod/job",
            {
                "pod/cpu.max": "50000 100000",
                "pod/job/cpu.max": "max 100000",
                "pod/job/memory.max": "max",
                "memory.max": "300000000",
                "memory.stat": "anon 100000000\nfile 150000000",
            },
        ),
        (
            "4:cpu,cpuacct:/not/mounted\n3:memory:/",
            {
                "cpu/cpu.cfs_quota_us": "100000",
                "cpu/cpu.cfs_period_us": "100000",
                "memory/memory.limit_in_bytes": "300000000",
                "memory/memory.stat": "total_rss 100000000",
            },
        ),
    ],
    ids=["version-2", "version-1"],
)
def test_a_containers_limits(monkeypatch, tmp_path, membership, files):
    for name, text in (files | {"self": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(machine, "_GROUPS", tmp_path)
    monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "self")
    monkeypatch.setattr(machine, "_read_core_quota", machine._read_core_quota.__wrapped__)
    assert Settings.parse(None, None, None).threads == 1
    with pytest.raises(MemoryError, match="needs 800 MB, but cpu has 200 MB free"):
        gb.pairwise_distances(np.ones((10_000, 1)))
