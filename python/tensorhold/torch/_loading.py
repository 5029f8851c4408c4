"""The safetensors package's `load_file` and `safe_open`, on Tensorhold's loader. Neither needs `install`."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from tensorhold import Checkpoint, Error, TensorInfo
from tensorhold._checkpoint import Path
from tensorhold._progress import Progress
from tensorhold.torch._memory import empty

_LARGEST_SMALL_BLOCK = 1 << 20  # The pool keeps blocks up to this size apart from the others.
_WIDE_FLOATS = ("float32", "float16", "bfloat16")
_FORMAT_NAMES = {
    "bool": "BOOL",
    "bfloat16": "BF16",
    "complex64": "C64",
    **{f"{kind}{bits}": f"{kind[0].upper()}{bits}" for kind in ("int", "uint", "float") for bits in (8, 16, 32, 64)},
    **{f"float8_{kind}": f"F8_{kind.upper()}" for kind in ("e5m2", "e4m3fnuz", "e5m2fnuz")},
    "float8_e4m3fn": "F8_E4M3",
    "float8_e8m0fnu": "F8_E8M0",
    "float6_e2m3fn": "F6_E2M3",
    "float6_e3m2fn": "F6_E3M2",
    "float4_e2m1fn": "F4",
}


def load_file(
    filename: Path, device: Any = "cpu", *, backend: str = "mmap", direct: bool = False, progress: Progress = True
) -> dict[str, Any]:
    """A dict of PyTorch tensors on `device`. It also takes an index or a model's folder.

    `backend` changes nothing, since files are always read. `direct` and `progress` are as in `Checkpoint.load`.
    """
    checkpoint = _open(filename)
    return read_tensors(checkpoint, checkpoint.tensors, device, direct=direct, progress=progress)


class safe_open:  # noqa: N801 - the name of the class that it stands in for
    """As `safetensors.safe_open`, for the framework "pt". It also takes an index or a model's folder.

    A slice reads only the rows and columns that it needs. Each result is a tensor of its own, complete on return.
    """

    def __init__(self, filename: Path, framework: str = "pt", device: Any = "cpu", *, backend: str = "mmap") -> None:
        if framework not in ("pt", "torch", "pytorch"):
            raise ValueError(f"this safe_open gives PyTorch's tensors, so the framework is 'pt', not {framework!r}")
        self._opened: Checkpoint | None = _open(filename)
        self._device = device

    def __enter__(self) -> "safe_open":
        return self

    def __exit__(self, *_exception: object) -> None:
        self._opened = None

    def keys(self) -> list[str]:
        """The names of the tensors, sorted."""
        return sorted(self._checkpoint.tensors)

    def offset_keys(self) -> list[str]:
        """The names in the order of their bytes."""
        return list(self._checkpoint.tensors)

    def metadata(self) -> dict[str, str] | None:
        """The keys and values that the files hold beside their tensors, or None if there are none."""
        return dict(self._checkpoint.metadata) or None

    def get_tensor(self, name: str) -> Any:
        """Reads one whole tensor."""
        return self.get_slice(name)[...]

    def get_tensors(self) -> dict[str, Any]:
        """Reads all tensors, which is quicker than one by one."""
        return read_tensors(self._checkpoint, self._checkpoint.tensors, self._device)

    def get_slice(self, name: str) -> "StoredTensor":
        """The tensor, still in its file. The result has `get_shape()` and `get_dtype()`, and indexing it reads."""
        return StoredTensor(self._checkpoint, name, self._device)

    @property
    def _checkpoint(self) -> Checkpoint:
        if self._opened is None:
            raise Error("the file is closed")
        return self._opened


class StoredTensor:
    """A tensor that is still in its file. Indexing reads it."""

    def __init__(self, checkpoint: Checkpoint, name: str, device: Any) -> None:
        self.checkpoint, self.name = checkpoint, name
        self._info, self._device = checkpoint._info(name), device

    @property
    def nbytes(self) -> int:
        return self._info.nbytes

    def get_shape(self) -> list[int]:
        return list(self._info.shape)

    def get_dtype(self) -> str:
        """As the format names it, such as "BF16"."""
        return _FORMAT_NAMES[self._info.dtype]

    def __getitem__(self, key: Any) -> Any:
        items = list(key) if isinstance(key, tuple) else [key]
        shape = self._info.shape
        if (dots := [place for place, item in enumerate(items) if item is ...]) and len(items) <= len(shape) + 1:
            items[dots[0] : dots[0] + 1] = [slice(None)] * (len(shape) + 1 - len(items))
        is_plain = len(items) <= len(shape) and all(type(item) in (int, slice) for item in items)
        if not is_plain or self._info.dtype == "float4_e2m1fn":
            return read_tensors(self.checkpoint, [self.name], self._device)[self.name][key].contiguous()
        # The box around the elements is read, and PyTorch picks them from it.
        picks = [_pick(item, extent) for item, extent in zip(items, shape, strict=False)]
        box = read_tensors(self.checkpoint, [self.name], self._device, {self.name: tuple(each[0] for each in picks)})
        return box[self.name][tuple(each[1] for each in picks)].contiguous()


def _pick(item: int | slice, extent: int) -> tuple[slice, int | slice]:
    """The stretch of an axis to read, and what to take from that."""
    if isinstance(item, int):
        if not -extent <= item < extent:
            raise IndexError(f"index {item} is out of bounds for an axis of {extent}")
        return slice(item % extent, item % extent + 1), 0
    start, stop, step = item.indices(extent)
    if step < 0:
        raise ValueError(f"a step is above 0, not {step}")
    return slice(start, max(start, stop)), slice(None, None, step)


def read_tensors(
    checkpoint: Checkpoint,
    names: Iterable[str],
    device: Any,
    boxes: Mapping[str, tuple[slice, ...]] | None = None,
    *,
    dtypes: Mapping[str, Any] | None = None,
    tag: str | None = None,
    direct: bool = False,
    progress: Progress = False,
) -> dict[str, Any]:
    """New tensors, in one load. Those on a GPU go under `tag`, if there is one.

    `dtypes` has the types that the caller will convert to. The load does that itself among the usual floats, which
    spares the GPU a second copy, and otherwise leaves the stored type.
    """
    import torch

    device = torch.device("cpu" if device is None else device)
    place = device if device.type == "cuda" else torch.device("cpu")
    boxes, dtypes = boxes or {}, dtypes or {}
    plans = {name: plan_read(name, checkpoint._info(name), boxes.get(name, ()), dtypes.get(name)) for name in names}
    if len(plans) > 1 and tag is None and place.type == "cuda" and torch.cuda.get_allocator_backend() == "tensorhold":
        # One block for all of them, freed at once, makes the pool grow in a few large pages.
        sizes = (shape.numel() * dtype.itemsize for shape, dtype in plans.values())
        torch.empty(sum(size for size in sizes if size > _LARGEST_SMALL_BLOCK), dtype=torch.uint8, device=place)
    tensors = {name: empty(shape, dtype, place, tag) for name, (shape, dtype) in plans.items()}
    filled = {name: tensor for name, tensor in tensors.items() if tensor.numel()}
    checkpoint.load_into(filled, slices=boxes, direct=direct, progress=progress)
    return {name: tensor.to(device) for name, tensor in tensors.items()}


def _open(filename: Path) -> Checkpoint:
    try:
        return Checkpoint(filename)
    except Error:
        if not os.path.exists(os.fsencode(filename) + b".index.json"):
            os.stat(filename)  # Callers of the safetensors package expect FileNotFoundError.
        raise


def plan_read(name: str, info: TensorInfo, box: tuple[slice, ...], wanted: Any) -> tuple[Any, Any]:
    """The shape and type of the tensor to read into."""
    import torch

    kind, shape = info.dtype, (*(each.stop - each.start for each in box), *info.shape[len(box) :])
    if kind == "float4_e2m1fn" and shape and shape[-1] % 2 == 0:
        kind, shape = "float4_e2m1fn_x2", (*shape[:-1], shape[-1] // 2)
    if kind in _WIDE_FLOATS and str(wanted).removeprefix("torch.") in _WIDE_FLOATS:
        return torch.Size(shape), wanted
    if not isinstance(dtype := getattr(torch, kind, None), torch.dtype):
        raise Error(f"PyTorch has no type for {name!r}, which is {info.dtype} of shape {info.shape}")
    return torch.Size(shape), dtype
