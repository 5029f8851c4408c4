"""Memory that passes between PyTorch and Tensorhold's own tensors."""

import numpy as np
import pytest
import torch
from memory import MIB, empty, fill, holds, pinned, room_for
from support import delay, run_python

import tensorhold as th


@pytest.mark.parametrize("is_recorded", [False, True])
def test_an_export_waits_for_any_stream_of_the_consumer(is_recorded):
    side = torch.cuda.Stream()
    source, result = fill(torch.from_dlpack(th.empty(4 * MIB, "uint8", "gpu")), 1), empty(4 * MIB)
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        delay(side.cuda_stream)
        result.copy_(source)
    if is_recorded:
        source.record_stream(side)
    del source
    others = [fill(empty(4 * MIB), 2) for _ in range(4)]
    side.synchronize()
    assert holds(result, 1) and all(holds(other, 2) for other in others)


@pytest.mark.parametrize("is_ours", [False, True])
def test_a_copy_from_shared_pinned_memory_waits_for_the_current_stream(is_ours):
    stream, source = th.Stream(), fill(empty(MIB), 1)
    shared = th.zeros(MIB, "uint8", "pinned") if is_ours else pinned(MIB, 0)
    theirs, result = torch.from_dlpack(shared) if is_ours else shared, th.empty(MIB, "uint8", "gpu", stream=stream)
    torch.cuda.synchronize()
    delay(0)
    theirs.copy_(source, non_blocking=True)
    th.copy(shared, result, stream)
    assert (np.asarray(result) == 1).all()


@pytest.mark.parametrize("is_ours", [False, True])
def test_a_copy_of_pinned_memory_waits_outside_a_capture_and_is_captured_within(is_ours):
    source, graph = fill(empty(MIB), 1), torch.cuda.CUDAGraph()
    shared = th.zeros(MIB, "uint8", "pinned") if is_ours else pinned(MIB, 0)
    array = np.asarray(shared)
    delay(0)
    th.copy(source, shared)
    assert array[-1] == 1
    with torch.cuda.graph(graph):
        th.copy(source, shared)
    fill(source, 2)
    graph.replay()
    torch.cuda.synchronize()
    assert (array == 2).all()


def test_a_small_upload_follows_pytorchs_queued_download():
    source, host, result = fill(empty(64), 1), pinned(64, 0), empty(64)
    delay(0)
    host.copy_(source, non_blocking=True)
    th.copy(host, result)
    assert holds(result, 1)


def leave_a_finished_copy_of(size):
    stream, result = th.Stream(), th.empty(1, "uint8", "gpu")
    delay(stream.handle)
    th.copy(empty(size)[:1], result, stream)


def leave_a_dead_graph_of(size):
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        fill(empty(size)[:256], 1)


@pytest.mark.parametrize("leave", [leave_a_finished_copy_of, leave_a_dead_graph_of])
@pytest.mark.parametrize("allocate", [empty, lambda size: th.empty(size, "uint8", "gpu")], ids=["theirs", "ours"])
def test_what_is_merely_kept_is_given_up_when_memory_runs_out(leave, allocate):
    with room_for(300 * MIB):
        leave(200 * MIB)
        assert allocate(200 * MIB).shape == (200 * MIB,)


def test_empty_cache_drops_the_operands_of_finished_copies():
    before = torch.cuda.memory_allocated()
    leave_a_finished_copy_of(MIB)
    assert torch.cuda.memory_allocated() == before + MIB
    torch.cuda.empty_cache()
    assert torch.cuda.memory_allocated() == before


def test_our_tensors_count_as_reserved_before_pytorch_allocates():
    run_python("""
        import tensorhold as th, tensorhold.torch, torch
        tensorhold.torch.install()
        torch.cuda.init()
        ours = th.empty(1 << 24, "uint8", "gpu")
        assert torch.cuda.memory_reserved() >= 1 << 24
    """)


@pytest.mark.parametrize("make", [empty, lambda size: pinned(size, 0)], ids=["gpu", "pinned"])
@pytest.mark.parametrize("form", [lambda x: x, lambda x: x[:], th.from_dlpack], ids=["same", "view", "import"])
def test_calls_on_two_streams_are_ordered_by_a_pytorch_storage(make, form):
    source, middle, result = fill(empty(MIB), 7), make(MIB), empty(MIB)
    th.copy(fill(result, 0), middle)
    first, second = th.Stream(), th.Stream()
    delay(first.handle)
    th.copy(source, form(middle), first)
    th.copy(form(middle), result, second)
    second.synchronize()
    assert holds(result, 7)


def test_a_copy_within_the_host_waits_for_our_work_on_a_pytorch_storage():
    middle, result, stream = pinned(MIB, 0), torch.zeros(MIB, dtype=torch.uint8), th.Stream()
    delay(stream.handle)
    th.copy(fill(empty(MIB), 7), middle, stream)
    th.copy(middle, result)
    assert holds(result, 7)
