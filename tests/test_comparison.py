"""The benchmark's comparison, at a size too small to time."""

import json
import sys
from pathlib import Path

import pytest

import gpubound as gb


@pytest.fixture
def compare(monkeypatch, tmp_path):
    """Return a function that runs bench/compare.py with extra arguments."""
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "bench")
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    from compare import main, parse_arguments

    def run_comparison(extra_arguments=""):
        arguments = (
            f"--n 200 300 --large-n --d 4 --metric manhattan --dtype float32 {extra_arguments}"
        )
        monkeypatch.setattr(sys, "argv", ["compare", *arguments.split(), "--out", str(tmp_path)])
        main(parse_arguments())

    return run_comparison


def load_records(directory):
    (figures,) = directory.glob("*.json")
    return json.loads(figures.read_text())["records"]


def test_the_plotted_case_is_first_and_complete(compare, tmp_path, capsys):
    compare("--large-n 400 --d 4 5 --call-seconds 0")
    records, (plot,) = load_records(tmp_path), tmp_path.glob("*.png")
    names = list(dict.fromkeys(row["name"] for row in records))
    assert {"numpy cpu plain", "numpy cpu tuned", "scikit-learn"} < set(names)
    cases = [(200, 4), (300, 4), (200, 5)]  # the limit on a call excludes all the others
    assert [(row["n"], row["d"], row["name"]) for row in records] == [
        (*case, name) for case in cases for name in names
    ]
    assert records[0]["evaluate"].keys() == {"cold", "warm"}
    assert plot.read_bytes().startswith(b"\x89PNG")
    assert "best on a GPU" in capsys.readouterr().out


def test_a_wrong_result_is_not_timed_and_other_jobs_continue(compare, monkeypatch, tmp_path):
    original = gb.upper_bound_samples
    monkeypatch.setattr(gb, "upper_bound_samples", lambda *a, **k: original(*a, **k) + 1e-3)
    with pytest.raises(SystemExit, match=r"numpy cpu plain failed the bound .*absolute error"):
        compare("--n 200")
    first = load_records(tmp_path)[0]
    assert "bound" not in first
    assert "evaluate" in first


def test_an_aborted_run_retains_its_records(compare, monkeypatch, tmp_path):
    def exit_at_the_second_size(X, *arguments, **keywords):
        return original(X, *arguments, **keywords) if len(X) == 200 else sys.exit()

    original = gb.evaluate
    monkeypatch.setattr(gb, "evaluate", exit_at_the_second_size)
    with pytest.raises(SystemExit):
        compare()
    assert {row["n"] for row in load_records(tmp_path)} == {200}
    assert any(tmp_path.glob("*.png"))
