"""What the two sides of the sleep benchmark share: a model with the tensors of Llama 3 8B, and the names of figures."""

import importlib.util
import math
from collections.abc import Callable
from typing import Any

from report import note

HIDDEN, INNER, KEY_VALUE, VOCABULARY, LAYERS = 4096, 14336, 1024, 128256, 32
ATTENTION = [(HIDDEN,), (HIDDEN, HIDDEN), (KEY_VALUE, HIDDEN), (KEY_VALUE, HIDDEN), (HIDDEN, HIDDEN)]
MLP = [(HIDDEN,), (INNER, HIDDEN), (INNER, HIDDEN), (HIDDEN, INNER)]
SHAPES = [(VOCABULARY, HIDDEN), *(ATTENTION + MLP) * LAYERS, (HIDDEN,), (VOCABULARY, HIDDEN)]
SIZE = 2 * sum(map(math.prod, SHAPES))
ROUNDS = 6  # Even, so that negating a part in each leaves the weights as they were.

TIMES = "Milliseconds for a model of 16 GB"
FIRST_SLEEP = "The first sleep, with pinning"
UNCHANGED_SLEEP = "Sleep, weights unchanged"
WAKE = "Wake"
UNCHANGED_SWAP = "Swap, weights unchanged"


def import_torch() -> Any:
    """None, with a note that says why, if the benchmark cannot run."""
    if importlib.util.find_spec("torch") is not None:
        import torch

        if torch.cuda.is_available() and torch.cuda.get_device_properties(0).total_memory > 2.5 * SIZE:
            return torch
    note("The benchmark of sleep is skipped: it needs PyTorch and a GPU with 40 GB")
    return None


def fill_gaussian(tensor: Any) -> None:
    tensor.normal_(std=0.02)


class Model:
    """Its tensors are seeded, so that they can be checked without a second copy."""

    def __init__(self, torch: Any, tag: str, fill: Callable[[Any], None] = fill_gaussian) -> None:
        self.tag, self._torch, self._fill, self._seed = tag, torch, fill, 1000 * sum(tag.encode())
        self.tensors = [torch.empty(shape, dtype=torch.bfloat16, device="cuda") for shape in SHAPES]
        self.change_all()

    def change_all(self) -> None:
        self._seed += 1
        self._torch.manual_seed(self._seed)
        for tensor in self.tensors:
            self._fill(tensor)
        self._torch.cuda.synchronize()

    def negate_a_hundredth(self) -> None:
        self.tensors[0].view(-1)[: SIZE // 200].neg_()
        self._torch.cuda.synchronize()

    def check(self) -> None:
        self._torch.manual_seed(self._seed)
        for tensor in self.tensors:
            self._fill(expected := self._torch.empty_like(tensor))
            if not self._torch.equal(tensor.view(self._torch.int16), expected.view(self._torch.int16)):
                raise RuntimeError("the contents changed in their sleep")
