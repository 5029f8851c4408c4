"""Times another process's opening, copying and dropping of a model's weights, beside PyTorch's own allocator."""

import multiprocessing
import pickle
import subprocess
import sys
import time
from multiprocessing.connection import Connection
from multiprocessing.reduction import ForkingPickler

import torch
import torch.multiprocessing
from report import OURS, note, report_figure, report_samples

import tensorhold
import tensorhold.torch

LATER = "Milliseconds to open, copy and drop 290 tensors"
FIRST = "Milliseconds for the first such handover"
PEER = "PyTorch"
IN_TURN, TOGETHER, ONE_TICKET = "Each in turn", "All opened, then dropped", "One ticket"
ROUNDS = 9

# The bytes of a small Transformer's 290 tensors, 400 MiB in all: the embedding, a norm, and 32 layers.
KIB = 1024
_LAYER = [size * KIB for size in (1024, 256, 256, 1024, 2816, 2816, 2816, 2, 2)]
SIZES = [400 * KIB * KIB - 32 * sum(_LAYER) - 2 * KIB, 2 * KIB, *32 * _LAYER]


def allocate() -> list[torch.Tensor]:
    return [torch.empty(size, dtype=torch.uint8, device="cuda") for size in SIZES]


def copy_in_turn(messages: list[bytes], targets: list[torch.Tensor]) -> None:
    for message, target in zip(messages, targets, strict=True):
        target.copy_(pickle.loads(message))


def copy_together(messages: list[bytes], targets: list[torch.Tensor]) -> None:
    for source, target in zip([pickle.loads(message) for message in messages], targets, strict=True):
        target.copy_(source)


def copy_by_ticket(messages: list[bytes], targets: list[torch.Tensor]) -> None:
    for source, target in zip(tensorhold.torch.open_shared(messages[0]).values(), targets, strict=True):
        target.copy_(source)


WAYS = {IN_TURN: copy_in_turn, TOGETHER: copy_together, ONE_TICKET: copy_by_ticket}


def receive(line: Connection, column: str, row: str) -> None:
    """Answers each handover with its milliseconds, and the last byte that each tensor had."""
    if column == OURS:
        tensorhold.torch.install()
    targets = allocate()
    targets[1].copy_(targets[-1])
    torch.cuda.synchronize()
    line.send("ready")
    while messages := line.recv():
        start = time.perf_counter()
        WAYS[row](messages, targets)
        torch.cuda.synchronize()
        elapsed = time.perf_counter() - start
        line.send((elapsed * 1e3, [target[-1:].cpu().item() for target in targets]))


def hand_over(line: Connection, row: str, weights: list[torch.Tensor], turn: int) -> float:
    marks = [(turn + index) % 256 for index in range(len(weights))]
    for weight, mark in zip(weights, marks, strict=True):
        weight[-1:].copy_(torch.tensor([mark], dtype=torch.uint8))
    if row == ONE_TICKET:
        named = {f"model.layers.{index}.weight": weight for index, weight in enumerate(weights)}
        line.send([tensorhold.share(named, expose_neighbours=True)])
    else:
        line.send([bytes(ForkingPickler.dumps(weight)) for weight in weights])
    milliseconds, found = line.recv()
    if found != marks:
        raise RuntimeError(f"{row}: the receiver copied other bytes than were sent")
    return float(milliseconds)


def measure(column: str) -> None:
    if column == OURS:
        tensorhold.torch.install()
    context = multiprocessing.get_context("spawn")
    # Each row has a receiver of its own, so that its first handover finds nothing mapped. They start side by side.
    receivers = {}
    for row in WAYS if column == OURS else (IN_TURN, TOGETHER):
        ours, theirs = context.Pipe()
        receivers[row] = ours, context.Process(target=receive, args=(theirs, column, row), daemon=True)
        receivers[row][1].start()
        theirs.close()
    weights = allocate()
    for line, _ in receivers.values():
        line.recv()
    for row, (line, receiver) in receivers.items():
        first, *later = (hand_over(line, row, weights, turn) for turn in range(1 + ROUNDS))
        line.send(None)
        receiver.join()
        # PyTorch has no ticket for many tensors, so that row is beside its opening them all and then dropping them.
        for shown in (row, ONE_TICKET) if (column, row) == (PEER, TOGETHER) else (row,):
            report_samples(LATER, shown, column, later)
            report_figure(FIRST, shown, column, first)


def main() -> int:
    if len(sys.argv) > 1:
        measure(sys.argv[1])
    elif not tensorhold.device_count():
        note("The benchmark of sharing is skipped: it needs a GPU")
    else:
        # An installation lasts, so each contender has a process of its own.
        for column in (OURS, PEER):
            subprocess.run([sys.executable, __file__, column], check=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
