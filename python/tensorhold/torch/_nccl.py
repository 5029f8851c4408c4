"""Stops NCCL from registering the pool's pages, which it would go on using after they have moved or slept."""

import functools
import os
from typing import Any

from tensorhold import Error

# Two names of one setting. The first that is set counts.
_HOOK_VARIABLES = ("TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK", "NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK")
# In some releases of PyTorch two of these are one class.
_BACKENDS = ("ProcessGroupNCCL", "ProcessGroupNCCL2", "ProcessGroupNCCLLazy")


def keep_off_the_pool() -> None:
    import torch

    bindings = getattr(torch._C, "_distributed_c10d", None)
    for backend in {getattr(bindings, name) for name in _BACKENDS if hasattr(bindings, name)}:
        _check_before_constructing(backend)


def _check_before_constructing(backend: Any) -> None:
    construct = backend.__init__

    # The shim refuses the hook too, but by then the constructor has started threads, and an exception aborts.
    @functools.wraps(construct)
    def check_and_construct(*arguments: Any, **options: Any) -> None:
        _refuse_hook()
        construct(*arguments, **options)

    backend.__init__ = check_and_construct


def _refuse_hook() -> None:
    name = next((name for name in _HOOK_VARIABLES if name in os.environ), None)
    if name is not None and os.environ[name].lower() in ("1", "y", "yes", "t", "true"):
        raise Error(
            f"{name} registers pages that Tensorhold moves: unset it, and register a "
            "tensorhold.torch.registrable_pool() instead"
        )
