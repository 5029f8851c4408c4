"""Times models that run within a budget of GPU memory, beside the resident models and the peers that offload."""

import argparse
import contextlib
import importlib.util
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from report import note, phase
from streaming_sizes import FULL, SMALL, write_checkpoint

import tensorhold as th

# The parts of one tuple share a process. streaming_worker.py has the function of each.
PROCESSES = (
    ("decoding", "prefill", "whole", "diffusion"),
    ("loading",),
    ("group-offloading", "accelerate"),
    ("comfy-aimdo",),
    ("installed",),
)
PARTS = [part for parts in PROCESSES for part in parts]


def start_worker(parts: list[str], folder: str, is_small: bool) -> subprocess.Popen[bytes]:
    """It imports its libraries at once, and leaves the GPU alone until its turn."""
    script = Path(__file__).with_name("streaming_worker.py")
    command = [sys.executable, str(script), folder, "small" if is_small else "full", *parts]
    return subprocess.Popen(command, stdin=subprocess.PIPE, env=os.environ | {"HF_HUB_OFFLINE": "1"})


def give_turn(name: str, worker: subprocess.Popen[bytes], timeout: float) -> bool:
    """Returns whether the worker succeeded. It has ended by then, so its memory is not in the next one's count."""
    try:
        worker.communicate(b"start\n", timeout)
    except subprocess.TimeoutExpired:
        note(f"FAILED: {name}: not done after {timeout:g} s")
        worker.kill()
    if status := worker.wait():
        note(f"FAILED: {name}: the process ended with status {status}")
    return status == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS, metavar="PART", help="of: %(choices)s")
    parser.add_argument("--small", action="store_true", help="try the program on models of 2 GB, under the same labels")
    parser.add_argument("--folder", type=Path, help="where a checkpoint of 16 GB is written")
    parser.add_argument("--timeout", type=float, default=120, help="seconds for each process (default: %(default)s)")
    options = parser.parse_args()
    libraries = ("torch", "transformers", "accelerate")
    if not (all(map(importlib.util.find_spec, libraries)) and th.device_count()):
        note("The benchmark of streaming is skipped: it needs Transformers, accelerate and a GPU")
        return 0

    with tempfile.TemporaryDirectory(dir=options.folder) as folder, contextlib.ExitStack() as cleanup:
        workers = {}
        for candidates in PROCESSES:
            if parts := [part for part in candidates if part in options.only]:
                workers[", ".join(parts)] = worker = cleanup.enter_context(start_worker(parts, folder, options.small))
                cleanup.callback(worker.kill)
        if "loading" in options.only:
            with phase("writing the checkpoint"):
                write_checkpoint(SMALL if options.small else FULL, Path(folder))
        successes = []
        for name, worker in workers.items():
            with phase(f"the process of {name}"):
                successes.append(give_turn(name, worker, options.timeout))
    return 0 if all(successes) else 1


if __name__ == "__main__":
    sys.exit(main())
