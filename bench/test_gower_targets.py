"""The targets for Gower's distance, on a table of numbers, categories and missing values."""

import functools
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from timing import CPU_OPTIONS, measure_min_seconds, measure_process, measure_warm_seconds

import gpubound as gb

N = 10_000
R_SCRIPT = """
library(cluster)
table <- read.csv(commandArgs(TRUE)[1], stringsAsFactors = TRUE, na.strings = "")
job <- function() mean(silhouette(table[[1]], daisy(table[-1], "gower"))[, 3])
seconds <- Inf
for (round in 1:2) seconds <- min(seconds, system.time(score <- job())[["elapsed"]])
cat(format(score, digits = 15), seconds)
"""


def make_mixed_table(n, missing_fraction=0.05):
    """Return seven numeric, four categorical and one binary column, and the labels."""
    rng, columns = np.random.default_rng(0), {}
    labels = rng.permutation(n) % 5
    for name in "abcdefg":
        columns[name] = rng.normal(size=n) + rng.normal(size=5)[labels]
    for name, count in zip("hijkl", (3, 5, 12, 50, 2), strict=True):
        codes = np.where(rng.random(n) < 0.5, labels, rng.integers(count, size=n)) % count
        columns[name] = np.array([f"kind {k}" for k in range(count)], object)[codes]
    return pd.DataFrame(columns).mask(rng.random((n, len(columns))) < missing_fraction), labels


def compute_gower_score(table, labels):
    return gb.silhouette_score(table, labels, metric="gower", **CPU_OPTIONS)


def time_r_daisy(table, labels, path):
    table.set_index(labels + 1).to_csv(path)
    score, seconds = map(float, subprocess.check_output(["Rscript", "-e", R_SCRIPT, path]).split())
    assert score == pytest.approx(compute_gower_score(table, labels), abs=1e-10)
    return seconds


def time_gower_package(gower):
    """Time the package on a complete table, since it returns NaN for a missing number."""
    table, labels = make_mixed_table(N, missing_fraction=0)
    scores, is_text = [], (table.dtypes != np.float64).to_numpy()

    def run_job():
        D = gower.gower_matrix(table, cat_features=is_text)
        scores.append(metrics.silhouette_score(D, labels, metric="precomputed"))

    seconds = measure_min_seconds(1, run_job)
    assert scores[0] == pytest.approx(compute_gower_score(table, labels), abs=1e-5)
    return seconds


def test_gower_silhouette(benchmark, check_target, tmp_path):
    gower = pytest.importorskip("gower")
    if not shutil.which("Rscript"):
        pytest.skip("Rscript is not installed")
    table, labels = make_mixed_table(N)
    r_seconds = time_r_daisy(table, labels, tmp_path / "table.csv")
    package_seconds = time_gower_package(gower)
    seconds = measure_warm_seconds(benchmark, functools.partial(compute_gower_score, table, labels))
    detail = (
        f"{seconds:.3f} s against {r_seconds:.1f} s in R and {package_seconds:.1f} s with gower"
    )
    check_target(min(r_seconds, package_seconds) / seconds, "x", minimum=30, detail=detail)


def test_gower_in_flat_memory(check_target):
    """From N rows to twice as many, the matrix would grow by 2,400 MB."""
    run_job = "from test_gower_targets import *; compute_gower_score(*make_mixed_table(len(X)))"
    small, large = (measure_process(n, run_job)[0] / 1e6 for n in (N, 2 * N))
    check_target(large / small, "x", maximum=1.2, detail=f"{large:.0f} MB against {small:.0f} MB")
