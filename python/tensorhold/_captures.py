"""Tells the library of the graph captures that PyTorch, CuPy and NVIDIA's Python bindings begin and end.

To reuse memory, the library records events on streams and on whole devices, from any thread. Such an event would ruin a
capture, and the driver cannot be asked whether there is one. So the calls that begin and end one run under a guard.
"""

import functools
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from tensorhold._core import _CaptureGuard, device_count
from tensorhold._imports import after_import

# Takes the arguments of a guarded call, and gives the handle of the stream that it captures on.
FindStream = Callable[..., int]


def _guard(owner: object, name: str, find_stream: FindStream) -> None:
    function = getattr(owner, name)

    @functools.wraps(function)
    def guarded(*args: object, **kwargs: object) -> object:
        # The other library may work with a driver that is too old for us.
        if device_count() == 0:
            return function(*args, **kwargs)
        with _CaptureGuard(find_stream(*args, **kwargs)):
            return function(*args, **kwargs)

    setattr(owner, name, guarded)


def _guard_torch(graphs: ModuleType) -> None:
    def find_stream(*_args: object, **_kwargs: object) -> int:
        return int(sys.modules["torch"].cuda.current_stream().cuda_stream)

    graph = graphs.CUDAGraph
    # From PyTorch 2.14, capture_end calls capture_end_pre to end the capture, and so may the program.
    for name in ("capture_begin", "capture_end_pre" if hasattr(graph, "capture_end_pre") else "capture_end"):
        _guard(graph, name, find_stream)


def _guard_cupy(streams: ModuleType) -> None:
    def find_stream(stream: Any, *_args: object, **_kwargs: object) -> int:
        return int(stream.ptr)

    for owner in (streams.Stream, streams.ExternalStream):
        for name in ("begin_capture", "end_capture"):
            _guard(owner, name, find_stream)


def _guard_bindings(prefix: str, keyword: str, bindings: ModuleType) -> None:
    def find_stream(*args: Any, **kwargs: Any) -> int:
        return int((args[0] if args else kwargs.get(keyword)) or 0)

    for name in ("StreamBeginCapture", "StreamBeginCaptureToGraph", "StreamEndCapture"):
        _guard(bindings, prefix + name, find_stream)


def guard_captures() -> None:
    """For the libraries that the program has imported, and those that it will."""
    after_import("torch.cuda.graphs", _guard_torch)
    after_import("cupy.cuda.stream", _guard_cupy)
    after_import("cuda.bindings.driver", functools.partial(_guard_bindings, "cu", "hStream"))
    after_import("cuda.bindings.runtime", functools.partial(_guard_bindings, "cuda", "stream"))
