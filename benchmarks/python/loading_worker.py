"""Takes one sample for loading.py, in a process of its own, and prints it as JSON on the last line."""

import json
import mmap
import os
import re
import resource
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from loading_model import split_axis, weights

import tensorhold as th

Tensors = dict[str, Any]
Sample = dict[str, float]

GIB = 1 << 30
RANK, RANKS = 3, 8
CHECKED_ROWS = 37  # One in so many, which reaches every MiB.


def status_bytes(field: str) -> int:
    return int(re.findall(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())[0]) * 1024


def disk_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_inblock * 512


class Job:
    """The public methods are the samples. A load is timed from the path to complete tensors that own their bytes."""

    def __init__(self, folder: str, memory: Any, layers: int) -> None:
        self.folder, self.memory, self.layers = folder, memory, layers
        self.device = "cuda:0" if memory == "gpu" else "cpu"
        self.files = sorted(map(str, Path(folder).glob("*.safetensors")))

    def link(self) -> Sample:
        stream = th.Stream()
        source, destination = (th.zeros(GIB, "uint8", memory, stream=stream) for memory in ("pinned", self.memory))
        times = []
        for _ in range(7):
            stream.synchronize()
            start = time.perf_counter()
            th.copy(source, destination, stream)
            stream.synchronize()
            times.append(time.perf_counter() - start)
        return {"seconds": statistics.median(times), "bytes": GIB}

    def direct_reads(self, threads: int, block_mib: int) -> Sample:
        block = block_mib << 20
        descriptors = [os.open(file, os.O_RDONLY | os.O_DIRECT) for file in self.files]
        places = iter([(each, offset) for each in descriptors for offset in range(0, os.fstat(each).st_size, block)])
        buffers = [mmap.mmap(-1, block, mmap.MAP_PRIVATE) for _ in range(threads)]
        for buffer in buffers:
            buffer.madvise(mmap.MADV_HUGEPAGE)
            buffer.write(bytes(block))

        def read(buffer: mmap.mmap) -> int:
            return sum(os.preadv(descriptor, [buffer], offset) for descriptor, offset in places)

        disk, start = disk_bytes(), time.perf_counter()
        with ThreadPoolExecutor(threads) as pool:
            total = sum(pool.map(read, buffers))
        return {"seconds": time.perf_counter() - start, "bytes": total, "disk_bytes": disk_bytes() - disk}

    def tensorhold(self, direct: bool = False) -> Sample:
        th.zeros(1, memory=self.memory).to("cpu")
        return self._measure(lambda: th.load(self.folder, self.memory, direct=direct, progress=False))

    def shard(self) -> Sample:
        def load() -> Tensors:
            checkpoint = th.Checkpoint(self.folder)
            axes = {name: axis for name in checkpoint.tensors if (axis := split_axis(name)) is not None}
            slices = {name: checkpoint.shard(name, axis, RANK, RANKS) for name, axis in axes.items()}
            return checkpoint.load(memory=self.memory, slices=slices, progress=False)

        th.zeros(1, memory=self.memory).to("cpu")
        return self._measure(load, is_shard=True)

    def load_file(self) -> Sample:
        from tensorhold.torch import load_file

        return self._measure_torch(lambda: load_file(self.folder, self.device, progress=False))

    def safetensors(self) -> Sample:
        from safetensors.torch import load_file

        # On the CPU its tensors only map the file.
        return self._measure_torch(
            lambda: {
                name: tensor.clone() if tensor.is_cpu else tensor
                for file in self.files
                for name, tensor in load_file(file, self.device).items()
            }
        )

    def fastsafetensors(self, buffer_mib: int, block_mib: int) -> Sample:
        os.environ["FASTSAFETENSORS_ODIRECT"] = "0"  # Its default bypasses the page cache.
        from fastsafetensors import SafeTensorsFileLoader

        def load() -> Tensors:
            loader = SafeTensorsFileLoader(None, self.device, bbuf_size_kb=buffer_mib << 10, nogds=True)
            loader.add_filenames({0: self.files})
            buffers = loader.copy_files_to_device(max_copy_block_size=block_mib << 20)
            return {name: buffers.get_tensor(name) for name in loader.get_keys()}

        return self._measure_torch(load)

    def runai_model_streamer(self, owned: bool, readers: str) -> Sample:
        os.environ["RUNAI_STREAMER_FS_STRATEGY"] = readers  # Its default bypasses the page cache.
        from runai_model_streamer import SafetensorsStreamer

        def load() -> Tensors:
            with SafetensorsStreamer() as streamer:
                streamer.stream_files(self.files, device=self.device, owned=owned)
                return {name: tensor.to(self.device, copy=not owned) for name, tensor in streamer.get_tensors()}

        return self._measure_torch(load)

    def _measure_torch(self, load: Callable[[], Tensors]) -> Sample:
        import torch

        def complete() -> Tensors:
            tensors = load()
            if self.memory == "gpu":
                torch.cuda.synchronize()
            return tensors

        torch.zeros(1, device=self.device).cpu()
        return self._measure(complete)

    def _measure(self, load: Callable[[], Tensors], is_shard: bool = False) -> Sample:
        baseline, disk, start = status_bytes("VmRSS"), disk_bytes(), time.perf_counter()
        tensors = load()
        sample = {"seconds": time.perf_counter() - start, "bytes": 0}
        sample |= {"host_bytes": status_bytes("VmHWM") - baseline, "disk_bytes": disk_bytes() - disk}
        for name, expected in weights(self.layers).items():
            if is_shard and (axis := split_axis(name)) is not None:
                expected = np.split(expected, RANKS, axis)[RANK]
            found = th.from_dlpack(tensors[name])
            rows = np.asarray(found[::CHECKED_ROWS].to("cpu"))
            if found.memory != self.memory or rows.tobytes() != expected[::CHECKED_ROWS].tobytes():
                raise RuntimeError(f"{name} is wrong, or not in {self.memory} memory")
            sample["bytes"] += found.nbytes
        return sample


if __name__ == "__main__":
    job, method, settings = json.loads(sys.argv[1])
    print("\n" + json.dumps(getattr(Job(**job), method)(**settings)))
