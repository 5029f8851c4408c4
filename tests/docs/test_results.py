"""The benchmarks' tooling: the pages against the recorded results, recording new ones, and judging a run."""

import json
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from manual import ROOT
from support import BUILD, run

TRACES = ("llm-finetune", "llm-generate", "moe-finetune", "vision-streams")
CALL = "Nanoseconds a call in a later pass"
PAGES = ("README.md", "docs/reference/performance.md", "docs/images/figures.svg")


def python(*arguments):
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, timeout=120)


def test_the_pages_agree_with_the_recorded_results():
    run(sys.executable, ROOT / "benchmarks/publish.py", "--check")


@pytest.fixture
def checkout(tmp_path):
    """A copy of the benchmarks, and of the pages that they write."""
    folder = tmp_path / "checkout"
    shutil.copytree(ROOT / "benchmarks", folder / "benchmarks")
    for page in PAGES:
        (folder / page).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / page, folder / page)
    return folder


def record(checkout, tables, name="torch-pool", **changes):
    machine = {"card": "NVIDIA X1 80GB", "driver": "1.2", "CPU": "3 cores"}
    path = checkout.parent / f"{name}.json"
    path.write_text(json.dumps({"machine": machine, "versions": {"Tensorhold": "9"}, "tables": tables} | changes))
    return python(checkout / "benchmarks/publish.py", path)


def calls(ours):
    """The quicker peer differs between the traces, and the geometric mean of the quicker is 400."""
    peers = ((200, 900), (900, 800), (400, 900), (900, 400))
    columns = ("Tensorhold", "PyTorch", "PyTorch, expandable segments")
    rows = [dict(zip(columns, (ours, *pair), strict=True)) for pair in peers]
    return {CALL: dict(zip(TRACES, rows, strict=True))}


def test_a_new_result_reaches_the_manual_the_readme_and_the_chart(checkout):
    assert record(checkout, calls(77)).returncode == 0
    manual = (checkout / "docs/reference/performance.md").read_text()
    assert "*NVIDIA X1 80GB, driver 1.2; 3 cores; Tensorhold 9.*" in manual
    assert "| llm-generate | 77 | 900 | 800 |" in manual
    readme = " ".join((checkout / "README.md").read_text().split())
    assert "a free takes 77 ns" in readme and "takes 400 ns (X1)" in readme
    texts = [each.text for each in ElementTree.parse(checkout / "docs/images/figures.svg").findall("{*}text")]
    assert "less is better; X1|Tensorhold|77|The best on each|400|" in "|".join(texts)
    assert python(checkout / "benchmarks/publish.py", "--check").returncode == 0


def test_a_headline_without_one_of_its_peers_is_left_out(checkout):
    tables = calls(77)
    del tables[CALL]["llm-generate"]["PyTorch"]
    assert record(checkout, tables).returncode == 0
    assert "Through PyTorch" not in (checkout / "README.md").read_text()


def test_a_headline_takes_the_best_settings_of_each_peer(checkout):
    title = "Milliseconds a token for a Llama of 16 GB"
    times = {"Resident": 1, "Tensorhold": 5, "accelerate": 9, "Group offloading, a": 8, "Group offloading, b": 7}

    def readme_after(times):
        assert record(checkout, {title: {"Half streamed": times}}, "streaming").returncode == 0
        return " ".join((checkout / "README.md").read_text().split())

    assert "a token takes 5 ms, against 7 ms" in readme_after(times | {"comfy-aimdo": 10})
    assert "a token takes" not in readme_after(times)


def test_the_manual_says_where_a_peer_is_ahead(checkout):
    figures = {"a": {"Tensorhold": 2, "PyTorch": 3, "Reference": 1}, "b": {"Tensorhold": 2, "PyTorch": 2.01}}
    assert record(checkout, {"Some seconds": figures, "Some GB/s": figures}).returncode == 0
    ahead = (checkout / "docs/reference/performance.md").read_text().partition("end of peers ahead")[0]
    assert "| Some GB/s | 1 of 2 | a: 2, against 3 for PyTorch |" in ahead
    assert "Some seconds" not in ahead


@pytest.mark.parametrize("page", PAGES)
def test_a_page_that_was_edited_by_hand_fails_the_check(checkout, page):
    path = checkout / page
    path.write_text(path.read_text().replace("\n<!-- end of", "1\n<!-- end of").replace("</svg>", "1</svg>"))
    result = python(checkout / "benchmarks/publish.py", "--check")
    assert result.returncode == 1 and path.name in result.stderr


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"name": "pools"}, "named after no section"),
        ({"machine": {}}, "its card"),
        ({"tables": {}}, "needs figures"),
        ({"tables": [1]}, "no result"),
        ({"tables": {"a": {"b": {"c": float("nan")}}}}, "other than figures"),
    ],
)
def test_a_bad_result_is_refused_and_changes_nothing(checkout, changes, reason):
    result = record(checkout, **{"tables": calls(77)} | changes)
    assert result.returncode == 1 and reason in result.stderr
    assert python(checkout / "benchmarks/publish.py", "--check").returncode == 0


BOUNDS = """\
from tooling.bound import Bound
BOUNDS = {"tags": [
    Bound("ns", ["a"], at_most=10),
    Bound("ns", ["b"], at_most=1, of_row="a", or_plus=20),
    Bound("ns", ["c", "d"], at_most=0.5, of=["P", "Q"], on_mean=True),
    Bound("GB/s", ["e"], at_least=2, of=["P", "Q"]),
]}
"""


def within_bounds():
    return {
        "ns": {
            "a": {"Tensorhold": {"median": 10, "low": 9, "high": 99}},
            "b": {"Tensorhold": 30},
            "c": {"Tensorhold": 9, "P": 10, "Q": 50},
            "d": {"Tensorhold": 2, "P": 50, "Q": 10},
        },
        "GB/s": {"e": {"Tensorhold": 8, "P": 1, "Q": 4}},
    }


@pytest.fixture
def judge(checkout, tmp_path):
    """Runs run.py, under BOUNDS, on a program that prints some tables a row at a time."""
    build = tmp_path / "build"
    (build / "benchmarks").mkdir(parents=True)
    (build / "python").symlink_to(BUILD / "python")
    (checkout / "benchmarks/bounds.py").write_text(BOUNDS)

    def run_on(tables, status=0):
        parts = [{"tables": {table: {row: figures}}} for table in tables for row, figures in tables[table].items()]
        program = build / "benchmarks/tagBenchmark"
        program.write_text(
            "\n".join(["#!/bin/sh", "cat <<END", "chatter", *map(json.dumps, parts), "END", f"exit {status}"])
        )
        program.chmod(0o755)
        result = python(checkout / "benchmarks/run.py", "--build", build, "--out", tmp_path / "out", "--only", "tags")
        missed = [line for line in result.stdout.splitlines() if line.startswith("MISSED")]
        assert result.returncode == bool(missed), result.stderr
        return missed

    return run_on


def test_a_run_within_its_bounds_passes_and_can_be_recorded(judge, checkout, tmp_path):
    assert judge(within_bounds()) == []
    result = json.loads((tmp_path / "out/tags.json").read_text())
    assert result["tables"] == within_bounds()
    assert result["machine"]["card"] != "none" and set(result["versions"]) == {"CUDA", "Tensorhold"}
    assert python(checkout / "benchmarks/publish.py", tmp_path / "out/tags.json").returncode == 0


@pytest.mark.parametrize(
    ("table", "row", "column", "value", "reason"),
    [
        ("ns", "a", "Tensorhold", 10.5, "10.5, and must be at most 10"),
        ("ns", "b", "Tensorhold", 31, "31 beside 10, and must be at most 30"),
        ("ns", "d", "Tensorhold", 4, "geometric mean: 6 beside 10, and must be at most 5"),
        ("GB/s", "e", "P", 5, "8 beside 5, and must be at least 10"),
        ("GB/s", "e", "P", None, "P has no figure"),
        ("ns", "b", "Tensorhold", None, "Tensorhold has no figure"),
    ],
)
def test_a_figure_that_is_out_of_bounds_or_missing_fails_the_run(judge, table, row, column, value, reason):
    tables = within_bounds()
    del tables[table][row][column]
    if value is not None:
        tables[table][row][column] = value
    (missed,) = judge(tables)
    assert reason in missed


def test_a_program_that_fails_fails_the_run_and_keeps_its_figures(judge, tmp_path):
    (missed,) = judge(within_bounds(), status=3)
    assert "status 3" in missed
    assert json.loads((tmp_path / "out/tags.json").read_text())["tables"] == within_bounds()


def test_a_program_without_figures_fails_the_run_and_leaves_no_earlier_result(judge, tmp_path):
    judge(within_bounds())
    assert "no figure" in judge({})[0]
    assert not (tmp_path / "out/tags.json").exists()
