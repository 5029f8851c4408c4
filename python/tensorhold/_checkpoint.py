"""Loading safetensors and .npy files."""

import functools
import math
import operator
import os
import re
from collections.abc import Iterable, Mapping
from types import EllipsisType
from typing import Any, Literal, NamedTuple

from tensorhold._core import Error, Tensor, _describe_dtype, _Files, _prepare, empty
from tensorhold._progress import Progress, reporter

Path = str | bytes | os.PathLike[str] | os.PathLike[bytes]
Memory = Literal["cpu", "pinned", "managed", "gpu"]
Key = slice | EllipsisType | tuple[slice | EllipsisType, ...]
_Ranges = list[tuple[int, int, int]]

_WIDE_FLOATS = ("float64", "float32", "float16", "bfloat16")
_SCALED_FLOATS = ("float8_", "float6_", "float4_")
_PACKING_INTEGERS = ("int8", "uint8", "int16", "uint16", "int32", "uint32")
# These three match the last part of a tensor's name.
_WEIGHT = re.compile(r"weight|^w(_q)?$|^_?q?data$|^kernel$|^codes$", re.IGNORECASE)
_SCALE = re.compile(r"(?<!logit_)(?<!layer_)scale|absmax|amax|quant_map|^SCB$|zero|offset|^biases$")
_ACTIVATION_SCALE = re.compile(r"(input|output|q|k|v|kv)_scale")


class TensorInfo(NamedTuple):
    """A stored tensor."""

    dtype: str
    """The element type's name."""
    shape: tuple[int, ...]
    """The extents. () is a scalar."""
    nbytes: int
    """The size of the elements in the file."""


def _to_ranges(name: str, shape: tuple[int, ...], key: Key) -> _Ranges:
    """The axis, start and length for every axis."""
    items = list(key) if isinstance(key, tuple) else [key]
    dots = next((place for place, item in enumerate(items) if item is ...), len(items))
    before, after = items[:dots], items[dots + 1 :]
    if len(before) + len(after) > len(shape):
        raise IndexError(f"{name!r} has the shape {shape}, so {key!r} has too many slices")
    ranges = []
    for axis, item in enumerate([*before, *[slice(None)] * (len(shape) - len(before) - len(after)), *after]):
        if not isinstance(item, slice) or item.step not in (None, 1):
            raise IndexError(f"a part of {name!r} is given by slices without a step, not by {item!r}")
        # Python would cut such a slice short, and a wrong shard would load without a word.
        if any(end is not None and abs(operator.index(end)) > shape[axis] for end in (item.start, item.stop)):
            raise IndexError(f"{name!r} has the shape {shape}, so {item!r} passes the end of axis {axis}")
        start, stop, _ = item.indices(shape[axis])
        ranges.append((axis, start, max(stop - start, 0)))
    return ranges


def _find_scales(tensors: Mapping[str, TensorInfo]) -> set[str]:
    """The names of the tensors that say how to read quantised weights. No format marks them, so their names decide."""
    narrow = {name for name, info in tensors.items() if info.dtype.startswith(_SCALED_FLOATS)}
    packed = narrow | {name for name, info in tensors.items() if info.dtype in _PACKING_INTEGERS}
    # An integer tensor that is not named as a weight is a buffer, such as a mask.
    weights = narrow | {name for name in packed if _WEIGHT.search(name.rpartition(".")[2])}
    layers = {name.rpartition(".")[0] for name in weights}

    def is_scale(name: str, info: TensorInfo) -> bool:
        layer, _, last = name.rpartition(".")
        if (narrow and info.dtype == "float32") or (weights and _ACTIVATION_SCALE.fullmatch(last)):
            return True
        if _SCALE.search(last):
            return layer in layers or layer in packed or name.rpartition("_scale")[0] in packed
        # A lone number beside a narrow weight is its scale, whatever it is called.
        return bool(narrow) and layer in layers and math.prod(info.shape) == 1 and not last.endswith(("bias", "scale"))

    return {name for name, info in tensors.items() if is_scale(name, info)}


class Checkpoint:
    """A .safetensors file, an index, a model's folder or a .npy file. Opening one reads only the headers.

    `tensors` maps each name to a `TensorInfo`, `metadata` is that of all files, and `files` has their paths.
    """

    def __init__(self, path: Path) -> None:
        self._files = _Files(os.fsencode(path))
        self.tensors = {row[0]: TensorInfo(*row[1:]) for row in self._files.tensors()}
        """A `TensorInfo` for each name."""
        self.metadata = self._files.metadata()
        """The keys and values that all files hold beside their tensors."""
        self.files = [os.fsdecode(file) for file in self._files.paths()]
        """The paths of the files."""

    def __repr__(self) -> str:
        return f"<tensorhold.Checkpoint of {len(self.tensors)} tensors in {len(self.files)} files>"

    def shard(self, name: str, axis: int, index: int, count: int) -> Key:
        """The value for `slices` that gives part `index` of `count` equal ones along `axis`."""
        shape = self._info(name).shape
        if not (-len(shape) <= axis < len(shape) and 0 <= index < count and shape[axis] % count == 0):
            raise ValueError(f"{name!r}, of shape {shape}, has no part {index} of {count} equal ones along axis {axis}")
        length = shape[axis] // count
        return (*[slice(None)] * (axis % len(shape)), slice(index * length, (index + 1) * length))

    def load(
        self,
        names: Iterable[str] | None = None,
        memory: Memory = "cpu",
        *,
        device: int | None = None,
        dtype: object = None,
        slices: Mapping[str, Key] | None = None,
        direct: bool = False,
        progress: Progress = True,
    ) -> dict[str, Tensor]:
        """New tensors for `names`, or for all. They are complete on return.

        `slices` maps a name to the part to take, as `np.s_[:, 64:128]`. `dtype` maps a name to the type to convert to,
        or is one type for all floats of 16 bits or more. One type leaves the scales of quantised weights alone, and all
        float32 if there are FP8, FP6 or FP4 tensors. `direct` bypasses the page cache, for files that are not in it.
        `progress` is called with the bytes done and in all; True shows a bar on a terminal if the load is long.
        """
        wanted = list(self.tensors if names is None else [names] if isinstance(names, str) else names)
        ranges = self._ranges(slices)
        types = dtype if isinstance(dtype, Mapping) else {}
        for name in types:
            self._info(name)
        convertible = self._convertible if dtype is not None and dtype is not types else set()
        plans = {}
        for name in wanted:
            info = self._info(name)
            shape = tuple(length for _, _, length in ranges[name]) if name in ranges else info.shape
            plans[name] = (shape, *_describe_dtype(dtype if name in convertible else types.get(name, info.dtype)))
        if memory == "gpu":
            _prepare([math.prod(shape) * bits // 8 for shape, _, bits in plans.values()], device)
        tensors = {name: empty(shape, kind, memory, device=device) for name, (shape, kind, _) in plans.items()}
        self._read(tensors, ranges, direct, progress)
        return tensors

    def load_into(
        self,
        destinations: Mapping[str, object],
        *,
        slices: Mapping[str, Key] | None = None,
        direct: bool = False,
        progress: Progress = True,
    ) -> None:
        """As `load`, into DLPack tensors of the right shapes, in any memory. Converts where a type differs."""
        self._read(destinations, self._ranges(slices), direct, progress)

    @functools.cached_property
    def _convertible(self) -> set[str]:
        """The tensors that a single `dtype` converts. All tensors count, since scales may be loaded apart."""
        return {name for name, info in self.tensors.items() if info.dtype in _WIDE_FLOATS} - _find_scales(self.tensors)

    def _read(
        self, destinations: Mapping[str, object], ranges: dict[str, _Ranges], direct: bool, progress: Progress
    ) -> None:
        targets = [(name, ranges.get(name, []), tensor) for name, tensor in destinations.items()]
        with reporter(progress, "Loading") as report:
            self._files.load_into(targets, bool(direct), report)

    def _ranges(self, slices: Mapping[str, Key] | None) -> dict[str, _Ranges]:
        if slices is not None and not isinstance(slices, Mapping):
            raise TypeError(f"slices maps names to parts, as {{{next(iter(self.tensors), 'name')!r}: {slices!r}}}")
        return {name: _to_ranges(name, self._info(name).shape, key) for name, key in (slices or {}).items()}

    def _info(self, name: str) -> TensorInfo:
        if name not in self.tensors:
            raise Error(f"the checkpoint has no tensor {name!r}")
        return self.tensors[name]


def load(path: Path, memory: Memory = "cpu", **options: Any) -> Any:
    """A dict of tensors for safetensors, and one tensor for a .npy file. The options are those of `Checkpoint.load`."""
    checkpoint = Checkpoint(path)
    tensors = checkpoint.load(memory=memory, **options)
    return tensors["array"] if checkpoint._files.is_npy() else tensors
