"""Which code a tag's scope covers: its task or generator, and the threads that it starts.

python/src/scopes.cpp keeps each thread's scopes, and picks one at each allocation.
"""

import contextlib
import contextvars
import functools
import itertools
import sys
import threading
import warnings
import weakref
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from types import AsyncGeneratorType, CoroutineType, FrameType, GeneratorType, ModuleType
from typing import Any

from tensorhold._core import (
    _active_scopes,
    _generator_of,
    _hide_scopes,
    _inherit_scopes,
    _open_scope,
    _refresh_scopes,
    _Scope,
    _watch_eager_tasks,
)
from tensorhold._imports import after_import

# A generator that one of these drives is a context manager or a pytest fixture: it yields to lend its scope.
_BORROWERS = ("__enter__", "__aenter__", "call_fixture_func")

# The threads of these modules serve anyone, and not only the code that happened to start them.
_POOLS = ("concurrent.futures.", "multiprocessing.pool", "anyio._backends.", "trio._core._thread_cache")

# A callback of asyncio copies this when it is made, and so remembers the scopes that it was made in.
_made_in: contextvars.ContextVar[Sequence[_Scope]] = contextvars.ContextVar("tensorhold_scopes")

# The names of the sleepable tags, by id.
sleepable_tags: dict[int, str] = {}


class _Worker(threading.local):
    started_in: Sequence[_Scope] = ()


_worker = _Worker()


@contextlib.contextmanager
def open_scope(tag_id: int) -> Iterator[None]:
    """May end on any thread, and in any order with other scopes."""
    _follow_threads()
    _follow_event_loops()
    if (shim := sys.modules.get("tensorhold.torch")) and shim.is_installed():
        _follow_autograd()
    owners = _find_owners(sys._getframe())
    scope = _open_scope(tag_id, owners)
    # The scope knows its owners by address, so none may die before it. The list keeps the inner ones. The outermost
    # must be free to die if the program abandons it, and then ends the scope.
    watch = weakref.ref(owners.pop(), lambda _: scope.close()) if owners else None
    try:
        _made_in.set(_active_scopes())
        yield
    finally:
        del watch
        scope.close()
        _refresh_scopes()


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


def _keep_innermost(wanted: Sequence[_Scope], available: Sequence[_Scope]) -> list[_Scope]:
    """The open scopes of `wanted` inside the last one that is not available. No outer tag may stand in for that one."""
    inside_out = (scope for scope in reversed(wanted) if scope.is_open)
    return list(itertools.takewhile(lambda scope: scope in available, inside_out))[::-1]


def _run_in(scopes: list[_Scope], work: Callable[[], Any]) -> Any:
    """Runs `work` in another thread's scopes."""
    try:
        _inherit_scopes(scopes)
        _made_in.set(scopes)
        return work()
    finally:
        _inherit_scopes([])
        _made_in.set(())


def _run_job(submitters: list[_Scope], job: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Runs a pool's job in the scopes that it was submitted in, if its worker was started in them."""
    scopes = _keep_innermost(submitters, _worker.started_in)
    if not scopes and submitters[-1].is_open and (name := sleepable_tags.get(submitters[-1].tag)):
        _warn_of_older_worker(name)
    return _run_in(scopes, lambda: job(*args, **kwargs))


@functools.cache
def _warn_of_older_worker(name: str) -> None:
    warnings.warn(
        f'a job that was submitted under the sleepable tag "{name}" runs on a thread that is older than the scope, so '
        "what it allocates has no tag and will not sleep; open the scope in the job",
        RuntimeWarning,
        stacklevel=1,
    )


def _follow_jobs(pool: type, method: str) -> None:
    """Wraps a method whose first argument is a job for another thread."""
    plain_submit = getattr(pool, method)

    @functools.wraps(plain_submit)
    def submit(self: object, /, *args: Any, **kwargs: Any) -> Any:
        if scopes := _active_scopes():
            if args:
                args = (functools.partial(_run_job, scopes, args[0]), *args[1:])
            elif "func" in kwargs:
                kwargs["func"] = functools.partial(_run_job, scopes, kwargs["func"])
        return plain_submit(self, *args, **kwargs)

    setattr(pool, method, submit)


def _follow_thread_pool(module: ModuleType) -> None:
    for method in ("apply_async", "map", "map_async", "starmap", "starmap_async", "imap", "imap_unordered"):
        _follow_jobs(module.ThreadPool, method)


# These cannot wait for the first scope, because a program may keep a bound method from before it.
_follow_jobs(ThreadPoolExecutor, "submit")
after_import("multiprocessing.pool", _follow_thread_pool)


@functools.cache
def _follow_threads() -> None:
    """Hands scopes to new threads, for which Python has no hook. A pool's thread only keeps them for its jobs."""
    plain_start = threading.Thread.start

    @functools.wraps(plain_start)
    def start(self: threading.Thread) -> None:
        if scopes := _active_scopes():
            plain_run = self.run
            module = getattr(getattr(self, "_target", None) or self, "__module__", None)

            def run() -> None:
                vars(self).pop("run", None)  # It would keep the thread's object in a cycle.
                _worker.started_in = scopes
                _run_in([] if str(module).startswith(_POOLS) else scopes, plain_run)

            vars(self)["run"] = run
        plain_start(self)

    threading.Thread.start = start  # type: ignore[method-assign]


@functools.cache
def _follow_event_loops() -> None:
    """Hides a scope around a whole event loop from the tasks and callbacks that were made outside that scope."""
    import asyncio  # Programs without tags are spared this import.

    if sys.version_info[:2] in ((3, 12), (3, 13)):
        _watch_eager_tasks(vars(asyncio.tasks)["_eager_tasks"])
    plain_create: Callable[..., Any] = asyncio.BaseEventLoop.create_task
    plain_run = asyncio.Handle._run
    # A task's context does not tell, since it may be older than the task, as a Runner's is, or shared with others.
    scopes_of: weakref.WeakKeyDictionary[object, Sequence[_Scope]] = weakref.WeakKeyDictionary()

    @functools.wraps(plain_create)
    def create_task(self: asyncio.BaseEventLoop, /, *args: Any, **options: Any) -> Any:
        scopes = _active_scopes()
        _made_in.set(scopes)
        if scopes and options.get("context") is not None:
            self.call_soon(_made_in.set, scopes, context=options["context"])
        task = plain_create(self, *args, **options)
        scopes_of[task] = scopes
        return task

    @functools.wraps(plain_run)
    def run(self: Any) -> None:
        foreign = _active_scopes()
        if foreign:
            made_in = self._context.get(_made_in, ())
            if isinstance(task := getattr(self._callback, "__self__", None), asyncio.Task):
                made_in = scopes_of.get(task, made_in)
            kept = _keep_innermost(made_in, foreign)
            foreign = [scope for scope in foreign if scope not in kept]
        try:
            _hide_scopes(foreign, True)
            plain_run(self)
        finally:
            _hide_scopes(foreign, False)

    asyncio.BaseEventLoop.create_task = create_task  # type: ignore[method-assign, assignment]
    asyncio.Handle._run = run  # type: ignore[method-assign]


@functools.cache
def _follow_autograd() -> None:
    """Runs a scope's backward pass on the calling thread, since autograd's own threads are outside the scope."""
    autograd = sys.modules["torch"].autograd
    plain_backward = autograd._engine_run_backward

    @functools.wraps(plain_backward)
    def backward(*args: Any, **kwargs: Any) -> Any:
        with autograd.set_multithreading_enabled(False) if _active_scopes() else contextlib.nullcontext():
            return plain_backward(*args, **kwargs)

    autograd._engine_run_backward = backward
