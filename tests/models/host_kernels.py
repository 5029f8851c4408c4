"""Lets real models run on the stand-in driver, whose GPU memory the host can read and write."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

_WITHOUT_KERNELS = ("empty", "empty_like", "empty_strided", "new_empty", "set_", "_unsafe_view", "record_stream")


class HostKernels(TorchDispatchMode):
    """Runs each operation on GPU tensors with the CPU's kernel. It reads through their storages, as a real one does."""

    def __torch_dispatch__(self, operation, _types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
        on_gpu = [each for each in tensors if each.is_cuda]
        target = kwargs.get("device") or (on_gpu[0].device if on_gpu else torch.device("cpu"))
        is_wrapped = any(type(each).__name__ == "Unread" for each in tensors)
        needs_kernel = not operation.is_view and operation.overloadpacket.__name__ not in _WITHOUT_KERNELS
        if is_wrapped or not needs_kernel or target.type == "meta" or not (on_gpu or target.type == "cuda"):
            return operation(*args, **kwargs)
        torch.cuda.current_stream().synchronize()
        originals = {}

        def on_host(tensor):
            if not tensor.is_cuda:
                return tensor
            storage = tensor.untyped_storage()
            address = torch._C.StorageBase.data_ptr(storage)
            host = torch._C._construct_storage_from_data_pointer(address, torch.device("cpu"), storage.nbytes())
            alias = torch.empty(0, dtype=tensor.dtype).set_(
                host, tensor.storage_offset(), tensor.shape, tensor.stride()
            )
            originals[id(alias)] = tensor
            return alias

        def on_target(result):
            if id(result) in originals or operation._schema.is_mutable:
                return originals.get(id(result), result)
            placed = torch.empty_like(result, device=target)
            on_host(placed).copy_(result)
            return placed

        args, kwargs = tree_map_only(torch.Tensor, on_host, (args, kwargs))
        if "device" in kwargs:
            kwargs["device"] = torch.device("cpu")
        return tree_map_only(torch.Tensor, on_target, operation(*args, **kwargs))
