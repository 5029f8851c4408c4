"""Which code a tag's scope covers: its task, greenlet or generator, and the threads that it starts.

python/src/scopes.cpp keeps each thread's scopes, and picks one at each allocation.
"""

import contextlib
import contextvars
import functools
import inspect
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
    Error,
    _active_scopes,
    _count_turn,
    _end_greenlet,
    _generator_of,
    _hide_scopes,
    _inherit_scopes,
    _open_scope,
    _refresh_scopes,
    _Scope,
    _switch_greenlet,
    _watch_eager_tasks,
)
from tensorhold._imports import after_import

# A generator that one of these drives is a context manager or a pytest fixture: it yields to lend its scope.
_BORROWERS = ("__enter__", "__aenter__", "call_fixture_func")

# The threads of these modules serve anyone, and not only the code that happened to start them.
_POOLS = ("concurrent.futures.", "multiprocessing.pool", "anyio._backends.", "trio._core._thread_cache")

# A callback of asyncio copies this when it is made, and so remembers the scopes that it was made in.
_made_in: contextvars.ContextVar[Sequence[_Scope]] = contextvars.ContextVar("tensorhold_scopes")

# The scopes that each task and loop was made in. A task's context does not tell, since it may be older than the task,
# as a Runner's is, or shared with others.
_scopes_of: weakref.WeakKeyDictionary[object, Sequence[_Scope]] = weakref.WeakKeyDictionary()

# The names of the sleepable tags, by id.
sleepable_tags: dict[int, str] = {}


class _Worker(threading.local):
    started_in: Sequence[_Scope] = ()
    around_loop: Sequence[_Scope] = ()


_worker = _Worker()


@contextlib.contextmanager
def open_scope(tag_id: int, name: str, body: object = None) -> Iterator[None]:
    """May end on any thread, and in any order with other scopes. Covers `body` alone, if that can suspend."""
    import asyncio  # Programs without tags are spared this import.

    _follow_threads()
    _follow_event_loops()
    _await_greenlets()
    if greenlet := sys.modules.get("greenlet"):
        _follow_greenlets(greenlet)
    if (shim := sys.modules.get("tensorhold.torch")) and shim.is_installed():
        _follow_autograd()
    owners: list[object] = [body] if isinstance(body, CoroutineType | GeneratorType) else _find_owners(sys._getframe())
    loop = asyncio._get_running_loop()
    if isinstance(loop, asyncio.BaseEventLoop):
        task = asyncio.current_task()
        scope = _open_scope(tag_id, owners, id(task) if task else 0, False)
    else:
        scope = _open_scope(tag_id, owners, 0, any(not isinstance(owner, GeneratorType) for owner in owners))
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
    if scope.has_missed:
        raise Error(
            f'a thread that was started under the tag "{name}" allocated after another task may have given it work, so '
            "those tensors have no tag; run the work with asyncio.to_thread, open a tag scope in the worker, or start "
            "the worker before the scope"
        )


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
        elif owners and not _can_await(running):
            break  # It resumes a coroutine by hand, so it is a scheduler, such as Trio's, and runs other tasks too.
        elif not _lends_its_scope(frame):
            return [*owners, running]
        frame = frame.f_back
    return owners


def _can_await(generator: object) -> bool:
    if not isinstance(generator, GeneratorType):
        return True
    code = generator.gi_code
    return code.co_name == "__await__" or bool(code.co_flags & inspect.CO_ITERABLE_COROUTINE)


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
        if scopes := [scope.lend() for scope in _active_scopes()]:
            plain_run = self.run
            module = getattr(getattr(self, "_target", None) or self, "__module__", None)

            def run() -> None:
                vars(self).pop("run", None)  # It would keep the thread's object in a cycle.
                _worker.started_in = scopes
                _run_in([] if str(module).startswith(_POOLS) else scopes, plain_run)

            vars(self)["run"] = run
        plain_start(self)

    threading.Thread.start = start  # type: ignore[method-assign]


class _GreenletTracer:
    """Reports a thread's switches between greenlets, such as gevent's tasks, and passes them on to an older tracer."""

    def __init__(self, older: Callable[[str, Any], object] | None) -> None:
        self._older = older

    def __call__(self, event: str, greenlets: Any) -> None:
        if event in ("switch", "throw"):
            origin, target = greenlets
            _switch_greenlet(id(origin), id(target))
            if origin.dead:
                _end_greenlet(id(origin))
        if self._older is not None:
            self._older(event, greenlets)


def _follow_greenlets(greenlet: ModuleType) -> None:
    """Each thread has its own tracer, which the program may have replaced since the last scope."""
    if not isinstance(tracer := greenlet.gettrace(), _GreenletTracer):
        greenlet.settrace(_GreenletTracer(tracer))


@functools.cache
def _await_greenlets() -> None:
    """The program may first import greenlet within a scope."""
    after_import("greenlet", _follow_greenlets)


def _take_turn(kept: list[_Scope], task: int, work: Callable[[], Any]) -> Any:
    """Runs a callback or a task's step without the present scopes, but for `kept`."""
    foreign = [scope for scope in _active_scopes() if scope not in kept]
    _count_turn(kept, task)
    try:
        _hide_scopes(foreign, True)
        return work()
    finally:
        _hide_scopes(foreign, False)


def _only_wakes_tasks(callback: object) -> bool:
    """Whether this is one of the callbacks with which asyncio ends a sleep or delivers a job's result."""
    name = getattr(callback, "__name__", None)
    return name == "_read_from_self" or getattr(callback, "__module__", None) == "asyncio.futures"


@functools.cache
def _follow_event_loops() -> None:
    """Hides a scope around a whole event loop from the tasks and callbacks that were made outside that scope."""
    import asyncio

    if sys.version_info[:2] in ((3, 12), (3, 13)):
        _watch_eager_tasks(vars(asyncio.tasks)["_eager_tasks"])
    plain_create: Callable[..., Any] = asyncio.BaseEventLoop.create_task
    plain_run = asyncio.Handle._run

    @functools.wraps(plain_create)
    def create_task(self: asyncio.BaseEventLoop, /, *args: Any, **options: Any) -> Any:
        scopes = _active_scopes()
        _made_in.set(scopes)
        if scopes and options.get("context") is not None:
            self.call_soon(_made_in.set, scopes, context=options["context"])
        create = functools.partial(plain_create, self, *args, **options)
        if self.is_running() and (self.get_task_factory() or options.get("eager_start")):
            # An eager task takes its first step here.
            task = _take_turn(_keep_innermost(scopes, _worker.around_loop), 0, create)
        else:
            task = create()
        _scopes_of[task] = scopes
        return task

    @functools.wraps(plain_run)
    def run(self: Any) -> None:
        _worker.around_loop = around = _active_scopes()
        made_in, task = self._context.get(_made_in, ()), 0
        if isinstance(owner := getattr(self._callback, "__self__", None), asyncio.Task):
            made_in, task = _scopes_of.get(owner, made_in), id(owner)
        elif _only_wakes_tasks(self._callback):
            plain_run(self)
            return
        _take_turn(_keep_innermost(made_in, around) if around else [], task, functools.partial(plain_run, self))

    def guard(kind: type) -> None:
        if not issubclass(kind, asyncio.BaseEventLoop):
            _guard_other_loop(kind)
            for subclass in kind.__subclasses__():
                guard(subclass)

    def init_subclass(kind: Any, /, **options: Any) -> None:
        super(asyncio.AbstractEventLoop, kind).__init_subclass__(**options)
        guard(kind)

    asyncio.BaseEventLoop.create_task = create_task  # type: ignore[method-assign, assignment]
    asyncio.Handle._run = run  # type: ignore[method-assign]
    asyncio.AbstractEventLoop.__init_subclass__ = classmethod(init_subclass)  # type: ignore[method-assign, assignment]
    for kind in asyncio.AbstractEventLoop.__subclasses__():
        guard(kind)


def _guard_other_loop(kind: Any) -> None:
    """A loop such as uvloop has no hook around its callbacks, so a scope around it must cover all that it runs."""
    import asyncio

    plain_init, plain_create, plain_run = kind.__init__, kind.create_task, kind.run_forever
    plain_call = kind.call_soon_threadsafe

    def check(scopes: Sequence[_Scope], made_in: Sequence[_Scope]) -> None:
        if any(scope.is_open and scope not in made_in for scope in scopes):
            raise Error(
                f"a tag's scope around a {kind.__module__}.{kind.__name__} would also tag the work that comes from "
                "outside the scope; open the scope in the task that allocates"
            )

    @functools.wraps(plain_init)
    def init(self: Any, /, *args: Any, **options: Any) -> None:
        plain_init(self, *args, **options)
        _scopes_of[self] = _active_scopes()

    @functools.wraps(plain_create)
    def create_task(self: Any, /, *args: Any, **options: Any) -> Any:
        if self.is_running():
            check(_worker.around_loop, _made_in.get(()))  # The task may come from another thread.
        task = plain_create(self, *args, **options)
        _scopes_of[task] = _active_scopes()
        return task

    @functools.wraps(plain_run)
    def run_forever(self: Any) -> None:
        _worker.around_loop = around = _active_scopes()
        for each in (self, *asyncio.all_tasks(self)) if around else ():
            check(around, _scopes_of.get(each, ()))
        plain_run(self)

    @functools.wraps(plain_call)
    def call_soon_threadsafe(self: Any, callback: Callable[..., Any], *args: Any, **options: Any) -> Any:
        if _scopes_of.get(self) and not _only_wakes_tasks(callback):
            callback, args = functools.partial(_take_turn, _active_scopes(), 0, functools.partial(callback, *args)), ()
        return plain_call(self, callback, *args, **options)

    kind.__init__, kind.create_task, kind.run_forever = init, create_task, run_forever
    kind.call_soon_threadsafe = call_soon_threadsafe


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
