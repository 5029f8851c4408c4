"""Labelling allocations."""

import contextlib
import math
import sys
import threading
from collections.abc import Iterator

from tensorhold._core import _exchange_tag, _open_tag, _parse_bytes

_NO_LIMIT = 2**64 - 1


class _Scopes(threading.local):
    """A thread's open scopes. Generators and coroutines may close them in any order."""

    def __init__(self) -> None:
        self.tags: dict[object, int] = {}
        self.outer = 0
        self.undo = contextlib.ExitStack()

    def open(self, key: object, tag_id: int) -> None:
        previous = _exchange_tag(tag_id)
        if not self.tags:
            self.outer = previous
            if (shim := sys.modules.get("tensorhold.torch")) and shim.is_installed():
                # Autograd's own threads would allocate a backward pass's tensors outside the scope.
                self.undo.enter_context(sys.modules["torch"].autograd.set_multithreading_enabled(False))
        self.tags[key] = tag_id

    def close(self, key: object) -> None:
        if self.tags.pop(key, None) is None:
            raise RuntimeError("a tag's scope must end on the thread that began it")
        _exchange_tag(next(reversed(self.tags.values()), self.outer))
        if not self.tags:
            self.undo.close()


_scopes = _Scopes()


def _to_bytes(limit: float | str) -> int:
    if isinstance(limit, str):
        return _parse_bytes(limit)
    if isinstance(limit, bool) or not limit >= 0:
        raise ValueError(f"a limit is a number of bytes, a size such as '12GiB', or math.inf, not {limit!r}")
    return math.floor(min(limit, _NO_LIMIT))


@contextlib.contextmanager
def tag(name: str, *, sleepable: bool = False, limit: float | str | None = None) -> Iterator[None]:
    """Labels what this thread allocates in the scope, through Tensorhold or a PyTorch that is on its allocator.

    `stats()["tags"]` has each tag's figures. A `sleepable` tag has GPU pages of its own, for `sleep` and `wake`.
    `limit` is the most live bytes in each kind of memory and on each GPU, as a number or as "12GiB"; `math.inf` lifts
    it. Both hold for the tag from then on. The innermost scope counts.
    """
    if not isinstance(name, str):
        raise TypeError(f"a tag's name is a string, not {name!r}")
    name.encode()  # A lone surrogate would else be reported as a wrong signature.
    key = object()
    _scopes.open(key, _open_tag(name, bool(sleepable), None if limit is None else _to_bytes(limit)))
    try:
        yield
    finally:
        _scopes.close(key)
