"""Times the sleep, the wake and the swap of a model of 16 GB on Tensorhold's allocator, beside its peers."""

import importlib.util
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from report import OURS, report_figure, report_samples, seconds
from sleep_model import (
    FIRST_SLEEP,
    HIDDEN,
    INNER,
    ROUNDS,
    SIZE,
    TIMES,
    UNCHANGED_SLEEP,
    UNCHANGED_SWAP,
    WAKE,
    Model,
    fill_gaussian,
    import_torch,
)

import tensorhold as th

MIB, GIB = 1 << 20, 1 << 30
RATES = "GB/s of the model's bytes"
MEMORY = "Memory of that model asleep"
KERNEL_CYCLES = 2_000_000_000  # About a second.
PRODUCTS = 700  # About a second.
PREFILL_TOKENS = 8192


def milliseconds(call: Callable[..., object], *args: object, **kwargs: object) -> float:
    return 1e3 * seconds(partial(call, *args, **kwargs))


def load(torch: Any, tag: str, fill: Callable[[Any], None] = fill_gaussian) -> Model:
    with th.tag(tag, sleepable=True):
        return Model(torch, tag, fill)


def capture_mlp(torch: Any, gate: Any, up: Any, down: Any) -> tuple[Any, Any]:
    """Returns the graph of one layer's MLP in a long prefill, which has run, and its output."""

    def run() -> Any:
        batch = torch.ones(PREFILL_TOKENS, HIDDEN, dtype=torch.bfloat16, device="cuda")
        return (torch.nn.functional.silu(batch @ gate.T) * (batch @ up.T)) @ down.T

    run()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        output = run()
    graph.replay()
    return graph, output


def measure_first_sleep_and_memory(torch: Any) -> Model:
    def in_use() -> int:
        torch.cuda.empty_cache()
        available, total = torch.cuda.mem_get_info()
        return int(total - available)

    # Kernels and the workspaces of cuBLAS belong to the process, so they come before the baseline.
    fill_gaussian(weight := torch.empty(INNER, HIDDEN, dtype=torch.bfloat16, device="cuda"))
    capture_mlp(torch, weight, weight, weight.view(HIDDEN, INNER))
    del weight
    baseline = in_use()

    model = load(torch, "first")
    report_figure(TIMES, FIRST_SLEEP, OURS, milliseconds(th.sleep, model.tag))
    backup_bytes = th.stats()["tags"][model.tag]["backup_bytes"]
    report_figure(MEMORY, "Pinned bytes over the weights'", OURS, backup_bytes / SIZE)
    th.wake(model.tag)
    with th.tag(model.tag):
        graph, output = capture_mlp(torch, *model.tensors[7:10])
    expected = output.cpu()
    th.sleep(model.tag)
    report_figure(MEMORY, "GPU MiB, with a graph, by the driver's count", OURS, (in_use() - baseline) / MIB)
    th.wake(model.tag)
    graph.replay()
    if not torch.equal(output.cpu(), expected):
        raise RuntimeError("the graph gives another result after its sleep")
    del graph, output
    th.sleep(model.tag, keep=False)
    report_figure(MEMORY, "The same with the contents dropped", OURS, (in_use() - baseline) / MIB)
    th.wake(model.tag)
    return model


def measure_rates(torch: Any, model: Model, title: str) -> None:
    """With all the bytes changed before each sleep."""

    def link_rate(source: th.Tensor, destination: th.Tensor) -> float:
        return GIB / (seconds(partial(th.copy, source, destination)) + seconds(torch.cuda.synchronize)) / 1e9

    host, device = th.zeros(GIB, "uint8", "pinned"), th.zeros(GIB, "uint8", "gpu")
    rates: dict[str, list[tuple[float, float]]] = {"Sleep": [], "Wake": []}
    for _ in range(1 + ROUNDS):
        model.change_all()
        rates["Sleep"].append((SIZE / seconds(partial(th.sleep, model.tag)) / 1e9, link_rate(device, host)))
        rates["Wake"].append((SIZE / seconds(partial(th.wake, model.tag)) / 1e9, link_rate(host, device)))
        model.check()
    for step, pairs in rates.items():
        # The first round pins the backup.
        for column, samples in zip((OURS, "A pinned copy"), zip(*pairs[1:], strict=True), strict=True):
            report_samples(RATES, f"{step} of {title}", column, samples)


def measure_later_sleeps(torch: Any, model: Model) -> None:
    unchanged, changed, wakes, queued, beside_kernel, beside_products = [], [], [], [], [], []
    for _ in range(ROUNDS):
        unchanged.append(milliseconds(th.sleep, model.tag))
        wakes.append(milliseconds(th.wake, model.tag))
        model.negate_a_hundredth()
        changed.append(milliseconds(th.sleep, model.tag))
        queued.append(milliseconds(th.wake, model.tag, stream=torch.cuda.current_stream()))
        torch.cuda.synchronize()
    for _ in range(ROUNDS // 2):
        th.sleep(model.tag)
        torch.cuda._sleep(KERNEL_CYCLES)
        beside_kernel.append(milliseconds(th.wake, model.tag))
    matrix = torch.randn(8192, 8192, dtype=torch.bfloat16, device="cuda")
    for _ in range(ROUNDS // 2):
        th.sleep(model.tag)
        for _ in range(PRODUCTS):
            matrix @ matrix
        beside_products.append(milliseconds(th.wake, model.tag))
    model.check()
    report_samples(TIMES, UNCHANGED_SLEEP, OURS, unchanged)
    report_samples(TIMES, "Sleep, 1% changed", OURS, changed)
    report_samples(TIMES, WAKE, OURS, wakes)
    report_samples(TIMES, "Wake beside a kernel of a second", OURS, beside_kernel)
    report_samples(TIMES, "Wake beside a second of matrix products", OURS, beside_products)
    report_samples(TIMES, "Wake on a stream, until it returns", OURS, queued)


def measure_link_both_ways(torch: Any) -> None:
    ends = [th.zeros(GIB, "uint8", memory) for memory in ("pinned", "gpu", "gpu", "pinned")]
    streams = th.Stream(), th.Stream()

    def transfer() -> None:
        th.copy(ends[0], ends[1], stream=streams[0])
        th.copy(ends[2], ends[3], stream=streams[1])
        torch.cuda.synchronize()

    rates = [GIB / seconds(transfer) / 1e9 for _ in range(ROUNDS)]
    report_samples(RATES, "Each way, with both at once", "A pinned copy", rates)


def measure_swaps(torch: Any, asleep: Model) -> list[Model]:
    """Under a limit that fits one model. Returns both, asleep."""
    th.sleep(asleep.tag)
    awake = load(torch, "second")
    for row, changes in (UNCHANGED_SWAP, False), ("Swap, all changed", True):
        torch.cuda.empty_cache()
        torch.cuda.set_per_process_memory_fraction(1.02 * torch.cuda.memory_reserved() / torch.cuda.mem_get_info()[1])
        times = []
        for _ in range(1 + ROUNDS):
            if changes:
                awake.change_all()
            times.append(milliseconds(th.swap, sleep=awake.tag, wake=asleep.tag))
            awake, asleep = asleep, awake
        torch.cuda.set_per_process_memory_fraction(1.0)
        awake.check()
        report_samples(TIMES, row, OURS, times[1:])
    th.sleep(awake.tag)
    return [awake, asleep]


def main() -> int:
    # The peer needs PyTorch's own allocator, and so a process of its own.
    subprocess.run([sys.executable, Path(__file__).with_name("sleep_peer.py")], check=True)
    if importlib.util.find_spec("torch") is not None and th.device_count():
        importlib.import_module("tensorhold.torch").install()
    if (torch := import_torch()) is None:
        return 0
    model = measure_first_sleep_and_memory(torch)
    measure_rates(torch, model, "changed weights")
    measure_later_sleeps(torch, model)
    measure_link_both_ways(torch)
    for each in measure_swaps(torch, model):
        th.sleep(each.tag, keep=False)
    measure_rates(torch, load(torch, "noise", lambda tensor: tensor.view(torch.uint8).random_()), "random bytes")
    return 0


if __name__ == "__main__":
    sys.exit(main())
