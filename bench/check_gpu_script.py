"""Run gpu.sh's small mode with only a stock GPU machine's packages, and check what it saves."""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import stock_environment

ROOT = Path(__file__).resolve().parents[1]
SCRIPT = ROOT / "bench" / "gpu.sh"
HIDDEN_MODULES = (
    "anndata array_api_compat array_api_strict dask distributed gpubound kmedoids "
    "natsort openpyxl polars pyreadstat silhouette_upper_bound tabulate zarr"
)
MAX_FILE_COUNT = 8  # the results must be downloaded from a remote machine
FIGURES = (
    "evaluate_matches_numpy",
    "evaluate_of_100_000",
    "evaluate_of_a_million",
    "bound_of_a_million",
    "silhouette_of_a_million",
)


def check_modules_hidden(python):
    script = "import sys, importlib.util as u; print(*filter(u.find_spec, sys.argv[1:]))"
    importable = subprocess.check_output(
        [python, "-I", "-c", script, *HIDDEN_MODULES.split()], text=True
    )
    assert not importable.strip(), f"still importable: {importable}"


def check_every_gpu_test_was_reached(log):
    """Detect a module that skips itself for a missing package, and with it its GPU tests."""
    command = [sys.executable, "-m", "pytest", "--collect-only", "-q", "-m", "gpu", "tests"]
    command.append("--keep-gpu-cases")
    listing = subprocess.check_output(command, cwd=ROOT, text=True)
    expected = set(re.findall(r"^tests/\S+::.*", listing, re.M))
    missing = expected - set(re.findall(r"(?:SKIPPED|PASSED) (tests/\S+::.*?) ?$", log, re.M))
    assert expected, "no test is marked gpu"
    assert not missing, f"{len(missing)} GPU tests were not reached, such as {min(missing)}"


def check_figures(output_directory):
    lines = (output_directory / "targets.jsonl").read_text().splitlines()
    saved = {json.loads(line)["test"].partition("[")[0] for line in lines}
    assert not (missing := {f"test_{name}" for name in FIGURES} - saved), f"not saved: {missing}"
    (comparison,), (plot,) = output_directory.glob("*.json"), output_directory.glob("*.png")
    assert any("evaluate" in row for row in json.loads(comparison.read_text())["records"])
    assert plot.read_bytes().startswith(b"\x89PNG")
    assert len(list(output_directory.iterdir())) <= MAX_FILE_COUNT


def main():
    if not any((ROOT / ".whl").glob("*.whl")):
        subprocess.check_call([SCRIPT, "wheels"], env=os.environ | {"PYTHON": sys.executable})
    with tempfile.TemporaryDirectory() as directory:
        python, output_directory = (
            stock_environment.create_environment(Path(directory, "environment")),
            Path(directory, "out"),
        )
        check_modules_hidden(python)
        variables = os.environ | {"PYTHON": str(python), "PYTHONPATH": ""}
        if status := subprocess.call([SCRIPT, "small", output_directory], env=variables):
            sys.exit(status)
        check_every_gpu_test_was_reached((output_directory / "tests.log").read_text())
        check_figures(output_directory)
    print("Every GPU test was reached, and the figures were saved.")


if __name__ == "__main__":
    main()
