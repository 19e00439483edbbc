"""Memory, threads and progress."""

import io
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import threadpoolctl
from scipy.spatial.distance import squareform
from support import LINE, make_data

import gpubound as gb
from gpubound.backends import Backend
from gpubound.backends.numpy_backend import NumpyBackend
from gpubound.engine import (
    ColumnChunks,
    Consumer,
    RowGroups,
    RowPanels,
    RowReducer,
    Settings,
    Source,
    UpperTriangle,
    progress,
)

MATRIX = np.random.default_rng(0).integers(100, size=(100, 100))
ROW_SUMS = RowReducer(lambda tile: tile.values.sum(axis=1))


class ArrayTiles(Source):
    """Reading more than ``max_height`` rows at once runs out of memory."""

    bytes_per_value, preferred_rows = 1, 16

    def __init__(self, backend, max_height=100, matrix=MATRIX):
        self.backend, self.max_height, self.matrix, self.heights = backend, max_height, matrix, []
        self.n_rows, self.n_columns = matrix.shape

    def load_columns(self, columns):
        return ArrayTiles(self.backend, matrix=self.matrix[:, columns])

    def open_reader(self, max_rows, max_columns):
        def read_tile(rows, columns):
            values = self.matrix[rows, columns]
            assert values.shape[0] <= max_rows
            assert values.shape[1] <= max_columns
            if len(values) > self.max_height:
                raise MemoryError
            self.heights.append(len(values))
            return values

        return read_tile


def measure_peak_memory(job):
    job()  # compiles
    tracemalloc.start()
    try:
        job()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def get_blas_threads():
    return [library["num_threads"] for library in threadpoolctl.threadpool_info()]


def test_accumulators_share_each_tile():
    source, maxima = ArrayTiles(NumpyBackend()), RowReducer(lambda tile: tile.values.max(axis=1))
    results = RowPanels().run(source, {"sums": ROW_SUMS, "max": maxima}, Settings(None, 3, False))
    np.testing.assert_equal(results, {"sums": MATRIX.sum(axis=1), "max": MATRIX.max(axis=1)})
    assert sum(source.heights) == 100


@pytest.mark.parametrize("memory_limit", [None, 300])
@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        (RowPanels(rows=slice(7, 60)), MATRIX[7:60]),
        (ColumnChunks(chunk_columns=23), MATRIX),
        (UpperTriangle(panel_rows=1, tile_width=9), np.triu(MATRIX)),
    ],
)
def test_a_schedule_visits_each_of_its_values_once(schedule, expected, memory_limit):
    accumulators = {"": replace(ROW_SUMS, bytes_per_row=8)}
    results = schedule.run(
        ArrayTiles(NumpyBackend()), accumulators, Settings(memory_limit, 3, False)
    )
    np.testing.assert_array_equal(results[""], expected.sum(axis=1))


@pytest.mark.parametrize("threads", [1, 3])
def test_row_groups_visit_only_their_own_columns(threads):
    columns = [slice(5, 20), slice(0, 9), slice(40, 100)]
    schedule = RowGroups(row_ends=[37, 37, 100], columns=columns, min_threaded_work=0)
    backend = NumpyBackend()
    backend.is_threaded = threads > 1
    sums = schedule.run(ArrayTiles(backend), {"": ROW_SUMS}, Settings(None, threads, False))[""]
    np.testing.assert_array_equal(sums, [*MATRIX[:37, 5:20].sum(1), *MATRIX[37:, 40:].sum(1)])


def test_the_memory_limit_covers_the_states_of_all_accumulators():
    source = ArrayTiles(NumpyBackend())
    accumulators = dict.fromkeys("abcd", replace(ROW_SUMS, bytes_per_row=100))
    RowPanels().run(source, accumulators, Settings(1000, 1, False))
    assert max(source.heights) == 2  # 100 bytes of the tile and 400 of state for each row


def test_an_ordered_schedule_finalizes_in_row_order_or_raises():
    def run_ordered(commit):
        consumer, source = Consumer(lambda tile: tile.values, commit), ArrayTiles(NumpyBackend())
        RowPanels(is_ordered=True).run(source, {"": consumer}, Settings(500, 5, False))

    panels = []
    run_ordered(lambda values, rows: panels.append(values))
    np.testing.assert_array_equal(np.concatenate(panels), MATRIX)
    with pytest.raises(ZeroDivisionError):
        run_ordered(lambda values, rows: 1 / (rows.start - 7))


def test_running_out_of_device_memory_halves_the_panel():
    source, settings = ArrayTiles(Backend("device", np, "cpu"), 5), Settings(None, 1, False)
    result = RowPanels().run(source, {"": ROW_SUMS}, settings)[""]
    np.testing.assert_array_equal(result, MATRIX.sum(axis=1))
    assert set(source.heights) == {4}
    with pytest.raises(MemoryError):
        RowPanels().run(ArrayTiles(source.backend, 0), {"": ROW_SUMS}, settings)


def test_a_workers_error_reaches_the_caller():
    with pytest.raises(MemoryError):
        RowPanels().run(ArrayTiles(NumpyBackend(), 0), {"": ROW_SUMS}, Settings(None, 2, False))


@pytest.mark.parametrize("tuned", [False, True])
@pytest.mark.parametrize("form", ["euclidean", "manhattan", "square", "condensed"])
def test_memory_limit_holds(form, tuned):
    X, labels = make_data("twin_clusters", 1200, 5)
    metric = form
    if form in ("square", "condensed"):
        X, metric = gb.pairwise_distances(X, metric="manhattan"), "precomputed"
        X = squareform(X) if form == "condensed" else X
    options = {"metric": metric, "tuned": tuned, "memory_limit": "1MB", "n_jobs": 2}
    allowance = 1.4e6  # the limit, and the copies of the points that it does not cover
    assert measure_peak_memory(lambda: gb.upper_bound(X, **options)) < allowance
    assert measure_peak_memory(lambda: gb.silhouette_score(X, labels, **options)) < allowance


def test_over_two_billion_pairs_in_flat_memory():
    r = 16_500
    X, labels = np.tile(LINE, (r, 1)).astype(np.float32), np.tile([0, 0, 1, 1], r)
    a = r / (2 * r - 1)
    tracemalloc.start()
    score, bound = gb.silhouette_score(X, labels, n_jobs=2), gb.upper_bound(X, 2 * r, n_jobs=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert [score, bound] == pytest.approx([1 - (a / 10.5 + a / 9.5) / 2] * 2, abs=1e-6)
    assert peak < 100e6


def test_thousands_of_clusters_need_no_n_by_k_array():
    k = 5000
    X = (10.0 * np.arange(k)[:, None] + [0, 1]).reshape(-1, 1)
    labels = np.arange(2 * k) // 2
    expected = ((2 * k - 2) * 17 / 19 + 2 * 19 / 21) / (2 * k)
    assert gb.silhouette_score(X, labels) == pytest.approx(expected, abs=1e-12)
    assert measure_peak_memory(lambda: gb.silhouette_score(X, labels, n_jobs=2)) < 2 * k * k


@pytest.mark.parametrize(
    ("size", "expected"), [(2e9, 2 * 10**9), ("1.5 GB", 15 * 10**8), ("2mib", 2**21), ("700", 700)]
)
def test_sizes(size, expected):
    assert Settings.parse(size, None, None).memory_limit == expected


def test_concurrent_calls_agree_and_restore_blas():
    X, _ = make_data("gaussian", 1600, 70)
    with threadpoolctl.threadpool_limits(2), ThreadPoolExecutor(4) as pool:
        before = get_blas_threads()
        results = set(pool.map(lambda _: gb.upper_bound(X), range(12)))
        assert get_blas_threads() == before
    assert results == {gb.upper_bound(X)}


def test_progress_counts_up_to_the_total(backend_config):
    calls = []
    X, _ = make_data("gaussian", 300, 4)
    backend_config.call(
        gb.upper_bound, X, memory_limit="100kB", progress=lambda *call: calls.append(call)
    )
    assert calls == sorted(calls)
    assert calls[-1] == (300, 300)


@pytest.mark.parametrize(
    ("choice", "terminal", "shown"),
    [(None, True, True), (None, False, False), (True, False, True), (False, True, False)],
)
def test_when_a_bar_is_shown(monkeypatch, choice, terminal, shown):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "_DELAY_SECONDS", 0)
    gb.upper_bound(make_data("gaussian", 4000, 2)[0], progress=choice)
    assert ("bound" in stream.getvalue()) == shown


def test_an_interrupt_stops_the_threads():
    def raise_interrupt(done, total):
        seen.append(done / total)
        raise KeyboardInterrupt

    seen, before = [], get_blas_threads()
    with pytest.raises(KeyboardInterrupt):
        gb.upper_bound(make_data("gaussian", 500_000, 2)[0], progress=raise_interrupt)
    assert seen[0] < 1
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("gpubound")]
    assert get_blas_threads() == before
