"""The PyTorch side of a streamer's groups: their tensors are usable in their turn, and at no other time."""

import contextlib
import threading
import weakref
from collections.abc import Iterator
from typing import Any

import torch

import tensorhold
from tensorhold._core import _Streamer
from tensorhold.torch._memory import STREAMED_ADDRESS, streamed_address_of
from tensorhold.torch._streaming import guards
from tensorhold.torch._streaming.blocks import Division
from tensorhold.torch._streaming.spans import Span, alias_on, set_data

_OUT_OF_TURN = (
    "This weight is streamed by tensorhold.torch.fit, and its bytes are on the GPU only during its module's forward or "
    "an operation of PyTorch's on it. So a backward pass, a view kept from an earlier forward, and a library that "
    "reads its memory directly cannot use it. Pass weight.clone() or weight.cpu(), or call remove() on the Fit first."
)
# No memory has such an address, so one with this bit only tells tensors apart.
_UNUSABLE = 1 << 62


class Weight:
    """A span in the streamer. Each stay on the GPU has a storage of its own, which is sealed at the stay's end: PyTorch
    then refuses any access through it, also from C++."""

    def __init__(self, span: Span, group: "Group", address: int) -> None:
        self.span, self.group, self.address = span, group, address
        self.storage: Any = None  # None while it is sealed.

    def unseal(self) -> Any:
        if self.storage is None:
            owner = self.group.owner
            self.storage = torch._C._construct_storage_from_data_pointer(self.address, owner.device, self.span.size)
            vars(self.storage).update({STREAMED_ADDRESS: self.address, "_streamer": owner.streamer})
        return self.storage

    def seal(self) -> None:
        if (storage := self.storage) is not None:
            self.storage = None
            torch._C._set_storage_data_ptr_access_error_msg(storage._cdata, _OUT_OF_TURN)
            # safetensors and Transformers find tied weights by this.
            vars(storage).update(data_ptr=(self.address | _UNUSABLE).__int__, _streamer=None)

    def attach(self, tensor: Any) -> None:
        """Puts a tensor from an earlier stay on the present storage, unless it has been given other memory since."""
        if (former := tensor.untyped_storage()) is not self.storage and streamed_address_of(former) == self.address:
            with torch._C._InferenceMode(False):
                set_data(tensor, alias_on(self.storage, tensor))

    def hand_over(self, copy: Any) -> None:
        """Puts its tensors on a storage of PyTorch's own for good."""
        for tensor in self.span.tensors:
            if streamed_address_of(tensor.untyped_storage()) == self.address:
                set_data(tensor, alias_on(copy, tensor))

    # The rest is what guards.Home asks for.

    @contextlib.contextmanager
    def lend(self, tensor: Any) -> Iterator[None]:
        with self.group.owner.turn([self.group]):
            self.attach(tensor)
            # A view that was made under a dispatch mode has a version of its own, or none.
            version = None if tensor.is_inference() else tensor._version
            try:
                yield
            finally:
                self.group.is_written |= version is None or tensor._version != version

    def guard_views(self, result: Any) -> None:
        self.group.owner.guard_views(result)

    def find_pointer(self, tensor: Any) -> int:
        is_held = self.group.owner.hold_for_the_turn(self.group)
        return int((self.address if is_held else self.address | _UNUSABLE) + tensor.storage_offset() * tensor.itemsize)


class Group:
    def __init__(self, owner: "Groups", index: int, spans: list[Span]) -> None:
        self.owner, self.index = owner, index
        self.weights = [Weight(span, self, owner.streamer.address(index, place)) for place, span in enumerate(spans)]
        self.is_resident = owner.streamer.is_resident(index)
        self.holders = 0
        self.is_written = False  # In this turn, in a way that its tensors' versions may not show.
        self._classes: list[tuple[Any, guards.Classes]] = []  # Empty while its tensors have their own classes.
        self._version = 0

    def open(self) -> None:
        # Counted first, since the call may make other groups leave, and this one must not be sealed with them.
        self.holders += 1
        try:
            self.owner.streamer.acquire(self.index, self.owner.find_stream())
        except BaseException:
            self.holders -= 1
            raise
        if self.holders > 1:
            return
        try:
            for tensor, classes in self._classes:
                tensor.__class__ = classes.present
            for weight in self.weights:
                if weight.storage is None:
                    weight.unseal()
                    for tensor in weight.span.tensors if self._classes else ():
                        weight.attach(tensor)
            self._version = 0 if self.is_resident else self._sum_versions()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self.holders -= 1
        is_written, self.is_written = self.is_written, False
        if self.holders == 0:
            is_written = is_written or (not self.is_resident and self._sum_versions() != self._version)
            for tensor, classes in self._classes:
                tensor.__class__ = classes.away
            # A backward pass has no turns, so a resident group might leave in the middle of it.
            if not self.is_resident or torch.is_grad_enabled():
                self.seal()
        self.owner.streamer.release(self.index, self.owner.find_stream(), is_written)

    def seal(self) -> None:
        for weight in self.weights:
            weight.seal()

    def guard(self) -> None:
        """From the end of this turn on, its tensors fetch themselves."""
        for weight in self.weights:
            for tensor in weight.span.tensors:
                self._classes.append((tensor, classes := guards.classes_for(tensor.__class__)))
                vars(tensor)[guards.HOME] = weight
                tensor.__class__ = classes.present

    def unguard(self) -> None:
        for tensor, classes in self._classes:
            tensor.__class__ = classes.original
            del vars(tensor)[guards.HOME]
        self._classes = []

    def _sum_versions(self) -> int:
        """A tensor shares its version with its views, and a write through PyTorch raises it."""
        return sum(tensor._version for tensor, _ in self._classes)


class Groups:
    """A streamer and its groups. One thread at a time has turns."""

    def __init__(self, division: Division, budget: int, device: Any, other_bytes: int, yields_memory: bool) -> None:
        self.device = device
        self.all: list[Group] = []
        self.lock = threading.RLock()
        self.turns: list[list[Group]] = []  # The groups that each turn under way holds, the innermost last.
        # The streamer must not keep this object alive, since no collector sees that cycle.
        notice = weakref.WeakMethod(self._notice_moves)
        self._streamer: _Streamer | None = _Streamer(
            division.describe(), budget, device.index, other_bytes, yields_memory, lambda: (notice() or tuple)()
        )
        self.all = [Group(self, index, spans) for index, spans in enumerate(division.groups)]
        self._by_address = {weight.address: weight for group in self.all for weight in group.weights}

    @property
    def streamer(self) -> _Streamer:
        if self._streamer is None:
            raise tensorhold.Error("this tensor is a view of a weight whose Fit has been removed; take it anew")
        return self._streamer

    def find_stream(self) -> int:
        return int(torch._C._cuda_getCurrentRawStream(self.device.index))

    def begin_turn(self, groups: list[Group]) -> None:
        self.lock.acquire()
        self.turns.append(held := [])
        try:
            for group in groups:
                group.open()
                held.append(group)
        except BaseException:
            self.end_turn()
            raise

    def end_turn(self) -> None:
        held = self.turns[-1]
        try:
            while held:
                held.pop().close()
        except BaseException:
            self.end_turn()
            raise
        self.turns.pop()
        self.lock.release()

    @contextlib.contextmanager
    def turn(self, groups: list[Group]) -> Iterator[None]:
        self.begin_turn(groups)
        try:
            yield
        finally:
            self.end_turn()

    def hold_for_the_turn(self, group: Group) -> bool:
        """False if this thread has no turn."""
        with self.lock:
            if self.turns and not group.holders:
                group.open()
                self.turns[-1].append(group)
            return bool(self.turns)

    def guard_views(self, result: Any) -> None:
        """Lets the views of weights in a result fetch themselves later."""
        if isinstance(result, torch.Tensor):
            if type(result) is torch.Tensor and torch._C._has_storage(result):
                weight = self._by_address.get(streamed_address_of(result.untyped_storage()) or 0)
                if weight is not None:
                    vars(result)[guards.HOME] = weight
                    result.__class__ = guards.classes_for(result.__class__).away
        elif isinstance(result, tuple | list | dict):
            for each in result.values() if isinstance(result, dict) else result:
                self.guard_views(each)

    def end(self) -> None:
        """Gives the memory back."""
        for group in self.all:
            group.unguard()
            group.seal()
        self._streamer = None

    def _notice_moves(self) -> None:
        """It may run within an allocation on any thread, so it takes no lock. No group that is held has moved."""
        for group in self.all:
            group.is_resident = self.streamer.is_resident(group.index)
            if not group.is_resident and not group.holders:
                group.seal()
