"""Which threads, tasks and generators a tag's scope covers."""

import asyncio
import contextlib
import contextvars
import functools
import gc
import multiprocessing.pool
import queue
import sys
import threading
import types
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import run_python

import tensorhold as th


def tag_now():
    """The tag that an allocation gets here, or None."""

    def live():
        return {name: figures["cpu"]["live_bytes"] for name, figures in th.stats()["tags"].items()}

    with ONE_AT_A_TIME:
        tensor = th.empty(1, "uint8")
        during = live()
        del tensor
        return next((name for name, count in live().items() if count < during.get(name, 0)), None)


ONE_AT_A_TIME = threading.Lock()


async def tag_of_a_coroutine():
    return tag_now()


class Worker(threading.Thread):
    """Starts at once, and runs the functions that it is called with."""

    def __init__(self):
        super().__init__(daemon=True)
        self.jobs, self.results = queue.Queue(), queue.Queue()
        self.start()

    def run(self):
        while job := self.jobs.get():
            self.results.put(job())

    def __call__(self, job):
        self.jobs.put(job)
        return self.results.get(timeout=60)


@pytest.fixture
def start_worker():
    workers = []
    yield lambda: workers.append(Worker()) or workers[-1]
    for worker in workers:
        worker.jobs.put(None)
        worker.join()


@pytest.fixture(autouse=True)
def _ends_without_a_tag():
    gc.collect(1)  # Garbage that is freed between the two counts of tag_now would pass for its tensor.
    gc.disable()
    yield
    gc.enable()
    assert tag_now() is None


def test_the_innermost_scope_counts_and_scopes_end_in_any_order():
    outer, inner = contextlib.ExitStack(), contextlib.ExitStack()
    with th.tag("a"):
        outer.enter_context(th.tag("b"))
        inner.enter_context(th.tag("c"))
        outer.close()
        assert tag_now() == "c"
        inner.close()
        assert tag_now() == "a"


def test_new_threads_share_a_scope_until_it_ends_and_older_ones_never(start_worker):
    older = start_worker()
    with th.tag("a"):
        child = start_worker()
        with th.tag("b"):
            second = start_worker()
            grandchild, olders_child = second(start_worker), older(start_worker)
            workers = older, olders_child, child, second, grandchild
            assert [worker(tag_now) for worker in workers] == [None, None, "a", "b", "b"]
        assert [worker(tag_now) for worker in workers] == [None, None, "a", "a", "a"]
    with th.tag("a"):
        assert [worker(tag_now) for worker in workers] == [None] * 5


def test_a_new_threads_own_scope_wins_and_stays_its_own(start_worker):
    stack = contextlib.ExitStack()
    with th.tag("a"):
        worker = start_worker()
        worker(lambda: stack.enter_context(th.tag("b")))
        assert (tag_now(), worker(tag_now)) == ("a", "b")
    assert worker(tag_now) == "b"
    stack.close()
    assert worker(tag_now) is None


def test_a_finished_thread_is_freed_without_the_garbage_collector():
    with th.tag("a"):
        thread = threading.Thread(target=tag_now)
        thread.start()
        thread.join()
    thread = weakref.ref(thread)
    assert thread() is None


def test_new_pools_of_threads_share_a_scope():
    with th.tag("a"), multiprocessing.pool.ThreadPool(1) as pool, ThreadPoolExecutor(1) as executor:
        assert pool.apply(tag_now) == "a"
        assert list(executor.map(lambda _: tag_now(), range(3))) == ["a"] * 3
        assert executor.submit(dict, job=1, submitters=2, self=3).result() == {"job": 1, "submitters": 2, "self": 3}


def test_a_job_is_in_a_scope_only_if_its_worker_and_its_submitter_are(start_worker):
    outsider = start_worker()
    with ThreadPoolExecutor(1) as older, ThreadPoolExecutor(1) as newer:
        older.submit(tag_now).result()
        with th.tag("a"):
            assert older.submit(tag_now).result() is None
            assert newer.submit(tag_now).result() == "a"
            assert outsider(lambda: newer.submit(tag_now).result()) is None
            assert newer.submit(tag_now).result() == "a"
        assert newer.submit(tag_now).result() is None


def test_an_outer_scope_does_not_stand_in_for_one_that_the_worker_lacks():
    with th.tag("a"), ThreadPoolExecutor(1) as executor:
        assert executor.submit(tag_now).result() == "a"
        with th.tag("b"):
            assert executor.submit(tag_now).result() is None
        assert executor.submit(tag_now).result() == "a"


@pytest.mark.parametrize(
    "call",
    [
        lambda pool: pool.apply(tag_now),
        lambda pool: pool.apply_async(func=tag_now).get(),
        lambda pool: pool.map(lambda _: tag_now(), [0])[0],
        lambda pool: pool.map_async(lambda _: tag_now(), [0]).get()[0],
        lambda pool: pool.starmap(tag_now, [()])[0],
        lambda pool: pool.starmap_async(tag_now, [()]).get()[0],
        lambda pool: next(pool.imap(lambda _: tag_now(), [0])),
        lambda pool: next(pool.imap_unordered(lambda _: tag_now(), [0])),
    ],
)
def test_a_thread_pool_has_a_scope_only_for_the_jobs_that_were_submitted_in_it(start_worker, call):
    outsider = start_worker()
    with th.tag("a"), multiprocessing.pool.ThreadPool(1) as pool:
        assert (call(pool), outsider(lambda: call(pool))) == ("a", None)


def test_a_pools_callbacks_have_no_scope(start_worker):
    outsider, go, seen = start_worker(), threading.Event(), []
    with th.tag("a"), ThreadPoolExecutor(1) as executor, multiprocessing.pool.ThreadPool(1) as pool:
        outsider(lambda: pool.apply_async(int, callback=lambda _: seen.append(tag_now())).get())
        future = executor.submit(go.wait, 60)
        outsider(lambda: future.add_done_callback(lambda _: seen.append(tag_now())))
        go.set()
    assert seen == [None, None]


def test_a_worker_of_anyio_has_no_scope(start_worker, monkeypatch):
    monkeypatch.setattr(Worker, "__module__", "anyio._backends._asyncio")
    with th.tag("a"):
        assert start_worker()(tag_now) is None


def test_a_submit_that_was_bound_before_the_first_scope_follows_its_caller():
    run_python("""
        import tensorhold as th
        from concurrent.futures import ThreadPoolExecutor
        submit, outsider = ThreadPoolExecutor(1).submit, ThreadPoolExecutor(1)
        outsider.submit(int).result()
        with th.tag("a"):
            ours = submit(th.empty, 1, "uint8").result()
            theirs = outsider.submit(lambda: submit(th.empty, 2, "uint8").result()).result()
        assert th.stats()["tags"]["a"]["cpu"]["live_bytes"] == 1
    """)


def test_a_sleepable_tag_warns_once_of_a_job_on_an_older_worker():
    with ThreadPoolExecutor(1) as executor, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        seen = []
        for name in ("new worker", "a", "old worker", "old worker"):
            with th.tag(name, sleepable=name != "a"):
                seen.append(executor.submit(tag_now).result())
    assert seen == ["new worker", None, None, None]
    (message,) = [str(each.message) for each in caught]
    assert '"old worker"' in message and "open the scope in the job" in message


@pytest.mark.parametrize("share_context", [False, True])
def test_tasks_keep_their_own_scopes(share_context):
    if share_context and sys.version_info < (3, 11):
        pytest.skip("tasks can share a context from Python 3.11 on")

    async def work(name):
        seen = set()
        with th.tag(name) if name else contextlib.nullcontext():
            for _ in range(3):
                await asyncio.sleep(0)
                seen |= {tag_now(), await tag_of_a_coroutine(), *(tag_now() for _ in range(1))}
        return seen

    async def main():
        options = {"context": contextvars.copy_context()} if share_context else {}
        return await asyncio.gather(*[asyncio.create_task(work(name), **options) for name in ("a", None, "b")])

    assert asyncio.run(main()) == [{"a"}, {None}, {"b"}]


@pytest.mark.parametrize("eager", [False, True])
def test_a_tasks_scope_leaves_out_the_tasks_and_callbacks_that_it_makes(eager):
    if eager and sys.version_info < (3, 12):
        pytest.skip("eager tasks came with Python 3.12")

    async def main():
        loop = asyncio.get_running_loop()
        loop.set_task_factory(asyncio.eager_task_factory if eager else None)
        called = loop.create_future()
        with th.tag("a"):
            loop.call_soon(lambda: called.set_result(tag_now()))
            return await asyncio.create_task(tag_of_a_coroutine()), await called, tag_now()

    assert asyncio.run(main()) == (None, None, "a")


def test_a_scope_holds_while_a_task_handles_an_exception():
    async def fail():
        raise KeyError

    async def work():
        with contextlib.suppress(KeyError):
            await asyncio.create_task(fail())
        with th.tag("a"):
            seen = [tag_now()]
            with contextlib.suppress(KeyError):
                await asyncio.create_task(fail())
            return [*seen, tag_now()]

    async def main():
        return await work()

    assert asyncio.run(main()) == ["a", "a"]


def test_a_tasks_threads_share_its_scope_but_not_with_other_tasks(start_worker):
    async def main():
        loop = asyncio.get_running_loop()
        loop.set_default_executor(ThreadPoolExecutor(1))

        async def use_the_worker():
            return await asyncio.to_thread(tag_now), await loop.run_in_executor(None, tag_now)

        with th.tag("a"):
            assert await use_the_worker() == ("a", "a")
            assert await asyncio.create_task(use_the_worker()) == (None, None)
            worker = start_worker()
            assert worker(tag_now) == "a"
            assert worker(functools.partial(contextvars.copy_context().run, tag_now)) == "a"
            assert worker(lambda: asyncio.run(tag_of_a_coroutine())) == "a"

    asyncio.run(main())


def test_a_tasks_scope_covers_a_call_in_a_copy_of_its_context():
    async def call():
        return contextvars.copy_context().run(tag_now)

    async def main():
        with th.tag("a"):
            return contextvars.copy_context().run(tag_now), await call()

    # From 3.14 on, asyncio does not tell whether an eager task is starting, and the second call might be one.
    assert asyncio.run(main()) == ("a", "a" if sys.version_info < (3, 14) else None)


def test_an_outer_scope_does_not_stand_in_for_a_tasks_own():
    async def main():
        with th.tag("b"):
            child = await asyncio.create_task(tag_of_a_coroutine())
        return child, tag_now(), await asyncio.create_task(tag_of_a_coroutine())

    with th.tag("a"):
        assert asyncio.run(main()) == (None, "a", "a")


async def tags_of_a_task_and_its_callback():
    loop = asyncio.get_running_loop()
    called = loop.create_future()
    loop.call_soon(lambda: called.set_result(tag_now()))
    return await called, tag_now()


@pytest.mark.skipif(sys.version_info < (3, 11), reason="Runner came with Python 3.11")
def test_a_scope_covers_the_runs_of_an_older_runner():
    with asyncio.Runner() as runner:
        for name in ("a", "b"):
            with th.tag(name):
                assert runner.run(tags_of_a_task_and_its_callback()) == (name, name)
        assert runner.run(tags_of_a_task_and_its_callback()) == (None, None)


def test_a_generators_scope_covers_its_own_tasks_and_not_its_callers():
    def produce(loop):
        with th.tag("a"):
            callers = yield
            yield loop.run_until_complete(tags_of_a_task_and_its_callback()), loop.run_until_complete(callers)

    with contextlib.closing(asyncio.new_event_loop()) as loop, contextlib.closing(produce(loop)) as generator:
        next(generator)
        callers = loop.create_task(tags_of_a_task_and_its_callback())
        with th.tag("b"):
            pass
        assert generator.send(callers) == (("a", "a"), (None, None))


def test_a_scope_around_an_event_loop_covers_only_the_tasks_that_are_made_in_it():
    async def with_a_child():
        return tag_now(), await asyncio.create_task(tag_of_a_coroutine())

    with contextlib.closing(asyncio.new_event_loop()) as loop:
        older = loop.create_task(with_a_child())
        with th.tag("a"):
            assert loop.run_until_complete(with_a_child()) == ("a", "a")
            assert loop.run_until_complete(older) == (None, None)
            assert asyncio.run(with_a_child()) == ("a", "a")
            with ThreadPoolExecutor() as threads:
                assert threads.submit(asyncio.run, with_a_child()).result() == ("a", "a")


def make_other_loop():
    """A loop that, like uvloop, is no BaseEventLoop and does not run its callbacks through Handle._run."""

    class OtherLoop(asyncio.AbstractEventLoop):
        def __init__(self):
            self.ready, self.running = queue.SimpleQueue(), False

        def call_soon(self, callback, *args, context=None):
            self.ready.put((contextvars.copy_context() if context is None else context, callback, *args))

        call_soon_threadsafe = call_soon

        def create_future(self):
            return asyncio.Future(loop=self)

        def create_task(self, coroutine, **options):
            return asyncio.Task(coroutine, loop=self, **options)

        def run_forever(self):
            self.running = True
            asyncio._set_running_loop(self)
            while self.running:
                contextvars.Context.run(*self.ready.get(timeout=60))
            asyncio._set_running_loop(None)

        def run_until_complete(self, work):
            task = asyncio.ensure_future(work, loop=self)
            task.add_done_callback(lambda _: setattr(self, "running", False))
            self.run_forever()
            return task.result()

        def is_running(self):
            return self.running

        def is_closed(self):
            return False

        def get_debug(self):
            return False

        def close(self):
            pass

    return OtherLoop()


def make_uvloop():
    return pytest.importorskip("uvloop", reason="uvloop is not installed").new_event_loop()


on_other_loops = pytest.mark.parametrize("make_loop", [make_other_loop, make_uvloop])
on_all_loops = pytest.mark.parametrize("make_loop", [asyncio.new_event_loop, make_other_loop, make_uvloop])


def run_on(make_loop, main):
    with contextlib.closing(make_loop()) as loop:
        return loop.run_until_complete(main())


def tag_in_a_pool():
    with ThreadPoolExecutor(1) as executor:
        return executor.submit(tag_now).result()


@on_all_loops
@pytest.mark.parametrize("job", ["direct", "thread", "pool"])
def test_a_worker_that_another_task_feeds_has_no_tag_and_the_scope_raises(start_worker, make_loop, job):
    job = {"direct": tag_now, "thread": lambda: start_worker()(tag_now), "pool": tag_in_a_pool}[job]
    workers, seen = [], []

    async def own():
        with pytest.raises(th.Error, match=r'"a".*asyncio.to_thread'), th.tag("a"):
            workers.append(start_worker())
            seen.append(workers[0](job))
            await asyncio.sleep(0)
            seen.extend([tag_now(), start_worker()(job)])

    async def other():
        seen.append(workers[0](job))

    async def main():
        await asyncio.gather(own(), other())

    run_on(make_loop, main)
    assert seen == ["a", None, "a", "a"]


@on_all_loops
def test_a_worker_with_a_scope_of_its_own_may_serve_other_tasks(start_worker, make_loop):
    async def feed(worker):
        return worker(th.tag("b")(tag_now))

    async def main():
        with th.tag("a"):
            return await asyncio.create_task(feed(start_worker()))

    assert run_on(make_loop, main) == "b"


def test_a_thread_keeps_the_tag_while_its_task_awaits_alone(start_worker):
    async def main():
        with th.tag("a"):
            worker = start_worker()
            await asyncio.sleep(0.001)
            return await asyncio.to_thread(worker, tag_now), worker(tag_now)

    assert asyncio.run(main()) == ("a", "a")


@on_all_loops
def test_a_jobs_thread_keeps_the_tag_beside_other_tasks_until_the_job_ends(start_worker, make_loop):
    started, resume, seen = threading.Event(), threading.Event(), []

    def load():
        worker = start_worker()
        started.set()
        resume.wait(60)
        seen.append(worker(tag_now))
        return worker

    async def other():
        started.wait(60)
        await asyncio.sleep(0)
        resume.set()

    async def main():
        with pytest.raises(th.Error, match="another task"), th.tag("a"), ThreadPoolExecutor(1) as executor:
            worker, _ = await asyncio.gather(asyncio.wrap_future(executor.submit(load)), other())
            seen.append(worker(tag_now))

    run_on(make_loop, main)
    assert seen == ["a", None]


def test_a_worker_that_an_older_task_feeds_has_no_tag(start_worker):
    async def older():
        return worker(tag_now)

    with contextlib.closing(asyncio.new_event_loop()) as loop:
        task = loop.create_task(older())
        with pytest.raises(th.Error, match="another task"), th.tag("a"):
            worker = start_worker()
            loop.run_until_complete(task)
    assert task.result() is None


@on_other_loops
def test_another_kind_of_loop_runs_in_a_scope_only_with_work_from_that_scope(make_loop):
    def produce():
        with th.tag("a"), contextlib.closing(make_loop()) as loop:
            yield loop
            with pytest.raises(th.Error, match="open the scope in the task"):
                loop.run_until_complete(callers)
            yield

    with contextlib.closing(make_loop()) as loop:
        older = loop.create_task(tag_of_a_coroutine())
        with th.tag("a"):
            assert run_on(make_loop, tags_of_a_task_and_its_callback) == ("a", "a")
            with pytest.raises(th.Error, match="open the scope in the task"):
                loop.run_until_complete(older)
        assert loop.run_until_complete(older) is None

    with contextlib.closing(produce()) as generator:
        loop = next(generator)
        callers = loop.create_task(tag_of_a_coroutine())
        next(generator)
        assert loop.run_until_complete(callers) is None


@on_other_loops
def test_another_kind_of_loop_does_not_tag_what_an_older_thread_sends(start_worker, make_loop):
    outsider = start_worker()

    def called(done):
        with contextlib.closing(tag_of_a_coroutine()) as coroutine, pytest.raises(th.Error, match="outside the scope"):
            done.set_result(tag_now())
            asyncio.get_running_loop().create_task(coroutine)
        refusals.append(True)

    async def main():
        loop = asyncio.get_running_loop()
        done = loop.create_future()
        outsider(lambda: loop.call_soon_threadsafe(called, done))
        return await done, tag_now()

    refusals = []
    with th.tag("a"):
        assert run_on(make_loop, main) == (None, "a")
    assert refusals


@pytest.mark.skipif(sys.version_info < (3, 12), reason="eager tasks came with Python 3.12")
@pytest.mark.parametrize("by_factory", [False, True])
def test_an_eager_task_has_a_scope_around_the_loop_only_if_a_lazy_one_would(by_factory):
    async def both_steps():
        first = tag_now()
        await asyncio.sleep(0)
        return first, tag_now()

    async def main():
        loop = asyncio.get_running_loop()
        loop.set_task_factory(asyncio.eager_task_factory)
        start = loop.create_task if by_factory else functools.partial(asyncio.Task, loop=loop, eager_start=True)
        with th.tag("b"):
            inside = await start(both_steps())
        return inside, await loop.create_task(both_steps())

    with th.tag("a"):
        assert asyncio.run(main()) == ((None, None), ("a", "a"))


@pytest.mark.skipif(sys.version_info < (3, 12), reason="eager tasks came with Python 3.12")
def test_a_worker_that_an_eager_task_feeds_has_no_tag(start_worker):
    async def feed(worker):
        return worker(tag_now)

    async def main():
        asyncio.get_running_loop().set_task_factory(asyncio.eager_task_factory)
        with pytest.raises(th.Error, match="another task"), th.tag("a"):
            task = asyncio.create_task(feed(start_worker()))
        return await task

    assert asyncio.run(main()) is None


@types.coroutine
def pause():
    yield


def schedule(*tasks):
    """Takes turns among coroutines from within a generator, as Trio does, and yields their results."""
    ready = list(tasks)
    while ready:
        try:
            (task := ready.pop(0)).send(None)
            ready.append(task)
        except StopIteration as end:
            yield end.value


class Awaitable:
    def __init__(self, coroutine):
        self.coroutine = coroutine

    def __await__(self):
        return (yield from self.coroutine.__await__())


@types.coroutine
def old_style(coroutine):
    return (yield from coroutine)


@pytest.mark.parametrize("wrap", [lambda coroutine: coroutine, Awaitable, old_style], ids=["plain", "await", "types"])
def test_a_scheduler_that_is_a_generator_keeps_a_scope_to_its_task(wrap):
    async def tagged():
        with th.tag("a"):
            await pause()
            return tag_now()

    async def main():
        return await wrap(tagged())

    assert list(schedule(main(), tag_of_a_coroutine())) == [None, "a"]


@pytest.fixture
def greenlet():
    module = pytest.importorskip("greenlet", reason="needs greenlet")
    tracer = module.settrace(None)
    yield module
    module.settrace(tracer)


def test_greenlets_keep_their_own_scopes(greenlet):
    def task(name):
        main.switch(tag_now())
        with th.tag(name):
            main.switch(tag_now())
            with contextlib.suppress(KeyError):
                main.switch(tag_now())
            return tag_now()

    main, first, second = greenlet.getcurrent(), greenlet.greenlet(task), greenlet.greenlet(task)
    with th.tag("main"):
        assert (first.switch("a"), first.switch(), tag_now()) == (None, "a", "main")
    assert (second.switch("b"), second.switch(), tag_now()) == (None, "b", None)
    assert (first.switch(), second.switch()) == ("a", "b")
    assert (first.throw(KeyError), second.switch()) == ("a", "b")


def test_a_new_greenlet_does_not_get_the_scope_that_a_dead_one_left_open(greenlet):
    with contextlib.ExitStack() as stack:
        greenlet.greenlet(stack.enter_context).switch(th.tag("a"))
        assert [greenlet.greenlet(tag_now).switch() for _ in range(8)] == [None] * 8


def test_other_tracers_of_greenlets_go_on_working(greenlet):
    events = []
    with th.tag("a"):
        ours = greenlet.settrace(lambda event, pair: events.append(event) or ours(event, pair))
        with th.tag("b"):
            assert (greenlet.greenlet(tag_now).switch(), tag_now()) == (None, "b")
    assert events == ["switch"] * 2


def test_a_worker_that_another_greenlet_feeds_has_no_tag_and_the_scope_raises(greenlet, start_worker):
    with pytest.raises(th.Error, match="another task"), th.tag("a"):
        worker = start_worker()
        seen = worker(tag_now), greenlet.greenlet(worker).switch(tag_now)
    assert seen == ("a", None)


@pytest.mark.usefixtures("greenlet")
def test_greenlet_may_be_imported_in_a_scope():
    run_python("""
        import tensorhold as th
        with th.tag("a"):
            import greenlet
            tensor = greenlet.greenlet(th.empty).switch(1)
        assert th.stats()["tags"]["a"]["cpu"]["live_bytes"] == 0
    """)


def test_a_generator_keeps_its_scope_from_its_caller():
    def produce():
        with th.tag("a"):
            while True:
                yield tag_now()

    generator = produce()
    assert (next(generator), tag_now()) == ("a", None)
    with th.tag("b"):
        assert (next(generator), tag_now(), *(tag_now() for _ in range(1))) == ("a", "b", "b")
        del generator
        assert tag_now() == "b"


def test_an_asynchronous_generator_keeps_its_scope_from_its_caller():
    async def produce():
        with th.tag("a"):
            for _ in range(2):
                await asyncio.sleep(0)
                yield await tag_of_a_coroutine()

    async def main():
        return [(inside, tag_now()) async for inside in produce()]

    assert asyncio.run(main()) == [("a", None)] * 2


def test_context_managers_and_decorators_lend_their_scopes():
    @contextlib.contextmanager
    def plain():
        with th.tag("a"):
            yield

    @contextlib.asynccontextmanager
    async def asynchronous():
        with th.tag("b"):
            yield

    async def main():
        other = asyncio.create_task(tag_of_a_coroutine())
        with plain():
            async with asynchronous():
                seen = await other, tag_now()
            return *seen, tag_now()

    with plain():
        assert tag_now() == "a"
    assert th.tag("a")(tag_now)() == "a"
    assert asyncio.run(main()) == (None, "b", "a")


def test_a_decorator_covers_a_coroutine_and_no_other_task():
    @th.tag("a")
    async def load(result):
        await asyncio.sleep(0)
        return result, tag_now()

    async def main():
        return await asyncio.gather(load(1), tag_of_a_coroutine(), load(result=2))

    assert asyncio.run(main()) == [(1, "a"), None, (2, "a")]


def test_a_decorator_covers_a_generator_and_not_its_caller():
    @th.tag("a")
    def produce():
        sent = yield tag_now()
        with contextlib.suppress(KeyError):
            yield sent, tag_now()
        return tag_now()

    generator = produce()
    assert (next(generator), tag_now(), generator.send(1)) == ("a", None, (1, "a"))
    with pytest.raises(StopIteration, match=r"^a$"):
        generator.throw(KeyError)


def test_a_decorator_refuses_a_body_that_it_cannot_cover():
    async def produce():
        yield

    def hide(function):
        return functools.wraps(function)(lambda: function())

    with pytest.raises(TypeError, match=r"with tensorhold\.tag"):
        th.tag("a")(produce)
    for function in produce, pause:
        with pytest.raises(TypeError, match=r"with tensorhold\.tag"):
            th.tag("a")(hide(function))()


@pytest.fixture
def _tagged():
    with th.tag("a"):
        yield


@pytest.mark.usefixtures("_tagged")
def test_a_fixture_lends_its_scope():
    assert tag_now() == "a"


def test_the_interpreter_ends_quietly_with_scopes_open():
    run_python("""
        import threading, tensorhold as th
        def produce():
            with th.tag("a"):
                yield
        def allocate():
            with th.tag("b"):
                while True:
                    th.empty(1, "uint8")
        next(generator := produce())
        (scope := th.tag("c")).__enter__()
        threading.Thread(target=allocate, daemon=True).start()
    """)
