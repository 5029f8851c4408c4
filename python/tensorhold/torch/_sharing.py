"""Has torch.multiprocessing send CUDA tensors by ticket, since CUDA's own handles do not work on pages that move.

Only the two storage methods are replaced, so `reduce_tensor` and `rebuild_cuda_tensor` keep their arguments. PyTorch's
own count of importers is left out: it never falls for one that dies.
"""

import functools
from typing import Any

import tensorhold


class _Ticket(bytes):
    """Unpickling one prepares the receiver, which need not have installed the allocator."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _arrive, (bytes(self),)


def _arrive(ticket: bytes) -> _Ticket:
    _accept_tickets()
    return _Ticket(ticket)


@functools.cache
def _accept_tickets() -> None:
    import torch

    open_handle = torch.UntypedStorage._new_shared_cuda

    def open_either(device: int, handle: bytes, *rest: Any) -> Any:
        if not isinstance(handle, _Ticket):
            return open_handle(device, handle, *rest)
        return torch.from_dlpack(tensorhold.open_shared(bytes(handle))).untyped_storage()

    torch.UntypedStorage._new_shared_cuda = staticmethod(open_either)


def send_tickets() -> None:
    import torch

    def share(storage: Any) -> tuple[Any, ...]:
        if storage.device.type != "cuda":
            raise RuntimeError("_share_cuda_: only available on CUDA")
        whole = torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
        ticket = _Ticket(tensorhold.share(whole, expose_neighbours=True)) if storage.nbytes() else None
        return storage.device.index, ticket, storage.nbytes(), 0, b"", 0, None, False

    torch.UntypedStorage._share_cuda_ = share
    _accept_tickets()
