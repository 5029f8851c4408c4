"""Taking a model's weights into a streamer, and out again."""

import functools
from typing import Any

import torch

import tensorhold
import tensorhold.torch
from tensorhold._core import _least_budget
from tensorhold.torch._memory import bytes_of
from tensorhold.torch._streaming.blocks import Division, divide, has_forward
from tensorhold.torch._streaming.graphs import find_captured_graphs
from tensorhold.torch._streaming.groups import Group, Groups
from tensorhold.torch._streaming.room import choose_budget, find_free_bytes
from tensorhold.torch._streaming.spans import Span, find_spans, move_spans
from tensorhold.torch._streaming.turns import ConversionCheck, Replacement, Turn

_PAGE_BYTES = 2 << 20


class StreamedModel:
    """The modules that share one budget: one model, or the components of a pipeline."""

    def __init__(self, modules: list[Any], budget: int | None) -> None:
        self.modules = modules
        spans = find_spans(modules)
        self._device = _choose_device(spans)
        self._unstreamed = [span for span in spans if not span.can_stream]
        streamed = [span for span in spans if span.can_stream]
        other_bytes = _round_up(sum(_round_up(span.size, 512) for span in self._unstreamed), _PAGE_BYTES)
        free_bytes = find_free_bytes(self._device)
        own_bytes = sum(span.size for span in spans if span.origin.type == "cuda" and not span.is_unread())
        budget = choose_budget(free_bytes + own_bytes) if budget is None else budget
        self._division, least = self._divide(streamed, budget, other_bytes)

        self._turns: list[Replacement] = []
        self._running: Any = None  # The component that has the first claim to the budget.
        self._earlier_graphs: Any = None  # Those that existed when the model stopped taking turns, if it has.
        self._yields_memory = tensorhold.torch.is_installed()
        # If the card cannot hold a model beside its copy, the copy waits on the host until the original is freed.
        first_budget = min(budget, max(least, choose_budget(free_bytes))) if own_bytes else budget
        torch.cuda.synchronize(self._device)
        torch.cuda.empty_cache()
        with torch.cuda.device(self._device), torch.inference_mode(False), torch.no_grad():
            self._groups = Groups(self._division, first_budget, self._device, other_bytes, self._yields_memory)
            self._checks = [ConversionCheck(each, self._device) for each in modules]
            self._take_weights()
            self._add_turns()
        self.set_budget(budget)

    def stats(self) -> dict[str, int]:
        return self._groups.streamer.stats()

    def set_budget(self, budget: int | None) -> None:
        with self._groups.lock, torch.no_grad():
            self._refuse_within_a_pass("its budget cannot change")
            torch.cuda.empty_cache()
            if budget is None:
                budget = choose_budget(find_free_bytes(self._device) + self.stats()["gpu_bytes"])
            if budget < self.stats()["gpu_bytes"]:
                self._refuse_under_a_graph()
            self._guard_weights()
            try:
                self._groups.streamer.set_budget(budget)
            finally:
                if not self._yields_memory and all(group.is_resident for group in self._groups.all):
                    self._unguard_weights()
                else:
                    self._earlier_graphs = None

    def remove(self, device: Any) -> None:
        with self._groups.lock, torch.inference_mode(False), torch.no_grad():
            self._refuse_within_a_pass("it cannot be removed")
            target = None if device is None else torch.device(device)
            self._guard_weights()
            self._give_back(self._groups.all, self._unstreamed, target)
            self._move_gradients()

    def _divide(self, spans: list[Span], budget: int, other_bytes: int) -> tuple[Division, int]:
        """Whole layers if the budget has room for a few of them, and otherwise the smallest blocks."""
        for largest_block in (budget // 3, 0):
            division = divide(self.modules, spans, largest_block)
            if (least := _least_budget(division.describe(), self._device.index, other_bytes)) <= budget:
                return division, least
        raise tensorhold.Error(
            f"fit: a budget of {budget} bytes is too small for this model: the least that would do is {least} bytes "
            f"({least >> 20}MiB)"
        )

    def _list_tensors(self) -> list[Any]:
        return [tensor for module in self.modules for tensor in (*module.parameters(), *module.buffers())]

    def _move_gradients(self) -> None:
        """As `to` does. They stay behind while weights are streamed, since no backward pass can use them then."""
        for tensor in self._list_tensors():
            if tensor.is_leaf and tensor.grad is not None and tensor.grad.device != tensor.device:
                tensor.grad = tensor.grad.to(tensor.device)

    def _take_weights(self) -> None:
        """After a failure the tensors that had values are where they were."""
        if len(self.modules) > 1:
            self._prefer(max(self.modules, key=lambda each: sum(tensor.nbytes for tensor in each.parameters())))
        taken: list[Group] = []
        moved = [span for span in self._unstreamed if span.origin != self._device or span.is_unread()]
        is_loading = any(span.is_unread() for spans in (moved, *self._division.groups) for span in spans)
        try:
            move_spans([(span, torch.UntypedStorage(span.size, device=self._device)) for span in moved])
            # Resident groups get their pages only now, and come last, so that a conversion has their room.
            for group in sorted(self._groups.all, key=lambda each: each.is_resident):
                group.open()
                try:
                    move_spans([(weight.span, weight.unseal()) for weight in group.weights])
                    taken.append(group)
                    group.guard()
                finally:
                    group.is_written = True
                    group.close()
                if torch.cuda.memory_reserved() > torch.cuda.memory_allocated() + 32 * _PAGE_BYTES:
                    torch.cuda.empty_cache()
        except BaseException:
            if not is_loading:
                self._give_back(taken, moved, None)
            raise

    def _give_back(self, groups: list[Group], others: list[Span], device: Any) -> None:
        """Every copy is made before any tensor changes."""
        copies = {}
        for group in groups:
            with self._groups.turn([group]):
                for weight in group.weights:
                    copies[weight] = bytes_of(weight.storage).to(device or weight.span.origin, copy=True)
        others = [span for span in others if span.tensors[0].device != (device or span.origin)]
        move_spans([(span, torch.UntypedStorage(span.size, device=device or span.origin)) for span in others])
        torch.cuda.synchronize(self._device)
        self._groups.end()
        for weight, copy in copies.items():
            weight.hand_over(copy.untyped_storage())
        for replacement in (*self._turns, *self._checks):
            replacement.undo()

    def _add_turns(self) -> None:
        component_of = {part: root for root in reversed(self.modules) for part in root.modules()}
        # A whole pass is a turn too, in which a parent can hold a weight whose address it has taken.
        passes: dict[Any, list[int]] = {root: [] for root in self.modules if has_forward(root)}
        for block, indices in (passes | self._division.blocks).items():
            announce = functools.partial(self._prefer, component_of[block]) if len(self.modules) > 1 else None
            self._turns.append(Turn(block, self._groups, [self._groups.all[index] for index in indices], announce))

    def _prefer(self, component: Any) -> None:
        if self._running is not component:
            own = {id(tensor) for tensor in (*component.parameters(), *component.buffers())}
            groups = self._division.groups
            self._groups.streamer.prefer(
                [index for index, spans in enumerate(groups) if id(spans[0].tensors[0]) in own]
            )
            self._running = component

    def _unguard_weights(self) -> None:
        """Where no weight can leave the GPU, all are held for good, and the model is as PyTorch made it."""
        for group in self._groups.all:
            group.open()
            group.unguard()
        while self._turns:
            self._turns.pop().undo()
        if self._earlier_graphs is None:
            self._earlier_graphs = find_captured_graphs()
        self._move_gradients()

    def _guard_weights(self) -> None:
        if any(group.holders for group in self._groups.all):
            for group in self._groups.all:
                group.guard()
                group.close()
            self._add_turns()
        self._groups.add_aliases(self._list_tensors())

    def _refuse_under_a_graph(self) -> None:
        """A graph that was captured without turns would go on reading the addresses of weights that have left."""
        if self._earlier_graphs is not None and self._groups.all and find_captured_graphs() - self._earlier_graphs:
            raise tensorhold.Error(
                "fit: a CUDA graph that was captured while the whole model was resident may read its weights, so the "
                "budget cannot shrink; delete or reset() the graph first"
            )

    def _refuse_within_a_pass(self, consequence: str) -> None:
        if self._groups.turns:
            raise tensorhold.Error(f"the module is running, so {consequence} now")


def _choose_device(spans: list[Span]) -> Any:
    devices = {span.origin for span in spans if span.origin.type == "cuda"}
    if len(devices) > 1:
        raise tensorhold.Error(f"fit: a budget is for one GPU, and the module is on {sorted(map(str, devices))}")
    return devices.pop() if devices else torch.device("cuda", torch.cuda.current_device())


def _round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit
