"""The Triton kernels against the oracle: on a GPU, or else in Triton's interpreter."""

import numpy as np
import oracle
import pytest
import torch
from scipy.spatial.distance import squareform
from support import (
    DTYPES,
    METRICS,
    OTHER_METRICS,
    ROWS,
    TOLERANCES,
    assert_accurate,
    get_data_path,
    get_metric_options,
    make_data,
)

import gpubound as gb
from gpubound.backends import Backend, get_release, locate_array
from gpubound.backends.torch_backend import TorchBackend
from gpubound.engine import Settings
from gpubound.reductions.accumulators.summaries import compute_breakpoints
from gpubound.reductions.bounds import profile

pytest.importorskip("triton")
from gpubound.kernels.triton import launch, search, summaries
from gpubound.reductions.implementations import triton as gpu

MARGIN = 1024


def _get_scalar_type(array):
    return getattr(array.dtype, "type", array.dtype)


@pytest.fixture
def launches(monkeypatch):
    """The names of the kernels launched.

    Every array that one gets lies between canaries, and fresh memory holds NaN. The interpreter
    checks no bounds, so this is what shows a stray read or write, or a missed one.
    """
    names, real_launch, real_empty = [], launch.Kernel.__call__, Backend.empty

    def launch_with_canaries(kernel, backend, programs, *arguments, **constants):
        names.append(kernel.function.__name__)
        xp, guarded, copies = backend.xp, list(arguments), []
        for index, array in enumerate(arguments):
            if not isinstance(array, int):
                assert backend.get_address(backend.make_contiguous(array)) == backend.get_address(
                    array
                )
                canary = -(2**40) if _get_scalar_type(array) == xp.int64 else np.nan
                margin = xp.full((MARGIN,), canary, dtype=array.dtype, device=backend.device)
                padded = xp.concat([margin, xp.reshape(array, (-1,)), margin])
                guarded[index] = xp.reshape(padded[MARGIN:-MARGIN], array.shape)
                copies.append((array, guarded[index], padded, canary))
        real_launch(kernel, backend, programs, *guarded, **constants)
        for array, copy, padded, canary in copies:
            margins = backend.to_host(xp.concat([padded[:MARGIN], padded[-MARGIN:]]))
            np.testing.assert_array_equal(margins, canary)
            array[...] = copy

    def allocate_poisoned(backend, shape, dtype):
        array = real_empty(backend, shape, dtype)
        array[...] = np.nan if "float" in dtype else -(2**14)
        return array

    monkeypatch.setattr(launch.Kernel, "__call__", launch_with_canaries)
    monkeypatch.setattr(Backend, "empty", allocate_poisoned)
    monkeypatch.setattr(gpu, "should_use_centroids", lambda *_: False)
    return names


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(("kind", "d"), [("grid", 3), ("near_duplicates", 67)])
@pytest.mark.pairwise(strength=2)
def test_features(triton_config, launches, kind, d, metric, dtype):
    X, labels = make_data(kind, 19, d, dtype)
    D = oracle.compute_distances(X, metric)
    bounds = triton_config.call(gb.upper_bound_samples, X, 4, metric=metric)
    assert_accurate(bounds, oracle.compute_bounds(D, 4), dtype)
    values = triton_config.call(gb.silhouette_samples, X, labels, metric=metric)
    assert_accurate(values, oracle.compute_silhouettes(D, labels), dtype)
    uses_blas = d > 64 and metric in ("euclidean", "cosine")
    expected = (
        {"_finish_products", "_sum_rows"} if uses_blas else {"_fill_distances", "_sum_distances"}
    )
    assert set(launches) - {"_add_scalar"} == expected | {
        "_search_rows",
        "_add_segments",
        "_find_means",
    }


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "keywords",
    [*map(get_metric_options, OTHER_METRICS), {"metric": "minkowski", "p": 1.5}],
    ids=str,
)
def test_the_other_metrics(triton_config, launches, keywords, dtype):
    X, labels = make_data("counts", 19, 5, dtype)
    D = oracle.compute_distances(X, **keywords)
    actual = triton_config.call(gb.pairwise_distances, X, **keywords)
    np.testing.assert_allclose(actual, D, rtol=TOLERANCES[dtype][0], atol=1e-14)
    values = triton_config.call(gb.silhouette_samples, X, labels, **keywords)
    assert_accurate(values, oracle.compute_silhouettes(D, labels), dtype)
    assert "_fill_distances" in launches


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("metric", "d"), [("euclidean", 2), ("manhattan", 65), ("euclidean", 131), ("cosine", 131)]
)
def test_distances_over_several_ragged_tiles(triton_config, launches, metric, d, dtype):
    Y, _ = make_data("near_duplicates", 531, d, dtype)
    X = Y[-35:]
    actual = triton_config.call(gb.pairwise_distances, X, triton_config.to_device(Y), metric=metric)
    expected = oracle.compute_distances(X, metric, Y)
    np.testing.assert_allclose(actual, expected, rtol=max(1e-9, TOLERANCES[dtype][0]), atol=1e-24)


SIZES = [1, 1, 2, 3, 15, 17, 64, 65, 531]


def make_uneven_labels():
    return np.random.default_rng(0).permutation(np.repeat(range(len(SIZES)), SIZES))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("metric", "max_padding_ratio", "kernel", "launch_count"),
    [
        ("euclidean", np.inf, "_sum_distances", 4),
        ("cosine", np.inf, "_sum_distances", 4),
        ("euclidean", 0, "_sum_distances", 2),  # one way only
        ("braycurtis", 0, "_transpose_tiles", 3),
    ],
)
@pytest.mark.pairwise
def test_cluster_sums_over_several_tiles_segments_and_panels(
    triton_config, launches, monkeypatch, metric, max_padding_ratio, kernel, launch_count, dtype
):
    monkeypatch.setattr(gpu, "MAX_SEGMENT_LENGTH", 64)
    monkeypatch.setattr(gpu, "_MAX_PADDING_RATIO", max_padding_ratio)
    monkeypatch.setattr(gpu, "_get_triangle_rows", lambda _: 190)
    monkeypatch.setattr(gpu.DeviceSource, "preferred_rows", 500)
    X, labels = make_data("twin_clusters", sum(SIZES), 2, dtype)[0], make_uneven_labels()
    values = triton_config.call(gb.silhouette_samples, X, labels, metric=metric)
    assert_accurate(
        values, oracle.compute_silhouettes(oracle.compute_distances(X, metric), labels), dtype
    )
    assert launches.count(kernel) == launch_count


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("metric", ["cosine", "correlation", "seuclidean"])
@pytest.mark.parametrize("uses_blas", [False, True])
@pytest.mark.pairwise
def test_transformed_points_keep_their_small_differences(
    triton_config, launches, monkeypatch, uses_blas, metric, dtype
):
    monkeypatch.setattr("gpubound.reductions.sources.triton.should_use_blas", lambda *_: uses_blas)
    X, labels = make_data("twin_clusters", 25, 7, dtype)
    values = triton_config.call(gb.silhouette_samples, X, labels, metric=metric)
    assert_accurate(
        values, oracle.compute_silhouettes(oracle.compute_distances(X, metric), labels), dtype
    )


@pytest.mark.parametrize("d", [3, 70])
def test_a_sample_of_rows_is_summed_against_all_the_columns(triton_config, launches, d):
    X, labels = make_data("gaussian", 90, d)
    sample = {"sample_size": 20, "random_state": 0}
    expected = gb.silhouette_score(X, labels, **sample)
    assert triton_config.call(gb.silhouette_score, X, labels, **sample) == pytest.approx(expected)


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_sweep_takes_a_fixed_number_of_launches(triton_config, launches, monkeypatch, dtype):
    monkeypatch.setattr(profile, "MAX_EXACT_POINTS", 10)
    monkeypatch.setattr(summaries, "_MAX_PROGRAMS", 5)
    X, labels = make_data("clustered", 23, 3, dtype)
    labelings = [labels, np.arange(23) // 2]
    actual = gb.sweep(triton_config.to_device(X), labelings, search=False, **triton_config.options)
    assert len([name for name in launches if name != "_add_scalar"]) == 8  # 2 for the search
    for name, expected in gb.sweep(X, labelings, search=False, tuned=False).reports.items():
        report = actual.reports[name]
        assert_accurate(report.points.s, expected.points.s, dtype)
        assert_accurate(report.points.bound, expected.points.bound, dtype)
        assert report.points.neighbour.equals(expected.points.neighbour)
        assert report.bounds == pytest.approx(expected.bounds, abs=1e-5)


def test_more_clusters_than_a_tile_holds(triton_config, launches):
    X, labels = make_data("gaussian", 300, 2)[0], np.arange(300) // 2
    D, rows = oracle.compute_distances(X), {"sample_size": 9, "random_state": 0}
    actual = triton_config.call(gb.silhouette_score, D, labels, **rows)
    assert actual == pytest.approx(gb.silhouette_score(X, labels, **rows), abs=1e-12)


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_summary_errs_upward_and_by_little(triton_config, launches, monkeypatch, dtype):
    monkeypatch.setattr(summaries, "_MAX_PROGRAMS", 5)  # so that bins are used again
    n, rng = 2200, np.random.default_rng(1)
    rows = np.array([*(make(rng, n - 1) for make in ROWS.values()), np.zeros(n - 1)], dtype)
    block, backend = locate_array(triton_config.to_device(np.insert(rows, 77, 0, axis=1)))
    with backend.activate_device():
        diagonal = backend.from_host(np.full(len(rows), 77))
        table = summaries.summarize_rows(backend, block, n, diagonal, dtype)
        breakpoints = compute_breakpoints(backend, table, n, n, Settings(None, 1, False))
    actual = profile.Profile(n, *breakpoints, False, False).bound_sizes(range(1, n))
    excess = np.transpose(actual) - [1 - oracle.compute_row_quotients(row) for row in rows]
    assert 0 <= excess.min() <= excess.max() < 0.02


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kind", ["offset", "duplicates", "heavy_tails", "twin_clusters"])
@pytest.mark.pairwise(strength=1)
def test_a_report_from_summaries(triton_config, launches, monkeypatch, kind, dtype):
    monkeypatch.setattr(profile, "MAX_EXACT_POINTS", 0)
    X, labels = make_data(kind, 20, 3, dtype)
    D = oracle.compute_distances(X).astype(dtype)
    report = gb.evaluate(triton_config.to_device(D), labels, search=False, **triton_config.options)
    assert "_summarize_rows" in launches
    assert_accurate(report.points.bound, oracle.compute_bounds(D), dtype)
    exact = oracle.compute_bounds(D, 4).mean()
    assert exact <= report.bounds["min_cluster_size"] < exact + 0.005


@pytest.mark.parametrize("form", [np.ascontiguousarray, np.asfortranarray, squareform])
@pytest.mark.parametrize(("n", "m"), [(3, 1), (4, 2), (5, 1), (17, 1), (17, 3), (17, 8)])
@pytest.mark.pairwise
def test_matrices(triton_config, launches, form, n, m):
    D = oracle.compute_distances(make_data("grid", n, 3)[0])
    bounds = triton_config.call(
        gb.upper_bound_samples, form(D), m, metric="precomputed", memory_limit="6kB"
    )
    assert_accurate(bounds, oracle.compute_bounds(D, m), "float64")
    assert "_search_rows" in launches


def find_min_quotients(backend_config, block, n, diagonal, ranks):
    """For each row of a block on the backend_config, and each pair of ranks."""
    block, backend = locate_array(block)
    diagonal, ranks, dtype = (
        backend_config.to_device(np.array(diagonal)),
        backend_config.to_device(np.array(ranks)),
        launch.get_dtype_name(block),
    )
    with backend.activate_device():
        return backend_config.to_host(
            search.find_min_quotients(backend, block, n, diagonal, ranks, dtype)
        )


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kind", ROWS)
@pytest.mark.pairwise
def test_the_search_equals_sorting_on_long_rows(triton_config, launches, kind, dtype):
    n, diagonal = 4099, 1234
    row = ROWS[kind](np.random.default_rng(1), n - 1).astype(dtype)
    expected = oracle.compute_row_quotients(row)
    block = triton_config.to_device(np.insert(row, diagonal, 0)[None])
    ranks = [(1, n - 2), (3, n - 5), (49, n - 51), (1300, n - 1302), (2048, 2049)]
    (quotients,) = find_min_quotients(triton_config, block, n, [diagonal], ranks)
    for (first, last), actual in zip(ranks, quotients, strict=True):
        if not (kind in ("flat_quotient", "nearly_equal") and actual == search.UNCONVERGED):
            min_quotient = min(1, expected[first : last + 1].min())
            assert actual == pytest.approx(
                min_quotient, rel=1e-6 if dtype == "float32" else 1e-13, abs=0
            )


def test_values_concentrated_in_one_lane_are_not_lost(triton_config, launches):
    n = 4096
    row = 5 + np.random.default_rng(0).random(n)
    row[::128] -= 2
    row[7] = 0
    actual = find_min_quotients(
        triton_config, triton_config.to_device(row[None]), n, [7], [(20, 25)]
    )
    expected = oracle.compute_row_quotients(np.delete(row, 7))[20:26].min()
    assert actual[0, 0] == pytest.approx(expected, rel=1e-13)


def test_unconverged_rows_are_sorted(triton_config, monkeypatch):
    def search_and_count(*arguments):
        min_quotient = real_search(*arguments)
        unconverged_counts.append(int((min_quotient == search.UNCONVERGED).sum()))
        return min_quotient

    # Point 0 has the same quotient at every rank. The others are all as far from one another.
    n, real_search, unconverged_counts = 101, search.find_min_quotients, []
    D = 5 * (1 - np.eye(n))
    D[0, 1:] = D[1:, 0] = 100 * ROWS["flat_quotient"](None, n - 1)
    monkeypatch.setattr(search, "find_min_quotients", search_and_count)
    assert_accurate(
        triton_config.call(gb.upper_bound_samples, D), oracle.compute_bounds(D), "float64"
    )
    assert sum(unconverged_counts) == 1


def test_running_out_of_device_memory_halves_the_block(triton_config, monkeypatch):
    def allocate_or_fail(backend, shape, dtype):
        if len(shape) == 2 and shape[0] > 5 and shape[1] >= 19:
            raise backend.out_of_memory("out of memory")
        return real_empty(backend, shape, dtype)

    X, real_empty = make_data("gaussian", 19, 3)[0], Backend.empty
    monkeypatch.setattr(Backend, "empty", allocate_or_fail)
    bounds = triton_config.call(gb.upper_bound_samples, X)
    assert_accurate(bounds, oracle.compute_bounds(oracle.compute_distances(X)), "float64")


def test_offsets_past_two_to_the_31(interpreter):
    # The operating system gives no memory to the pages that are never touched.
    width, n = 2**30, 9
    D = oracle.compute_distances(make_data("gaussian", n, 2)[0]).astype(np.float32)
    block, backend = locate_array(torch.from_numpy(np.zeros((3, width), np.float32)))
    block[:, :n] = torch.from_numpy(D[:3])
    with backend.activate_device():
        ranks = torch.tensor([[1, n - 2]])
        min_quotient = search.find_min_quotients(
            backend, block, n, torch.arange(3), ranks, "float32"
        )
    np.testing.assert_allclose(
        1 - min_quotient.numpy()[:, 0], oracle.compute_bounds(D)[:3], atol=1e-6
    )


@pytest.mark.parametrize(
    ("owner", "setting", "on", "off"),
    [
        (torch.backends, "fp32_precision", "tf32", "none"),
        (torch.backends.cuda.matmul, "fp32_precision", "tf32", "none"),
        (torch.backends.cuda.matmul, "allow_tf32", True, False),
    ],
    ids=["everywhere", "products", "legacy-flag"],
)
def test_tf32_neither_applies_nor_changes(triton_config, monkeypatch, owner, setting, on, off):
    def record_precision(*arguments, **keywords):
        precisions.append(matmul.fp32_precision)
        return real_product(*arguments, **keywords)

    X, _ = make_data("gaussian", 40, 96, "float32")
    expected = triton_config.call(gb.pairwise_distances, X)
    matmul, real_product, precisions = torch.backends.cuda.matmul, torch.mm, []
    monkeypatch.setattr(torch, "mm", record_precision)
    setattr(owner, setting, on)
    try:
        with torch.autocast("cuda" if torch.cuda.is_available() else "cpu"):
            actual = triton_config.call(gb.pairwise_distances, X)
        assert (getattr(owner, setting), matmul.fp32_precision) == (on, "tf32")
    finally:
        setattr(owner, setting, off)
    assert matmul.fp32_precision != "tf32"
    np.testing.assert_array_equal(actual, expected)
    assert precisions == ["ieee"] * ("backend" in triton_config.options)


@pytest.mark.skipif(get_release(torch) < (2, 16), reason="bfx9 needs Torch 2.16")
def test_bfx9_precision_is_disabled_and_restored(monkeypatch):
    matmul, precisions = torch.backends.cuda.matmul, []
    monkeypatch.setattr(torch, "mm", lambda *_, out: precisions.append(matmul.fp32_precision))
    matmul.fp32_precision = "bfx9"
    try:
        TorchBackend("cpu").multiply_transposed(torch.eye(2), torch.eye(2), torch.empty(2, 2))
        assert (precisions, matmul.fp32_precision) == (["ieee"], "bfx9")
    finally:
        matmul.fp32_precision = "none"


def test_kernels_queue_behind_the_callers_stream(gpu_config):
    X, _ = make_data("gaussian", 3000, 8, "float32")
    expected = gpu_config.call(gb.upper_bound_samples, X)
    points, delayed = gpu_config.to_device(X), gpu_config.to_device(np.zeros_like(X))
    if isinstance(delayed, torch.Tensor):
        stream = torch.cuda.stream(torch.cuda.Stream())
    else:
        stream = pytest.importorskip("cupy").cuda.Stream(non_blocking=True)
    gpu_config.to_host(delayed)  # waits for the default stream
    with stream:
        for _ in range(50):
            points @ points.T  # keeps the stream busy
        delayed += points
        actual = gpu_config.to_host(gb.upper_bound_samples(delayed, **gpu_config.options))
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("metric", "d"), [("euclidean", 3), ("manhattan", 67), ("cosine", 67)])
def test_every_kernel_without_canaries_for_the_sanitizer(gpu_config, metric, d, dtype):
    X, labels = make_data("near_duplicates", 2101, d, dtype)
    for function, argument in ((gb.upper_bound_samples, 30), (gb.silhouette_samples, labels)):
        expected = function(X.astype(np.float64), argument, metric=metric, tuned=False)
        assert_accurate(gpu_config.call(function, X, argument, metric=metric), expected, dtype)
    report = gb.evaluate(
        gpu_config.to_device(X), labels, metric=metric, search=False, **gpu_config.options
    )
    expected = gb.evaluate(X, labels, metric=metric, search=False, backend="numpy")
    assert_accurate(report.points.s, expected.points.s, dtype)
    assert report.bounds == pytest.approx(expected.bounds, abs=1e-5)


@pytest.mark.parametrize("scale", [3e-38, 1e-39, 1e-42])
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "precomputed"])
@pytest.mark.pairwise
def test_subnormal_values_are_not_lost(backend_config, metric, scale):
    X, labels = make_data("clustered", 30, 3)
    X = ((oracle.compute_distances(X) if metric == "precomputed" else X) * scale).astype(np.float32)
    D = X.astype(np.float64) if metric == "precomputed" else oracle.compute_distances(X, metric)
    assert_accurate(
        backend_config.call(gb.upper_bound_samples, X, metric=metric),
        oracle.compute_bounds(D),
        "float32",
    )
    values = backend_config.call(gb.silhouette_samples, X, labels, metric=metric)
    assert_accurate(values, oracle.compute_silhouettes(D, labels), "float32")
    actual = backend_config.call(gb.pairwise_distances, X, metric=metric)
    np.testing.assert_allclose(actual, D, rtol=1e-5, atol=2e-45)


def test_real_data_above_the_size_that_is_sorted(gpu_config, request):
    table = np.loadtxt(get_data_path(request, "table4/optdigits.csv"), delimiter=",", skiprows=1)
    X, labels = table[:, :-2].astype(np.float32), table[:, -1]
    report = gb.evaluate(gpu_config.to_device(X), labels, **gpu_config.options)
    expected = gb.evaluate(X, labels, backend="numpy")
    assert_accurate(report.points.s, expected.points.s, "float32")
    assert_accurate(report.points.bound, expected.points.bound, "float32")
    assert report.bounds == pytest.approx(expected.bounds, abs=1e-5)


def measure_peak_bytes(backend_config, function):
    """Return the peak device memory of `function`, above what is in use already."""
    if "backend" in backend_config.options:
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        function()
        return torch.cuda.max_memory_allocated() - before
    cupy = pytest.importorskip("cupy")
    pool, used = cupy.get_default_memory_pool(), []

    class UsageHook(cupy.cuda.MemoryHook):
        def malloc_postprocess(self, **_):
            used.append(pool.used_bytes())

    before = pool.used_bytes()
    with UsageHook():
        function()
    return max(used) - before


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
def test_the_points_are_prepared_in_chunks(gpu_config, metric):
    X = np.random.default_rng(0).standard_normal((24_000, 768), np.float32)
    device_points, options = gpu_config.to_device(X), {"metric": metric, **gpu_config.options}
    peak = measure_peak_bytes(gpu_config, lambda: gb.quotients(device_points, [0], **options))
    assert peak <= (2.5 if options["tuned"] else 5) * X.nbytes
