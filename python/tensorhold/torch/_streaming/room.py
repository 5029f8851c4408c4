"""How much GPU memory a model may have by default."""

from typing import Any

import torch

import tensorhold
import tensorhold.torch
from tensorhold._core import _pool_limit

_GIB = 1 << 30


def find_free_bytes(device: Any) -> int:
    """What the card has free, with what the allocators only keep for reuse, within the process's limits."""
    free, total = torch.cuda.mem_get_info(device)
    pool = tensorhold.stats(device.index)
    used = pool_used = pool["gpu_live_bytes"]
    free += pool["gpu_reserved_bytes"] - pool_used
    limits = [_pool_limit(device.index) - pool_used]
    if not tensorhold.torch.is_installed():
        free += torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        used += torch.cuda.memory_allocated(device)
        limits.append(int(torch.cuda.get_per_process_memory_fraction(device.index) * total) - used)
    return int(max(0, min(free, *limits)))


def choose_budget(room: int) -> int:
    """Activations get a fifth of the room, and at least 1 GiB unless that is more than half."""
    return room - max(room // 5, min(_GIB, room // 2))
