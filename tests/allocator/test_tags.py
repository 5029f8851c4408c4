"""Tags, sleep and the checking mode under PyTorch."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from memory import MIB, check_snapshot, empty, fill, holds, pinned
from support import run_python

import tensorhold as th


@pytest.fixture
def name(request):
    return request.node.name


def live(name, memory="gpu"):
    return th.stats()["tags"][name][memory]["live_bytes"]


def test_labels_and_limits_its_tensors(name):
    with th.tag(name, limit=8 * MIB):
        tensors = [empty(6 * MIB), pinned(1000, 1)]
        with pytest.raises(torch.OutOfMemoryError, match=f'the tag "{name}" has 6.00 MiB live'):
            empty(3 * MIB)
    assert (live(name), live(name, "pinned")) == (6 * MIB, 1000)
    del tensors
    assert (live(name), live(name, "pinned")) == (0, 0)


def test_its_tensors_sleep_and_wake(name):
    with th.tag(name, sleepable=True):
        weights = fill(empty(40 * MIB), 7)
    before = torch.cuda.memory_reserved()
    th.sleep(name)
    assert torch.cuda.memory_reserved() <= before - 40 * MIB
    with pytest.raises(th.Error, match="asleep"):
        th.copy(weights, pinned(40 * MIB, 0))
    with th.tag(name), pytest.raises(RuntimeError, match="asleep"):
        empty(1)
    assert holds(fill(empty(40 * MIB), 1), 1)
    check_snapshot(asleep=40 * MIB)
    th.wake(name)
    assert holds(weights, 7)
    check_snapshot()


def test_a_model_that_new_threads_load_sleeps(name):
    with th.tag(name, sleepable=True), ThreadPoolExecutor(4) as threads:
        weights = list(threads.map(empty, [4 * MIB] * 8))
    assert live(name) == sum(each.nbytes for each in weights)
    assert th.sleep(name) >= 32 * MIB
    th.wake(name)


def test_a_sleep_drops_nothing_of_another_task(name):
    async def make_cache():
        with th.tag(name, sleepable=True):
            await asyncio.sleep(0)
            return fill(empty(MIB), 1)

    async def load_weights():
        return fill(empty(MIB), 2)

    async def main():
        return await asyncio.gather(make_cache(), load_weights())

    cache, weights = asyncio.run(main())
    th.sleep(name, keep=False)
    th.wake(name)
    assert holds(cache, 0) and holds(weights, 2)


def test_labels_a_backward_pass(kernels, name):
    weight = torch.ones(MIB, device="cuda", requires_grad=True)
    with th.tag(name):
        weight.square().sum().backward()
    assert live(name) == weight.grad.nbytes
    assert torch.autograd.is_multithreading_enabled()


def test_labels_a_backward_pass_on_a_new_thread(kernels, name):
    weight = torch.ones(MIB, device="cuda", requires_grad=True)
    with th.tag(name), ThreadPoolExecutor() as threads:
        threads.submit(lambda: weight.square().sum().backward()).result()
    assert live(name) == weight.grad.nbytes


def test_autograd_leaves_its_own_threads_only_while_a_scope_lasts(name):
    seen, has_run, has_ended = [], threading.Event(), threading.Event()

    def run_backward():
        weight = torch.ones(1, requires_grad=True)
        weight.register_hook(lambda _: seen.append(torch.autograd.is_multithreading_enabled()))
        weight.sum().backward()
        torch.autograd.grad(weight.sum(), weight)

    def outlive_the_scope():
        run_backward()
        has_run.set()
        has_ended.wait(60)
        run_backward()

    with th.tag(name):
        (thread := threading.Thread(target=outlive_the_scope)).start()
        has_run.wait(60)
    has_ended.set()
    thread.join()
    assert seen == [False, False, True, True]


def test_a_graph_replays_after_growth_and_a_sleep(kernels, name):
    with th.tag(name, sleepable=True):
        weight = torch.arange(1024.0, device="cuda")
        growable = th.growable(1024, 1 << 30, "float32", "gpu")
    cache = torch.from_dlpack(growable).zero_()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        cache += 2 * weight
    graph.replay()
    growable.resize(1 << 24)
    th.sleep(name)
    th.wake(name)
    graph.replay()
    assert torch.equal(torch.from_dlpack(growable)[:1024], 4 * weight)


def test_the_checking_mode_passes_training_and_a_graph_and_finds_an_overrun(kernels):
    code = """
        import pytest, torch, tensorhold as th, tensorhold.torch
        tensorhold.torch.install()
        model = torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.ReLU(), torch.nn.Linear(256, 1)).cuda()
        optimizer, batch = torch.optim.AdamW(model.parameters()), torch.randn(33, 256).pin_memory().cuda()
        for _ in range(3):
            model(batch).square().mean().backward()
            optimizer.step()
        with torch.no_grad():
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                output = model(batch)
            graph.replay()
            torch.testing.assert_close(output, model(batch))
        th.check_memory()
        from support import call_driver
        assert call_driver("cuMemsetD8Async", batch.data_ptr(), 0, batch.nbytes + 1, 0) == 0
        with pytest.raises(th.Error, match="overrun: byte 33792"):
            th.check_memory()
    """
    run_python(code, TENSORHOLD_DEBUG="1", TENSORHOLD_LOG_LEVEL="off")
