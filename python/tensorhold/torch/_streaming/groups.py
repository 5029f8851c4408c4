"""The PyTorch side of a streamer's groups: their tensors are usable in their turn, and at no other time."""

import contextlib
import itertools
import threading
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

import torch

import tensorhold
from tensorhold._core import _Streamer
from tensorhold.torch._memory import STREAMED_ADDRESS, bytes_of, streamed_address_of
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
        self._views: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()

    def unseal(self) -> Any:
        if self.storage is None:
            owner = self.group.owner
            storage = torch._C._construct_storage_from_data_pointer(self.address, owner.device, self.span.size)
            vars(storage).update({STREAMED_ADDRESS: self.address, "_streamer": owner.streamer})
            self.storage = storage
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
    def lend(self, tensor: Any, is_written: bool) -> Iterator[None]:
        with self.group.owner.turn([self.group]):
            self.attach(tensor)
            # A view that was made under a dispatch mode has a version of its own, or none.
            version = None if tensor.is_inference() else tensor._version
            try:
                yield
            finally:
                self.group.is_written |= is_written or version is None or tensor._version != version

    def remember_view(self, view: Any) -> None:
        self._views[id(view)] = view

    def separate_views(self, tensor: Any) -> None:
        own = {id(each) for each in (tensor, *self.span.tensors)}
        views = [view for key, view in self._views.items() if key not in own]
        if views := [view for view in views if streamed_address_of(view.untyped_storage()) == self.address]:
            with self.group.owner.turn([self.group]), torch._C._InferenceMode(False):
                copy = bytes_of(self.storage).clone().untyped_storage()
                for view in views:
                    guards.restore_class(view)
                    set_data(view, alias_on(copy, view))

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
        self._tends_to_write = any(span.has_buffer for span in spans)  # Or a pass has written it through its address.
        self._first_pass: int | None = None
        self._has_just_written = False  # Its last turn in a pass did.

    def open(self) -> None:
        streamer, stream = self.owner.streamer, self.owner.find_stream()
        # Counted first, since the call may make other groups leave, and this one must not be sealed with them.
        self.holders += 1
        try:
            streamer.acquire(self.index, stream)
        except KeyboardInterrupt:  # Python raises it once the call has succeeded.
            self.holders -= 1
            streamer.release(self.index, stream, False)
            raise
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
            self._close_halfway()
            raise

    def close(self) -> None:
        """If Ctrl-C interrupts it, `holders` still equals the streamer's count, so it can be called again."""
        streamer, stream = self.owner.streamer, self.owner.find_stream()
        is_written = self.is_written
        if self.holders == 1:
            is_written = is_written or (not self.is_resident and self._sum_versions() != self._version)
            for tensor, classes in self._classes:
                tensor.__class__ = classes.away
            # A backward pass has no turns, so a resident group might leave in the middle of it.
            if not self.is_resident or torch.is_grad_enabled():
                self.seal()
            if not self.is_resident:
                torch.clear_autocast_cache()  # It would collect a converted copy of the whole model on the GPU.
        # A graph would most likely repeat such a write, so the streamer is to refuse the capture.
        is_written = is_written or (
            self._has_just_written and not self.is_resident and torch.cuda.is_current_stream_capturing()
        )
        use = True if is_written else None if self._is_doubtful() else False
        self.holders, self.is_written = self.holders - 1, False
        counts_as_write = streamer.release(self.index, stream, use)
        if not (is_written or self.holders) and self.owner.current_pass is not None:
            self._has_just_written = counts_as_write
            self._tends_to_write |= counts_as_write

    def seal(self) -> None:
        for weight in self.weights:
            weight.seal()

    def guard(self) -> None:
        """From the end of this turn on, its tensors fetch themselves."""
        for weight in self.weights:
            for tensor in weight.span.tensors:
                tensor.__class__ = self._enrol(weight, tensor).present

    def add_alias(self, weight: Weight, tensor: Any) -> None:
        """Treats a view of a weight like the weight's own tensors from now on. The group is guarded, and not held."""
        guards.restore_class(tensor)
        weight.span.tensors.append(tensor)
        tensor.__class__ = self._enrol(weight, tensor).away
        weight.seal()  # So that the next turn attaches it.

    def abandon(self) -> None:
        """Ends its turns, wherever they were interrupted. A group that is not guarded is held for good."""
        while self.holders > (0 if self._classes else 1):
            self._close_halfway()
        if self._classes:
            self.seal()

    def unguard(self) -> None:
        for tensor, classes in self._classes:
            tensor.__class__ = classes.original
            del vars(tensor)[guards.HOME]
        self._classes = []

    def _close_halfway(self) -> None:
        """After an `open` or `close` that did not finish, some tensors would fetch themselves when `close` looks."""
        with torch._C.DisableTorchFunctionSubclass():
            self.close()

    def _is_doubtful(self) -> bool:
        """A kernel that writes through an address raises no version, so the streamer checks every turn. It can keep
        such a write only if the host waits for the verdict, and raises otherwise. This tells where to wait."""
        current = self.owner.current_pass
        if self._first_pass is None:
            self._first_pass = current
        return self._tends_to_write or current in (None, self._first_pass)

    def _enrol(self, weight: Weight, tensor: Any) -> guards.Classes:
        self._classes.append((tensor, classes := guards.classes_for(tensor.__class__)))
        vars(tensor)[guards.HOME] = weight
        return classes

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
        self.current_pass: int | None = None  # The number of the outermost turn, if that is a module's forward.
        self._pass_numbers = itertools.count()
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

    def begin_turn(self, groups: list[Group], is_forward: bool = False) -> None:
        self.lock.acquire()
        if not self.turns:
            self.current_pass = next(self._pass_numbers) if is_forward else None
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

    def abandon_turns(self) -> None:
        """Ends all of this thread's turns. Ctrl-C can strike between any two steps of a turn's beginning or end."""
        with self.lock:
            self.turns.clear()
            for group in self.all:
                group.abandon()
        with contextlib.suppress(RuntimeError):  # Raised once this thread no longer has the lock.
            while True:
                self.lock.release()

    def add_aliases(self, tensors: Iterable[Any]) -> None:
        """Takes charge of the views of weights among these tensors, such as one that has become a parameter."""
        for tensor in tensors:
            weight = self._find_weight(tensor)
            if weight is not None and not any(tensor is each for each in weight.span.tensors):
                weight.group.add_alias(weight, tensor)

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
            if type(result) is torch.Tensor and (weight := self._find_weight(result)) is not None:
                weight.remember_view(result)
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

    def _find_weight(self, tensor: Any) -> Weight | None:
        if not torch._C._has_storage(tensor):
            return None
        return self._by_address.get(streamed_address_of(tensor.untyped_storage()) or 0)

    def _notice_moves(self) -> None:
        """It may run within an allocation on any thread, so it takes no lock. No group that is held has moved."""
        for group in self.all:
            group.is_resident = self.streamer.is_resident(group.index)
            if not group.is_resident and not group.holders:
                group.seal()
