"""Times growth in place, sleep and wake of 16 GiB, beside doing the same with PyTorch."""

import importlib.util
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from report import print_table, verdict

import tensorhold as th

MIB, GIB = 1 << 20, 1 << 30
SIZE, STEP = 16 * GIB, GIB
ROUNDS = 5
KERNEL_CYCLES = 400_000_000  # About 0.2 s.
PATTERN_STRIDE = 4093

# The requirements.
MOST_GROWTH_MS = 5
LEAST_SHARE_OF_LINK = 0.8
LEAST_FIRST_SLEEP_LEAD = 4
MOST_MIB_HELD = 16


def seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def spread(samples: list[float]) -> str:
    return f"{statistics.median(samples):.2f} ({min(samples):.2f} to {max(samples):.2f})"


def measure_growth(torch: Any) -> Iterator[list[str]]:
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
    met = statistics.median(ours) <= MOST_GROWTH_MS and not waited
    required = f"at most {MOST_GROWTH_MS}, and the kernel {'had ended' if waited else 'still ran'}: {verdict(met)}"
    yield ["Growing 16 GiB by 1 GiB under a kernel, ms", spread(ours), f"{spread(peers)} (allocate and copy)", required]


def measure_sleep(torch: Any) -> Iterator[list[str]]:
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
        ours, link = map(list, zip(*pairs, strict=True))
        share = statistics.median(ours) / statistics.median(link)
        required = f"{LEAST_SHARE_OF_LINK:.0%} of the pinned rate: {share:.0%}, {verdict(share >= LEAST_SHARE_OF_LINK)}"
        yield [f"{title} of 16 GiB, GB/s", spread(ours), f"{spread(link)} (a pinned copy)", required]
    required = (
        f"{LEAST_FIRST_SLEEP_LEAD} times quicker: {peer / first:.1f}, {verdict(peer >= LEAST_FIRST_SLEEP_LEAD * first)}"
    )
    yield ["The first sleep, with pinning, s", f"{first:.2f}", f"{peer:.2f} (new pinned tensors)", required]
    for contents, size in held.items():
        required = f"at most {MOST_MIB_HELD}: {verdict(size <= MOST_MIB_HELD * MIB)}"
        yield [f"Still held while asleep, contents {contents}, MiB", f"{size / MIB:.0f}", "-", required]


def main() -> int:
    if importlib.util.find_spec("torch") is None or not th.device_count():
        print("The benchmark of growth and sleep is skipped: it needs PyTorch and a GPU")
        return 0
    import torch

    if torch.cuda.mem_get_info()[0] < 3 * SIZE + 4 * STEP:
        print("The benchmark of growth and sleep is skipped: it needs 52 GiB of free GPU memory")
        return 0
    rows = list(measure_growth(torch))
    torch.cuda.empty_cache()
    rows += measure_sleep(torch)
    print_table([f"On {torch.cuda.get_device_name()}: median (range)", "Tensorhold", "Beside", "Required"], rows)
    return 0


if __name__ == "__main__":
    sys.exit(main())
