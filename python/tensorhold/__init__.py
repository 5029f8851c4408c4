"""Tensors in CPU, pinned, managed and GPU memory, shared with other libraries through DLPack without a copy."""

import atexit as _atexit
from multiprocessing.reduction import ForkingPickler as _ForkingPickler

from tensorhold._captures import guard_captures as _guard_captures
from tensorhold._checkpoint import Checkpoint, TensorInfo, load
from tensorhold._core import (
    DeviceBarrier,
    Error,
    Group,
    Hold,
    MulticastTensor,
    OutOfMemory,
    Stream,
    Tensor,
    __version__,
    _report_at_exit,
    check_memory,
    copy,
    copy_blocks,
    device_count,
    empty,
    from_dlpack,
    growable,
    hold,
    open_shared,
    revoke,
    revoke_all,
    share,
    sparse,
    stats,
    stop_trace,
    trim,
    zeros,
)
from tensorhold._diagnosis import start_trace
from tensorhold._nccl import stop_graph_registration as _stop_graph_registration
from tensorhold._save import save
from tensorhold._sleep import sleep, swap, wake
from tensorhold._tags import tag

__all__ = [
    "Checkpoint",
    "DeviceBarrier",
    "Error",
    "Group",
    "Hold",
    "MulticastTensor",
    "OutOfMemory",
    "Stream",
    "Tensor",
    "TensorInfo",
    "__version__",
    "check_memory",
    "copy",
    "copy_blocks",
    "device_count",
    "empty",
    "from_dlpack",
    "growable",
    "hold",
    "load",
    "open_shared",
    "revoke",
    "revoke_all",
    "save",
    "share",
    "sleep",
    "sparse",
    "start_trace",
    "stats",
    "stop_trace",
    "swap",
    "tag",
    "trim",
    "wake",
    "zeros",
]

for _type in (Checkpoint, DeviceBarrier, Error, Group, Hold, MulticastTensor, OutOfMemory, Stream, Tensor, TensorInfo):
    _type.__module__ = __name__


def _open(ticket: bytes) -> Tensor:
    """A function that pickle can name."""
    tensor: Tensor = open_shared(ticket)
    return tensor


_ForkingPickler.register(Tensor, lambda tensor: (_open, (share(tensor),)))
_guard_captures()
# Any GPU tensor of ours may reach NCCL through an export, and NCCL reads its setting only once.
_stop_graph_registration()
# Before the interpreter frees what is live.
_atexit.register(_report_at_exit)
