"""What Tensorhold offers to programs under torch.distributed. None of it needs `install`."""

import functools
import hashlib
import time
from typing import Any

from tensorhold import Error, Group
from tensorhold._core import _segment_calls


def make_group(process_group: Any = None, **options: Any) -> Group:
    """Collective over `process_group`, by default the world, whatever its backend. The options are those of `Group`."""
    import torch.distributed as dist

    if not dist.is_initialized():
        raise Error("make_group needs torch.distributed: call init_process_group first, under torchrun")
    process_group = dist.group.WORLD if process_group is None else process_group
    rank, size = dist.get_rank(process_group), dist.get_world_size(process_group)
    if rank < 0:
        raise Error("make_group: this process is not in that process group")
    # Unlike a collective, the store needs no GPU and can tell who is missing.
    store = process_group.get_group_store()
    return Group(rank, size, functools.partial(_gather_in_store, store, rank, size), **options)


def _gather_in_store(store: Any, rank: int, size: int, mine: bytes, seconds: float) -> list[bytes]:
    """A rank's key may be from an earlier call, so parts count only once every rank has said that it saw the same."""
    deadline = time.monotonic() + seconds
    keys = [f"tensorhold/{other}" for other in range(size)]
    store.set(keys[rank], mine)
    parts: list[bytes] = []
    awaited = keys
    while time.monotonic() < deadline:
        # Read the parts before the consents: a rank replaces its part, in its next call, only once all have consented.
        latest = store.multi_get(keys) if store.check(keys) else []
        if parts and store.check(awaited):
            return parts
        if latest != parts:
            parts = latest
            digest = hashlib.sha256(b"".join(parts)).hexdigest()
            awaited = [f"{key}/{digest}" for key in keys]
            store.set(awaited[rank], b"seen")
        time.sleep(0.002 * (1 + size // 16))
    missing = ", ".join(f"rank {other}" for other, key in enumerate(awaited) if not store.check([key]))
    raise Error(f"Group: {missing or 'a rank'} did not come within {seconds} s at the step 'meet'")


def registrable_pool(**options: Any) -> Any:
    """A `torch.cuda.MemPool` whose segments meet NCCL's rules, for a backend's `register_mem_pool`."""
    import torch

    return torch.cuda.MemPool(_segment_allocator(), **options)


@functools.cache
def _segment_allocator() -> Any:
    """Kept for good, since segments may outlive their pool."""
    import torch

    return torch._C._cuda_customAllocator(*_segment_calls())
