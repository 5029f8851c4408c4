"""Tensors in CPU, pinned, managed and GPU memory, shared with other libraries through DLPack without a copy."""

from tensorhold._core import (
    Error,
    Hold,
    OutOfMemory,
    Stream,
    Tensor,
    __version__,
    copy,
    copy_blocks,
    device_count,
    empty,
    from_dlpack,
    hold,
    stats,
    trim,
    zeros,
)

__all__ = [
    "Error",
    "Hold",
    "OutOfMemory",
    "Stream",
    "Tensor",
    "__version__",
    "copy",
    "copy_blocks",
    "device_count",
    "empty",
    "from_dlpack",
    "hold",
    "stats",
    "trim",
    "zeros",
]

for _type in (Error, Hold, OutOfMemory, Stream, Tensor):
    _type.__module__ = __name__
