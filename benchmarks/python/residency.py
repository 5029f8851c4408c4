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
TABLE = "Growth and sleep"
FIRST_SLEEP = "The first sleep, with pinning, s"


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


class Weights:
    """A sleepable tag's tensors of bf16. They are seeded, so that they can be checked without a second copy."""

    def __init__(self, torch: Any, tag: str, fill: Callable[[Any], object]) -> None:
        self.tag, self._torch, self._fill, self._seed = tag, torch, fill, 0
        with th.tag(tag, sleepable=True):
            self.tensors = [torch.from_dlpack(th.empty(GIB // 2, "bfloat16", "gpu")) for _ in range(SIZE // GIB)]
        self.change_all()

    def change_all(self) -> None:
        self._seed += 1
        self._torch.manual_seed(self._seed)
        for tensor in self.tensors:
            self._fill(tensor)
        self._torch.cuda.synchronize()

    def negate_a_hundredth(self) -> None:
        self.tensors[0][: SIZE // 200].neg_()
        self._torch.cuda.synchronize()

    def check(self) -> None:
        self._torch.manual_seed(self._seed)
        expected = self._torch.empty_like(self.tensors[0])
        for tensor in self.tensors:
            self._fill(expected)
            if not self._torch.equal(tensor.view(self._torch.int16), expected.view(self._torch.int16)):
                raise RuntimeError("the contents changed in their sleep")

    def time_sleep_and_wake(self) -> tuple[float, float]:
        return seconds(partial(th.sleep, self.tag)), seconds(partial(th.wake, self.tag))


def measure_rates(torch: Any, weights: Weights, title: str) -> None:
    """With all the bytes changed before each sleep."""

    def link_rate(source: th.Tensor, destination: th.Tensor) -> float:
        def transfer() -> None:
            th.copy(source, destination)
            torch.cuda.synchronize()

        return GIB / seconds(transfer) / 1e9

    host, device = th.zeros(GIB, "uint8", "pinned"), th.zeros(GIB, "uint8", "gpu")
    rates: dict[str, list[tuple[float, float]]] = {"Sleep": [], "Wake": []}
    for _ in range(ROUNDS):
        weights.change_all()
        sleep, wake = weights.time_sleep_and_wake()
        rates["Sleep"].append((SIZE / sleep / 1e9, link_rate(device, host)))
        rates["Wake"].append((SIZE / wake / 1e9, link_rate(host, device)))
        weights.check()
    for step, pairs in rates.items():
        for column, samples in zip((OURS, "A pinned copy"), zip(*pairs, strict=True), strict=True):
            report_samples(TABLE, f"{step} of {title}, GB/s", column, samples)


def measure_weights(torch: Any) -> None:
    def in_use() -> int:
        torch.cuda.empty_cache()
        available, total = torch.cuda.mem_get_info()
        return int(total - available)

    def fill(tensor: Any) -> None:
        tensor.normal_(std=0.02)

    # Loading kernels takes memory, so that comes before the baseline.
    fill(torch.empty(MIB, dtype=torch.bfloat16, device="cuda"))
    th.trim()
    baseline = in_use()
    weights = Weights(torch, "weights", fill)
    report_figure(TABLE, FIRST_SLEEP, OURS, seconds(partial(th.sleep, weights.tag)))
    report_figure(TABLE, "Still held while asleep, contents kept, MiB", OURS, (in_use() - baseline) / MIB)
    report_figure(TABLE, "Pinned bytes over the weights'", OURS, th.stats()["tags"][weights.tag]["backup_bytes"] / SIZE)
    th.wake(weights.tag)
    th.trim()
    th.sleep(weights.tag, keep=False)
    report_figure(TABLE, "Still held while asleep, contents dropped, MiB", OURS, (in_use() - baseline) / MIB)
    th.wake(weights.tag)

    weights.change_all()
    weights.time_sleep_and_wake()
    measure_rates(torch, weights, "changed weights")
    for title, changes in (("unchanged weights", False), ("weights with 1% changed", True)):
        times = []
        for _ in range(ROUNDS + ROUNDS % 2):  # An even number of negations leaves the weights as they were.
            if changes:
                weights.negate_a_hundredth()
            times.append(1e3 * weights.time_sleep_and_wake()[0])
        weights.check()
        report_samples(TABLE, f"Sleep of {title}, ms", OURS, times)
    th.trim()
    peer = seconds(
        lambda: [torch.empty_like(each, device="cpu", pin_memory=True).copy_(each) for each in weights.tensors]
    )
    report_figure(TABLE, FIRST_SLEEP, "PyTorch", peer)


def measure_noise(torch: Any) -> None:
    noise = Weights(torch, "noise", lambda tensor: tensor.view(torch.uint8).random_())
    noise.time_sleep_and_wake()
    measure_rates(torch, noise, "random bytes")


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
    measure_weights(torch)
    measure_noise(torch)
    return 0


if __name__ == "__main__":
    sys.exit(main())
