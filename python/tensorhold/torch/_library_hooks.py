"""Where Transformers and diffusers read their files. Neither has a registry of loaders, so functions are wrapped.

A wrapper stays for good, and changes only the calls that are made for a Load. The libraries still rename, convert, tie
and place the tensors themselves.
"""

import collections
import contextlib
import contextvars
import dataclasses
import functools
import importlib
import inspect
import os
import pkgutil
import re
import threading
import types
from collections.abc import Callable, Iterator
from typing import Any

from tensorhold.torch._loading import StoredTensor, read_tensors, safe_open
from tensorhold.torch._read_queue import ReadQueue

# By the module, or "module:Class", and the name of the function that each replaces.
_Wrappers = dict[tuple[str, str], Callable[..., Any]]

# An attribute of a tensor that diffusers has mapped from a file, and not yet read.
_SOURCE = "_tensorhold_source"


@dataclasses.dataclass
class Load:
    """One call of `from_pretrained`."""

    tag: str | None
    defers: bool = False  # Whether the weights stay in their files, for `fit` to read.
    libraries: set[str] = dataclasses.field(default_factory=set)  # Those whose wrappers serve it.
    has_read: bool = False
    reason: str | None = None  # Why some of it went the ordinary way.

    def explain(self, reason: str) -> None:
        self.reason = self.reason or reason

    @functools.cached_property
    def queue(self) -> ReadQueue:
        return ReadQueue(self.tag)


_current: contextvars.ContextVar[Load | None] = contextvars.ContextVar("tensorhold_load", default=None)
_wrapping = threading.Lock()


@contextlib.contextmanager
def loading(load: Load) -> Iterator[None]:
    token = _current.set(load)
    try:
        yield
    finally:
        _current.reset(token)


def hook_transformers(load: Load) -> None:
    wrappers: _Wrappers = {
        ("modeling_utils", "safe_open"): _open_for_transformers,
        ("modeling_utils", "load_state_dict"): _notice_pickles,
        ("modeling_utils", "caching_allocator_warmup"): _warm_up_unless_ours,
        ("modeling_utils:PreTrainedModel", "set_use_kernels"): _choose_kernels,
        ("core_model_loading", "_materialize_copy"): _read_for_transformers,
        ("core_model_loading", "spawn_materialize"): _queue_for_transformers,
    }
    _hook(load, "transformers", (5, 17), (6, 0), wrappers)


def hook_diffusers(load: Load) -> None:
    wrappers: _Wrappers = {
        ("models.modeling_utils", "load_state_dict"): _open_for_diffusers,
        ("models.modeling_utils", "_caching_allocator_warmup"): _warm_up_unless_ours,
        ("models.model_loading_utils", "load_state_dict"): _open_for_diffusers,
        ("models.model_loading_utils", "load_model_dict_into_meta"): _read_for_diffusers,
    }
    _hook(load, "diffusers", (0, 44), (1, 0), wrappers)


class _Hooked(functools.partial[Any]):
    """A wrapper with the function that it replaces. In a class it is a method."""

    def __get__(self, instance: Any, _owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)


def _hook(
    load: Load,
    library: str,
    oldest: tuple[int, int],
    end: tuple[int, int],
    wrappers: _Wrappers,
) -> None:
    """Each wrapper gets the function that it replaces, and then that function's arguments."""
    version = importlib.import_module(library).__version__
    if not oldest <= tuple(map(int, re.findall(r"\d+", version)[:2])) < end:
        known = "from {}.{} to before {}.{}".format(*oldest, *end)
        load.explain(f"{library} {version} is not among the releases that Tensorhold knows, {known}")
        return
    owners = {place: pkgutil.resolve_name(f"{library}.{place}") for place, _ in wrappers}
    if lacking := [name for place, name in wrappers if not hasattr(owners[place], name)]:
        load.explain(f"{library} {version} has no {lacking[0]}, where Tensorhold would step in")
        return
    with _wrapping:
        for (place, name), wrapper in wrappers.items():
            if not isinstance(original := getattr(owners[place], name), _Hooked):
                setattr(owners[place], name, _Hooked(wrapper, original))
    load.libraries.add(library)


def _warm_up_unless_ours(warm_up: Any, *args: Any, **kwargs: Any) -> None:
    """It has PyTorch cache the model's size, none of which the tensors under a tag or a budget could use."""
    if (load := _current.get()) is None or (load.tag is None and not load.defers):
        warm_up(*args, **kwargs)


def _choose_kernels(set_use_kernels: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
    """Transformers chooses kernels for the device of a model's first parameter, and other kernels round differently.

    Under a budget no weight is on the GPU yet. So during the choice, the first parameter is an empty one on the GPU.
    """
    import torch

    if (load := _current.get()) is None or not load.defers:
        return set_use_kernels(model, *args, **kwargs)
    own = model._parameters
    model._parameters = {"_tensorhold_device": torch.nn.Parameter(torch.empty(0, device="cuda")), **own}
    try:
        return set_use_kernels(model, *args, **kwargs)
    finally:
        model._parameters = own


def _notice_pickles(load_state_dict: Any, checkpoint_file: Any, *args: Any, **kwargs: Any) -> Any:
    is_path = isinstance(checkpoint_file, str | os.PathLike)
    if (load := _current.get()) is not None and is_path and not os.fspath(checkpoint_file).endswith(".safetensors"):
        load.explain(f"{os.path.basename(checkpoint_file)!r} is no safetensors file")
    return load_state_dict(checkpoint_file, *args, **kwargs)


class _OpenedForLoad(safe_open):
    """Its slices carry their Load, since Transformers reads them on threads of its own."""

    def __init__(self, load: Load, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._load = load

    def get_slice(self, name: str) -> StoredTensor:
        stored = super().get_slice(name)
        vars(stored)["load"] = self._load
        return stored


def _load_of(tensor: Any) -> Load | None:
    """None unless the tensor is a slice of an `_OpenedForLoad`."""
    return vars(tensor).get("load") if isinstance(tensor, StoredTensor) else None


def _open_for_transformers(ordinary_open: Any, *args: Any, **kwargs: Any) -> Any:
    if (load := _current.get()) is None or "transformers" not in load.libraries:
        return ordinary_open(*args, **kwargs)
    load.has_read = True
    return _OpenedForLoad(load, *args, **kwargs)


def _read(load: Load, checkpoint: Any, dtypes: dict[str, Any], device: Any, progress: bool = False) -> dict[str, Any]:
    if load.defers:
        from tensorhold.torch._streaming.unread import Unread

        return {name: Unread.of_file(checkpoint, name, dtype, device) for name, dtype in dtypes.items()}
    return read_tensors(checkpoint, dtypes, device, dtypes=dtypes, tag=load.tag, progress=progress)


def _read_for_transformers(materialize: Any, tensor: Any, device: Any = None, dtype: Any = None) -> Any:
    if (load := _load_of(tensor)) is not None:
        tensor = _read(load, tensor.checkpoint, {tensor.name: dtype}, device)[tensor.name]
        return tensor if dtype is None else tensor.to(dtype)
    return materialize(tensor, device, dtype)


def _queue_for_transformers(
    spawn: Any, thread_pool: Any, tensor: Any, device: Any = None, dtype: Any = None, *args: Any, **kwargs: Any
) -> Any:
    """Transformers reads four tensors at a time, so small ones, such as experts, would leave the loader half idle."""
    load = _load_of(tensor)
    is_whole = not args and kwargs.get("sharding_op") is None
    if load is None or load.defers or thread_pool is None or not is_whole:
        return spawn(thread_pool, tensor, device, dtype, *args, **kwargs)
    return load.queue.add(thread_pool, tensor, device, dtype)


def _open_for_diffusers(load_state_dict: Any, checkpoint_file: Any, *args: Any, **kwargs: Any) -> Any:
    """diffusers maps the file, which reads nothing yet. Each tensor is marked, since it may be renamed."""
    state = _notice_pickles(load_state_dict, checkpoint_file, *args, **kwargs)
    is_ours = isinstance(checkpoint_file, str | os.PathLike) and os.fspath(checkpoint_file).endswith(".safetensors")
    if _current.get() is not None and is_ours and not kwargs.get("disable_mmap"):
        file = safe_open(checkpoint_file)
        for name, tensor in state.items():
            setattr(tensor, _SOURCE, file.get_slice(name))
    return state


def _read_for_diffusers(load_into_model: Any, *args: Any, **kwargs: Any) -> Any:
    if (load := _current.get()) is None or "diffusers" not in load.libraries:
        return load_into_model(*args, **kwargs)
    call = inspect.signature(load_into_model).bind(*args, **kwargs)
    given = call.arguments
    if given.get("hf_quantizer") is not None or set((given.get("device_map") or {}).values()) & {"disk", "meta"}:
        load.explain("diffusers quantises or offloads these weights one by one")
    else:
        given["state_dict"] = _read_state(load, **{name: given.get(name) for name in _READ_STATE_ARGUMENTS})
    return load_into_model(*call.args, **call.kwargs)


_READ_STATE_ARGUMENTS = ("model", "state_dict", "dtype", "keep_in_fp32_modules", "device_map")


def _read_state(
    load: Load, model: Any, state_dict: Any, dtype: Any, keep_in_fp32_modules: Any, device_map: Any
) -> dict[str, Any]:
    """`state_dict`, with the tensors that the model takes read to their devices, in the types that they will get."""
    import torch
    from diffusers.models.model_loading_utils import _determine_param_device

    expected = model.state_dict()
    batches: dict[tuple[Any, Any], dict[str, StoredTensor]] = collections.defaultdict(dict)
    for key, tensor in state_dict.items():
        if key in expected and (stored := getattr(tensor, _SOURCE, None)) is not None:
            batches[stored.checkpoint, _determine_param_device(key, device_map)][key] = stored

    def type_for(key: str) -> Any:
        if dtype is None:
            return expected[key].dtype
        return torch.float32 if set(key.split(".")) & set(keep_in_fp32_modules or ()) else dtype

    state = dict(state_dict)
    for (checkpoint, device), batch in batches.items():
        dtypes = {stored.name: type_for(key) for key, stored in batch.items()}
        tensors = _read(load, checkpoint, dtypes, device, progress=True)
        state |= {key: tensors[stored.name] for key, stored in batch.items()}
        load.has_read = True
    return state
