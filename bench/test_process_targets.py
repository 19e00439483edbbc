"""The targets of whole processes, and of the first call in one."""

import compileall
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from timing import make_clusters, measure_min_seconds

import gpubound as gb

_FIRST_CALL = """
import time, numpy as np
from {library} import silhouette_score
X, labels = np.random.default_rng(0).normal(size=({n}, 20)), np.arange({n}) % 5
start = time.perf_counter()
silhouette_score(X, labels, metric={metric!r})
print(time.perf_counter() - start)
"""
_READ = """
from pathlib import Path
from gpubound.cli.files.declaration import File, ReadOptions
from gpubound.cli.files.load import load_file
from gpubound.validation.options import InputOptions
from gpubound.validation.dataset import read_dataset
cells = load_file(File(Path("table.csv"), ReadOptions(), ["cluster"]))
read_dataset(cells, None, [("", "cluster")], InputOptions(is_command=True))
"""
_TABLES = {
    "17 digits": lambda rng: pd.DataFrame(rng.normal(size=(102_000, 50))),
    "4 decimals and ids": lambda rng: pd.DataFrame(
        rng.normal(size=(1_200_000, 10)).round(4)
    ).assign(id=lambda table: "r" + table.index.astype(str)),
    "counts": lambda rng: pd.DataFrame(rng.poisson(3, (50_000, 1000))),
}


@pytest.fixture(autouse=True)
def fresh_installation(tmp_path, monkeypatch):
    """Provide bytecode, as pip does, and an empty kernel cache."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    compileall.compile_dir(Path(gb.__file__).parent, quiet=1)


def time_process(rounds, *arguments):
    return measure_min_seconds(
        rounds, lambda: subprocess.check_output([sys.executable, *arguments])
    )


@pytest.mark.parametrize(
    ("arguments", "seconds"),
    [("evaluate wine.csv --labels cultivar --scale", 1.5), ("--help", 0.3)],
)
def test_a_whole_process(check_target, arguments, seconds):
    time_process(1, Path(__file__).parents[1] / "examples" / "export_wine.py", "wine.csv")
    elapsed = time_process(1, "-m", "gpubound", *arguments.split())
    check_target(1000 * elapsed, " ms", maximum=1000 * seconds)


def test_a_command_against_a_script(check_target):
    """On a CSV of 5,000 rows: the first run, and later ones."""
    X, labels = make_clusters(5000, 12, 6, "float64")
    pd.DataFrame(X).add_prefix("v").assign(cluster=labels).to_csv("table.csv", index=False)
    script = (
        "import pandas, sklearn.metrics; table = pandas.read_csv('table.csv');"
        "labels = table.pop('cluster'); print(sklearn.metrics.silhouette_score(table, labels))"
    )
    reference_seconds = time_process(3, "-c", script)
    for rounds, max_ratio in ((1, 3), (3, 1.5)):
        gpubound_seconds = time_process(
            rounds, "-m", "gpubound", "evaluate", "table.csv", "--labels", "cluster"
        )
        check_target(
            gpubound_seconds / reference_seconds,
            "x",
            maximum=max_ratio,
            detail=f"{gpubound_seconds:.1f} s against {reference_seconds:.1f} s",
        )


@pytest.mark.parametrize(
    ("n", "metric"),
    [(5000, "euclidean"), (5000, "cosine"), (5000, "manhattan"), (6000, "euclidean")],
)
def test_the_first_call(check_target, n, metric):
    def time_first_call(library):
        script = _FIRST_CALL.format(library=library, n=n, metric=metric)
        return float(subprocess.check_output([sys.executable, "-c", script]))

    check_target(
        1000 * time_first_call("gpubound"),
        " ms",
        maximum=1000,
        detail="with an empty cache",
        is_checked=n == 5000,
    )
    gpubound_seconds, reference_seconds = np.min(
        [[time_first_call("gpubound"), time_first_call("sklearn.metrics")] for _ in range(3)], 0
    )
    check_target(
        reference_seconds / gpubound_seconds,
        "x",
        minimum=1,
        detail=f"{gpubound_seconds:.3f} s against {reference_seconds:.3f} s",
    )


@pytest.mark.parametrize("kind", _TABLES)
def test_reading_100_megabytes(check_target, kind):
    """Up to the checked array of features, against a script that only reads."""
    table = _TABLES[kind](rng := np.random.default_rng(0)).rename(
        columns=lambda c: c if c == "id" else f"v{c}"
    )
    table.assign(cluster=rng.integers(8, size=len(table))).to_csv("table.csv", index=False)
    gpubound_seconds = time_process(3, "-c", _READ)
    reference_seconds, with_arrow = (
        time_process(3, "-c", f"import pandas; pandas.read_csv('table.csv', engine={engine!r})")
        for engine in ("c", "pyarrow")
    )
    detail = f"{gpubound_seconds:.2f} s against {reference_seconds:.2f} s"
    detail += f", or {with_arrow:.2f} s with Arrow"
    check_target(100 * gpubound_seconds / reference_seconds, " %", maximum=75, detail=detail)
