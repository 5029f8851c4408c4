"""Finds out what a result is measured on."""

import ctypes
import importlib.metadata
import os
import re
from collections.abc import Iterable
from pathlib import Path

from tooling.results import Result

_TITLES = {"torch": "PyTorch", "transformers": "Transformers", "runai-model-streamer": "Run:ai streamer"}


def _describe_cpu() -> str:
    model = re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else os.uname().machine}"


def describe_machine() -> Result:
    """A result without figures. Opens the driver, but makes no context, and so takes none of the card's memory."""
    result = Result({"card": "none", "driver": "none", "CPU": _describe_cpu()})
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return result
    device, version, card = ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(256)
    if (
        driver.cuInit(0)
        or driver.cuDeviceGet(ctypes.byref(device), 0)
        or driver.cuDeviceGetName(card, len(card), device)
        or driver.cuDriverGetVersion(ctypes.byref(version))
    ):
        return result
    # The name of the driver's file ends in its release.
    release = re.search(r"/libcuda\.so\.(\d+\.[\d.]+)", Path("/proc/self/maps").read_text())
    result.machine |= {"card": card.value.decode(), "driver": release[1] if release else "unknown"}
    result.versions["CUDA"] = f"{version.value // 1000}.{version.value % 1000 // 10}"
    return result


def find_versions(packages: Iterable[str], search_path: list[str]) -> dict[str, str]:
    """Of those that are installed."""
    found = {name: next(iter(importlib.metadata.distributions(name=name, path=search_path)), None) for name in packages}
    return {_TITLES.get(name, name): package.version for name, package in found.items() if package}
