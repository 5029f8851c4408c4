"""Runs each Python example in a process of its own."""

import sys
from importlib import import_module
from importlib.util import find_spec

import pytest
from context import surround
from manual import blocks
from support import ON_STAND_IN, WITH_RUNTIME, need_torch, run


@pytest.mark.parametrize("block", blocks("python"), ids=str)
def test_an_example_runs(block, folder):
    source = surround(block, block.text)
    if "torch" in source:
        need_torch()
    if "import cupy" in source and (ON_STAND_IN or not (find_spec("cupy") and find_spec("numba"))):
        pytest.skip("needs CuPy and Numba, which do not run on the stand-in driver")
    if "import transformers" in source and not (find_spec("transformers") and find_spec("accelerate")):
        pytest.skip("needs Transformers and accelerate")
    if "HostMemPool" in source and not hasattr(import_module("torch").cuda, "HostMemPool"):
        pytest.skip("needs PyTorch 2.16")
    (folder / "example.py").write_text(source)
    run(sys.executable, "example.py", folder=folder, variables=WITH_RUNTIME)
