"""The speed targets of batch ASW and BRAS. BATCH_CELLS sets another size, for a quick check."""

import functools
import os
import time

import numpy as np
import pytest
from timing import CPU_OPTIONS, make_clusters, measure_warm_seconds

import gpubound as gb

scib_metrics = pytest.importorskip("scib_metrics")
pytestmark = pytest.mark.filterwarnings("ignore")
FULL_SIZE, COMPONENTS, TYPES, BATCHES = 100_000, 50, 15, 6
CELLS = int(os.environ.get("BATCH_CELLS", FULL_SIZE))


def make_cells():
    (X, types), rng = make_clusters(CELLS, COMPONENTS, TYPES), np.random.default_rng(1)
    batch = rng.integers(BATCHES, size=CELLS)
    X += 0.3 * rng.standard_normal((BATCHES, COMPONENTS), "float32")[batch]
    return X, types, batch


@pytest.mark.parametrize(
    ("method", "peer", "min_speedup"), [("asw", "silhouette_batch", 15), ("bras", "bras", 100)]
)
def test_against_scib_metrics(benchmark, check_target, method, peer, min_speedup):
    arguments, peer = make_cells(), getattr(scib_metrics, peer)
    expected, start = peer(*arguments), time.perf_counter()  # JAX compiles in the first call
    peer(*arguments)
    reference_seconds = time.perf_counter() - start
    job = functools.partial(gb.batch_silhouette, *arguments, method, **CPU_OPTIONS)
    assert job().score == pytest.approx(expected, abs=1e-5)
    gpubound_seconds = measure_warm_seconds(benchmark, job, rounds=5)
    detail = f"{gpubound_seconds:.4f} s against {reference_seconds:.2f} s"
    check_target(
        reference_seconds / gpubound_seconds,
        "x",
        minimum=min_speedup,
        detail=detail,
        is_checked=CELLS == FULL_SIZE,
    )
