"""A model's parameters and buffers, as stretches of memory that each move as a whole."""

import collections
import dataclasses
from collections.abc import Iterable
from typing import Any

import torch

import tensorhold
from tensorhold.torch._memory import bytes_of, streamed_address_of, stretch_of
from tensorhold.torch._streaming.unread import Unread, outline_of

_GPU_ALIGNMENT = 512
# Below this a tensor is not worth a turn.
_LEAST_STREAMED_BYTES = 64 << 10

set_data = torch._C.TensorBase.data.__set__


@dataclasses.dataclass(eq=False)
class Span:
    """The bytes of one storage that some tensors cover. Those that overlap, as tied weights do, share a span."""

    tensors: list[Any]
    begin: int  # In that storage.
    size: int
    origin: Any  # The device that the tensors came from.
    can_stream: bool
    has_buffer: bool = False

    def is_unread(self) -> bool:
        return isinstance(self.tensors[0], Unread)


def find_spans(modules: Iterable[Any]) -> list[Span]:
    """In the modules' order. Refuses what cannot move before anything does."""
    by_storage: dict[int, dict[int, Any]] = collections.defaultdict(dict)
    state: set[int] = set()
    buffers: set[int] = set()
    order: dict[int, int] = {}
    for root in modules:
        for prefix, module in root.named_modules():
            for name, tensor in (*module._parameters.items(), *module._buffers.items()):
                if tensor is not None:
                    _check(f"{prefix}.{name}".lstrip("."), tensor)
                    key = id(tensor) if isinstance(tensor, Unread) else tensor.untyped_storage()._cdata
                    by_storage[key][id(tensor)] = tensor
                    order.setdefault(id(tensor), len(order))
                    if name in module._buffers:
                        buffers.add(id(tensor))
                    # Caches and statistics are written in every pass.
                    if name in module._non_persistent_buffers_set or (name in module._buffers and tensor.dim() < 2):
                        state.add(id(tensor))
    spans = [span for tensors in by_storage.values() for span in _join_overlapping(tensors.values())]
    for span in spans:
        span.can_stream = span.size >= _LEAST_STREAMED_BYTES and state.isdisjoint(map(id, span.tensors))
        span.has_buffer = not buffers.isdisjoint(map(id, span.tensors))
    return sorted(spans, key=lambda span: min(order[id(tensor)] for tensor in span.tensors))


def _check(name: str, tensor: Any) -> None:
    if isinstance(tensor, Unread):
        return
    kind = type(tensor)
    is_wrapper = kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_nested or is_wrapper:
        raise tensorhold.Error(f"fit: {name!r} is a {kind.__name__} without plain memory of its own")
    if tensor.device.type not in ("cpu", "cuda") or torch.nn.parameter.is_lazy(tensor):
        raise tensorhold.Error(
            f"fit: {name!r} has no values on the CPU or a GPU; load the model without offloading, or by "
            "from_pretrained(..., budget=...)"
        )
    if streamed_address_of(tensor.untyped_storage()) is not None:
        raise tensorhold.Error(f"fit: {name!r} is under another budget already; call `remove` on that Fit first")
    if torch.overrides.has_torch_function_unary(tensor) and kind not in (torch.Tensor, torch.nn.Parameter):
        raise tensorhold.Error(f"fit: {name!r} is a {kind.__name__}, whose own __torch_function__ would be in the way")


def _join_overlapping(tensors: Iterable[Any]) -> list[Span]:
    spans: list[Span] = []
    for tensor in sorted(tensors, key=lambda each: stretch_of(each)[0]):
        begin, size = (0, tensor.nbytes) if isinstance(tensor, Unread) else stretch_of(tensor)
        end = begin + size
        if not spans or begin >= spans[-1].begin + spans[-1].size:
            spans.append(Span([], begin, 0, tensor.device, True))
        spans[-1].tensors.append(tensor)
        spans[-1].size = max(spans[-1].size, end - spans[-1].begin)
    for span in spans:
        # Libraries choose kernels by alignment, so it stays what it is on the GPU, or what a move there would give.
        padding = span.begin % (_GPU_ALIGNMENT if span.origin.type == "cuda" else max(t.itemsize for t in span.tensors))
        span.begin, span.size = span.begin - padding, span.size + padding
    return spans


def alias_on(storage: Any, tensor: Any, shift: int = 0) -> Any:
    """A plain tensor with the layout of `tensor`, on another storage in which it begins `shift` bytes earlier."""
    alias = torch.empty(0, dtype=tensor.dtype, device=storage.device)
    alias.set_(storage, tensor.storage_offset() - shift // tensor.itemsize, tensor.shape, tensor.stride())
    alias = alias.conj() if tensor.is_conj() else alias
    return torch._neg_view(alias) if tensor.is_neg() else alias


def move_spans(moves: list[tuple[Span, Any]]) -> None:
    """Copies each span to the start of its new storage, and then puts its tensors there. They stay the same objects."""
    unread = []
    for span, storage in moves:
        if span.is_unread():
            source = span.tensors[0]
            layout = torch.empty_like(outline_of(source))  # Dense, with the axes in the same order.
            unread.append((source, alias_on(storage, layout)))
        elif span.size:
            source, destination = bytes_of(span.tensors[0].untyped_storage(), span.begin, span.size), bytes_of(storage)
            if source.device == destination.device:
                destination.copy_(source)
            else:
                tensorhold.copy(source, destination)
    Unread.read_into(unread)
    for source, destination in unread:
        _replace(source, destination)
    replaced = {id(source) for source, _ in unread}
    for span, storage in moves:
        for tensor in span.tensors:
            if tensor.is_inference():  # Those have no version, by which a write could be noticed.
                _replace(tensor, alias_on(storage, tensor, span.begin))
            elif id(tensor) not in replaced:
                set_data(tensor, alias_on(storage, tensor, span.begin))
        span.begin = 0


def _replace(tensor: Any, plain: Any) -> None:
    kind = type(tensor)
    if isinstance(tensor, Unread):
        kind = torch.nn.Parameter if tensor.__dict__.pop("_is_param", False) else torch.Tensor
        del tensor._contents
    replacement = torch.Tensor._make_subclass(kind, plain, tensor.requires_grad)
    torch._C._swap_tensor_impl(tensor, replacement)
    tensor.__class__ = kind
