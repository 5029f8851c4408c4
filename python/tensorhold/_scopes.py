"""Which code a tag's scope covers: its task or generator, and the threads that it starts.

python/src/scopes.cpp keeps each thread's scopes, and picks one at each allocation.
"""

import contextlib
import contextvars
import functools
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from types import AsyncGeneratorType, CoroutineType, FrameType, GeneratorType
from typing import Any

from tensorhold._core import (
    _active_scopes,
    _generator_of,
    _hide_scopes,
    _inherit_scopes,
    _open_scope,
    _refresh_scopes,
    _Scope,
)

# A generator that one of these drives is a context manager or a pytest fixture: it yields to lend its scope.
_BORROWERS = ("__enter__", "__aenter__", "call_fixture_func")

# A task or callback of asyncio copies this when it is made, and so remembers the scopes that it was made in.
_made_in: contextvars.ContextVar[Sequence[_Scope]] = contextvars.ContextVar("tensorhold_scopes")


class _PerThread(threading.local):
    autograd_guard: contextlib.ExitStack | None = None


_per_thread = _PerThread()


@contextlib.contextmanager
def open_scope(tag_id: int) -> Iterator[None]:
    """May end on any thread, and in any order with other scopes."""
    _follow_threads()
    _follow_event_loops()
    owners = _find_owners(sys._getframe())
    scope = _open_scope(tag_id, owners)
    # The scope knows its owners by address, so none may die before it. The list keeps the inner ones. The outermost
    # must be free to die if the program abandons it, and then ends the scope.
    watch = weakref.ref(owners.pop(), lambda _: scope.close()) if owners else None
    try:
        _refresh()
        _made_in.set(_active_scopes())
        yield
    finally:
        del watch
        scope.close()
        _refresh()


def _find_owners(frame: FrameType | None) -> list[object]:
    """The generator that the frame runs in, or its task's coroutines, the outermost last. Other code has no owner.

    The outermost coroutine is not enough, because an exception is thrown into an inner one without resuming the others.
    """
    owners: list[object] = []
    while frame is not None:
        running = _generator_of(frame)
        if isinstance(running, CoroutineType):
            owners.append(running)
        elif running is None:
            if owners:
                break
        elif not _lends_its_scope(frame):
            return [*owners, running]
        frame = frame.f_back
    return owners


def _lends_its_scope(frame: FrameType | None) -> bool:
    while frame is not None and isinstance(_generator_of(frame), GeneratorType | AsyncGeneratorType):
        frame = frame.f_back
    return frame is not None and frame.f_code.co_name in _BORROWERS


def _refresh() -> None:
    """Puts a change of this thread's scopes into effect."""
    has_scopes = _refresh_scopes()
    guard = _per_thread.autograd_guard
    if guard is not None and not has_scopes:
        _per_thread.autograd_guard = None
        guard.close()
    elif guard is None and has_scopes and (shim := sys.modules.get("tensorhold.torch")) and shim.is_installed():
        # Autograd's own threads would allocate a backward pass's tensors outside the scope.
        guard = _per_thread.autograd_guard = contextlib.ExitStack()
        guard.enter_context(sys.modules["torch"].autograd.set_multithreading_enabled(False))


def _inherit(scopes: list[_Scope], *, for_one_job: bool = False) -> None:
    """Replaces the scopes that this thread has from others."""
    _inherit_scopes(scopes, for_one_job)
    _refresh()
    _made_in.set(_active_scopes())


def _run_job(submitters: list[_Scope], job: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Runs an executor's job in the scopes that both its worker and the code that submitted it are in."""
    workers = _active_scopes()
    if not workers:
        return job(*args, **kwargs)
    try:
        _inherit([scope for scope in submitters if scope in workers], for_one_job=True)
        return job(*args, **kwargs)
    finally:
        _inherit(workers)


@functools.cache
def _follow_threads() -> None:
    """Wraps the two methods that hand work to another thread, since Python has no hook for either."""
    plain_start = threading.Thread.start
    plain_submit: Callable[..., Future[Any]] = ThreadPoolExecutor.submit

    @functools.wraps(plain_start)
    def start(self: threading.Thread) -> None:
        if scopes := _active_scopes():
            plain_run = self.run

            def run() -> None:
                vars(self).pop("run", None)  # It would keep the thread's object in a cycle.
                try:
                    _inherit(scopes)
                    plain_run()
                finally:
                    _inherit([])

            vars(self)["run"] = run
        plain_start(self)

    @functools.wraps(plain_submit)
    def submit(self: ThreadPoolExecutor, job: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        return plain_submit(self, _run_job, _active_scopes(), job, *args, **kwargs)

    threading.Thread.start = start  # type: ignore[method-assign]
    ThreadPoolExecutor.submit = submit  # type: ignore[method-assign, assignment]


@functools.cache
def _follow_event_loops() -> None:
    """Hides a scope around a whole event loop from the tasks and callbacks that were made outside that scope."""
    from asyncio import Handle  # Programs without tags are spared this import.

    plain_run = Handle._run

    @functools.wraps(plain_run)
    def run(self: Any) -> None:
        foreign = [scope for scope in _active_scopes() if scope not in self._context.get(_made_in, ())]
        try:
            _hide_scopes(foreign, True)
            plain_run(self)
        finally:
            _hide_scopes(foreign, False)

    Handle._run = run  # type: ignore[method-assign]
