"""Times growth in place, sleep and wake of 16 GiB, beside doing the same with PyTorch."""

import importlib.util
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from report import OURS, note, report_figure, report_samples

import tensorhold as th

MIB, GIB = 1 << 20, 1 << 30
SIZE, STEP = 16 * GIB, GIB
ROUNDS = 5
KERNEL_CYCLES = 400_000_000  # About 0.2 s.
PATTERN_STRIDE = 4093
TABLE = "Growth and sleep"


def seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def measure_growth(torch: Any) -> None:
    def reallocate(old: Any) -> None:
        torch.empty(old.numel() + STEP, dtype=torch.uint8, device="cuda")[: old.numel()].copy_(old)
        torch.cuda.synchronize()

    ours, peers, waited = [], [], False
    tensor = th.growable(SIZE, SIZE + STEP, "uint8", "gpu")
    old = torch.empty(SIZE, dtype=torch.uint8, device="cuda")
    for _ in range(ROUNDS):
        torch.cuda._sleep(KERNEL_CYCLES)
        ours.append(1e3 * seconds(partial(tensor.resize, SIZE + STEP)))
        waited |= torch.cuda.current_stream().query()
        torch.from_dlpack(tensor)[SIZE:].fill_(1)
        tensor.resize(SIZE)
        th.trim()  # Each round of either side takes its memory from the driver.
        peers.append(1e3 * seconds(partial(reallocate, old)))
        torch.cuda.empty_cache()
    if waited:
        note("Growth has no figure: the kernel had ended when a resize returned")
        return
    row = "Growing 16 GiB by 1 GiB while a kernel runs, ms"
    report_samples(TABLE, row, OURS, ours)
    report_samples(TABLE, row, "Allocating and copying", peers)


def measure_sleep(torch: Any) -> None:
    def in_use() -> int:
        available, total = torch.cuda.mem_get_info()
        return int(total - available)

    def link_rate(source: th.Tensor, destination: th.Tensor) -> float:
        def transfer() -> None:
            th.copy(source, destination)
            torch.cuda.synchronize()

        return GIB / seconds(transfer) / 1e9

    host, device = th.zeros(GIB, "uint8", "pinned"), th.zeros(GIB, "uint8", "gpu")
    pattern = torch.randint(256, (len(range(0, GIB, PATTERN_STRIDE)),), dtype=torch.uint8, device="cuda")
    # Loading these kernels takes memory, so that comes before the baseline.
    torch.equal(torch.from_dlpack(device)[::PATTERN_STRIDE].copy_(pattern + 1), pattern)
    torch.cuda.empty_cache()
    th.trim()
    baseline = in_use()
    with th.tag("weights", sleepable=True):
        weights = [torch.from_dlpack(th.empty(GIB, "uint8", "gpu")) for _ in range(SIZE // GIB)]
    for index, weight in enumerate(weights):
        weight[::PATTERN_STRIDE] = pattern + index
    torch.cuda.empty_cache()

    first = seconds(partial(th.sleep, "weights"))
    held = {"kept": in_use() - baseline}
    th.wake("weights")
    rates: dict[str, list[tuple[float, float]]] = {"Sleep": [], "Wake": []}
    for _ in range(ROUNDS):
        rates["Sleep"].append((SIZE / seconds(partial(th.sleep, "weights")) / 1e9, link_rate(device, host)))
        rates["Wake"].append((SIZE / seconds(partial(th.wake, "weights")) / 1e9, link_rate(host, device)))
    if not all(torch.equal(weight[::PATTERN_STRIDE], pattern + index) for index, weight in enumerate(weights)):
        raise RuntimeError("the contents changed in their sleep")
    th.trim()
    th.sleep("weights", keep=False)
    held["dropped"] = in_use() - baseline
    th.wake("weights")
    peer = seconds(lambda: [torch.empty(GIB, dtype=torch.uint8, pin_memory=True).copy_(each) for each in weights])

    for title, pairs in rates.items():
        for column, samples in zip((OURS, "A pinned copy"), zip(*pairs, strict=True), strict=True):
            report_samples(TABLE, f"{title} of 16 GiB, GB/s", column, samples)
    report_figure(TABLE, "The first sleep, with pinning, s", OURS, first)
    report_figure(TABLE, "The first sleep, with pinning, s", "PyTorch", peer)
    for contents, size in held.items():
        report_figure(TABLE, f"Still held while asleep, contents {contents}, MiB", OURS, size / MIB)


def main() -> int:
    if importlib.util.find_spec("torch") is None or not th.device_count():
        note("The benchmark of growth and sleep is skipped: it needs PyTorch and a GPU")
        return 0
    import torch

    if torch.cuda.mem_get_info()[0] < 3 * SIZE + 4 * STEP:
        note("The benchmark of growth and sleep is skipped: it needs 52 GiB of free GPU memory")
        return 0
    measure_growth(torch)
    torch.cuda.empty_cache()
    measure_sleep(torch)
    return 0


if __name__ == "__main__":
    sys.exit(main())
