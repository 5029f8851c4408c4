"""The parts of streaming.py that measure `tensorhold.torch.fit` beside the resident model."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from gpu_memory import cap_memory, release_unused, watch_peak
from loading_worker import status_bytes
from report import OURS, note, report_figure, report_samples, seconds
from streaming_models import (
    GB,
    MIB,
    RESIDENT,
    Decoder,
    check_same_bits,
    decode,
    load_kernels,
    make_diffusion_step,
    make_flux,
    make_llama,
    make_prefill,
    measure_pinned_rate,
)
from streaming_sizes import CAP_MARGIN, HALF, Sizes
from transformers import LlamaForCausalLM

import tensorhold.torch

RATES = "GB/s of the streamed bytes in that decoding"
LONG_PASSES = "Milliseconds a pass with a quarter of the memory"
WHOLE = "Milliseconds a token with a budget that fits the whole model"
RATIOS = "Time over the resident model's, by rounds"
BUDGETS = "GPU memory for weights and staging, MiB"
HOST = "Peak host memory, loading included, MiB"


def report_budget(row: str, handle: Any, peak_bytes: int) -> None:
    stats = handle.stats()
    note(f"{row}: {stats}")
    report_figure(BUDGETS, row, OURS, peak_bytes / MIB)
    report_figure(BUDGETS, row, "By its own count", stats["gpu_bytes"] / MIB)
    report_figure(BUDGETS, row, "The budget", stats["budget"] / MIB)
    report_figure(BUDGETS, row, "Streamed weights", stats["streamed_bytes"] / MIB)


def measure_decoding(sizes: Sizes) -> None:
    baseline = load_kernels(sizes)
    model = make_llama(sizes)
    resident = decode(sizes, model, baseline)
    least_budget = 0  # Known from the first row on.
    for row, budget in sizes.decoding_budgets().items():
        resident.report(row, RESIDENT)
        handle = tensorhold.torch.fit(model, max(budget, least_budget))
        before = handle.stats()
        with cap_memory(torch, baseline, before["budget"] + CAP_MARGIN) as capped:
            streamed = decode(sizes, model, capped)
            pinned_rate = measure_pinned_rate()
        after = handle.stats()
        streamed.report(row, OURS)
        # A weight that is not resident counts only if each step really brings it in, and then only once.
        moved = min(after["streamed_bytes"], (after["loaded_bytes"] - before["loaded_bytes"]) / len(streamed.logits))
        report_samples(RATES, row, OURS, [moved / each / GB for each in streamed.seconds])
        report_figure(RATES, row, "A pinned copy", pinned_rate / GB)
        report_budget(row, handle, streamed.peak.outside_torch)
        check_same_bits(row, streamed.logits, resident.logits)
        least_budget = after["least_budget"]


def time_in_turns(
    table: str, row: str, ours: Callable[[], object], resident: Callable[[], object], rounds: int
) -> None:
    """A time ends when the whole GPU is idle, so what one pass fetches for the next is paid for."""
    calls = {OURS: ours, RESIDENT: resident}
    times: dict[str, list[float]] = {column: [] for column in calls}
    torch.cuda.synchronize()
    for index in range(rounds):
        for column in reversed(calls) if index % 2 else calls:
            times[column].append(1e3 * (seconds(calls[column]) + seconds(torch.cuda.synchronize)))
    for column, samples in times.items():
        report_samples(table, row, column, samples)
    ratios = [fitted / plain for fitted, plain in zip(times[OURS], times[RESIDENT], strict=True)]
    report_figure(RATIOS, row, OURS, statistics.median(ratios))
    report_figure(RATIOS, row, "Standard error", standard_error_of_median(ratios))


def standard_error_of_median(samples: Sequence[float]) -> float:
    """Estimated from the quartiles, as for a normal distribution, so that a stray sample does not count."""
    lower, _, upper = statistics.quantiles(samples, method="inclusive")
    return 0.929 * (upper - lower) / math.sqrt(len(samples))


def measure_long_pass(sizes: Sizes, row: str, make_model: Callable[[Sizes], Any], run: Callable[[Any], Any]) -> None:
    release_unused(torch)
    resident = make_model(sizes)
    with watch_peak(torch, release_unused(torch)) as activations:
        expected = run(resident)
    baseline = release_unused(torch)
    fitted = make_model(sizes)
    handle = tensorhold.torch.fit(fitted, sum(weight.nbytes for weight in resident.parameters()) // 4)
    with cap_memory(torch, baseline, handle.stats()["budget"] + activations.total + CAP_MARGIN) as capped:
        with watch_peak(torch, capped) as peak:
            outputs = [run(fitted) for _ in range(2)]
        time_in_turns(LONG_PASSES, row, lambda: outputs.append(run(fitted)), partial(run, resident), sizes.long_rounds)
        pinned_rate = measure_pinned_rate()
    transfer_seconds = handle.stats()["streamed_bytes"] / pinned_rate
    report_figure(LONG_PASSES, row, "A pinned copy of the streamed bytes", 1e3 * transfer_seconds)
    report_budget(row, handle, peak.outside_torch)
    check_same_bits(row, outputs, [expected] * len(outputs))


def measure_prefill(sizes: Sizes) -> None:
    measure_long_pass(sizes, "Prefill, Llama of 16 GB", make_llama, make_prefill(sizes))


def measure_diffusion(sizes: Sizes) -> None:
    measure_long_pass(sizes, "Diffusion step, FLUX of 24 GB", make_flux, make_diffusion_step(sizes))


def measure_whole(sizes: Sizes, allocator: str) -> None:
    release_unused(torch)
    row, model = f"Whole model, {allocator}", make_llama(sizes)
    handle = tensorhold.torch.fit(model, 2 * sizes.llama_bytes())
    fitted, resident = Decoder(sizes, model), Decoder(sizes, make_llama(sizes))
    for _ in range(4):
        fitted.step()
        resident.step()
    time_in_turns(WHOLE, row, fitted.step, resident.step, sizes.token_rounds)
    note(f"{row}: {handle.stats()}")
    check_same_bits(row, fitted.logits, resident.logits)


def measure_loading(sizes: Sizes, folder: Path) -> None:
    """Needs a fresh process, since the peak of the resident set is that of its whole life."""
    row = f"{HALF}, from the files"
    baseline, budget = load_kernels(sizes), sizes.decoding_budgets()[HALF]
    with cap_memory(torch, baseline, budget + CAP_MARGIN) as capped:
        host_baseline, start = status_bytes("VmRSS"), time.perf_counter()
        with watch_peak(torch, capped) as loading_peak:
            model = tensorhold.torch.from_pretrained(LlamaForCausalLM, folder, budget=budget)
        note(f"from_pretrained took {time.perf_counter() - start:.1f} s")
        streamed = decode(sizes, model, capped, timed=0)
    handle = tensorhold.torch.fit(model)
    stats = handle.stats()
    report_figure(HOST, row, OURS, (status_bytes("VmHWM") - host_baseline) / MIB)
    report_figure(HOST, row, "Pinned, by its own count", stats["host_bytes"] / MIB)
    report_figure(HOST, row, "0.75 of the streamed bytes", 0.75 * stats["streamed_bytes"] / MIB)
    # A load has no activations, so what it takes from PyTorch counts too.
    report_budget(row, handle, max(loading_peak.total, streamed.peak.outside_torch))
    resident = decode(sizes, tensorhold.torch.from_pretrained(LlamaForCausalLM, folder), baseline, timed=0)
    check_same_bits(row, streamed.logits, resident.logits)
