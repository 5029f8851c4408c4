"""Finding the CUDA graphs that the streamer has not heard of, since a model that is all resident takes no turns."""

import contextlib
import gc
import weakref
from typing import Any

import torch


def find_captured_graphs() -> weakref.WeakSet[Any]:
    """All in the process. PyTorch keeps no list of them, so this searches the objects that the collector knows."""
    captured: weakref.WeakSet[Any] = weakref.WeakSet()
    kinds = {torch.cuda.CUDAGraph, *torch.cuda.CUDAGraph.__subclasses__()}
    for graph in [each for each in gc.get_objects() if type(each) in kinds]:
        with contextlib.suppress(RuntimeError):
            graph.pool()  # Raises for a graph that holds no capture.
            captured.add(graph)
    return captured
