"""The build under test, and running its programs."""

import importlib.util
import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest

BUILD = Path(os.environ["TENSORHOLD_BUILD"])
CACHE = dict(re.findall(r"^(\w+):\w+=(.*)", (BUILD / "CMakeCache.txt").read_text(), re.MULTILINE))
ON_STAND_IN = os.environ["TENSORHOLD_TEST_DRIVER"] == "standin"
# For a process that uses PyTorch.
WITH_RUNTIME = {"LD_PRELOAD": str(BUILD / "lib/libtensorhold_standin_runtime.so")} if ON_STAND_IN else {}


def run(*command, folder=None, variables=None):
    """Returns the standard output of a command that must succeed."""
    command = list(map(str, command))
    environment = os.environ | (variables or {})
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=280)
    output = result.stdout + result.stderr
    # The stand-in reports at exit what a real driver might let pass.
    if result.returncode != 0 or "[stand-in driver]" in result.stderr:
        pytest.fail(f"{shlex.join(command)} ended with {result.returncode}:\n{output[-6000:]}", pytrace=False)
    return result.stdout


def need_torch():
    if importlib.util.find_spec("torch") is None:
        pytest.skip("needs PyTorch")
