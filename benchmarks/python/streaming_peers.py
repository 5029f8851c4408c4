"""The parts of streaming.py that measure accelerate and diffusers' group offloading, and what all the peers share."""

import functools
import importlib
from collections.abc import Callable
from typing import Any

import torch
from gpu_memory import cap_memory, release_unused
from streaming_models import DEVICE, check_same_bits, decode, load_kernels, make_empty_llama, make_llama, make_pinned
from streaming_sizes import ALL, CAP_MARGIN, Sizes

Weights = dict[str, Any]
# Takes a model and the names of its blocks that are on the host, in the order of use. Returns what to call instead.
Offload = Callable[[Any, list[str]], Any]


def list_blocks(sizes: Sizes) -> list[str]:
    """The names of the Llama's modules that hold all its weights, in the order of use."""
    return ["model.embed_tokens", *(f"model.layers.{index}" for index in range(sizes.layers)), "model.norm", "lm_head"]


def choose_offloaded(sizes: Sizes, row: str, staged_layers: int) -> list[str]:
    """The fewest layers, evenly spread, that leave room in the row's budget to stage so many. Or else every block."""
    if row == ALL:
        return list_blocks(sizes)
    excess = sizes.llama_bytes() - sizes.decoding_budgets()[row]
    count = -(-excess // sizes.layer_bytes) + staged_layers
    return [f"model.layers.{index * sizes.layers // count}" for index in range(count)]


class Reference:
    """The Llama's weights in pinned memory, and what it decodes when it is resident."""

    def __init__(self, sizes: Sizes) -> None:
        self.sizes = sizes
        baseline, model = load_kernels(sizes), make_llama(sizes)
        self.logits = decode(sizes, model, baseline).logits
        weights = model.state_dict()
        pieces = make_pinned(sizes.llama_bytes()).split([weight.nbytes for weight in weights.values()])
        self.pinned: Weights = {
            name: piece.view(weight.dtype).view(weight.shape).copy_(weight)
            for (name, weight), piece in zip(weights.items(), pieces, strict=True)
        }

    def measure(self, column: str, offload: Offload, host: Weights, staged_layers: int, **steps: int) -> None:
        """Reports both rows for one setting of a peer. `steps` are those of `decode`."""
        for row in self.sizes.decoding_budgets():
            self._measure_row(row, column, offload, host, choose_offloaded(self.sizes, row, staged_layers), steps)

    def _measure_row(
        self, row: str, column: str, offload: Offload, host: Weights, offloaded: list[str], steps: dict[str, int]
    ) -> None:
        baseline, model = release_unused(torch), make_empty_llama(self.sizes)
        prefixes = tuple(f"{block}." for block in offloaded)
        model.load_state_dict(
            {name: host[name] if name.startswith(prefixes) else self.pinned[name].to(DEVICE) for name in host},
            assign=True,
        )
        with cap_memory(torch, baseline, self.sizes.decoding_budgets()[row] + CAP_MARGIN) as capped:
            decoding = decode(self.sizes, offload(model, offloaded), capped, **steps)
        decoding.report(row, column)
        check_same_bits(f"{column}: {row}", decoding.logits, self.logits)


get_reference = functools.cache(Reference)


def offload_groups(level: str, model: Any, offloaded: list[str]) -> Any:
    from diffusers.hooks import apply_group_offloading

    # It offloads all of a module. This one holds only the chosen blocks, and runs the whole model. So there is still
    # one chain of prefetches, which goes on across the resident layers.
    chosen = torch.nn.Module()
    chosen.blocks = torch.nn.ModuleList(map(model.get_submodule, offloaded))
    chosen.forward = model.forward
    if level == "block_level":
        # Unless the module has a tensor outside its list, that level neither prefetches nor waits for its copies.
        chosen.register_buffer("placeholder", torch.zeros(1))
    settings = {"use_stream": True, "record_stream": True, "non_blocking": True, "exclude_kwargs": ["past_key_values"]}
    apply_group_offloading(chosen, DEVICE, offload_type=level, num_blocks_per_group=1, **settings)
    return chosen


def measure_group_offloading(sizes: Sizes) -> None:
    reference = get_reference(sizes)
    for level in "leaf_level", "block_level":
        offload = functools.partial(offload_groups, level)
        reference.measure(f"Group offloading, {level}", offload, reference.pinned, staged_layers=1, warming=0, timed=3)


def measure_accelerate(sizes: Sizes) -> None:
    def dispatch(model: Any, offloaded: list[str]) -> Any:
        """The call that `from_pretrained` makes for a `device_map`."""
        places = {name: "cpu" if name in offloaded else DEVICE for name in [*list_blocks(sizes), "model.rotary_emb"]}
        dispatch_model = importlib.import_module("accelerate").dispatch_model
        return dispatch_model(model, places, main_device=DEVICE, skip_keys=model._skip_keys_device_placement)

    reference = get_reference(sizes)
    pageable = {name: torch.empty(each.shape, dtype=each.dtype).copy_(each) for name, each in reference.pinned.items()}
    for column, host in ("accelerate", pageable), ("accelerate, with weights pinned for it", reference.pinned):
        reference.measure(column, dispatch, host, staged_layers=0, watched=1, warming=0, timed=2)
