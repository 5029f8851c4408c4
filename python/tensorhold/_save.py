"""Saving safetensors and .npy files, at once or in the background."""

import functools
import logging
import os
import sys
import threading
from collections.abc import Callable, Mapping
from concurrent import futures
from typing import Literal, overload

from tensorhold._checkpoint import Path
from tensorhold._core import _save_npy, _save_safetensors, _snapshot
from tensorhold._progress import Progress, reporter

_Named = list[tuple[str, object]]

# The saves that are still being written. A forked child has none of their threads.
_unfinished: set[futures.Future[str]] = set()
os.register_at_fork(after_in_child=_unfinished.clear)


@overload
def save(
    tensors: object,
    path: Path,
    *,
    metadata: Mapping[str, str] | None = None,
    shard_bytes: int | None = None,
    progress: Progress = True,
    wait: Literal[True] = True,
) -> str: ...
@overload
def save(
    tensors: object,
    path: Path,
    *,
    metadata: Mapping[str, str] | None = None,
    shard_bytes: int | None = None,
    progress: Progress = True,
    wait: Literal[False],
) -> futures.Future[str]: ...
def save(
    tensors: object,
    path: Path,
    *,
    metadata: Mapping[str, str] | None = None,
    shard_bytes: int | None = None,
    progress: Progress = True,
    wait: bool = True,
) -> str | futures.Future[str]:
    """Saves a mapping of DLPack tensors as safetensors, or one tensor as .npy. Returns the file to open.

    Above `shard_bytes` of data it writes shards, and the index `path + ".index.json"`. That index names the same
    checkpoint as `path` does. A failure or a crash leaves the earlier checkpoint whole. Of several saves to one path
    at once, the last to finish remains.

    With `wait=False` it returns once the tensors are copied to the host, and so may change again. The result is then
    a future, which gives that file or raises what the save met. Every save first waits for such earlier ones.
    """
    file = os.fsencode(path)
    if file.endswith(b".safetensors.index.json"):
        file = file.removesuffix(b".index.json")
    _check_options(isinstance(tensors, Mapping), file, metadata, shard_bytes)
    named: _Named = list(tensors.items()) if isinstance(tensors, Mapping) else [("array", tensors)]
    texts = dict(metadata or {})
    for text in (*(name for name, _ in named), *texts, *texts.values()):
        if not isinstance(text, str):
            raise TypeError(f"names and metadata are strings, not {text!r}")
        text.encode()  # A lone surrogate would else be reported as a wrong signature, with every argument.
    for name, tensor in named:
        _check_is_plain(name, tensor)
    is_npy = not isinstance(tensors, Mapping)

    def write(file: bytes, progress: Progress, named: _Named) -> str:
        with reporter(progress, "Saving") as report:
            if is_npy:
                _save_npy(named[0][1], file, report)
                return os.fsdecode(file)
            most = int(min(shard_bytes or sys.maxsize, sys.maxsize))
            return os.fsdecode(_save_safetensors(named, file, texts, most, report))

    # An older save must not replace a newer one, and copies must not pile up while the disk lags.
    futures.wait(list(_unfinished))
    if wait:
        return write(file, progress, named)
    # The program may change its folder, and a bar would cut into its output.
    file, progress = os.path.join(os.getcwdb(), file), callable(progress) and progress
    copies: _Named = [(name, copy) for (name, _), copy in zip(named, _snapshot(named), strict=True)]
    return _write_in_background(functools.partial(write, file, progress), copies)


def _check_options(is_many: bool, file: bytes, metadata: object, shard_bytes: int | None) -> None:
    if file.endswith(b".json"):
        raise ValueError(f"{os.fsdecode(file)!r} would be opened as an index; name a .safetensors or .npy file")
    has_options = metadata is not None or shard_bytes is not None
    if file.endswith(b".npy" if is_many else b".safetensors") or (has_options and not is_many):
        raise ValueError("a .npy file holds one tensor and nothing else; safetensors needs a dict that names each")
    if shard_bytes is not None and shard_bytes <= 0:
        raise ValueError(f"shard_bytes is above 0, not {shard_bytes}")


def _check_is_plain(name: str, tensor: object) -> None:
    """Refuses PyTorch's subclasses that only wrap other tensors."""
    kind = type(tensor)
    if hasattr(kind, "full_tensor"):
        raise BufferError(
            f"{name!r} is a {kind.__name__}, which only wraps this rank's part, as under FSDP2: pass "
            "`tensor.full_tensor()`, which every rank must call, or `tensor.to_local()` for that part"
        )
    if hasattr(kind, "__tensor_flatten__"):
        raise BufferError(
            f"{name!r} is a {kind.__name__}, which only wraps other tensors: pass a plain tensor, or the inner ones "
            "that its `__tensor_flatten__()` names"
        )


def _write_in_background(write: Callable[[_Named], str], copies: _Named) -> futures.Future[str]:
    future: futures.Future[str] = futures.Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            finish = functools.partial(future.set_result, write(copies))
        except BaseException as error:  # noqa: BLE001 - the future raises it
            # A program that never asks the future would otherwise believe that it has a checkpoint.
            logging.getLogger("tensorhold").error("A save in the background failed: %s", error)
            finish = functools.partial(future.set_exception, error)
        copies.clear()  # Before the next save may begin, so that it gets this memory.
        _unfinished.discard(future)
        finish()

    # No daemon, so the interpreter waits for it at its end.
    thread = threading.Thread(target=run, name="tensorhold save", daemon=False)
    _unfinished.add(future)
    try:
        thread.start()
    except RuntimeError:
        _unfinished.discard(future)
        raise
    return future
