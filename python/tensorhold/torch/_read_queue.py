"""Reading small tensors together, for a library that asks for them one by one."""

import dataclasses
import functools
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any

from tensorhold import Checkpoint
from tensorhold.torch._loading import StoredTensor, read_tensors

# The loader gives each 4 MiB to a thread, so a few batches of this size keep all its threads busy.
_BATCH_BYTES = 24 << 20
# Sources that wait for a conversion take room beside its results, so reading further ahead would raise the peak.
_BATCHES_AHEAD = 3


@dataclasses.dataclass
class _Batch:
    """What one load reads: each name once, from one checkpoint to one device."""

    executor: Executor
    checkpoint: Checkpoint
    device: Any
    dtypes: dict[str, Any] = dataclasses.field(default_factory=dict)
    size: int = 0

    def has_room_for(self, stored: StoredTensor, device: Any) -> bool:
        is_alike = stored.checkpoint is self.checkpoint and device == self.device
        return is_alike and stored.name not in self.dtypes and self.size + stored.nbytes <= _BATCH_BYTES

    def read(self, tag: str | None) -> dict[str, Any]:
        tensors = read_tensors(self.checkpoint, self.dtypes, self.device, dtypes=self.dtypes, tag=tag)
        return {name: tensors.pop(name).to(dtype=dtype) for name, dtype in self.dtypes.items()}


class ReadQueue:
    """Reads tensors in the order in which they were added, a little ahead of their use. For one thread."""

    def __init__(self, tag: str | None) -> None:
        self._tag = tag
        self._batches: list[_Batch] = []
        self._reads: list[Future[dict[str, Any]]] = []  # Of the batches that have begun, which are the first ones.

    def add(self, executor: Executor, stored: StoredTensor, device: Any, dtype: Any) -> Callable[[], Any]:
        """Returns a function that hands the tensor over, once: on `device`, in `dtype` or else in its stored type."""
        if len(self._batches) == len(self._reads) or not self._batches[-1].has_room_for(stored, device):
            self._batches.append(_Batch(executor, stored.checkpoint, device))
        batch = self._batches[-1]
        batch.dtypes[stored.name] = dtype
        batch.size += stored.nbytes
        return functools.partial(self._take, len(self._batches) - 1, stored.name)

    def _take(self, index: int, name: str) -> Any:
        for batch in self._batches[len(self._reads) : index + 1 + _BATCHES_AHEAD]:
            self._reads.append(batch.executor.submit(batch.read, self._tag))
        return self._reads[index].result().pop(name)
