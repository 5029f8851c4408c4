"""Loads a Llama-like checkpoint with Tensorhold, safetensors, fastsafetensors and the Run:ai streamer."""

import argparse
import dataclasses
import importlib.util
import json
import os
import statistics
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from loading_model import weights
from report import OURS, note, phase, report_figure, report_samples

import tensorhold as th

MIB = 1 << 20
SHARD_BYTES = 2_000_000_000
WORKLOADS = ("cached", "cold", "open")
OPENED_COUNTS = (25_000, 50_000, 100_000, 200_000)


@dataclasses.dataclass
class Entrant:
    """A method of the worker's Job. Only the quickest of its settings goes on after the first round."""

    title: str
    method: str
    settings: list[dict[str, Any]] = dataclasses.field(default_factory=lambda: [{}])
    needs: tuple[str, ...] = ()
    samples: list[dict[str, float]] = dataclasses.field(default_factory=list)

    def median(self, field: str) -> float:
        return statistics.median(sample[field] for sample in self.samples)

    def report(self, table: str) -> None:
        report_samples(table, "Seconds", self.title, [sample["seconds"] for sample in self.samples])
        report_figure(table, "GB/s", self.title, self.median("bytes") / self.median("seconds") / 1e9)
        if "host_bytes" in self.samples[0]:
            peak = max(sample["host_bytes"] for sample in self.samples)
            report_figure(table, "Peak host MiB above the baseline", self.title, peak / MIB)

    def tried_once(self, settings: dict[str, Any], sample: dict[str, float]) -> "Entrant":
        title = ", ".join([self.title, *(f"{name}={value}" for name, value in settings.items())])
        return dataclasses.replace(self, title=title, samples=[sample])


class Contest:
    """Takes samples of one checkpoint. A failure is printed and remembered, and leaves only that sample out."""

    def __init__(self, folder: Path, options: argparse.Namespace) -> None:
        self.options = options
        self.job = {"folder": str(folder), "memory": options.memory, "layers": options.layers}
        self.failed = False

    def run(self, entrants: list[Entrant], prepare: Callable[[], None]) -> list[Entrant]:
        """Returns those that gave a sample, and then an entrant for each of their slower settings."""
        for entrant in entrants:
            if missing := [module for module in entrant.needs if importlib.util.find_spec(module) is None]:
                note(f"{entrant.title} is skipped: python3 has no {' and no '.join(missing)}")
                entrant.settings = []
        slower: list[Entrant] = []
        for _ in range(self.options.rounds):
            for entrant in entrants:
                tries = []
                for settings in entrant.settings:
                    prepare()
                    if sample := self._sample(entrant, settings):
                        tries.append((sample, settings))
                tries.sort(key=lambda each: each[0]["seconds"])
                quickest = tries[:1]
                slower += [entrant.tried_once(settings, sample) for sample, settings in tries[1:]]
                entrant.samples += [sample for sample, _ in quickest]
                entrant.settings = [settings for _, settings in quickest] or entrant.settings[:1]
        return [entrant for entrant in entrants if entrant.samples] + slower

    def _sample(self, entrant: Entrant, settings: dict[str, Any]) -> dict[str, float]:
        worker = Path(__file__).with_name("loading_worker.py")
        command = [sys.executable, str(worker), json.dumps([self.job, entrant.method, settings])]
        try:
            output = subprocess.check_output(command, timeout=self.options.timeout)
        except subprocess.SubprocessError as error:
            self.failed = True
            note(f"FAILED: {entrant.title}: {error}")
            return {}
        return dict(json.loads(output.splitlines()[-1]))


def cache(folder: Path) -> None:
    for file in folder.iterdir():
        with file.open("rb") as source, open(os.devnull, "wb") as sink:
            while os.sendfile(sink.fileno(), source.fileno(), None, SHARD_BYTES):
                pass


def evict(folder: Path) -> None:
    """A save leaves no dirty page, so all are dropped."""
    for file in folder.iterdir():
        with file.open("rb") as source:
            os.posix_fadvise(source.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def run_cached(contest: Contest, folder: Path) -> None:
    on_gpu = contest.options.memory == "gpu"
    link = Entrant("A copy of 1 GiB from pinned memory", "link", [{}] if on_gpu else [])
    ours = Entrant(OURS, "tensorhold")
    shard = Entrant("One shard of 8", "shard")
    drop_in = Entrant("Tensorhold, load_file on PyTorch's allocator", "load_file", needs=("torch",))
    buffers = [{"buffer_mib": size, "block_mib": block} for size, block in ((16, 16384), (16, 128), (128, 128))]
    streams = [
        {"owned": True, "readers": "sync_buffered"},
        {"owned": False, "readers": "sync_buffered"},
        {"owned": False, "readers": "io_uring_buffered,sync_buffered"},
    ]
    peers = [
        Entrant("safetensors", "safetensors", needs=("torch", "safetensors")),
        Entrant("fastsafetensors", "fastsafetensors", buffers, ("torch", "fastsafetensors")),
        Entrant("Run:ai streamer", "runai_model_streamer", streams, ("torch", "runai_model_streamer")),
    ]
    for entrant in contest.run([link, ours, shard, drop_in, *peers], partial(cache, folder)):
        if entrant is not link and entrant.median("disk_bytes") > entrant.median("bytes") / 20:
            note(f"{entrant.title} has no figure: it read from the disk, and not from the page cache")
        else:
            entrant.report("From the page cache" if on_gpu else "From the page cache to CPU memory")


def run_cold(contest: Contest, folder: Path) -> None:
    depths = [{"threads": threads, "block_mib": block} for threads, block in ((4, 16), (16, 4), (64, 1))]
    disk = Entrant("Direct reads that keep nothing", "direct_reads", depths)
    direct = Entrant("Tensorhold, with direct I/O", "tensorhold", [{"direct": True}])
    for entrant in contest.run([disk, direct, Entrant(OURS, "tensorhold")], partial(evict, folder)):
        if any(sample["disk_bytes"] < 0.99 * sample["bytes"] for sample in entrant.samples):
            note(f"{entrant.title} has no figure: the kernel did not read from a disk; choose another --folder")
        else:
            entrant.report("From the disk")


def run_open(path: Path) -> None:
    from safetensors import safe_open

    def open_peer() -> object:
        file = safe_open(path, "np")
        parts = map(file.get_slice, names := file.keys())
        return {name: (part.get_dtype(), part.get_shape()) for name, part in zip(names, parts, strict=True)}

    weight = th.from_dlpack(np.zeros((2, 2), np.float16))
    for count in OPENED_COUNTS:
        names = (f"model.layers.{index // 1000}.mlp.experts.{index % 1000}.up_proj.weight" for index in range(count))
        th.save(dict.fromkeys(names, weight), path, progress=False)
        for column, call in ((OURS, partial(th.Checkpoint, path)), ("safetensors", open_peer)):
            seconds = statistics.median(timeit.repeat(call, "gc.enable()", number=1, repeat=5))
            report_figure("Seconds to open a file and list it", f"{count:,} tensors", column, seconds)


def run(folder: Path, options: argparse.Namespace) -> bool:
    contest = Contest(folder, options)
    if {"cached", "cold"} & set(options.only):
        with phase("write the checkpoint"):
            th.save(weights(options.layers), folder / "model.safetensors", shard_bytes=SHARD_BYTES, progress=False)
        stored = th.Checkpoint(folder)
        size = sum(info.nbytes for info in stored.tensors.values())
        note(f"Loading {size / 1e9:.2f} GB in {len(stored.files)} files into {options.memory} memory")
    for name, workload in (
        ("cached", partial(run_cached, contest, folder)),
        ("cold", partial(run_cold, contest, folder)),
        ("open", partial(run_open, folder / "many.safetensors")),
    ):
        if name in options.only:
            with phase(name):
                workload()
    return not contest.failed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=WORKLOADS, help="the workloads to run")
    parser.add_argument("--folder", type=Path, default=Path(), help="on the disk to measure; the files are deleted")
    parser.add_argument(
        "--memory", choices=("gpu", "cpu"), default="gpu" if th.device_count() else "cpu", help="to load into"
    )
    parser.add_argument("--layers", type=int, default=18, help="of 0.4 GB each, beside 0.5 GB of embeddings")
    parser.add_argument("--rounds", type=int, default=3, help="samples of each loader")
    parser.add_argument("--timeout", type=float, default=120, help="seconds for a sample")
    options = parser.parse_args()
    if options.layers < 1 or options.rounds < 1 or not options.timeout > 0:
        parser.error("--layers, --rounds and --timeout must be positive")
    if not options.folder.is_dir():
        parser.error(f"--folder {str(options.folder)!r} is no folder")
    with tempfile.TemporaryDirectory(prefix="loading-", dir=options.folder) as folder:
        return 0 if run(Path(folder), options) else 1


if __name__ == "__main__":
    sys.exit(main())
