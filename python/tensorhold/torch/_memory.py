"""PyTorch tensors under a sleepable tag or a budget, with or without `install`."""

import math
from collections.abc import Sequence
from typing import Any

import tensorhold

# Attributes of an UntypedStorage. PyTorch keeps them for as long as the storage lives.
_TAG = "_tensorhold_tag"
STREAMED_ADDRESS = "_tensorhold_streamed_address"


def empty(shape: Sequence[int], dtype: Any, device: Any, tag: str | None) -> Any:
    """As `torch.empty`. The tag counts only on a GPU."""
    import torch

    size = math.prod(shape) * dtype.itemsize
    if tag is None or device.type != "cuda" or size == 0:
        return torch.empty(shape, dtype=dtype, device=device)
    with tensorhold.tag(tag, sleepable=True):
        if torch.cuda.get_allocator_backend() == "tensorhold":
            block = torch.empty(size, dtype=torch.uint8, device=device)
        else:
            index = torch.cuda.current_device() if device.index is None else device.index
            block = torch.from_dlpack(tensorhold.empty(size, "uint8", "gpu", device=index))
    storage = block.untyped_storage()
    setattr(storage, _TAG, tag)
    # No view of `block`, which autograd would treat differently from a tensor of its own.
    return torch.empty(0, dtype=dtype, device=block.device).set_(storage, 0, shape)


def bytes_of(storage: Any, begin: int = 0, size: int | None = None) -> Any:
    """A stretch of a storage, or all of it, as a tensor of bytes."""
    import torch

    shape = (storage.nbytes() if size is None else size,)
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage, begin, shape)


def stretch_of(tensor: Any) -> tuple[int, int]:
    """Where in its storage the tensor begins, and how many bytes it covers from there."""
    last = sum((extent - 1) * stride for extent, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.storage_offset() * tensor.itemsize, (last + 1) * tensor.itemsize if tensor.numel() else 0


def tag_of(storage: Any) -> str | None:
    """The tag that `empty` has put the storage under, if any."""
    return getattr(storage, _TAG, None)


def streamed_address_of(storage: Any) -> int | None:
    """The address of the weight under a budget that the storage stands for, if any."""
    return getattr(storage, STREAMED_ADDRESS, None)
