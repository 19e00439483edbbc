"""Edge cases of numbers, labels and matrices give the expected results through the commands."""

import json

import numpy as np
import pytest
from click.testing import CliRunner
from scipy.spatial.distance import squareform
from support import LINE, LINE_LABELS, LINE_MATRIX, LINE_SCORE

from gpubound.cli import main

PAIRS = (10.0 * np.arange(15_000)[:, None] + [0, 1]).reshape(-1, 1)


@pytest.fixture(params=["npy", "csv"])
def run_evaluate(request, tmp_path):
    def run_evaluate(X, labels, *options):
        X, path = np.asarray(X), tmp_path / f"points.{request.param}"
        if request.param == "npy":
            np.save(path, X)
        elif X.ndim == 1:
            pytest.skip("a condensed matrix is not a table")
        else:
            np.savetxt(path, X, delimiter=",")
        (tmp_path / "labels.txt").write_text("\n".join(map(str, ["cluster", *labels])))
        arguments = [str(path), "--labels", str(tmp_path / "labels.txt"), "--json", *options]
        return CliRunner().invoke(main, ["evaluate", *arguments], catch_exceptions=False)

    return run_evaluate


@pytest.mark.parametrize(
    ("X", "labels", "score"),
    [
        (LINE + 1.7e9, LINE_LABELS, LINE_SCORE),
        (np.float32(np.tile(LINE, (8, 1)) + 1e5), LINE_LABELS * 8, 0.946533),
        (np.float32(LINE * 1e-25), "aabb", LINE_SCORE),
        (np.float32(LINE * 1e25), "aabb", LINE_SCORE),
        (np.uint8(LINE), LINE_LABELS, LINE_SCORE),
        (np.float16(LINE), LINE_LABELS, LINE_SCORE),
        (np.full((4, 2), 7.5), LINE_LABELS, 0),
        (LINE[:3], [0, 0, 1], (9 / 10 + 8 / 9) / 3),
        ([*LINE, [30]], [4, 4, 7, 7, 9], 0.719799),
        ([*LINE, [-20], [40]], [*LINE_LABELS, -1, -1], LINE_SCORE),
        (PAIRS, np.arange(30_000) // 2, (29_998 * 17 / 19 + 2 * 19 / 21) / 30_000),
        (np.int64(LINE_MATRIX), LINE_LABELS, LINE_SCORE),
        (squareform(LINE_MATRIX), LINE_LABELS, LINE_SCORE),
    ],
)
def test_known_scores(run_evaluate, X, labels, score):
    report = json.loads(run_evaluate(X, labels).stdout)
    assert report["asw"] == pytest.approx(score, abs=1e-6)
    assert report["bounds"]["any"] >= report["bounds"]["cluster_sizes"] >= score - 1e-6


@pytest.mark.parametrize(
    ("X", "labels", "metric", "cause"),
    [
        (LINE, [0, 0, 1], None, "3 labels"),
        (LINE, [0, 0, "nan", 1], None, "missing label"),
        (LINE, [0, 0, 0, 0], None, "only one cluster"),
        (LINE, [0, 1, 2, 3], None, "cluster of its own"),
        (LINE_MATRIX + 0.5 * np.eye(4), LINE_LABELS, None, "diagonal must be 0"),
        (np.exp(-LINE_MATRIX), LINE_LABELS, None, "similarities"),
        (np.triu(LINE_MATRIX), LINE_LABELS, None, "one triangle"),
        (-LINE_MATRIX, LINE_LABELS, None, "negative"),
        (np.where(LINE == 10, np.inf, LINE), LINE_LABELS, None, "inf"),
        (LINE, LINE_LABELS, "cosine", "all zeros in row 0"),
        (LINE * [1, 2.5], LINE_LABELS, "correlation", "constant in row 0"),
        (LINE // 10, LINE_LABELS, "braycurtis", "rows 0 and 1 are both all zeros"),
    ],
)
def test_known_errors(run_evaluate, X, labels, metric, cause):
    result = run_evaluate(X, labels, *["--metric", metric] * bool(metric))
    assert (result.exit_code, result.stdout) == (1, "")
    assert cause in result.stderr


def test_a_header_that_declares_a_huge_shape_is_rejected(tmp_path):
    with (tmp_path / "huge.npy").open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (10**9, 1000)}
        np.lib.format.write_array_header_1_0(file, header)
    assert "4.0 TB" in CliRunner().invoke(main, ["bound", str(tmp_path / "huge.npy")]).stderr
