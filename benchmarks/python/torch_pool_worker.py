"""One allocator's process for torch_pool.py. Every allocator gets the same seeded sizes."""

import collections
import ctypes
import gc
import random
import statistics
import time

import torch
from allocator_worker import AllocatorWorker, Reply, serve

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30

# The serving loop: a language model that keeps a cache for each live request, and has brief activations in each layer.
MOST_TOKENS = 16_384
LIVE_REQUESTS = 48
LAYERS = 8
CACHE_BYTES_A_TOKEN = 128 * KIB
ACTIVATION_BYTES_A_TOKEN = (8 * KIB, 56 * KIB)
KERNEL_CYCLES_A_TOKEN = 2_000
QUEUED_STEPS_A_STREAM = 2

# The repeated step.
STEP_BLOCKS = 300
STEP_BLOCK_MIB = (16, 1024)
STEP_BUDGET = 4 * GIB


def allocate(size: int) -> torch.Tensor:
    return torch.empty(size, dtype=torch.uint8, device="cuda")


def open_replayer(path: str) -> ctypes.CDLL:
    """The functions of pool/modules/torchReplay.cpp."""
    library = ctypes.CDLL(path)
    library.openReplay.argtypes, library.openReplay.restype = [ctypes.c_char_p], ctypes.c_void_p
    library.getPeakLiveBytes.argtypes, library.getPeakLiveBytes.restype = [ctypes.c_void_p], ctypes.c_size_t
    library.runPass.argtypes, library.runPass.restype = [ctypes.c_void_p], ctypes.c_double
    library.closeReplay.argtypes, library.closeReplay.restype = [ctypes.c_void_p], None
    return library


def plan_step() -> tuple[list[tuple[int, int]], int]:
    """Gives the calls of a step, as a block's number with its size or with 0 for its free, and the peak live bytes.

    Random blocks are freed only until the next one fits in the budget, so the live bytes stay near their peak.
    """
    chance = random.Random(0)
    calls: list[tuple[int, int]] = []
    live: dict[int, int] = {}
    peak = 0
    for block in range(STEP_BLOCKS):
        size = chance.randint(*STEP_BLOCK_MIB) * MIB
        while sum(live.values()) + size > STEP_BUDGET:
            del live[freed := chance.choice(list(live))]
            calls.append((freed, 0))
        live[block] = size
        calls.append((block, size))
        peak = max(peak, sum(live.values()))
    return calls + [(block, 0) for block in live], peak


class PoolWorker(AllocatorWorker):
    def set_up(self) -> None:
        # A collection inside a timed call would count as the allocator's.
        gc.disable()

    def replay(self, library: str, trace: str, passes: int) -> Reply:
        """For each pass, the mean nanoseconds of a call and the footprint so far."""
        replayer = open_replayer(library)
        if not (replay := replayer.openReplay(trace.encode())):
            raise RuntimeError(f"cannot open {trace}")
        times, footprints = [], []
        for _ in range(passes):
            times.append(replayer.runPass(replay))
            if not times[-1]:
                raise RuntimeError(f"a pass over {trace} failed")
            torch.cuda.synchronize()
            footprints.append(torch.cuda.max_memory_reserved() / replayer.getPeakLiveBytes(replay))
        replayer.closeReplay(replay)
        return {"ns": times, "footprints": footprints}

    def serve_requests(self, stream_count: int, seconds: float) -> Reply:
        """Takes one request at each step, on the streams in turn. The times are the second half's, in seconds."""
        chance = random.Random(0)
        streams = [torch.cuda.Stream() for _ in range(stream_count)]
        caches: list[torch.Tensor] = []
        queued: collections.deque[torch.cuda.Event] = collections.deque()
        times: list[float] = []

        def timed(size: int) -> torch.Tensor:
            start = time.perf_counter()
            tensor = torch.empty(size, dtype=torch.uint8, device="cuda")
            times.append(time.perf_counter() - start)
            return tensor

        def step() -> None:
            tokens = 1 + int(min(chance.lognormvariate(6.5, 1.2), MOST_TOKENS))
            caches.append(timed(tokens * CACHE_BYTES_A_TOKEN))
            if len(caches) > LIVE_REQUESTS:
                del caches[chance.randrange(len(caches))]
            for _ in range(LAYERS):
                activations = [timed(tokens * size) for size in ACTIVATION_BYTES_A_TOKEN]
                activations.append(timed(chance.randint(64, 64 * KIB)))
                while activations:
                    del activations[0]
            torch.cuda._sleep(tokens * KERNEL_CYCLES_A_TOKEN)
            queued.append(torch.cuda.current_stream().record_event())

        torch.cuda._sleep(1)  # Loads the kernel.
        torch.cuda.synchronize()
        steps, end = 0, time.perf_counter() + seconds
        while time.perf_counter() < end:
            steps += 1
            with torch.cuda.stream(streams[steps % stream_count]):
                step()
            if len(queued) > QUEUED_STEPS_A_STREAM * stream_count:
                queued.popleft().synchronize()
        later = times[len(times) // 2 :]
        return {
            "median": statistics.median(later),
            "tail": statistics.quantiles(later, n=1000, method="inclusive")[-1],
            "steps": steps,
            "reserved": torch.cuda.max_memory_reserved(),
        }

    def repeat_step(self, passes: int, limit_over_peak: float | None = None) -> Reply:
        """For each pass, the mean seconds of a call and the pages moved. Under a limit, it may complete fewer."""
        calls, peak = plan_step()
        blocks: list[torch.Tensor | None] = [None] * STEP_BLOCKS
        seconds, moved = [], []
        if limit_over_peak:
            torch.cuda.set_per_process_memory_fraction(limit_over_peak * peak / torch.cuda.mem_get_info()[1])
        try:
            for _ in range(passes):
                before, start = self.pages_moved(), time.perf_counter()
                for block, size in calls:
                    blocks[block] = allocate(size) if size else None
                seconds.append((time.perf_counter() - start) / len(calls))
                moved.append(self.pages_moved() - before)
                torch.cuda.synchronize()
        except torch.OutOfMemoryError:
            if not limit_over_peak:
                raise
        finally:
            torch.cuda.set_per_process_memory_fraction(1.0)
        return {"seconds": seconds, "moved": moved, "footprint": torch.cuda.max_memory_reserved() / peak}

    def miss_holes(self, count: int) -> Reply:
        """Frees every other one of `count` blocks, and gives the mean seconds for a block that fits no hole."""
        blocks = [allocate(3 * MIB) for _ in range(count)]
        del blocks[::2]
        start = time.perf_counter()
        larger = [allocate(5 * MIB) for _ in range(count // 4)]
        return {"seconds": (time.perf_counter() - start) / len(larger)}


if __name__ == "__main__":
    serve(PoolWorker)
