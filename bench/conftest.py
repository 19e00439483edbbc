"""Saves each figure as it is measured, and prints it beside its target when the run ends."""

import json
from pathlib import Path

import placements
import pytest

_LINES = []


def pytest_addoption(parser):
    parser.addoption("--figures", type=Path, help="append each figure to this file, as JSON")
    parser.addoption("--data-dir", type=Path, default=Path("data"), help="the data of the paper")
    parser.addoption(
        "--gpu",
        choices=["optional", "required", "cpu-fallback"],
        default="optional",
        help="without a GPU: skip, fail, or run small cases on the CPU with no speed targets",
    )


@pytest.fixture(params=["cupy", "torch"])
def placement(request):
    mode = request.config.getoption("--gpu")
    if mode == "cpu-fallback":
        return placements.create_cpu_placement(request.param)
    try:
        return placements.create_gpu_placement(request.param)
    except Exception as error:
        (pytest.fail if mode == "required" else pytest.skip)(f"no GPU: {error!r}")


@pytest.fixture
def check_target(request):
    """Record a figure beside its target.

    Speed and memory depend on the machine, so a miss is printed and the run continues. A figure
    that measures whether a result is correct is ``required``, and a miss then fails the test.
    """

    def record_figure(
        figure, unit, *, minimum=0, maximum=float("inf"), detail="", is_checked=True, required=False
    ):
        is_met = minimum <= figure <= maximum
        threshold = f">= {minimum}" if minimum > 0 else f"<= {maximum}"
        verdict = ("met" if is_met else "MISSED") if is_checked else "-"
        line = f"{request.node.name:58} {figure:6.1f}{unit:3} {threshold:7} {verdict:7}"
        _LINES.append(line + detail)
        if path := request.config.getoption("--figures"):
            record = {"test": request.node.name, "figure": round(float(figure), 3)}
            record |= {
                "unit": unit.strip(),
                "target": threshold,
                "verdict": verdict,
                "detail": detail,
            }
            with path.open("a") as file:
                print(json.dumps(record), file=file)
        if required and not is_met:
            pytest.fail(line, pytrace=False)

    return record_figure


def pytest_terminal_summary(terminalreporter):
    terminalreporter.section("targets")
    for line in _LINES:
        terminalreporter.line(line)
