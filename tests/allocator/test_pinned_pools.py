"""HostMemPool, and the history and snapshot of pinned memory."""

import contextlib
import gc
import itertools
import os
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from memory import MIB, empty, eventually, holds, overlap, pinned, since, span_of
from support import delay

import tensorhold as th

ORDINARY = (0, 0)


def pinned_bytes():
    return torch.cuda.host_memory_stats()["allocated_bytes.current"]


@contextlib.contextmanager
def recording():
    torch.cuda.memory._record_memory_history(stacks="python", record_pinned_host_memory=True, clear_history=True)
    try:
        yield
    finally:
        torch.cuda.memory._record_memory_history(None)


def segments():
    with recording():
        return torch.cuda.memory._snapshot()["host_segments"]


def segment_of(tensor):
    (found,) = (each for each in segments() if each["address"] == tensor.data_ptr())
    return found


def pool_of(tensor):
    return segment_of(tensor)["segment_pool_id"]


@since(2, 14)
def test_the_history_has_pinned_events_and_stacks():
    with recording():
        address = pinned(3000, 1).data_ptr()
        kept = pinned(7000, 2)
        snapshot = torch.cuda.memory._snapshot()
    assert [(each["action"], each["addr"], each["size"]) for each in snapshot["host_traces"]] == [
        *((action, address, 3000) for action in ("alloc", "free_requested", "free_completed")),
        ("alloc", kept.data_ptr(), 7000),
    ]
    (block,) = (b for each in snapshot["host_segments"] for b in each["blocks"] if b["address"] == kept.data_ptr())
    assert "test_the_history_has_pinned_events_and_stacks" in {frame["name"] for frame in block["frames"]}
    assert not any(each["action"] == "alloc" for each in snapshot["device_traces"][0])
    assert pickle.loads(pickle.dumps(snapshot)) == snapshot


@since(2, 14)
def test_the_snapshot_covers_all_pinned_memory_once():
    tensors = [pinned(size, 1) for size in (1, 1000, MIB, 3 * MIB + 1, 5 * MIB)]
    del tensors[1], tensors[-1]
    found, stats = segments(), torch.cuda.host_memory_stats()
    assert sum(each["total_size"] for each in found) == stats["allocated_bytes.current"]
    assert sum(each["allocated_size"] for each in found) == stats["active_bytes.current"]
    assert all(low["address"] + low["total_size"] <= high["address"] for low, high in itertools.pairwise(found))
    assert [segment_of(each)["allocated_size"] for each in tensors] == [each.nbytes for each in tensors]


@since(2, 14)
def test_the_history_has_what_the_program_registers_itself():
    tensor, runtime = torch.zeros(MIB, dtype=torch.uint8), torch.cuda.cudart()
    with recording():
        torch.cuda.check_error(runtime.cudaHostRegister(tensor.data_ptr(), MIB, 0))
        during = torch.cuda.memory._snapshot()
        torch.cuda.check_error(runtime.cudaHostUnregister(tensor.data_ptr()))
        after = torch.cuda.memory._snapshot()
    assert tensor.data_ptr() in [each["address"] for each in during["host_segments"]]
    assert tensor.data_ptr() not in [each["address"] for each in after["host_segments"]]
    actions = ["segment_alloc", "alloc", "free_requested", "free_completed", "segment_free"]
    assert [(each["action"], each["size"]) for each in after["host_traces"]] == [(each, MIB) for each in actions]


@since(2, 16)
@pytest.mark.parametrize("size", [100, 4 * MIB])
def test_a_pool_keeps_its_blocks_apart_and_unpins_them_when_it_goes(size):
    ordinary = span_of(pinned(size, 1))
    before, pool = pinned_bytes(), torch.cuda.HostMemPool()
    with torch.cuda.use_mem_pool(pool):
        tensor = pinned(size, 2)
    assert tensor.is_pinned() and not overlap(ordinary, tensor) and pool_of(tensor) == pool.id
    own = span_of(tensor)
    del tensor
    assert span_of(pinned(size, 3)) == ordinary
    with torch.cuda.use_mem_pool(pool):
        assert span_of(pinned(size, 4)) == own
    del pool
    assert pinned_bytes() == before


@since(2, 16)
def test_the_innermost_pool_wins_and_only_on_its_own_thread():
    outer, inner = torch.cuda.HostMemPool(), torch.cuda.HostMemPool()
    with torch.cuda.use_mem_pool(outer), ThreadPoolExecutor() as threads:
        with torch.cuda.use_mem_pool(inner):
            assert pool_of(pinned(8, 0)) == inner.id
            assert pool_of(threads.submit(pinned, 8, 0).result()) == ORDINARY
            assert (outer.use_count(), inner.use_count()) == (2, 2)
        assert pool_of(pinned(8, 0)) == outer.id
    assert pool_of(pinned(8, 0)) == ORDINARY
    assert (outer.use_count(), inner.use_count()) == (1, 1)


@since(2, 16)
def test_a_route_ends_with_its_thread():
    pool = torch.cuda.HostMemPool()
    thread = threading.Thread(target=torch._C._host_beginAllocateCurrentThreadToPool, args=[pool.id])
    thread.start()
    thread.join()
    assert eventually(lambda: pool.use_count() == 1)


@since(2, 16)
def test_a_tensor_and_a_queued_upload_outlive_their_pool():
    before, pool, target = pinned_bytes(), torch.cuda.HostMemPool(), empty(4 * MIB)
    with torch.cuda.use_mem_pool(pool):
        kept = pinned(MIB, 5)
        delay(torch.cuda.current_stream().cuda_stream)
        target.copy_(pinned(4 * MIB, 6), non_blocking=True)
        pinned(4 * MIB, 7)
    del pool
    assert holds(target, 6) and holds(kept, 5)
    del kept
    torch.accelerator.empty_host_cache()
    assert pinned_bytes() == before


@since(2, 16)
def test_a_trim_of_tensorholds_reaches_a_pool_in_use():
    before = pinned_bytes()
    with torch.cuda.use_mem_pool(torch.cuda.HostMemPool()):
        pinned(4 * MIB, 1)
        assert pinned_bytes() == before + 4 * MIB
        th.trim()
        assert pinned_bytes() == before


@since(2, 16)
def test_a_graph_keeps_the_pool_and_the_block_that_it_uploads():
    pool, graph, target = torch.cuda.HostMemPool(), torch.cuda.CUDAGraph(), empty(MIB)
    with torch.cuda.graph(graph), torch.cuda.use_mem_pool(pool):
        target.copy_(pinned(MIB, 8), non_blocking=True)
    assert pool.use_count() == 2
    with torch.cuda.use_mem_pool(pool):
        pinned(MIB, 9)
    graph.replay()
    assert holds(target, 8)
    graph.reset()
    assert pool.use_count() == 1


@since(2, 16)
def test_a_pool_may_be_collected_during_a_capture():
    garbage, graph, source, target = [torch.cuda.HostMemPool()], torch.cuda.CUDAGraph(), pinned(MIB, 3), empty(MIB)
    with torch.cuda.stream(torch.cuda.Stream()):
        with torch.cuda.use_mem_pool(garbage[0]):
            pinned(4 * MIB, 1)
        graph.capture_begin()
        garbage.clear()
        gc.collect(0)
        target.copy_(source, non_blocking=True)
        graph.capture_end()
    graph.replay()
    assert holds(target, 3)


@since(2, 16)
def test_a_pool_is_refused_as_a_graphs_pool():
    pool = torch.cuda.HostMemPool()
    with torch.cuda.stream(torch.cuda.Stream()), pytest.raises(RuntimeError, match="HostMemPool"):
        torch.cuda.CUDAGraph().capture_begin(pool.id)
    assert pool.use_count() == 1


@since(2, 16)
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_may_leave_and_drop_a_pool():
    pool = torch.cuda.HostMemPool()
    with torch.cuda.use_mem_pool(pool):
        tensor = pinned(MIB, 7)
        child = os.fork()
    if child == 0:
        del pool, tensor
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
    assert holds(tensor, 7)
