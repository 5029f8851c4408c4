"""The safetensors package's `load_file`, on Tensorhold's loader. It does not need `install`."""

import os
from typing import Any

from tensorhold import Checkpoint, Error, TensorInfo
from tensorhold._checkpoint import Path
from tensorhold._progress import Progress

_LARGEST_SMALL_BLOCK = 1 << 20  # The pool keeps blocks up to this size apart from the others.


def load_file(
    filename: Path, device: Any = "cpu", *, backend: str = "mmap", direct: bool = False, progress: Progress = True
) -> dict[str, Any]:
    """A dict of PyTorch tensors on `device`. It also takes an index or a model's folder.

    `backend` changes nothing, since files are always read. `direct` and `progress` are as in `Checkpoint.load`.
    """
    import torch

    try:
        checkpoint = Checkpoint(filename)
    except Error:
        if not os.path.exists(os.fsencode(filename) + b".index.json"):
            os.stat(filename)  # Callers of the safetensors function expect FileNotFoundError.
        raise
    device = torch.device("cpu" if device is None else device)
    place = device if device.type == "cuda" else torch.device("cpu")
    if place.type == "cuda" and torch.cuda.get_allocator_backend() == "tensorhold":
        # One block for all of them, freed at once, makes the pool grow in a few large pages.
        sizes = (info.nbytes for info in checkpoint.tensors.values() if info.nbytes > _LARGEST_SMALL_BLOCK)
        torch.empty(sum(sizes), dtype=torch.uint8, device=place)
    tensors = {name: _empty(name, info, place) for name, info in checkpoint.tensors.items()}
    filled = {name: tensor for name, tensor in tensors.items() if tensor.numel()}
    checkpoint.load_into(filled, direct=direct, progress=progress)
    return {name: tensor.to(device) for name, tensor in tensors.items()}


def _empty(name: str, info: TensorInfo, device: Any) -> Any:
    import torch

    kind, shape = info.dtype, info.shape
    if kind == "float4_e2m1fn" and shape and shape[-1] % 2 == 0:
        kind, shape = "float4_e2m1fn_x2", (*shape[:-1], shape[-1] // 2)
    if not isinstance(dtype := getattr(torch, kind, None), torch.dtype):
        raise Error(f"PyTorch has no type for {name!r}, which is {info.dtype} of shape {info.shape}")
    return torch.empty(shape, dtype=dtype, device=device)
