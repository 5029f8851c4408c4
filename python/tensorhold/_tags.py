"""Labelling allocations."""

import contextlib
import functools
import inspect
import math
from collections.abc import Callable, Generator, Iterator
from types import TracebackType
from typing import Any, TypeVar, cast

from tensorhold._core import _open_tag, _parse_bytes
from tensorhold._scopes import open_scope, sleepable_tags

_NO_LIMIT = 2**64 - 1

_Function = TypeVar("_Function", bound=Callable[..., Any])


def _to_bytes(limit: float | str) -> int:
    if isinstance(limit, str):
        return _parse_bytes(limit)
    if isinstance(limit, bool) or not limit >= 0:
        raise ValueError(f"a limit is a number of bytes, a size such as '12GiB', or math.inf, not {limit!r}")
    return math.floor(min(limit, _NO_LIMIT))


@contextlib.contextmanager
def _open(name: str, sleepable: bool, limit: float | str | None, body: object = None) -> Iterator[None]:
    if not isinstance(name, str):
        raise TypeError(f"a tag's name is a string, not {name!r}")
    name.encode()  # A lone surrogate would else be reported as a wrong signature.
    tag_id = _open_tag(name, bool(sleepable), None if limit is None else _to_bytes(limit))
    if sleepable:
        sleepable_tags[tag_id] = name
    with open_scope(tag_id, name, body):
        yield


class _Tag:
    """A context manager and a decorator. That of `contextlib` would end its scope before a coroutine's body began."""

    def __init__(self, make_scope: Callable[..., contextlib.AbstractContextManager[None]]) -> None:
        self._make_scope = make_scope
        self._scope = make_scope()

    def __enter__(self) -> None:
        self._scope.__enter__()

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._scope.__exit__(kind, error, traceback)

    def __call__(self, function: _Function) -> _Function:
        def call(*args: Any, **kwargs: Any) -> Any:
            with self._make_scope():
                result = function(*args, **kwargs)
            # Another decorator may hide that the body has yet to run.
            if _is_suspended_body(result, inspect.unwrap(function)):
                raise _cannot_cover(function)
            return result

        async def run(*args: Any, **kwargs: Any) -> Any:
            with self._make_scope(body := function(*args, **kwargs)):
                return await body

        def generate(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            with self._make_scope(body := function(*args, **kwargs)):
                return (yield from body)

        if inspect.isasyncgenfunction(function):
            raise _cannot_cover(function)
        wrapper: Callable[..., Any] = call
        if inspect.iscoroutinefunction(function):
            wrapper = run
        elif inspect.isgeneratorfunction(function):
            wrapper = generate
        return cast(_Function, functools.wraps(function)(wrapper))


def _is_suspended_body(result: object, function: object) -> bool:
    return (
        (inspect.iscoroutinefunction(function) and inspect.iscoroutine(result))
        or (inspect.isgeneratorfunction(function) and inspect.isgenerator(result))
        or (inspect.isasyncgenfunction(function) and inspect.isasyncgen(result))
    )


def _cannot_cover(function: object) -> TypeError:
    return TypeError(
        f"as a decorator, a tag cannot cover the body of {function!r}, which runs after the call has returned; write "
        "`with tensorhold.tag(...):` in that body"
    )


def tag(name: str, *, sleepable: bool = False, limit: float | str | None = None) -> _Tag:
    """Labels what is allocated in the scope, through Tensorhold or a PyTorch that is on its allocator.

    Threads that are started in the scope share it until it ends. Older threads and other tasks do not, nor does
    the caller of a generator that yields in it. Once another task has run, a thread might be working for that one:
    what it then allocates has no tag, and the scope raises `Error` at its end.

    `stats()["tags"]` has each tag's figures. A `sleepable` tag has GPU pages of its own, for `sleep` and `wake`.
    `limit` is the most live bytes in each kind of memory and on each GPU, as a number or as "12GiB"; `math.inf` lifts
    it. Both hold for the tag from then on. The innermost scope counts.

    As a decorator it covers the body of a function, of an `async def` or of a generator.
    """
    return _Tag(functools.partial(_open, name, sleepable, limit))
