"""The manual's commands, the make targets that it names, and its sample traces."""

import csv
import json

import pytest
from commands import COMMAND, check_make, follow
from manual import PAGES, blocks
from support import run


@pytest.mark.parametrize("block", blocks("sh"), ids=str)
def test_commands_work(block, folder):
    follow(block, folder)


@pytest.mark.parametrize("page", [page for page in PAGES.values() if "`make" in page.prose], ids=lambda page: page.name)
def test_make_targets_in_the_text_exist(page):
    check_make(["make", *(word for span in page.spans if span.startswith("make ") for word in span.split()[1:])])


@pytest.mark.parametrize("block", blocks("csv"), ids=str)
def test_a_trace_is_read(block, tmp_path):
    (tmp_path / "trace.csv").write_text(block.text)
    result = json.loads(run(COMMAND, "replay", "--json", tmp_path / "trace.csv"))
    assert result["calls"] == sum(int(row["Size"]) > 0 for row in csv.DictReader(block.text.splitlines()))
