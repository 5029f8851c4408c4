"""Has torch.multiprocessing send CUDA tensors by ticket, since CUDA's own handles do not work on pages that move.

Only the two storage methods are replaced, so `reduce_tensor` and `rebuild_cuda_tensor` keep their arguments. PyTorch's
own count of importers is left out: it never falls for one that dies.
"""

import contextlib
import functools
import os
import weakref
from typing import Any

import tensorhold
from tensorhold._core import _decline

_PROCESS = os.urandom(16).hex()

# By the sender's name for each, so that views of one storage arrive as views of one. That name cannot pass to another
# storage meanwhile, since the import keeps the sender's alive.
_received: weakref.WeakValueDictionary[bytes, Any] = weakref.WeakValueDictionary()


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

    def open_either(device: int, handle: bytes, size: int, offset: int, name: bytes, *rest: Any) -> Any:
        if not isinstance(handle, _Ticket):
            return open_handle(device, handle, size, offset, name, *rest)
        if (storage := _received.get(name)) is not None:
            # The sender may have ended since.
            with contextlib.suppress(tensorhold.Error):
                _decline(bytes(handle))
            return storage
        storage = _received[name] = torch.from_dlpack(tensorhold.open_shared(bytes(handle))).untyped_storage()
        return storage

    torch.UntypedStorage._new_shared_cuda = staticmethod(open_either)


def send_tickets() -> None:
    import torch

    def share(storage: Any) -> tuple[Any, ...]:
        if storage.device.type != "cuda":
            raise RuntimeError("_share_cuda_: only available on CUDA")
        whole = torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
        ticket = _Ticket(tensorhold.share(whole, expose_neighbours=True)) if storage.nbytes() else None
        name = f"{_PROCESS} {os.getpid()} {storage._cdata} {storage.data_ptr()} {storage.nbytes()}".encode()
        return storage.device.index, ticket, storage.nbytes(), 0, name, 0, None, False

    torch.UntypedStorage._share_cuda_ = share
    _accept_tickets()
