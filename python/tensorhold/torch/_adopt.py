"""Moving an existing module under a sleepable tag."""

import bisect
import collections
from collections.abc import Iterable
from typing import Any, TypeVar

import tensorhold
from tensorhold.torch._memory import bytes_of, empty, streamed_address_of, tag_of
from tensorhold.torch._tenants import tenants_of

_Module = TypeVar("_Module")

# Old memory goes back to the driver after each such amount, so this is about the most that is on the GPU twice.
_STEP_BYTES = 128 << 20


def adopt(module: _Module, tag: str) -> _Module:
    """Moves the GPU parameters and buffers of a module, or of a pipeline's modules, under a sleepable tag.

    They stay the same objects, and those that share memory still do. Their addresses change, so capture graphs
    afterwards. Calling the module while it sleeps raises `Error`, and `sleep(keep=False)` keeps its buffers. It needs
    no `install`. Returns `module`.
    """
    import torch

    modules = list_modules(module)
    with tensorhold.tag(tag, sleepable=True):
        pass  # Checks the name, and makes the tag even if nothing is to move.
    if tensorhold.stats()["tags"][tag]["asleep"]:
        raise tensorhold.Error(f"adopt: the tag {tag!r} is asleep; wake it first")
    shares = _group_by_storage(modules, tag)
    # Work on any stream may still be writing them.
    for device in {tensors[0].device for tensors in shares}:
        torch.cuda.synchronize(device)
    moved_bytes = 0
    for batch in _group_by_segment(shares):
        moved_bytes += _move(batch, tag)
        if moved_bytes >= _STEP_BYTES:
            torch.cuda.empty_cache()
            moved_bytes = 0
    if shares:
        torch.cuda.empty_cache()
    tenants_of(tag).add(modules)
    return module


def list_modules(owner: Any) -> list[Any]:
    """The module itself, or the modules among a diffusers pipeline's components."""
    import torch

    if isinstance(owner, torch.nn.Module):
        return [owner]
    if not isinstance(components := getattr(owner, "components", None), dict):
        raise TypeError(f"expected a torch.nn.Module or a pipeline, not {type(owner).__name__}")
    return [each for each in components.values() if isinstance(each, torch.nn.Module)]


def _group_by_storage(modules: Iterable[Any], tag: str) -> list[list[Any]]:
    """The tensors to move, with those that share a storage together. Refuses what cannot move before anything does."""
    import torch

    shares = collections.defaultdict(list)
    for module in modules:
        for name, tensor in (*module.named_parameters(), *module.named_buffers()):
            if not tensor.is_cuda:
                continue
            if tensor.layout != torch.strided or tensor.is_quantized or hasattr(tensor, "__tensor_flatten__"):
                raise tensorhold.Error(f"adopt: {name!r} is a {type(tensor).__name__} without plain memory of its own")
            storage = tensor.untyped_storage()
            if streamed_address_of(storage) is not None:
                raise tensorhold.Error(f"adopt: {name!r} is under a budget; call `remove` on the result of `fit` first")
            if (former := tag_of(storage)) not in (None, tag):
                raise tensorhold.Error(f"adopt: {name!r} is under the tag {former!r} already")
            if former is None and storage.nbytes():
                shares[storage.data_ptr()].append(tensor)
    return list(shares.values())


def _group_by_segment(shares: list[list[Any]]) -> list[list[list[Any]]]:
    """PyTorch's own allocator gives a segment back only when all of it is free, so its tensors move together."""
    import torch

    if not shares or torch.cuda.get_allocator_backend() != "native":
        return [[tensors] for tensors in shares]
    segments = sorted(
        (each["address"], each["total_size"]) for each in torch.cuda.memory_snapshot() if not each["is_expandable"]
    )
    batches = collections.defaultdict(list)
    for tensors in shares:
        address = tensors[0].untyped_storage().data_ptr()
        begin, size = segments[bisect.bisect(segments, (address + 1, 0)) - 1] if segments else (0, 0)
        batches[begin if begin <= address < begin + size else address].append(tensors)
    return list(batches.values())


def _move(batch: list[list[Any]], tag: str) -> int:
    """Returns the bytes that it moved."""
    import torch

    device = batch[0][0].device
    size = sum(tensors[0].untyped_storage().nbytes() for tensors in batch)
    # Transformers loads a whole model into one segment. That waits on the host while the segment is given back.
    is_too_large = len(batch) > 1 and size > _STEP_BYTES
    try:
        if is_too_large:
            for tensors in batch:
                _rehouse(tensors, torch.device("cpu"), None)
            torch.cuda.empty_cache()
        for tensors in batch:
            _rehouse(tensors, device, tag)
    finally:
        for tensors in batch:
            if not tensors[0].is_cuda:  # After a failure, such as the tag's limit.
                _rehouse(tensors, device, None)
        torch.cuda.synchronize(device)
    return size


def _rehouse(tensors: list[Any], device: Any, tag: str | None) -> None:
    """Gives tensors that share a storage a copy of it."""
    import torch

    old = tensors[0].untyped_storage()
    new = empty((old.nbytes(),), torch.uint8, device, tag)
    tensorhold.copy(bytes_of(old), new)
    for tensor in tensors:
        view = torch.empty(0, dtype=tensor.dtype, device=device)
        tensor.data = view.set_(new.untyped_storage(), tensor.storage_offset(), tensor.shape, tensor.stride())
