"""Runs an unchanged CuPy program on Tensorhold's GPU pool."""

import ctypes
import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

from tensorhold._core import Error, _make_cupy_hooks, stats
from tensorhold._imports import after_import

__all__ = ["install"]

_OLDEST = 14


def install() -> None:
    """Makes CuPy take its GPU arrays from the pool, under its limit and the open tag. Again, it does nothing.

    Arrays from before the call stay in CuPy's own pool, so call it first. It needs no compiler, and does not start
    CUDA, so the process may still fork.
    """
    try:
        import cupy
    except ModuleNotFoundError as error:
        raise Error(f"tensorhold.cupy needs CuPy: run `pip install cupy-cuda13x` ({error})") from None
    if int(cupy.__version__.split(".")[0]) < _OLDEST:
        raise Error(f"tensorhold.cupy needs CuPy {_OLDEST} or later, but this is {cupy.__version__}")
    cupy.cuda.set_allocator(_prepare(cupy))


def _locate_stream_function() -> int:
    """The address of the C function by which CuPy's own pool finds the current stream.

    `cupy.cuda.get_current_stream` would make an allocation slower than CuPy's own.
    """
    from cupy_backends.cuda import stream

    open_capsule = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    try:
        # Cython names a capsule by the function's signature, so this checks that too.
        return int(
            open_capsule(("PyCapsule_GetPointer", ctypes.pythonapi))(
                stream.__pyx_capi__["get_stream_ptr"], b"intptr_t (int)"
            )
        )
    except (AttributeError, KeyError, ValueError) as error:
        raise Error(f"this CuPy keeps its streams in a new way: use CuPy 14, or upgrade Tensorhold ({error})") from None


def _construct_within(make_scope: Callable[[], Any], kind: Any) -> type:
    """A stand-in for a compiled class, whose methods cannot be replaced. It makes instances of that class itself."""

    def within_scope(construct: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: object, **kwargs: object) -> Any:
            with make_scope():
                return construct(*args, **kwargs)

        return call

    class StandIn(type):
        __call__ = staticmethod(within_scope(kind))

        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, kind)

    # From 14.3 on, CuPy makes its own plans through this.
    members = {"_create": staticmethod(within_scope(kind._create))} if hasattr(kind, "_create") else {}
    return StandIn(kind.__name__, (kind,), {"__doc__": kind.__doc__, **members})


@functools.cache
def _prepare(cupy: ModuleType) -> Callable[[int], Any]:
    """Returns the allocator for arrays."""

    def make_out_of_memory(size: int, device: int, cause: str) -> Any:
        error = cupy.cuda.memory.OutOfMemoryError(size, stats(device)["gpu_reserved_bytes"])
        error.args = (f"{error} Tensorhold: {cause}",)
        return error

    def make_allocator(keeps_awake: bool) -> Any:
        hooks = _make_cupy_hooks(_locate_stream_function(), make_out_of_memory, keeps_awake)
        return cupy.cuda.memory.CFunctionAllocator(*hooks, None).malloc

    for_arrays, for_plans = make_allocator(False), make_allocator(True)

    def allocating_for_plans() -> Any:
        present = cupy.cuda.get_allocator()
        return cupy.cuda.using_allocator(for_plans if present is for_arrays else present)

    def keep_plans_awake(cufft: ModuleType) -> None:
        # CuPy caches its FFT plans. If their work areas slept with the tag that happened to be open, an unrelated
        # transform would fault.
        for name in ("Plan1d", "PlanNd"):
            setattr(cufft, name, _construct_within(allocating_for_plans, getattr(cufft, name)))

    after_import("cupy.cuda.cufft", keep_plans_awake)
    return for_arrays  # type: ignore[no-any-return]
