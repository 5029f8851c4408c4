"""Runs an unchanged Numba program on Tensorhold's GPU pool."""

from tensorhold._core import Error

__all__ = ["install"]


def install() -> None:
    """Makes Numba take its device arrays from the pool, under its limit and the open tag. Again, it does nothing.

    Call it before Numba first uses a GPU. It needs no compiler, and does not start CUDA, so the process may still fork.
    """
    try:
        from numba import cuda

        from tensorhold._numba_manager import MemoryManager
    except ModuleNotFoundError as error:
        raise Error(f"tensorhold.numba needs Numba for CUDA: run `pip install 'numba-cuda[cu13]'` ({error})") from None

    contexts = [device.primary_context for device in cuda.cudadrv.driver.driver.devices.values()]
    if any(context is not None and not isinstance(context.memory_manager, MemoryManager) for context in contexts):
        raise Error("tensorhold.numba.install() came after Numba began to use the GPU: call it first")
    cuda.set_memory_manager(MemoryManager)
