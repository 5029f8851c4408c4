"""What the modules under a tag need when it sleeps: a guard against calls, and their buffers kept."""

import weakref
from collections.abc import Iterable
from typing import Any, NoReturn

import tensorhold
from tensorhold._sleep import tenants
from tensorhold.torch._memory import tag_of


class ModuleTenants:
    """The modules that were adopted under one tag. While it is awake, they are exactly as they were."""

    def __init__(self, tag: str) -> None:
        self._tag = tag
        self._roots: weakref.WeakSet[Any] = weakref.WeakSet()
        self._is_asleep = False
        self._has_lost_contents = False
        # Each guarded module, with the `forward` that it had as an attribute of its own, if any.
        self._own_forwards: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
        self._saved_buffers: list[tuple[weakref.ref[Any], Any]] = []

    def add(self, modules: Iterable[Any]) -> None:
        self._roots.update(modules)

    def prepare_for_sleep(self, keep: bool) -> None:
        import torch

        if not self._is_asleep:
            # At every sleep, since a later call may drop the contents, when they can no longer be read.
            buffers = [each for root in self._roots for each in root.buffers() if self._sleeps(each)]
            for device in {each.device for each in buffers}:
                torch.cuda.synchronize(device)
            self._saved_buffers = [(weakref.ref(each), _bytes_of(each).cpu()) for each in buffers]
            self._is_asleep = True
            for module in {each for root in self._roots for each in root.modules()}:
                self._own_forwards[module] = vars(module).get("forward")
                # Unlike a hook, this is also seen by `forward()` itself and by what torch.compile has cached.
                vars(module)["forward"] = self._refuse
        self._has_lost_contents |= not keep

    def resume(self) -> None:
        import torch

        if self._has_lost_contents:
            for reference, saved in self._saved_buffers:
                if (buffer := reference()) is not None and self._sleeps(buffer):
                    tensorhold.copy(saved, _bytes_of(buffer))
                    torch.cuda.current_stream(buffer.device).synchronize()
        for module, forward in list(self._own_forwards.items()):
            if vars(module).get("forward") == self._refuse:
                del vars(module)["forward"]
                if forward is not None:
                    vars(module)["forward"] = forward
        self._own_forwards.clear()
        self._saved_buffers, self._is_asleep, self._has_lost_contents = [], False, False

    def _sleeps(self, buffer: Any) -> bool:
        import torch

        is_plain = buffer.is_cuda and buffer.layout == torch.strided and buffer.numel() > 0
        return bool(is_plain and tag_of(buffer.untyped_storage()) == self._tag)

    def _refuse(self, *_args: object, **_kwargs: object) -> NoReturn:
        raise tensorhold.Error(f"the module is asleep: call tensorhold.wake({self._tag!r}) first")


def _bytes_of(tensor: Any) -> Any:
    """The stretch of its storage that the tensor lies in."""
    import torch

    length = 1 + sum((extent - 1) * stride for extent, stride in zip(tensor.shape, tensor.stride(), strict=True))
    begin, size = (count * tensor.element_size() for count in (tensor.storage_offset(), length))
    return torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage(), begin, (size,))


def tenants_of(tag: str) -> ModuleTenants:
    found = tenants.setdefault(tag, ModuleTenants(tag))
    assert isinstance(found, ModuleTenants)
    return found
