"""Labelling allocations."""

import contextlib
import math
from collections.abc import Iterator

from tensorhold._core import _open_tag, _parse_bytes
from tensorhold._scopes import open_scope, sleepable_tags

_NO_LIMIT = 2**64 - 1


def _to_bytes(limit: float | str) -> int:
    if isinstance(limit, str):
        return _parse_bytes(limit)
    if isinstance(limit, bool) or not limit >= 0:
        raise ValueError(f"a limit is a number of bytes, a size such as '12GiB', or math.inf, not {limit!r}")
    return math.floor(min(limit, _NO_LIMIT))


@contextlib.contextmanager
def tag(name: str, *, sleepable: bool = False, limit: float | str | None = None) -> Iterator[None]:
    """Labels what is allocated in the scope, through Tensorhold or a PyTorch that is on its allocator.

    Threads that are started in the scope share it until it ends. Older threads and other tasks do not, nor does
    the caller of a generator that yields in it. Once another task has run, a thread might be working for that one:
    what it then allocates has no tag, and the scope raises `Error` at its end.

    `stats()["tags"]` has each tag's figures. A `sleepable` tag has GPU pages of its own, for `sleep` and `wake`.
    `limit` is the most live bytes in each kind of memory and on each GPU, as a number or as "12GiB"; `math.inf` lifts
    it. Both hold for the tag from then on. The innermost scope counts.
    """
    if not isinstance(name, str):
        raise TypeError(f"a tag's name is a string, not {name!r}")
    name.encode()  # A lone surrogate would else be reported as a wrong signature.
    tag_id = _open_tag(name, bool(sleepable), None if limit is None else _to_bytes(limit))
    if sleepable:
        sleepable_tags[tag_id] = name
    with open_scope(tag_id, name):
        yield
