"""Batch ASW and BRAS, against scib-metrics and a brute force."""

import json
import tracemalloc

import numpy as np
import oracle
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import sparse
from scipy.spatial.distance import squareform

import gpubound as gb
from gpubound.cli import main
from gpubound.reductions.silhouette import batches

# From scib-metrics 0.5.10, in float32: silhouette_batch and bras of make_cells(), with metric=.
SCIB = {
    ("asw", "euclidean"): 0.7724974,
    ("asw", "cosine"): 0.6099227,
    ("bras", "euclidean"): 0.7252331,
    ("bras", "cosine"): 0.5498846,
}
DEFAULTS = {"asw": SCIB["asw", "euclidean"], "bras": SCIB["bras", "cosine"]}
both_methods = pytest.mark.parametrize("method", DEFAULTS)


def make_cells():
    """Three types to score, one with a lone cell in a batch, and one to skip for each reason."""
    sizes = {
        "T": [30, 12, 21, 5],
        "B": [0, 25, 9, 1],
        "NK": [2, 0, 0, 7],
        "DC": [0, 6],
        "RBC": [1, 1],
    }
    pairs = [(k, j) for k, row in sizes.items() for j, size in enumerate(row) for _ in range(size)]
    rng = np.random.RandomState(0)  # its stream never changes, so the recorded values hold
    types, batch = map(np.array, zip(*(pairs[i] for i in rng.permutation(len(pairs))), strict=True))
    centres = 3 * rng.normal(size=(5, 6))[np.unique(types, return_inverse=True)[1]]
    return centres + rng.normal(size=(4, 6))[batch] + rng.normal(size=centres.shape), types, batch


X, TYPES, BATCH = make_cells()
FRAME = pd.DataFrame(X, columns=list("uvwxyz")).assign(kind=TYPES, donor=BATCH)


def compute_reference_scores(D, method):
    scores = {}
    for name in ("T", "B", "NK"):
        within, batch = D[np.ix_(name == TYPES, name == TYPES)], BATCH[name == TYPES]
        s = oracle.compute_silhouettes(within, batch)
        for i, own in enumerate(batch[:, None] == batch):
            if method == "bras" and own.sum() > 1:
                a, b = within[i, own].sum() / (own.sum() - 1), within[i, ~own].mean()
                s[i] = (b - a) / max(a, b)
        scores[name] = np.mean(1 - np.abs(s))
    return scores


def approximate(expected):
    return pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(("method", "metric"), [*SCIB, ("bras", "manhattan")])
def test_every_backend_agrees_with_brute_force(backend_config, method, metric):
    result = gb.batch_silhouette(
        backend_config.to_device(X), TYPES, BATCH, method, metric=metric, **backend_config.options
    )
    assert result.scores == pytest.approx(
        compute_reference_scores(oracle.compute_distances(X, metric), method), abs=1e-10
    )


@pytest.mark.parametrize(("method", "metric"), SCIB)
def test_agrees_with_scib_metrics(method, metric):
    result = gb.batch_silhouette(X, TYPES, BATCH, method, metric=metric)
    assert float(result) == approximate(SCIB[method, metric])


@both_methods
def test_every_kind_of_features_gets_the_default_metric(method):
    anndata = pytest.importorskip("anndata")
    cells = anndata.AnnData(obs=FRAME[["kind", "donor"]].astype("category").rename(index=str))
    cells.obsm["X_pca"] = X
    for arguments in (
        (FRAME, "kind", "donor"),
        (cells, "kind", "donor"),
        (sparse.csr_array(X), TYPES, BATCH),
    ):
        assert gb.batch_silhouette(*arguments, method).score == approximate(DEFAULTS[method])


@both_methods
@pytest.mark.parametrize("form", [np.asarray, squareform])
def test_a_matrix_replaces_the_default_metric(backend_config, method, form):
    D = backend_config.to_device(form(oracle.compute_distances(X)))
    result = gb.batch_silhouette(D, TYPES, BATCH, method, **backend_config.options)
    assert (result.score, result.run.metric) == (
        approximate(SCIB[method, "euclidean"]),
        "precomputed",
    )


@both_methods
def test_several_devices_share_the_work(method):
    result = gb.batch_silhouette(X, TYPES, BATCH, method, metric="euclidean", device=["cpu", "cpu"])
    assert result.score == approximate(SCIB[method, "euclidean"])


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_bras_in_chunks_of_rows(monkeypatch, backend_config, metric):
    monkeypatch.setattr(batches, "_MAX_SUMS", 100)
    result = gb.batch_silhouette(
        backend_config.to_device(X), TYPES, BATCH, "bras", metric=metric, **backend_config.options
    )
    assert result.score == approximate(SCIB["bras", metric])


def test_memory_does_not_grow_with_the_batches(monkeypatch):
    monkeypatch.setattr(batches, "_MAX_SUMS", 2**15)
    n, count = 2000, 1000
    arguments = np.random.default_rng(0).normal(size=(n, 3)), np.zeros(n), np.arange(n) % count
    tracemalloc.start()
    gb.batch_silhouette(*arguments, "bras", tuned=False, n_jobs=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * n * count / 2


def test_noise_is_a_type_and_never_a_batch():
    numbers = pd.Series(TYPES).map({"T": 0, "B": -1, "NK": 1, "DC": 2, "RBC": 3}).to_numpy()
    expected = compute_reference_scores(oracle.compute_distances(X), "asw")
    result = gb.batch_silhouette(X, numbers, np.where(numbers == -1, np.nan, BATCH - 1))
    assert result.scores == approximate({0: expected["T"], 1: expected["NK"]})
    assert (result.run.n, result.run.n_noise) == (85, 35)
    assert gb.batch_silhouette(X, numbers, BATCH, noise=None).scores[-1] == approximate(
        expected["B"]
    )


def test_the_path_follows_the_pairs_within_types():
    points, rows = np.random.default_rng(0).normal(size=(2000, 3)), np.arange(2000)
    assert not gb.batch_silhouette(points, rows // 100, rows % 2, metric="chebyshev").run.tuned
    assert gb.batch_silhouette(points, rows * 0, rows % 2, metric="chebyshev").run.tuned


@both_methods
def test_progress_runs_once_over_all_the_types(method):
    calls = []
    gb.batch_silhouette(X, TYPES, BATCH, method, progress=lambda *call: calls.append(call))
    assert calls == sorted(calls)
    assert {total for _, total in calls} == {calls[-1][0]} == {len(X)}


def test_the_result_shows_every_type():
    result = gb.batch_silhouette(X, TYPES, BATCH)
    assert result.skipped == {"DC": "only one batch", "RBC": "one cell in each batch"}
    assert result.to_frame()[["n_cells", "n_batches"]].T.to_dict("list") == {
        "T": [68, 4],
        "B": [35, 3],
        "NK": [9, 2],
    }
    saved = json.loads(result.to_json())
    assert {row["type"]: row["score"] for row in saved["types"]} == result.scores
    assert saved["skipped"][0] == {"type": "DC", "reason": "only one batch"}
    for view in (repr(result), result._repr_html_()):
        assert "Batch ASW 0.772 (euclidean)" in view
        assert "Skipped: DC (only one batch), RBC (one cell in each batch)." in view


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"method": "kbet"}, "method must be 'asw' or 'bras', not 'kbet'"),
        ({"batch": BATCH[1:]}, "batch: .* each of the 120 points"),
        ({"batch": "donor"}, "batch: .* no labels named 'donor'"),
        ({"batch": [0, None, *BATCH[2:]]}, "batch is missing .* first in row 1"),
        ({"batch": TYPES}, "no cell type has a batch silhouette"),
        ({"noise": set(TYPES)}, "every point is noise"),
        ({"X": X * (np.arange(120) != 7)[:, None], "method": "bras"}, "row 7.* no cosine"),
    ],
)
def test_bad_input_is_named(changes, message):
    with pytest.raises(ValueError, match=message):
        gb.batch_silhouette(**{"X": X, "labels": TYPES, "batch": BATCH} | changes)


@pytest.fixture
def evaluate(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FRAME.to_csv("cells.csv", index=False)
    command = "evaluate cells.csv --labels kind --batch donor --no-search"
    return lambda options: CliRunner().invoke(main, f"{command} {options}".split())


def test_the_command_does_not_use_the_batch_as_a_feature(evaluate):
    saved = json.loads(evaluate("--json").stdout)
    assert saved["columns"] == list("uvwxyz")
    assert {method: entry["score"] for method, entry in saved["batch"].items()} == approximate(
        DEFAULTS
    )


def test_the_json_counts_the_rows_with_no_batch(evaluate):
    FRAME.assign(donor=FRAME["donor"].mask(FRAME.index < 4)).to_csv("cells.csv", index=False)
    saved = json.loads(evaluate("--json --missing drop").stdout)
    assert (saved["n_dropped"], saved["batch"]["asw"]["n_dropped"]) == (0, 4)


def test_the_command_prints_both_scores_and_puts_them_on_the_page(evaluate, tmp_path):
    line = "Batch ASW 0.772 (euclidean); BRAS 0.550 (cosine)."
    assert line in evaluate("--report page.html").stdout
    assert line in (tmp_path / "page.html").read_text("utf-8")


def test_the_command_rejects_a_sample(evaluate):
    result = evaluate("--sample-size 50")
    assert result.exit_code == 2
    assert "--batch" in result.stderr
    assert "need every row" in result.stderr
