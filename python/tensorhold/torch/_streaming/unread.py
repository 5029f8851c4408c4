"""Tensors that are still in their files, so that a library can build a whole model without holding its weights."""

import dataclasses
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from tensorhold import Checkpoint
from tensorhold.torch._loading import plan_read, read_tensors


@dataclasses.dataclass
class _Stored:
    checkpoint: Checkpoint
    name: str
    dtype: Any

    def make(self, device: Any) -> Any:
        return read_tensors(self.checkpoint, [self.name], device, dtypes={self.name: self.dtype})[self.name]


@dataclasses.dataclass
class _Computed:
    """One result of an operation on other unread tensors, such as the stacking of experts."""

    operation: Any
    args: Any
    kwargs: Any
    result_index: int

    def make(self, device: Any) -> Any:
        args, kwargs = tree_map_only(_Contents, lambda each: each.read(device), (self.args, self.kwargs))
        if "device" in kwargs:
            kwargs["device"] = device
        return tree_leaves(self.operation(*args, **kwargs))[self.result_index]


class _Contents:
    """How to get an unread tensor's values. Aliases made by `detach` share one."""

    def __init__(self, recipe: _Stored | _Computed) -> None:
        self.recipe = recipe
        self.kept: Any = None  # The values, once they may have been written.
        self.dependents: list[_Contents] = []  # Those that are computed from it, and are no views of it.

    def read(self, device: Any) -> Any:
        return self.recipe.make(device) if self.kept is None else self.kept.to(device)

    def keep(self, device: Any) -> Any:
        """Reads it for good, so that a write reaches its views and nothing else."""
        if self.kept is None:
            for dependent in self.dependents:
                dependent.keep(device)
            if isinstance(self.recipe, _Computed) and self.recipe.operation.is_view:
                self.recipe.args[0].keep(device)
            self.kept = self.recipe.make(device)
        return self.kept


class Unread(torch.Tensor):  # type: ignore[misc]
    """An operation on such tensors alone gives another. Any other use reads the values."""

    __torch_function__ = torch._C._disabled_torch_function_impl
    _contents: _Contents

    @classmethod
    def of_file(cls, checkpoint: Checkpoint, name: str, dtype: Any, device: Any) -> "Unread":
        shape, dtype = plan_read(name, checkpoint._info(name), (), dtype)
        outline = torch.empty(shape, dtype=dtype, device="meta")
        return cls._like(outline, torch.device(device or "cpu"), _Contents(_Stored(checkpoint, name, dtype)))

    @classmethod
    def _like(cls, outline: Any, device: Any, contents: _Contents) -> "Unread":
        tensor: Unread = torch.Tensor._make_wrapper_subclass(
            cls, outline.shape, outline.stride(), outline.storage_offset(), dtype=outline.dtype, device=device
        )
        tensor._contents = contents
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operation: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
        first = next(each for each in tensors if isinstance(each, cls))
        if operation in (torch.ops.aten.detach.default, torch.ops.aten.alias.default):
            return cls._like(first, first.device, first._contents)
        if operation._schema.is_mutable:
            args, kwargs = tree_map_only(cls, lambda each: each._contents.keep(each.device), (args, kwargs))
            return operation(*args, **kwargs)
        if all(isinstance(each, cls) for each in tensors) and _can_wait(operation, kwargs, first.device):
            return cls._defer(operation, args, kwargs, tensors)
        args, kwargs = tree_map_only(cls, lambda each: each._contents.read(each.device), (args, kwargs))
        return operation(*args, **kwargs)

    @classmethod
    def _defer(cls, operation: Any, args: Any, kwargs: Any, inputs: list[Any]) -> Any:
        def wrap(outline: Any) -> Unread:
            results.append(_Contents(_Computed(operation, recorded_args, recorded_kwargs, len(results))))
            return cls._like(outline, inputs[0].device, results[-1])

        results: list[_Contents] = []
        recorded_args, recorded_kwargs = tree_map_only(cls, lambda each: each._contents, (args, kwargs))
        args, kwargs = tree_map_only(cls, outline_of, (args, kwargs))
        outlines = operation(*args, **(kwargs | {"device": "meta"} if "device" in kwargs else kwargs))
        deferred = tree_map_only(torch.Tensor, wrap, outlines)
        for each in inputs if not operation.is_view else ():
            each._contents.dependents += results
        return deferred

    @staticmethod
    def read_into(pairs: list[tuple["Unread", Any]]) -> None:
        """Fills each destination with the values of its unread tensor. Those of one file travel in one load."""
        loads: dict[Checkpoint, dict[str, Any]] = {}
        for source, destination in pairs:
            recipe = source._contents.recipe
            is_unchanged = source._contents.kept is None and destination.numel() > 0
            if isinstance(recipe, _Stored) and is_unchanged and recipe.name not in loads.get(recipe.checkpoint, ()):
                loads.setdefault(recipe.checkpoint, {})[recipe.name] = destination
            else:
                destination.copy_(source._contents.read(destination.device))
        for checkpoint, destinations in loads.items():
            checkpoint.load_into(destinations, progress=False)


def outline_of(tensor: Any) -> Any:
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")


# These only move or convert values, so they give the same on the GPU later as on the CPU now.
_REARRANGING = frozenset(("_to_copy", "_unsafe_view", "cat", "clone", "flip", "repeat", "stack"))


def _can_wait(operation: Any, kwargs: Any, device: Any) -> bool:
    is_rearranging = operation.is_view or operation.overloadpacket.__name__ in _REARRANGING
    return bool(is_rearranging and kwargs.get("device") in (None, device))
