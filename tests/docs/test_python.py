"""Runs each Python example in a process of its own."""

import sys

import pytest
from context import surround
from manual import blocks
from support import WITH_RUNTIME, need_torch, run


@pytest.mark.parametrize("block", blocks("python"), ids=str)
def test_an_example_runs(block, folder):
    source = surround(block, block.text)
    if "torch" in source:
        need_torch()
    (folder / "example.py").write_text(source)
    run(sys.executable, "example.py", folder=folder, variables=WITH_RUNTIME)
