"""Opens tickets as PyTorch tensors, and has torch.multiprocessing send CUDA tensors by ticket.

CUDA's own handles do not work on pages that move.

Only the two storage methods are replaced, so `reduce_tensor` and `rebuild_cuda_tensor` keep their arguments. PyTorch's
own count of importers is left out: it never falls for one that dies.

A message has two tickets. The first keeps the storage for one receiver, even if the sender drops it. PyTorch lets more
receivers open the same message while the sender has the storage; they use the second, which is a loan that keeps
nothing. It also has the sender's device index twice, so that a receiver's change of the first one shows.
"""

import contextlib
import functools
import weakref
from typing import Any

import tensorhold
from tensorhold._core import _decline, _Loan, _open_message

# The address, size and loan of each storage that has been sent. An entry goes just before its storage is freed.
_loans: weakref.WeakKeyDictionary[Any, tuple[tuple[int, int], _Loan]] = weakref.WeakKeyDictionary()

# The storages that have been received, by their loan's ticket and the device that was asked for, so that views of one
# storage still share it.
_received: weakref.WeakValueDictionary[tuple[bytes, int | None], Any] = weakref.WeakValueDictionary()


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

    def open_either(device: int, handle: bytes, size: int, offset: int, loan: bytes, sent_from: int, *rest: Any) -> Any:
        if not isinstance(handle, _Ticket):
            return open_handle(device, handle, size, offset, loan, sent_from, *rest)
        # An index that is still the sender's stands for the tensor's own GPU, which may have another index here.
        chosen = None if device == sent_from else device
        if (storage := _received.get((loan, chosen))) is not None:
            # The sender may have ended since.
            with contextlib.suppress(tensorhold.Error):
                _decline(bytes(handle))
            return storage
        try:
            opened = _open_message(bytes(handle), chosen)
        except tensorhold.Error:
            opened = _open_message(loan, chosen)
        # The sender has waited for its work, so no stream need be ordered.
        storage = _received[loan, chosen] = torch.from_dlpack(opened.__dlpack__(stream=-1)).untyped_storage()
        return storage

    torch.UntypedStorage._new_shared_cuda = staticmethod(open_either)


def _to_torch(tensor: tensorhold.Tensor) -> Any:
    """For a tensor that has just been opened. Its sender has waited for its work, so no stream need be ordered."""
    import torch

    # A capsule is five times quicker, but skips the check for layouts that PyTorch crashes on. A plain one is safe.
    if tensor.data_ptr % 16 == 0 and min(tensor.strides, default=1) > 0 and 0 not in tensor.shape:
        return torch.from_dlpack(tensor.__dlpack__(stream=-1, max_version=(1, 0)))
    return torch.from_dlpack(tensor)


def open_shared(ticket: bytes, timeout: float = 60.0, *, device: int | None = None) -> Any:
    """As `tensorhold.open_shared`, but gives a PyTorch tensor, or a dict of them. It needs no `install()`."""
    opened = tensorhold.open_shared(ticket, timeout, device=device)
    if isinstance(opened, dict):
        return {name: _to_torch(tensor) for name, tensor in opened.items()}
    return _to_torch(opened)


def _lend(storage: Any, whole: Any) -> bytes:
    place = storage.data_ptr(), storage.nbytes()
    fresh = place, _Loan(whole)
    lent_place, loan = _loans.setdefault(storage, fresh)
    if lent_place != place:  # The storage has been resized.
        _, loan = _loans[storage] = fresh
    return loan.offer()


def send_tickets() -> None:
    import torch

    def share(storage: Any) -> tuple[Any, ...]:
        if storage.device.type != "cuda":
            raise RuntimeError("_share_cuda_: only available on CUDA")
        if not storage.nbytes():
            return storage.device.index, None, 0, 0, None, 0, None, False
        whole = torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
        ticket = _Ticket(tensorhold.share(whole, expose_neighbours=True))
        device = storage.device.index
        return device, ticket, storage.nbytes(), 0, _lend(storage, whole), device, None, False

    torch.UntypedStorage._share_cuda_ = share
    _accept_tickets()
