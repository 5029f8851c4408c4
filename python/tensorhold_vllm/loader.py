"""`--load-format tensorhold`. vLLM still finds, downloads and filters the files, and places each weight."""

import copy
import importlib
import logging
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from unittest import mock

import torch
from vllm.model_executor.model_loader import default_loader, weight_utils

from tensorhold_vllm import check_version

# One batch is read while vLLM copies the one before into the model. Each leaves the link idle for about 4 ms, so they
# are large where there is room, as there is before vLLM makes its cache.
_LEAST_BATCH_BYTES = 512 << 20
_MOST_BATCH_BYTES = 2 << 30


class Loader(default_loader.DefaultModelLoader):  # type: ignore[misc]
    def __init__(self, load_config: Any) -> None:
        check_version()
        importlib.import_module("tensorhold.torch")  # Now that it is asked for, and not in the middle of a load.
        load_config = copy.copy(load_config)
        load_config.load_format = "auto"
        super().__init__(load_config)

    def _get_weights_iterator(self, source: Any) -> Any:
        iterators = []

        def read(files: list[str], *_args: Any, local_expert_ids: Any = None, **_kwargs: Any) -> Any:
            iterators.append(_read_weights(files, local_expert_ids))
            return iterators[-1]

        # torchao's tensors have to be put together from several stored ones, which vLLM's own reader does.
        is_torchao = self.load_config.safetensors_load_strategy == "torchao"
        reader = default_loader.safetensors_weights_iterator if is_torchao else read
        with mock.patch.object(default_loader, "safetensors_weights_iterator", reader):
            weights = super()._get_weights_iterator(source)
        if not iterators:
            logging.getLogger("vllm").warning("Tensorhold reads only plain safetensors, so vLLM loads these itself")
        return weights


def _read_weights(files: list[str], local_expert_ids: Any) -> Iterator[tuple[str, Any]]:
    from tensorhold.torch._loading import read_tensors

    stream = torch.cuda.current_stream()

    def read(checkpoint: Any, names: list[str]) -> dict[str, Any]:
        # On the stream that consumes them, so that a batch's memory is not filled again while vLLM still reads it.
        with torch.cuda.device(stream.device), torch.cuda.stream(stream):
            try:
                return read_tensors(checkpoint, names, stream.device)
            except torch.OutOfMemoryError:
                return read_tensors(checkpoint, names, "cpu")

    with ThreadPoolExecutor(1) as reader:
        ready: dict[str, Any] = {}
        for batch in _plan_batches(files, local_expert_ids, _choose_batch_bytes(stream.device)):
            coming = reader.submit(read, *batch)
            yield from _drain(ready)
            ready = coming.result()
        yield from _drain(ready)


def _drain(tensors: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Lets go of each as it is handed on."""
    for name in list(tensors):
        yield name, tensors.pop(name)


def _choose_batch_bytes(device: Any) -> int:
    """Two batches exist at once, and together take at most a quarter of what is free."""
    return int(min(max(torch.cuda.mem_get_info(device)[0] // 8, _LEAST_BATCH_BYTES), _MOST_BATCH_BYTES))


def _plan_batches(files: list[str], local_expert_ids: Any, batch_bytes: int) -> Iterator[tuple[Any, list[str]]]:
    """In the order of vLLM's own reader, on which some models rely."""
    from tensorhold import Checkpoint

    for file in sorted(files, key=weight_utils._natural_sort_key):
        checkpoint = Checkpoint(file)
        names: list[str] = []
        size = 0
        for name in sorted(checkpoint.tensors):
            if weight_utils.should_skip_weight(name, local_expert_ids):
                continue
            if names and size + checkpoint.tensors[name].nbytes > batch_bytes:
                yield checkpoint, names
                names, size = [], 0
            names.append(name)
            size += checkpoint.tensors[name].nbytes
        if names:
            yield checkpoint, names
