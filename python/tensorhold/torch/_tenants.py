"""What the modules under a tag need when it sleeps: a guard against calls, and their buffers kept."""

import weakref
from collections.abc import Iterable
from typing import Any, NoReturn

import tensorhold
from tensorhold._sleep import tenants
from tensorhold.torch._memory import bytes_of, stretch_of, tag_of


class _Guard:
    """Stands in for a module's `forward` while any tag of its tensors sleeps.

    Unlike a hook, it is also seen by a direct call of `forward`, and by what torch.compile has cached.
    """

    def __init__(self, own_forward: Any) -> None:
        self.own_forward = own_forward  # What the module had as an attribute of its own, or None.
        self.tags: set[str] = set()

    def __call__(self, *_args: object, **_kwargs: object) -> NoReturn:
        raise tensorhold.Error(f"the module is asleep: call tensorhold.wake({min(self.tags)!r}) first")

    @classmethod
    def add(cls, module: Any, tag: str) -> None:
        if not isinstance(guard := vars(module).get("forward"), cls):
            guard = vars(module)["forward"] = cls(guard)
        guard.tags.add(tag)

    @classmethod
    def remove(cls, module: Any, tag: str) -> None:
        if isinstance(guard := vars(module).get("forward"), cls):
            guard.tags.discard(tag)
            if not guard.tags:
                del vars(module)["forward"]
                if guard.own_forward is not None:
                    vars(module)["forward"] = guard.own_forward


class ModuleTenants:
    """The modules that were adopted under one tag. While it is awake, they are exactly as they were."""

    def __init__(self, tag: str) -> None:
        self._tag = tag
        self._roots: weakref.WeakSet[Any] = weakref.WeakSet()
        self._is_asleep = False
        self._has_lost_contents = False
        self._guarded: weakref.WeakSet[Any] = weakref.WeakSet()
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
            for root in self._roots:
                self._guard(root)
        self._has_lost_contents |= not keep

    def resume(self) -> None:
        import torch

        if self._has_lost_contents:
            for reference, saved in self._saved_buffers:
                if (buffer := reference()) is not None and self._sleeps(buffer):
                    tensorhold.copy(saved, _bytes_of(buffer))
                    torch.cuda.current_stream(buffer.device).synchronize()
        for module in self._guarded:
            _Guard.remove(module, self._tag)
        self._guarded.clear()
        self._saved_buffers, self._is_asleep, self._has_lost_contents = [], False, False

    def _guard(self, module: Any) -> bool:
        """Guards the modules that have a sleeping tensor in or below them, and says whether this is one."""
        children = [self._guard(child) for child in module.children()]
        own = (*module.parameters(recurse=False), *module.buffers(recurse=False))
        sleeps = any(children) or any(map(self._sleeps, own))
        if sleeps:
            _Guard.add(module, self._tag)
            self._guarded.add(module)
        return sleeps

    def _sleeps(self, tensor: Any) -> bool:
        import torch

        is_plain = tensor.is_cuda and tensor.layout == torch.strided and tensor.numel() > 0
        return bool(is_plain and tag_of(tensor.untyped_storage()) == self._tag)


def _bytes_of(tensor: Any) -> Any:
    return bytes_of(tensor.untyped_storage(), *stretch_of(tensor))


def tenants_of(tag: str) -> ModuleTenants:
    found = tenants.setdefault(tag, ModuleTenants(tag))
    assert isinstance(found, ModuleTenants)
    return found
