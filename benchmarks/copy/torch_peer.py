"""PyTorch's side of copyBenchmark.

Each input line is a request: a workload and its arguments, such as `transpose float32 16384 16384 8`. The answer is the
request, a colon, and the seconds of one sample or an error. A workload's tensors last until another is asked for.
"""

import functools
import mmap
import sys
import time
from collections.abc import Callable

try:
    import torch
except ImportError:
    sys.exit()

Sampler = Callable[[], float]

DEFAULT_THREADS = torch.get_num_threads()
# OpenMP's threads spin for a while after their work, which would slow the next contender.
SETTLING_SECONDS = 0.02


def by_wall_clock(work: Callable[[], object]) -> Sampler:
    def sample() -> float:
        start = time.perf_counter()
        work()
        seconds = time.perf_counter() - start
        time.sleep(SETTLING_SECONDS)
        return seconds

    return sample


def by_events(work: Callable[[], object], repeats: int) -> Sampler:
    def sample() -> float:
        start, stop = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        # This one keeps the GPU busy while the timed ones are queued.
        work()
        start.record()
        for _ in range(repeats):
            work()
        stop.record()
        stop.synchronize()
        return float(start.elapsed_time(stop)) / 1e3 / repeats

    return sample


def randomize(tensor: torch.Tensor) -> torch.Tensor:
    """Repeats one random stretch, since drawing a gigabyte on the host takes seconds."""
    stretch = torch.randn(1 << 20)
    tensor.view(-1, len(stretch)).copy_(stretch)
    return tensor


def in_small_pages(count: int, dtype: torch.dtype) -> torch.Tensor:
    memory = mmap.mmap(-1, count * dtype.itemsize, flags=mmap.MAP_PRIVATE)
    memory.madvise(mmap.MADV_NOHUGEPAGE)
    return torch.frombuffer(memory, dtype=dtype)


@functools.cache
def pinned_floats(count: int) -> torch.Tensor:
    return randomize(torch.empty(count, pin_memory=True))


def columns(rows: str, width: str) -> Sampler:
    count = int(width)
    quarter = pinned_floats(int(rows) * 4 * count).view(int(rows), -1)[:, count : 2 * count]
    destination = torch.empty(quarter.shape, device="cuda")

    def work() -> None:
        destination.copy_(quarter, non_blocking=True)
        torch.cuda.synchronize()

    return by_wall_clock(work)


def transpose(dtype: str, rows: str, width: str, repeats: str) -> Sampler:
    source = torch.randn(int(rows), int(width), device="cuda").mul_(32).abs_().to(getattr(torch, dtype)).t()
    destination = torch.empty(source.shape, dtype=source.dtype, device="cuda")
    return by_events(lambda: destination.copy_(source), int(repeats))


def convert(count: str, repeats: str) -> Sampler:
    source = torch.randn(int(count), device="cuda")
    destination = torch.empty_like(source, dtype=torch.bfloat16)
    return by_events(lambda: destination.copy_(source), int(repeats))


def fill(count: str, value: str, repeats: str) -> Sampler:
    destination = torch.empty(int(count), device="cuda")
    number = float(value)
    return by_events(lambda: destination.fill_(number), int(repeats))


def host(count: str, threads: str) -> Sampler:
    source = randomize(in_small_pages(int(count), torch.float32))
    destination = in_small_pages(int(count), torch.bfloat16).zero_()
    torch.set_num_threads(int(threads))
    return by_wall_clock(lambda: destination.copy_(source))


WORKLOADS: dict[str, Callable[..., Sampler]] = {
    "columns": columns,
    "transpose": transpose,
    "convert": convert,
    "fill": fill,
    "host": host,
}


@functools.lru_cache(maxsize=1)
def prepare(request: str) -> Sampler:
    name, *arguments = request.split()
    torch.set_num_threads(DEFAULT_THREADS)
    return WORKLOADS[name](*arguments)


def answer(request: str) -> str:
    try:
        return str(torch.__version__ if request == "version" else prepare(request)())
    except Exception as error:  # noqa: BLE001 - copyBenchmark reports it, and goes on.
        return f"error: {error!r}"


def main() -> None:
    for line in sys.stdin:
        request = line.strip()
        print(f"{request}: {answer(request)}", flush=True)


if __name__ == "__main__":
    main()
