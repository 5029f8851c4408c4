"""Dividing a model into blocks, each of which has its weights on the GPU while its `forward` runs."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator
from typing import Any

import torch

from tensorhold.torch._streaming.spans import Span

# These use their children's weights from C++, without calling the children's `forward`.
_INDIVISIBLE = (torch.nn.MultiheadAttention, torch.nn.TransformerEncoderLayer, torch.jit.ScriptModule)


@dataclasses.dataclass
class Division:
    """Each group has the spans that the same blocks use, so a tied weight has a group apart."""

    groups: list[list[Span]]
    slots: list[int]  # The groups of one block differ in these.
    blocks: dict[Any, list[int]]  # Each block's groups.

    def describe(self) -> list[tuple[list[int], int]]:
        """As the streamer takes it."""
        return [([span.size for span in spans], slot) for spans, slot in zip(self.groups, self.slots, strict=True)]


def divide(modules: list[Any], spans: list[Span], largest_block: int) -> Division:
    """A module above `largest_block` bytes is divided into its children, if it has any."""
    span_of = {id(tensor): span for span in spans for tensor in span.tensors}

    @functools.cache
    def spans_under(module: Any) -> frozenset[Span]:
        own = (span_of.get(id(each)) for each in (*module._parameters.values(), *module._buffers.values()))
        return frozenset(filter(None, own)).union(*map(spans_under, module.children()))

    def size_of(module: Any) -> int:
        return sum(span.size for span in spans_under(module))

    def find_blocks(module: Any, total: int, is_listed: bool) -> Iterator[Any]:
        # A list's elements are the layers, which programs compile one by one. Anything else is kept small.
        is_small = size_of(module) <= min(largest_block, total // (2 if is_listed else 16))
        children = [child for child in module.children() if spans_under(child)]
        if has_forward(module) and (is_small or not children or isinstance(module, _INDIVISIBLE)):
            yield module
            return
        for child in children:
            yield from find_blocks(child, total, isinstance(module, torch.nn.ModuleList | torch.nn.Sequential))

    blocks: dict[Any, list[int]] = {
        block: [] for root in modules if spans_under(root) for block in find_blocks(root, size_of(root), False)
    }
    users: dict[Span, list[Any]] = {span: [] for span in spans}
    for block in blocks:
        for span in spans_under(block):
            users[span].append(block)
    # A span that no block has is fetched by each operation that uses it.
    groups: dict[Any, list[Span]] = {}
    for span in spans:
        groups.setdefault(tuple(users[span]) or span, []).append(span)

    slots: list[int] = []
    for index, (first, *_) in enumerate(groups.values()):
        taken = {slots[other] for block in users[first] for other in blocks[block]}
        slots.append(next(slot for slot in itertools.count() if slot not in taken))
        for block in users[first]:
            blocks[block].append(index)
    return Division(list(groups.values()), slots, blocks)


def has_forward(module: Any) -> bool:
    if isinstance(module, torch.jit.ScriptModule):
        return hasattr(module, "forward")
    return type(module).forward is not torch.nn.Module.forward or "forward" in vars(module)
