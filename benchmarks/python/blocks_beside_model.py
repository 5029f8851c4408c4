"""Measures what a transfer of KV-cache blocks costs a model that runs meanwhile, by `copy_blocks` and by DMA."""

import ctypes
import importlib.util
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from report import OURS, note, report_samples

import tensorhold as th

KIB, MIB = 1 << 10, 1 << 20
MOVED_BYTES = 256 * MIB
BLOCK_SIZES = [32 * KIB, 128 * KIB, 1024 * KIB]
ROUNDS = 7
DMA = "cudaMemcpyBatchAsync"
LOST = "Milliseconds that {} loses to 256 MiB of blocks"
TRANSFER = "Milliseconds for those blocks beside {}"
WIDTH = 8192


def capture_model(torch: Any, tokens: int, layers: int) -> Any:
    """A chain of matrix products. Few tokens make it wait for memory, and many for arithmetic."""
    weights = [torch.randn(WIDTH, WIDTH, dtype=torch.bfloat16, device="cuda") / WIDTH**0.5 for _ in range(8)]
    value = torch.randn(tokens, WIDTH, dtype=torch.bfloat16, device="cuda")
    value @ weights[0]
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        hidden = value
        for layer in range(layers):
            hidden = hidden @ weights[layer % len(weights)]
    graph.kept = weights, value
    return graph


def prepare_dma(
    source: Any, source_ids: Any, destination: Any, destination_ids: Any, stream: Any
) -> Callable[[], None]:
    """Building the lists of addresses is not timed."""
    block_bytes = source.shape[-1]
    lists = [
        destination.data_ptr() + destination_ids * block_bytes,
        source.data_ptr() + source_ids * block_bytes,
        source_ids * 0 + block_bytes,
    ]
    # In the stream's order, with no hints of location, and preferring to overlap with kernels.
    attributes = (ctypes.c_uint32 * 6)(1, 0, 0, 0, 0, 1)
    batch = ctypes.CDLL("libcuda.so.1").cuMemcpyBatchAsync_v2

    def copy() -> None:
        arguments = (*(each.data_ptr() for each in lists), len(source_ids), ctypes.addressof(attributes))
        first = ctypes.byref(ctypes.c_size_t(0))
        if status := batch(*map(ctypes.c_void_p, arguments), first, *map(ctypes.c_void_p, (1, stream.cuda_stream))):
            raise RuntimeError(f"cuMemcpyBatchAsync failed with {status}")

    return copy


def time_together(torch: Any, model: Any, transfer: Callable[[], None], stream: Any) -> tuple[float, float]:
    """The milliseconds of the model and of the transfer, which is called once the model has been launched."""
    events = [torch.cuda.Event(enable_timing=True) for _ in range(4)]
    events[0].record()
    model.replay()
    events[1].record()
    events[2].record(stream)
    # Otherwise the exchange of the tensors would order the transfer behind the model.
    with torch.cuda.stream(stream):
        transfer()
    events[3].record(stream)
    torch.cuda.synchronize()
    return events[0].elapsed_time(events[1]), events[2].elapsed_time(events[3])


def measure(torch: Any, models: dict[str, Any], row: str, source: Any, destination: Any) -> None:
    """The caches have the shape (1, blocks, bytes), and half of their blocks move."""
    count = source.shape[1] // 2
    source_ids, destination_ids = (torch.randperm(2 * count)[:count] for _ in range(2))
    stream = torch.cuda.Stream()
    ways: dict[str, Callable[[], None]] = {
        OURS: partial(th.copy_blocks, source, source_ids, destination, destination_ids, stream),
        DMA: prepare_dma(source, source_ids, destination, destination_ids, stream),
    }
    for column, transfer in ways.items():
        destination.zero_()
        torch.cuda.synchronize()
        transfer()
        stream.synchronize()
        if not torch.equal(destination[0, destination_ids[::16]].cpu(), source[0, source_ids[::16]].cpu()):
            raise RuntimeError(f"{row}: {column} copied other bytes")
    for name, model in models.items():
        lost: dict[str, list[float]] = {column: [] for column in ways}
        durations: dict[str, list[float]] = {column: [] for column in ways}
        for column, transfer in [*ways.items()] * ROUNDS:
            alone, _ = time_together(torch, model, lambda: None, stream)
            beside, duration = time_together(torch, model, transfer, stream)
            lost[column].append(beside - alone)
            durations[column].append(duration)
        for column in ways:
            report_samples(LOST.format(name), row, column, lost[column])
            report_samples(TRANSFER.format(name), row, column, durations[column])


def main() -> int:
    if importlib.util.find_spec("torch") is None or not th.device_count():
        note("The benchmark of blocks beside a model is skipped: it needs PyTorch and a GPU")
        return 0
    import torch

    models = {"decoding": capture_model(torch, 16, 400), "a prefill": capture_model(torch, 4096, 26)}
    on_gpu = torch.empty(2 * MOVED_BYTES, dtype=torch.uint8, device="cuda")
    pinned = torch.empty(2 * MOVED_BYTES, dtype=torch.uint8, pin_memory=True)
    for size in BLOCK_SIZES:
        for direction, source, destination in (("to", pinned, on_gpu), ("from", on_gpu, pinned)):
            source.copy_(torch.randint_like(on_gpu, 256))
            row = f"{size // KIB:,} KiB blocks {direction} GPU"
            measure(torch, models, row, source.view(1, -1, size), destination.view(1, -1, size))
    return 0


if __name__ == "__main__":
    sys.exit(main())
