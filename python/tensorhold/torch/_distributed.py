"""What Tensorhold offers to programs under torch.distributed. None of it needs `install`."""

import functools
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

    def all_gather(mine: bytes, seconds: float) -> list[bytes]:
        deadline = time.monotonic() + seconds
        generation = store.add(f"tensorhold/groups/{rank}", 1)
        keys = [f"tensorhold/{generation}/{other}" for other in range(size)]
        store.set(keys[rank], mine)
        while not store.check(keys):
            if time.monotonic() > deadline:
                missing = ", ".join(f"rank {other}" for other, key in enumerate(keys) if not store.check([key]))
                raise Error(f"Group: {missing} did not come within {seconds} s at the step 'meet'")
            time.sleep(0.002)
        return [store.get(key) for key in keys]

    return Group(rank, size, all_gather, **options)


def registrable_pool(**options: Any) -> Any:
    """A `torch.cuda.MemPool` whose segments meet NCCL's rules, for a backend's `register_mem_pool`."""
    import torch

    return torch.cuda.MemPool(_segment_allocator(), **options)


@functools.cache
def _segment_allocator() -> Any:
    """Kept for good, since segments may outlive their pool."""
    import torch

    return torch._C._cuda_customAllocator(*_segment_calls())
