"""The classes that a streamed tensor has, in place of its own: one in its turn, and one that fetches it otherwise."""

import contextlib
import dataclasses
import functools
from typing import Any, Protocol

import torch
from torch.utils._pytree import tree_leaves

import tensorhold

HOME = "_tensorhold_home"  # The attribute that has a tensor's Home.

_ATTRIBUTES = ["device", "dtype", "grad", "grad_fn", "is_cpu", "is_cuda", "is_leaf", "is_meta", "is_nested"]
_ATTRIBUTES += ["is_quantized", "is_sparse", "itemsize", "layout", "nbytes", "ndim", "requires_grad", "shape", "T"]
_METHODS = ["detach", "dim", "element_size", "is_complex", "is_contiguous", "is_floating_point", "numel", "size"]
_METHODS += ["requires_grad_", "storage_offset", "stride", "t", "transpose", "untyped_storage", "view"]
# A call that is missing here still works. It only fetches the weight for nothing.
_NEEDING_NO_BYTES = {
    *(getattr(torch.Tensor, name).__get__ for name in _ATTRIBUTES),
    *(getattr(torch.Tensor, name) for name in _METHODS),
    torch.is_floating_point,
}
_EXPORTS = {torch.Tensor.__dlpack__, torch.Tensor.__cuda_array_interface__.__get__}


class Home(Protocol):
    """Where a streamed tensor's bytes come from."""

    def lend(self, tensor: Any, is_written: bool) -> contextlib.AbstractContextManager[None]:
        """The tensor is usable within the block."""

    def remember_view(self, view: Any) -> None:
        """Lists it for `separate_views`."""

    def separate_views(self, tensor: Any) -> None:
        """Moves the listed views, other than `tensor`, to a copy of the present bytes."""

    def guard_views(self, result: Any) -> None:
        """Gives the views of weights among these tensors the class that fetches."""

    def find_pointer(self, tensor: Any) -> int:
        """Within a forward, an address that is valid until its end. Otherwise one that only tells tensors apart."""


@dataclasses.dataclass(frozen=True)
class Classes:
    original: type
    present: type  # PyTorch's operations treat it like the original.
    away: type


@functools.cache
def classes_for(original: type) -> Classes:
    shared = {"data": property(_get_data, _set_data), "__deepcopy__": _copy, "__reduce_ex__": _reduce}
    shared |= {"_original_class": original}

    def derive(torch_function: Any) -> type:
        return type(original.__name__, (original,), shared | {"__torch_function__": torch_function})

    return Classes(original, derive(torch._C._disabled_torch_function_impl), derive(classmethod(_fetch_and_call)))


@torch.compiler.disable(
    reason="tensorhold.torch.fit fetches this weight, so compile the model block by block, as by block.compile()"
)  # type: ignore[untyped-decorator]
def _fetch_and_call(_class: type, function: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
    kwargs = kwargs or {}
    with torch._C.DisableTorchFunctionSubclass():
        if function in _NEEDING_NO_BYTES and args:
            result = function(*args, **kwargs)
            vars(args[0])[HOME].guard_views(result)
            return result
        if function is torch.Tensor.data_ptr:
            return vars(args[0])[HOME].find_pointer(args[0])
        if function in _EXPORTS:
            raise BufferError("a weight that tensorhold.torch.fit streams has no lasting memory; export weight.clone()")
        streamed = [
            each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor) and HOME in vars(each)
        ]
        # Some operations, such as fused optimizers, write without raising a version. Only their names show it.
        name = getattr(function, "__name__", "")
        is_in_place = name.endswith("_") and not name.endswith("__")
        written = {id(each) for each in tree_leaves(args[:1])} if is_in_place else ()
        with contextlib.ExitStack() as turns:
            for tensor in streamed:
                turns.enter_context(vars(tensor)[HOME].lend(tensor, id(tensor) in written))
            result = function(*args, **kwargs)
        for tensor in streamed:
            vars(tensor)[HOME].guard_views(result)
        return result


def _get_data(self: Any) -> Any:
    """Unlike PyTorch's `data`, this shares the tensor's version, so that a write through it is noticed."""
    view = self.detach()
    if not torch.compiler.is_compiling():
        vars(self)[HOME].remember_view(view)
    return view


def _set_data(self: Any, value: Any) -> None:
    if (value.shape, value.dtype, value.device) != (self.shape, self.dtype, self.device):
        raise tensorhold.Error(
            f"a weight under a budget stays {self.dtype} of shape {tuple(self.shape)} on {self.device}, and cannot "
            f"become {value.dtype} of shape {tuple(value.shape)} on {value.device}; call remove() on the Fit first"
        )
    # As after `weight.data += change`.
    is_same_memory = value.untyped_storage().data_ptr() == self.untyped_storage().data_ptr()
    if not (is_same_memory and (value.storage_offset(), value.stride()) == (self.storage_offset(), self.stride())):
        # In PyTorch the old memory stays as it is, and programs rely on that to put `old = weight.data` back later.
        vars(self)[HOME].separate_views(self)
        self.detach().copy_(value.detach())


def restore_class(tensor: Any) -> None:
    """Makes it an ordinary tensor again, if it is not."""
    if vars(tensor).pop(HOME, None) is not None:
        tensor.__class__ = tensor._original_class


def _as_original(tensor: Any, values: Any) -> Any:
    copy = torch.Tensor._make_subclass(tensor._original_class, values, tensor.requires_grad)
    vars(copy).update({name: value for name, value in vars(tensor).items() if name != HOME})
    return copy


def _copy(self: Any, _memo: Any) -> Any:
    return _as_original(self, self.detach().clone())


def _reduce(self: Any, protocol: int) -> Any:
    """`torch.save` keeps every tensor until its end, and only the host may have room for that."""
    return _as_original(self, self.detach().cpu()).__reduce_ex__(protocol)
