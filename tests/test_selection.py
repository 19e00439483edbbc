"""Which of the suite's own cases run: the pairwise selections, and those that need a GPU."""

import itertools
import os
import subprocess
import sys
from pathlib import Path

import pairwise_selection
import pytest


@pytest.mark.parametrize(("strength", "max_cases"), [(1, 10), (2, 50)])
def test_a_covering_is_small_and_misses_nothing(strength, max_cases):
    cases = list(itertools.product(range(10), "abcd", range(3), "xy"))
    selected = [cases[index] for index in pairwise_selection.select_covering(cases, strength)]
    assert len(selected) <= max_cases
    for axes in itertools.combinations(range(4), strength):
        covered, expected = (
            {tuple(c[axis] for axis in axes) for c in subset} for subset in (selected, cases)
        )
        assert covered == expected


@pytest.mark.parametrize(
    ("arguments", "outcome", "lines"),
    [
        ("-p xdist --numprocesses 2", "1 passed in", 1),
        ("--keep-gpu-cases", "1 passed, 2 skipped", 0),
        ("--require-gpu", "2 errors", 0),
    ],
)
def test_without_a_gpu(tmp_path, arguments, outcome, lines):
    if "xdist" in arguments:
        pytest.importorskip("xdist")
    (tmp_path / "test_it.py").write_text(
        "def test_it(backend_config): assert backend_config.to_device"
    )
    command = [sys.executable, "-m", "pytest", "-p", "conftest", "-k", "cupy or numpy-plain"]
    test_directory = Path(__file__).parent
    environment = os.environ | {
        "CUDA_VISIBLE_DEVICES": "",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PYTHONPATH": os.pathsep.join(map(str, [test_directory, test_directory.parent])),
    }
    output = subprocess.run(
        [*command, "-W", "ignore", *arguments.split()],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
    ).stdout
    assert outcome in output
    assert output.count("2 GPU cases were deselected") == lines
