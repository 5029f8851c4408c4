# The docstrings repeat those of python/src, for editors and for the manual. tests/docs checks that they agree.

from collections.abc import Callable, Iterable, Mapping, Sequence
from types import EllipsisType
from typing import Any, Literal, Protocol, SupportsIndex, TypeAlias, TypedDict, final, overload, type_check_only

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

class _TagUsage(TypedDict):
    live_bytes: int
    peak_bytes: int
    reserved_bytes: int

class _TagStats(TypedDict):
    gpu: _TagUsage
    cpu: _TagUsage
    pinned: _TagUsage
    managed: _TagUsage
    limit: int | None
    sleepable: bool
    asleep: bool
    sleeping_bytes: int
    backup_bytes: int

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
    gpu_sleeping_bytes: int
    tags: dict[str, _TagStats]

_Memory: TypeAlias = Literal["cpu", "pinned", "managed", "gpu"]
_Layout: TypeAlias = Literal["layer_first", "block_first"]
_Shape: TypeAlias = SupportsIndex | Sequence[SupportsIndex]
_Index: TypeAlias = SupportsIndex | slice | EllipsisType | None
_Stream: TypeAlias = _StreamProtocol | _TorchStream | _CupyStream | int | None
_Cache: TypeAlias = _DLPack | Sequence[_DLPack]
_Ids: TypeAlias = _DLPack | Iterable[SupportsIndex]
_Progress: TypeAlias = Callable[[int, int], object]
# A name, or a dtype of NumPy or PyTorch.
_DType: TypeAlias = object

__version__: str
"""The release, as "major.minor.patch"."""

@type_check_only
class _NanobindType(type): ...

class Error(RuntimeError):
    """A failed precondition or CUDA call."""

class OutOfMemory(Error, MemoryError):  # noqa: N818
    """Memory ran out, or a limit was reached. The next request that fits succeeds."""

@final
class Stream(metaclass=_NanobindType):
    """A non-blocking CUDA stream. It lives until the tensors that used it are gone."""
    def __init__(self, device: int | None = None, priority: int = 0) -> None:
        """Creates one on `device`, or the current GPU. Lower runs first."""
    @property
    def handle(self) -> int:
        """The `cudaStream_t`, as an integer."""
    @property
    def device(self) -> int:
        """The index of its GPU."""
    def synchronize(self) -> None:
        """Blocks until the queued work is done."""
    def wait(self, other: _Stream) -> None:
        """Makes later work wait for what is queued on `other`. None is the current stream."""
    def __cuda_stream__(self) -> tuple[int, int]: ...

@final
class Tensor(metaclass=_NanobindType):
    """A strided view of memory that it keeps alive. Functions such as `empty`, `from_dlpack` and `load` make one."""
    @property
    def shape(self) -> tuple[int, ...]:
        """The extents. () is a scalar."""
    @property
    def strides(self) -> tuple[int, ...]:
        """In elements."""
    @property
    def dtype(self) -> str:
        """The element type's name."""
    @property
    def memory(self) -> _Memory:
        """'cpu', 'pinned', 'managed' or 'gpu'."""
    @property
    def device(self) -> int | None:
        """The index of the GPU, or None unless in gpu memory."""
    @property
    def data_ptr(self) -> int:
        """The address of the first element."""
    @property
    def nbytes(self) -> int:
        """The size of the elements."""
    @property
    def readonly(self) -> bool:
        """Whether its producer forbids writes."""
    @property
    def committed_bytes(self) -> int:
        """The size of all committed pages of the sparse tensor, also of those outside this view."""
    @property
    def page_size(self) -> int:
        """The bytes in each page of the sparse tensor."""
    def commit(self) -> None:
        """Backs every page that holds an element of this view of a sparse tensor. New pages read as zero.

        It does not wait for running kernels. After an error nothing has changed.
        """
    def decommit(self) -> None:
        """Gives up the pages that lie wholly inside this view of a sparse tensor. No other element changes.

        They return to the pool once the work queued on the device is done. The call does not wait for that.
        """
    def __len__(self) -> int: ...
    def __getitem__(self, key: _Index | tuple[_Index, ...], /) -> Tensor:
        """A view, by integers, slices, ... and None, as in NumPy."""
    @overload
    def reshape(self, shape: Sequence[SupportsIndex], /) -> Tensor:
        """A view with another shape, in which one extent may be -1. Raises ValueError if that needs a copy."""
    @overload
    def reshape(self, *shape: SupportsIndex) -> Tensor: ...
    def resize(self, shape: _Shape) -> None:
        """Changes the shape of a growable tensor in place. Its address and its elements, in row-major order, stay.

        New elements are uninitialised. Earlier views and exports keep their shapes and their memory. After an error
        nothing has changed.
        """
    def to(
        self, memory: _Memory | None = None, dtype: _DType = None, *, device: int | None = None, stream: _Stream = None
    ) -> Tensor:
        """A contiguous copy in another memory, type or device, or the tensor itself if none of them differs."""
    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """A DLPack capsule. The consumer's `stream` is made to wait for the tensor; -1 orders nothing."""
    def __dlpack_device__(self) -> tuple[int, int]:
        """DLPack's device type and index. Pinned memory counts as CPU, and managed as CUDA."""
    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        """Version 3, for gpu and managed memory."""
    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        """A NumPy array that shares the memory, or a copy of gpu memory. Waits for queued work on the tensor."""

def empty(
    shape: _Shape,
    dtype: _DType = "float32",
    memory: _Memory = "cpu",
    *,
    device: int | None = None,
    stream: _Stream = None,
    shareable: bool = False,
) -> Tensor:
    """An uninitialised tensor in 'cpu', 'pinned', 'managed' or 'gpu' memory.

    `dtype` is a name, or a dtype of NumPy or PyTorch. GPU memory comes from the pool of `device`, in the order of
    `stream`; both default to the current one. A `shareable` tensor has pages of its own, so that `share` and
    `multiprocessing` can give it to another process.
    """

def zeros(
    shape: _Shape,
    dtype: _DType = "float32",
    memory: _Memory = "cpu",
    *,
    device: int | None = None,
    stream: _Stream = None,
    shareable: bool = False,
) -> Tensor:
    """As `empty`, with every bit clear."""

def growable(
    shape: _Shape,
    max_shape: _Shape,
    dtype: _DType = "float32",
    memory: Literal["cpu", "gpu"] = "cpu",
    *,
    device: int | None = None,
) -> Tensor:
    """An uninitialised tensor in 'cpu' or 'gpu' memory that `resize` can take to any size up to that of `max_shape`."""

def sparse(
    shape: _Shape,
    dtype: _DType = "float32",
    memory: Literal["cpu", "gpu"] = "cpu",
    *,
    device: int | None = None,
    page_size: int | str | None = None,
) -> Tensor:
    """A tensor of up to 1 TiB in 'cpu' or 'gpu' memory that has no pages until a view of it is committed.

    `page_size` is a power of two from 2 to 128 MiB, as a number or as '2MiB'. By default it is a 512th of the tensor,
    within those bounds. Other libraries must not touch elements that have no page.
    """

def _sleep(tag: str, keep: bool, progress: _Progress, /) -> int: ...
def _wake(tag: str, stream: object, progress: _Progress, /) -> None: ...
def _swap(sleep: str, wake: str, progress: _Progress, /) -> None: ...
def stop_trace() -> None:
    """Completes the trace, as the process's exit does. Raises `Error` if some of it could not be written."""

def check_memory() -> None:
    """Under `TENSORHOLD_DEBUG=1`: waits for all queued work, and raises `Error` for the overruns and writes after a
    free that were found now or since the last call.
    """

def _open_tag(name: str, sleepable: bool, limit: int | None, /) -> int: ...

@final
class _Scope(metaclass=_NanobindType):
    @property
    def is_open(self) -> bool: ...
    @property
    def has_missed(self) -> bool: ...
    @property
    def tag(self) -> int: ...
    def lend(self) -> _Scope: ...
    def close(self) -> None: ...

def _open_scope(tag: int, owners: list[object], task: int, loop_is_silent: bool, /) -> _Scope: ...
def _count_turn(kept: list[_Scope], task: int, /) -> None: ...
def _inherit_scopes(scopes: list[_Scope], /) -> None: ...
def _hide_scopes(scopes: list[_Scope], hidden: bool, /) -> None: ...
def _switch_greenlet(origin: int, target: int, /) -> None: ...
def _end_greenlet(ended: int, /) -> None: ...
def _active_scopes() -> list[_Scope]: ...
def _refresh_scopes() -> None: ...
def _watch_eager_tasks(tasks: set[Any], /) -> None: ...
def _generator_of(frame: object, /) -> object: ...
def _state_layout() -> tuple[int, int, int, int]: ...
def _probed_state_layout() -> tuple[int, int, int, int]: ...
def _parse_bytes(text: str, /) -> int: ...
def _start_trace(path: bytes, /) -> bytes: ...
def _report_at_exit() -> None: ...
def from_dlpack(x: object, /) -> Tensor:
    """Shares the memory of a DLPack tensor or capsule, without a copy.

    Later work on the result waits for the producer's stream. Raises BufferError for a type, device or layout that a
    Tensor cannot have. So does any use of its memory once PyTorch has reallocated the tensor.
    """

def copy(src: _DLPack, dst: _DLPack, stream: _Stream = None) -> None:
    """Copies between DLPack tensors of one shape, with any strides and memory, converting if the types differ.

    It runs on `stream`, or the framework's current one. Without `stream`, and outside a capture, all host memory is
    finished with on return. With it, only pageable memory is.
    """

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
) -> None:
    """Copies block `src_ids[i]` to block `dst_ids[i]` of a paged cache, in every layer. It waits as `copy` does.

    A cache is a DLPack tensor in gpu, pinned or managed memory, of the shape (layers, blocks, ...) or, as
    'block_first', (blocks, layers, ...), where `layer_axes` axes make up the layers. It may also be a list, which is
    then the first of those axes: with `layer_axes=2`, its tensors are (2, blocks, ...) or (blocks, 2, ...). Converts if
    the types differ.
    """

def stats(device: int | None = None) -> _Stats:
    """What Tensorhold holds in this process, with the pool of `device` or the current GPU.

    "tags" maps each tag to its live, peak and reserved bytes in each kind of memory.
    """

def trim(device: int | None = None) -> None:
    """Waits for pending frees, and gives back idle pinned memory, and that of `device` or the current GPU."""

def device_count() -> int:
    """The number of usable GPUs: 0 without a driver."""

def hold(tensor: object) -> Hold:
    """Keeps the tensor's GPU memory in place even after it is freed or resized, as for a graph that uses it."""

def share(tensor: _DLPack | Mapping[str, _DLPack], *, expose_neighbours: bool = False, importers: int = 1) -> bytes:
    """A secret ticket with which `open_shared` maps the tensor in another process. Waits for work on the tensor.

    A mapping of names to tensors, such as a state dict, gets one ticket for all.

    The tensor was made with `shareable=True`, or else lies in Tensorhold's GPU pool and needs `expose_neighbours`:
    importers can then read and write all that is in its pages. The memory is kept until the ticket has been opened
    `importers` times, and then until all have let go or died.
    """

def open_shared(ticket: bytes, timeout: float = 60.0, *, device: int | None = None) -> Any:
    """Maps the tensor of a ticket, whose maker must be alive. The result outlives that process.

    The ticket of a mapping gives a dict, all of whose memory is kept until its last tensor is dropped. GPU tensors are
    on their own GPU, or else on `device`, which must be a peer of that.
    """

def revoke(ticket: bytes) -> bool:
    """Refuses further importers of a ticket. False if it was of no use already."""

def revoke_all() -> int:
    """Revokes every ticket of this process, those of multiprocessing too. Returns how many awaited an importer."""

def _library_path() -> str: ...
def _save_safetensors(
    tensors: list[tuple[str, object]], path: bytes, metadata: dict[str, str], shard_bytes: int, progress: _Progress, /
) -> bytes: ...
def _save_npy(tensor: object, path: bytes, progress: _Progress, /) -> None: ...
def _prepare(sizes: list[int], device: int | None, /) -> None: ...
def _describe_dtype(dtype: _DType, /) -> tuple[str, int]: ...
def _open_message(ticket: bytes, device: int | None) -> Tensor: ...
def _count_round_trips() -> int: ...
def _decline(ticket: bytes, /) -> None: ...
def _make_cupy_hooks(
    find_stream: int, make_error: Callable[[int, int, str], Any], keeps_awake: bool, /
) -> tuple[int, int, int]: ...
def _allocate_for_any_stream(size: int, device: int, /) -> int: ...
def _free_after_device(address: int, device: int, /) -> None: ...
def _pool_limit(device: int, /) -> int: ...
def _snapshot(tensors: list[tuple[str, object]], /) -> list[Tensor]: ...
def _zero_bytes(address: int, size: int, /) -> None: ...
def _pool_segment_calls() -> tuple[int, int]: ...
def _segment_calls() -> tuple[int, int]: ...

@final
class _Loan(metaclass=_NanobindType):
    def __init__(self, tensor: _DLPack, /) -> None: ...
    def offer(self) -> bytes: ...

@final
class _CaptureGuard(metaclass=_NanobindType):
    def __init__(self, handle: int, /) -> None: ...
    def __enter__(self) -> None: ...
    def __exit__(self, *exception: object) -> None: ...

@final
class Hold(metaclass=_NanobindType):
    """Keeps a block of the GPU pool from reuse until it is released or dropped."""
    def release(self) -> None:
        """Lets go. Whatever needed the block must be done."""

@final
class MulticastTensor(metaclass=_NanobindType):
    """A tensor on each of some ranks of one host."""
    @property
    def local(self) -> Tensor:
        """This rank's tensor."""
    @property
    def peers(self) -> list[Tensor]:
        """Each rank's tensor, in the order of `ranks`."""
    @property
    def ranks(self) -> tuple[int, ...]:
        """In rising order."""
    @property
    def multicast_ptr(self) -> int | None:
        """The address for multimem instructions, or None."""
    @property
    def multicast_problem(self) -> str | None:
        """Why there is no multicast, or None."""
    @property
    def atomics_problem(self) -> str | None:
        """Why a kernel's addToAll would be refused, or None."""
    @property
    def kernel_argument(self) -> bytes:
        """The bytes of a TeamPointer, to pass to a kernel by value."""

@final
class DeviceBarrier(metaclass=_NanobindType):
    """The memory behind a barrier in kernels."""
    @property
    def kernel_argument(self) -> bytes:
        """The bytes of a BarrierRef, to pass to a kernel by value."""
    def check(self) -> None:
        """Raises Error, naming the cause, if a wait has failed or the group is broken. Synchronise first."""

@final
class Group(metaclass=_NanobindType):
    """Processes that allocate tensors together. Those on one host form a domain, and reach each other's memory."""
    def __init__(
        self,
        rank: int,
        size: int,
        all_gather: Callable[[bytes, float], Iterable[bytes | bytearray]],
        *,
        memory: Literal["cpu", "gpu"] = "gpu",
        device: int | None = None,
        multicast: Literal["require", "prefer", "off"] = "prefer",
        timeout: float = 60.0,
        arena_bytes: int = 134217728,
        host: str | None = None,
    ) -> None:
        """Collective. Calls `all_gather(data, seconds)` once, for every rank's `data` in rank order."""
    @property
    def rank(self) -> int:
        """This process's."""
    @property
    def size(self) -> int:
        """The number of ranks on all hosts."""
    @property
    def domain(self) -> tuple[int, ...]:
        """The ranks on this host."""
    @property
    def shares_gpu(self) -> bool:
        """Whether two ranks of the domain are on one GPU, where a wait in a kernel is slow."""
    def empty(
        self, shape: _Shape, dtype: _DType = "float32", *, ranks: Iterable[SupportsIndex] | None = None
    ) -> MulticastTensor:
        """Collective over `ranks`, by default the domain: an uninitialised MulticastTensor."""
    def device_barrier(
        self, channels: int = 1, *, ranks: Iterable[SupportsIndex] | None = None, timeout: float | None = None
    ) -> DeviceBarrier:
        """Collective over `ranks`, by default the domain."""
    def barrier(self) -> None:
        """Collective over the domain. It waits for no GPU work."""
    def close(self) -> None:
        """Collective over the domain: waits for every rank's GPU, and frees all that no tensor has."""

@final
class _Files(metaclass=_NanobindType):
    def __init__(self, path: bytes, /) -> None: ...
    def is_npy(self) -> bool: ...
    def metadata(self) -> dict[str, str]: ...
    def paths(self) -> list[bytes]: ...
    def tensors(self) -> list[tuple[str, str, tuple[int, ...], int]]: ...
    def load_into(
        self, targets: list[tuple[str, list[tuple[int, int, int]], object]], direct: bool, progress: _Progress, /
    ) -> None: ...

def _parse_budget(budget: object, /) -> int: ...
def _least_budget(groups: Sequence[tuple[Sequence[int], int]], device: int, other_bytes: int, /) -> int: ...

@final
class _Streamer(metaclass=_NanobindType):
    def __init__(
        self,
        groups: Sequence[tuple[Sequence[int], int]],
        budget: int,
        device: int,
        other_bytes: int,
        yields_memory: bool,
        after_rearranging: Callable[[], object],
        /,
    ) -> None: ...
    def address(self, group: int, index: int, /) -> int: ...
    def acquire(self, group: int, stream: int, /) -> None: ...
    def release(self, group: int, stream: int, is_written: bool | None) -> bool: ...
    def is_resident(self, group: int, /) -> bool: ...
    def set_budget(self, budget: int, /) -> None: ...
    def prefer(self, groups: Sequence[int], /) -> None: ...
    def stats(self) -> dict[str, int]: ...
