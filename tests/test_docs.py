"""The commands that the docs show print what the docs say. Pytest runs their Python as doctests."""

import re
from pathlib import Path

import pytest
from click.testing import CliRunner

from gpubound.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [
    *sorted(ROOT.glob("*.md")),
    ROOT / "bench/README.md",
    *sorted((ROOT / "docs").glob("*.md")),
]
CONSOLE_EXAMPLES = re.findall(
    r"```console\n\$ gpubound (.*?)\n(.*?)```", (ROOT / "docs/examples.md").read_text(), re.S
)


@pytest.mark.parametrize(
    ("command", "output"), CONSOLE_EXAMPLES, ids=[command for command, _ in CONSOLE_EXAMPLES]
)
def test_command_output_matches_the_docs(monkeypatch, command, output):
    monkeypatch.chdir(ROOT)
    assert CliRunner().invoke(main, command.split()).stdout == output


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_exist(page):
    for name, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text("utf-8")):
        target = page.parent / (name or page.name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]
