"""The chart, and the README's figures, against the tables that they come from."""

import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from manual import PAGES, ROOT
from support import run

CHART = [sys.executable, ROOT / "benchmarks/chart/chart.py"]
PRINTED = Path(__file__).with_name("printed.txt").read_text()


def texts_of(chart):
    return [each.text for each in ElementTree.parse(chart).findall("{*}text")]


def test_the_committed_chart_has_every_headline_of_the_tables(tmp_path):
    assert "Not drawn" not in run(*CHART, ROOT / "docs/performance.md", tmp_path / "chart.svg")
    is_current = (tmp_path / "chart.svg").read_text() == (ROOT / "docs/figures.svg").read_text()
    assert is_current, "run: python3 benchmarks/chart/chart.py docs/performance.md docs/figures.svg"


def test_the_readme_quotes_only_the_charts_figures():
    quoted = set(re.findall(r"(?<![\w.])\d+(?:\.\d+)?", PAGES["README.md"].section("## Figures")))
    assert quoted and quoted - set(texts_of(ROOT / "docs/figures.svg")) == set()


@pytest.fixture
def panels(tmp_path):
    """Draws some output. Gives each panel's texts after its title, joined, under its section's heading."""

    def draw(text):
        (tmp_path / "tables.md").write_text(text)
        run(*CHART, tmp_path / "tables.md", tmp_path / "chart.svg")
        sections = {}
        for each in ElementTree.parse(tmp_path / "chart.svg").findall("{*}text"):
            if each.get("class") == "heading":
                section = sections[each.text] = []
            elif each.get("class") == "title":
                section.append("")
            elif each.get("class") is None:
                section[-1] = f"{section[-1]} {each.text}".strip()
        return sections

    return draw


def test_draws_what_the_benchmarks_print(panels):
    assert panels(PRINTED) == {
        "Tensorhold and the best peer": [
            "Tensorhold 1.100 PyTorch 1.200",
            "Tensorhold 90 RMM arena 300",
            "Tensorhold 1.010 PyTorch, expandable 1.500",
            "Tensorhold 30.00 Run:ai streamer 25.00",
            "Tensorhold 40.0 cudaMemcpy 4.0",
        ],
        "Where a peer is ahead": ["Tensorhold 2.00 RMM arena 10.00", "Tensorhold 80 fastsafetensors 20"],
        "Where no peer ran": ["Tensorhold 30.0"],
    }


@pytest.mark.parametrize(("text", "reason"), [("", "no headline figure"), (PRINTED * 2, "one run")])
def test_refuses_tables_of_no_run_or_of_two(text, reason, tmp_path):
    (tmp_path / "tables.md").write_text(text)
    result = subprocess.run([*CHART, "tables.md", "chart.svg"], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 1 and reason in result.stderr
    assert not (tmp_path / "chart.svg").exists()
