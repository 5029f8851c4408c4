from collections.abc import Iterable, Sequence
from types import EllipsisType
from typing import Any, Literal, Protocol, SupportsIndex, TypeAlias, TypedDict, final, overload

class _DLPack(Protocol):
    def __dlpack__(self) -> object: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...

class _StreamProtocol(Protocol):
    def __cuda_stream__(self) -> tuple[int, int]: ...

class _TorchStream(Protocol):
    @property
    def cuda_stream(self) -> int: ...

class _CupyStream(Protocol):
    @property
    def ptr(self) -> int: ...

class _Stats(TypedDict):
    cpu_bytes: int
    pinned_bytes: int
    managed_bytes: int
    gpu_live_bytes: int
    gpu_held_bytes: int
    gpu_reserved_bytes: int
    gpu_peak_live_bytes: int
    gpu_peak_reserved_bytes: int
    gpu_pages_created: int
    gpu_pages_moved: int
    gpu_host_waits: int

_Memory: TypeAlias = Literal["cpu", "pinned", "managed", "gpu"]
_Layout: TypeAlias = Literal["layer_first", "block_first"]
_Shape: TypeAlias = SupportsIndex | Sequence[SupportsIndex]
_Index: TypeAlias = SupportsIndex | slice | EllipsisType | None
_Stream: TypeAlias = _StreamProtocol | _TorchStream | _CupyStream | int | None
_Cache: TypeAlias = _DLPack | Sequence[_DLPack]
_Ids: TypeAlias = _DLPack | Iterable[SupportsIndex]
# A name, or a dtype of NumPy or PyTorch.
_DType: TypeAlias = object

__version__: str

class Error(RuntimeError): ...
class OutOfMemory(Error): ...  # noqa: N818

@final
class Stream:
    def __init__(self, device: int | None = None, priority: int = 0) -> None: ...
    @property
    def handle(self) -> int: ...
    @property
    def device(self) -> int: ...
    def synchronize(self) -> None: ...
    def wait(self, other: _Stream) -> None: ...
    def __cuda_stream__(self) -> tuple[int, int]: ...

@final
class Tensor:
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def strides(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> str: ...
    @property
    def memory(self) -> _Memory: ...
    @property
    def device(self) -> int | None: ...
    @property
    def data_ptr(self) -> int: ...
    @property
    def nbytes(self) -> int: ...
    @property
    def readonly(self) -> bool: ...
    def __len__(self) -> int: ...
    def __getitem__(self, key: _Index | tuple[_Index, ...], /) -> Tensor: ...
    @overload
    def reshape(self, shape: Sequence[SupportsIndex], /) -> Tensor: ...
    @overload
    def reshape(self, *shape: SupportsIndex) -> Tensor: ...
    def to(
        self, memory: _Memory | None = None, dtype: _DType = None, *, device: int | None = None, stream: _Stream = None
    ) -> Tensor: ...
    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...
    @property
    def __cuda_array_interface__(self) -> dict[str, Any]: ...
    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any: ...

def empty(
    shape: _Shape,
    dtype: _DType = "float32",
    memory: _Memory = "cpu",
    *,
    device: int | None = None,
    stream: _Stream = None,
) -> Tensor: ...
def zeros(
    shape: _Shape,
    dtype: _DType = "float32",
    memory: _Memory = "cpu",
    *,
    device: int | None = None,
    stream: _Stream = None,
) -> Tensor: ...
def from_dlpack(x: object, /) -> Tensor: ...
def copy(src: _DLPack, dst: _DLPack, stream: _Stream = None) -> None: ...
def copy_blocks(
    src: _Cache,
    src_ids: _Ids,
    dst: _Cache,
    dst_ids: _Ids,
    stream: _Stream = None,
    *,
    src_layout: _Layout = "layer_first",
    dst_layout: _Layout = "layer_first",
    layer_axes: int = 1,
) -> None: ...
def stats(device: int | None = None) -> _Stats: ...
def trim(device: int | None = None) -> None: ...
def device_count() -> int: ...
def hold(tensor: object) -> Hold: ...
def _library_path() -> str: ...

class Hold:
    def release(self) -> None: ...
