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
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from loading_model import weights
from report import phase, print_table, verdict

import tensorhold as th

MIB = 1 << 20
SHARD_BYTES = 2_000_000_000
WORKLOADS = ("cached", "cold", "open")
OPENED_COUNTS = (25_000, 50_000, 100_000, 200_000)

# The requirements.
LEAST_SHARE_OF_LINK = 0.7
LEAST_LEAD = 1.5
MOST_SHARD_TIME = 1 / 3
LEAST_SHARE_OF_DISK = 0.9
MOST_HOST_MIB = 256
MOST_OPEN_SECONDS = {100_000: 1}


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

    def rate(self) -> float:
        return self.median("bytes") / self.median("seconds") / 1e9

    def host_mib(self) -> float:
        return max(sample.get("host_bytes", 0) for sample in self.samples) / MIB

    def row(self) -> list[str]:
        times = [sample["seconds"] for sample in self.samples]
        return [
            ", ".join([self.title, *(f"{name}={value}" for name, value in self.settings[0].items())]),
            f"{self.median('seconds'):.3f} ({min(times):.3f} to {max(times):.3f})",
            f"{self.rate():.2f}",
            f"{self.host_mib():.0f}" if "host_bytes" in self.samples[0] else "-",
        ]


class Contest:
    """Takes samples of one checkpoint. A failure is printed and remembered, and leaves only that sample out."""

    def __init__(self, folder: Path, options: argparse.Namespace) -> None:
        self.options = options
        self.job = {"folder": str(folder), "memory": options.memory, "layers": options.layers}
        self.failed = False

    def run(self, title: str, entrants: list[Entrant], prepare: Callable[[], None]) -> None:
        for entrant in entrants:
            if missing := [module for module in entrant.needs if importlib.util.find_spec(module) is None]:
                print(f"{entrant.title} is skipped: python3 has no {' and no '.join(missing)}", flush=True)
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
                slower += [dataclasses.replace(entrant, settings=[each], samples=[one]) for one, each in tries[1:]]
                entrant.samples += [sample for sample, _ in quickest]
                entrant.settings = [settings for _, settings in quickest] or entrant.settings[:1]
        columns = ["Seconds: median (range)", "GB/s", "Peak host MiB above the baseline"]
        print_table([title, *columns], [entrant.row() for entrant in entrants if entrant.samples])
        if slower:
            print_table(["Slower settings, tried once", *columns], [entrant.row() for entrant in slower])

    def _sample(self, entrant: Entrant, settings: dict[str, Any]) -> dict[str, float]:
        worker = Path(__file__).with_name("loading_worker.py")
        command = [sys.executable, str(worker), json.dumps([self.job, entrant.method, settings])]
        try:
            output = subprocess.check_output(command, timeout=self.options.timeout)
        except subprocess.SubprocessError as error:
            self.failed = True
            print(f"FAILED: {entrant.title}: {error}", file=sys.stderr, flush=True)
            return {}
        return dict(json.loads(output.splitlines()[-1]))


def at_least(title: str, value: float, least: float) -> list[str]:
    return [title, f"{value:.2f}", f"at least {least:.3g}: {verdict(value >= least)}"]


def at_most(title: str, value: float, most: float) -> list[str]:
    return [title, f"{value:.2f}", f"at most {most:.3g}: {verdict(value <= most)}"]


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


def run_cached(contest: Contest, folder: Path) -> Iterator[list[str]]:
    on_gpu = contest.options.memory == "gpu"
    link = Entrant("A copy of 1 GiB from pinned memory", "link", [{}] if on_gpu else [])
    ours = Entrant("Tensorhold", "tensorhold")
    shard = Entrant("Tensorhold, one shard of 8", "shard")
    drop_in = Entrant("Tensorhold's `load_file`, on PyTorch's allocator", "load_file", needs=("torch",))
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
    contest.run("From the page cache", [link, ours, shard, drop_in, *peers], partial(cache, folder))
    if not (on_gpu and ours.samples):
        return
    if link.samples:
        yield at_least("Share of the pinned rate", ours.rate() / link.rate(), LEAST_SHARE_OF_LINK)
    if cold := [each.title for each in peers if each.samples and each.median("disk_bytes") > each.median("bytes") / 20]:
        yield ["Lead over the quickest peer", "-", f"not judged: {' and '.join(cold)} read from the disk"]
    elif any(peer.samples for peer in peers[1:]):
        quickest = max((peer for peer in peers if peer.samples), key=Entrant.rate)
        yield at_least(f"Lead over the quickest peer, {quickest.title}", ours.rate() / quickest.rate(), LEAST_LEAD)
    else:
        yield ["Lead over the quickest peer", "-", "not judged: it needs fastsafetensors or the Run:ai streamer"]
    if shard.samples:
        yield at_most("A shard's share of the time", shard.median("seconds") / ours.median("seconds"), MOST_SHARD_TIME)
    yield at_most("Peak host MiB above the baseline", ours.host_mib(), MOST_HOST_MIB)


def run_cold(contest: Contest, folder: Path) -> Iterator[list[str]]:
    depths = [{"threads": threads, "block_mib": block} for threads, block in ((4, 16), (16, 4), (64, 1))]
    disk = Entrant("Direct reads that keep nothing", "direct_reads", depths)
    direct = Entrant("Tensorhold", "tensorhold", [{"direct": True}])
    contest.run("From the disk", [disk, direct, Entrant("Tensorhold", "tensorhold")], partial(evict, folder))
    title = "Share of the disk's rate, with direct I/O"
    if any(sample["disk_bytes"] < 0.99 * sample["bytes"] for sample in disk.samples + direct.samples):
        yield [title, "-", "not judged: the kernel did not read the files from a disk; choose another --folder"]
    elif disk.samples and direct.samples:
        yield at_least(title, direct.rate() / disk.rate(), LEAST_SHARE_OF_DISK)


def run_open(path: Path) -> Iterator[list[str]]:
    from safetensors import safe_open

    def open_peer() -> object:
        file = safe_open(path, "np")
        parts = map(file.get_slice, names := file.keys())
        return {name: (part.get_dtype(), part.get_shape()) for name, part in zip(names, parts, strict=True)}

    weight = th.from_dlpack(np.zeros((2, 2), np.float16))
    rows = []
    for count in OPENED_COUNTS:
        names = (f"model.layers.{index // 1000}.mlp.experts.{index % 1000}.up_proj.weight" for index in range(count))
        th.save(dict.fromkeys(names, weight), path, progress=False)
        ours, peer = (
            statistics.median(timeit.repeat(call, "gc.enable()", number=1, repeat=5))
            for call in (partial(th.Checkpoint, path), open_peer)
        )
        rows.append([f"{count:,}", f"{ours:.3f}", f"{ours / count * 1e6:.2f}", f"{peer:.3f}"])
        if count in MOST_OPEN_SECONDS:
            yield at_most(f"Seconds to open {count:,} tensors", ours, MOST_OPEN_SECONDS[count])
    print_table(["Tensors opened and listed", "Tensorhold, s", "µs a tensor", "safetensors, s"], rows)


def run(folder: Path, options: argparse.Namespace) -> bool:
    contest = Contest(folder, options)
    rows = []
    if {"cached", "cold"} & set(options.only):
        with phase("write the checkpoint"):
            th.save(weights(options.layers), folder / "model.safetensors", shard_bytes=SHARD_BYTES, progress=False)
        stored = th.Checkpoint(folder)
        size = sum(info.nbytes for info in stored.tensors.values())
        print(f"\nLoading {size / 1e9:.2f} GB in {len(stored.files)} files into {options.memory} memory", flush=True)
    for name, workload in (
        ("cached", run_cached(contest, folder)),
        ("cold", run_cold(contest, folder)),
        ("open", run_open(folder / "many.safetensors")),
    ):
        if name in options.only:
            with phase(name):
                rows += list(workload)
    print_table(["Loading", "Tensorhold", "Required"], rows)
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
