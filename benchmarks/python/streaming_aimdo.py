"""The part of streaming.py that measures comfy-aimdo.

That library decides which weights have GPU memory, and leaves the copies to its caller. This caller follows the steps
in its README, and also copies one block ahead on a second stream.
"""

import dataclasses
import importlib
from functools import partial
from typing import Any

import torch
from streaming_models import DEVICE
from streaming_peers import get_reference, list_blocks
from streaming_sizes import Sizes

control, vbars, tensors = (
    importlib.import_module(f"comfy_aimdo.{name}") for name in ("control", "model_vbar", "torch")
)

_ROUNDING_BYTES = 32 << 20  # Room for the library to align the weights, and to round down to whole pages.


@dataclasses.dataclass
class Weight:
    parameter: Any
    host: Any
    allocation: Any = None  # Its place in the VBAR, which is the library's range of addresses for a model.
    in_vbar: Any = None  # The tensor at that place.
    signature: Any = None  # From the fault after which that tensor was filled.
    is_faulted_in: bool = False

    def find_memory(self) -> bool:
        """Points the parameter at GPU memory. Returns whether that has yet to be filled."""
        signature = vbars.vbar_fault(self.allocation)
        self.is_faulted_in = signature is not None
        if not self.is_faulted_in:
            self.parameter.data = torch.empty_like(self.host, device=DEVICE)
            return True
        is_stale = self.signature is None or not vbars.vbar_signature_compare(signature, self.signature)
        if is_stale:
            raw = tensors.aimdo_to_tensor(self.allocation, torch.device(DEVICE)).view(torch.uint8)
            self.in_vbar = raw[: self.host.nbytes].view(self.host.dtype).view(self.host.shape)
        self.parameter.data, self.signature = self.in_vbar, signature
        return is_stale

    def release(self) -> None:
        self.parameter.data = self.host
        if self.is_faulted_in:
            vbars.vbar_unpin(self.allocation)


class Offloader:
    """Runs a Llama whose weights are all in a VBAR. Its watermark is above the blocks that are to stay resident."""

    def __init__(self, sizes: Sizes, model: Any, offloaded: list[str]) -> None:
        self._model, self._stream = model, torch.cuda.Stream()
        self._arrivals: dict[int, Any] = {}  # An event for each block that is on its way.
        names, host = list_blocks(sizes), get_reference(sizes).pinned
        blocks = {
            name: [Weight(each, host[path]) for path, each in model.get_submodule(name).named_parameters(name)]
            for name in names
        }
        self._blocks = list(blocks.values())

        resident = [weight for name in names if name not in offloaded for weight in blocks[name]]
        self._vbar = vbars.ModelVBAR(sizes.llama_bytes() + _ROUNDING_BYTES, torch.cuda.current_device())
        for weight in resident + [weight for name in offloaded for weight in blocks[name]]:
            weight.parameter.data = weight.host
            weight.allocation = self._vbar.alloc(weight.host.nbytes)
        self._watermark = sum(weight.host.nbytes for weight in resident) + _ROUNDING_BYTES
        self._vbar.prioritize()
        self._vbar.set_watermark(self._watermark)

        for index, name in enumerate(names):
            model.get_submodule(name).register_forward_pre_hook(partial(self._enter_block, index))
            model.get_submodule(name).register_forward_hook(partial(self._leave_block, index))

    def __call__(self, **inputs: Any) -> Any:
        self._fetch(0)
        output = self._model(**inputs)
        if (loaded := self._vbar.loaded_size()) > self._watermark + _ROUNDING_BYTES:
            raise RuntimeError(f"comfy-aimdo keeps {loaded:,} bytes, above its watermark of {self._watermark:,}")
        return output

    def _fetch(self, index: int) -> None:
        if unfilled := [weight for weight in self._blocks[index] if weight.find_memory()]:
            # The temporary tensors belong to the model's stream, where an earlier block may still be reading them.
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                for weight in unfilled:
                    weight.parameter.copy_(weight.host, non_blocking=True)
            self._arrivals[index] = self._stream.record_event()

    def _enter_block(self, index: int, *_: object) -> None:
        if index + 1 < len(self._blocks):
            self._fetch(index + 1)
        if index in self._arrivals:
            torch.cuda.current_stream().wait_event(self._arrivals.pop(index))

    def _leave_block(self, index: int, *_: object) -> None:
        for weight in self._blocks[index]:
            weight.release()


def measure(sizes: Sizes) -> None:
    if not control.init_device(torch.cuda.current_device()):
        raise RuntimeError("comfy-aimdo could not start on the GPU")
    reference = get_reference(sizes)
    reference.measure("comfy-aimdo", partial(Offloader, sizes), reference.pinned, staged_layers=2, warming=0, timed=4)
