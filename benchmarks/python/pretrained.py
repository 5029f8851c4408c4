"""Times `from_pretrained`, a bare load and the pause for a save, beside the ordinary ways."""

import argparse
import importlib.util
import os
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import engine_models
from gpu_memory import release_unused, watch_peak
from report import OURS, note, phase, report_figure, report_samples, seconds

import tensorhold as th
import tensorhold.torch

ROUNDS = 3
GB, MIB = 1e9, 1 << 20
PINNED = "A pinned copy"


def time_load(torch: Any, load: Callable[[], object]) -> float:
    """The seconds until the result is whole on the GPU."""
    release_unused(torch)
    start = time.perf_counter()
    kept = load()
    torch.cuda.synchronize()
    elapsed = time.perf_counter() - start
    del kept
    return elapsed


def find_peak(torch: Any, load: Callable[[], object]) -> int:
    """The most GPU memory that the load adds, by the driver's count."""
    with watch_peak(torch, release_unused(torch)) as peak:
        kept = load()
    del kept
    return peak.total


def measure_models(torch: Any, row: str, folder: Path) -> None:
    import transformers

    kind = transformers.AutoModelForCausalLM
    ways = {
        OURS: partial(tensorhold.torch.from_pretrained, kind, folder),
        "Tensorhold, with a tag": partial(tensorhold.torch.from_pretrained, kind, folder, tag=row),
        "Transformers": partial(kind.from_pretrained, folder, device_map="cuda"),
    }
    for column, load in ways.items():
        peak = find_peak(torch, load)  # This load is also the warm-up.
        report_samples("Seconds for from_pretrained", row, column, [time_load(torch, load) for _ in range(ROUNDS)])
        report_figure("Peak GPU memory of from_pretrained, MiB", row, column, peak / MIB)


def measure_link(torch: Any) -> float:
    """The bytes a second of a pinned copy, in the slower direction."""
    host, card = (
        torch.empty(1 << 30, dtype=torch.uint8, pin_memory=True),
        torch.empty(1 << 30, dtype=torch.uint8).cuda(),
    )
    quickest = [
        min(seconds(partial(to.copy_, source)) for _ in range(3)) for to, source in ((card, host), (host, card))
    ]
    return float(host.nbytes / max(quickest))


def measure_bare_loads(torch: Any, folder: Path, size: int) -> None:
    import safetensors

    files = sorted(map(str, folder.glob("*.safetensors")))

    def prefetch() -> object:
        return [dict(safetensors.safe_open(file, "pt", "cuda").prefetch(threads=14)) for file in files]

    def instant() -> object:
        os.environ["INSTANTTENSOR_BACKEND"] = "BUFFERED"
        with importlib.import_module("instanttensor").safe_open(files, framework="pt", device=0, copy=True) as opened:
            return dict(opened.tensors())

    ways: dict[str, Callable[[], object]] = {
        OURS: partial(th.load, folder, "gpu"),
        "Tensorhold, into PyTorch's memory": partial(tensorhold.torch.load_file, folder, "cuda"),
    }
    if importlib.util.find_spec("instanttensor"):
        ways["InstantTensor"] = instant
    if hasattr(safetensors.safe_open, "prefetch"):
        ways["safetensors' prefetch"] = prefetch
    else:
        note("safetensors' prefetch is left out: it needs release 0.9")
    for column, load in ways.items():
        rates = [size / time_load(torch, load) / GB for _ in range(1 + ROUNDS)][1:]
        report_samples("GB/s", "A bare load of 6.5 GB", column, rates)
    report_figure("GB/s", "A bare load of 6.5 GB", PINNED, measure_link(torch) / GB)


def measure_save(torch: Any, folder: Path) -> None:
    tensors = {str(index): torch.randn(16_000_000, dtype=torch.bfloat16, device="cuda") for index in range(250)}
    path, futures = folder / "saved.safetensors", []
    pauses = []
    for _ in range(3):
        pauses.append(seconds(lambda: futures.append(th.save(tensors, path, wait=False))))
        writing = seconds(futures.pop().result)
        path.unlink()
    table, row = "Seconds that a save of 8 GB stops the program", "From the second on"
    report_figure(table, "The first", OURS, pauses[0])
    report_samples(table, row, OURS, pauses[1:])
    report_figure(table, row, "Writing the file", writing)
    report_figure(table, row, PINNED, 8 * GB / measure_link(torch))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, help="where the checkpoints are written, 17 GB at a time")
    options = parser.parse_args()
    if not (all(map(importlib.util.find_spec, ("torch", "transformers", "accelerate"))) and th.device_count()):
        note("The benchmark of from_pretrained is skipped: it needs Transformers, accelerate and a GPU")
        return 0
    import torch
    import transformers

    transformers.logging.disable_progress_bar()
    for row, config in (("Dense, 6.5 GB", engine_models.llama(10)), ("Experts, 6.7 GB", engine_models.experts())):
        with phase(row), tempfile.TemporaryDirectory(dir=options.folder) as name:
            size = engine_models.write(config, Path(name))
            measure_models(torch, row, Path(name))
            if row.startswith("Dense"):
                measure_bare_loads(torch, Path(name), size)
    with phase("saving"), tempfile.TemporaryDirectory(dir=options.folder) as name:
        measure_save(torch, Path(name))
    return 0


if __name__ == "__main__":
    sys.exit(main())
