"""Times growing a tensor of 16 GiB in place, beside allocating a larger one and copying."""

import importlib.util
import sys
from functools import partial
from typing import Any

from report import OURS, note, report_samples, seconds

import tensorhold as th

GIB = 1 << 30
SIZE, STEP = 16 * GIB, GIB
ROUNDS = 5
KERNEL_CYCLES = 400_000_000  # About 0.2 s.
TABLE = "Growth"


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


def main() -> int:
    if importlib.util.find_spec("torch") is None or not th.device_count():
        note("The benchmark of growth is skipped: it needs PyTorch and a GPU")
        return 0
    import torch

    if torch.cuda.mem_get_info()[0] < 3 * SIZE + 4 * STEP:
        note("The benchmark of growth is skipped: it needs 52 GiB of free GPU memory")
        return 0
    measure_growth(torch)
    return 0


if __name__ == "__main__":
    sys.exit(main())
