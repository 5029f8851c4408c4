import ctypes
import threading

import pytest
import torch
from memory import MIB, Source, check_snapshot, empty, fill, holds, overlap, room_for, span_of, stat
from support import call_driver, delay


def bytes_of(pool_id):
    return sum(each["total_size"] for each in check_snapshot() if each["segment_pool_id"] == tuple(pool_id))


def capture_through(source, size, pool=None):
    """A graph that copies `source` to a new tensor by way of a temporary of `size` bytes."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, pool=pool):
        temporary = empty(size)[: source.numel()].copy_(source)
        result = empty(source.numel()).copy_(temporary)
        used = span_of(temporary)
        del temporary
    return graph, result, used


def test_a_graph_keeps_its_temporaries_until_it_is_gone():
    source = fill(empty(MIB), 1)
    graph, result, used = capture_through(source, 64 * MIB)
    torch.cuda.empty_cache()
    others = [fill(empty(16 * MIB), 9) for _ in range(8)]
    assert not any(overlap(used, other) for other in others)
    fill(source, 2)
    graph.replay()
    assert holds(result, 2) and all(holds(other, 9) for other in others)

    pool = graph.pool()
    del others
    torch.cuda.empty_cache()
    reserved = torch.cuda.memory_reserved()
    delay(torch.cuda.current_stream().cuda_stream)
    fill(source, 3)
    graph.replay()
    del graph
    torch.cuda.empty_cache()
    assert holds(result, 3)
    assert bytes_of(pool) == 2 * MIB
    assert torch.cuda.memory_reserved() <= reserved - 64 * MIB
    del result
    torch.cuda.empty_cache()
    assert bytes_of(pool) == 0


def test_outputs_that_own_no_block_outlive_their_graph():
    """As those of torch.compile do, until the cache is emptied."""
    source = fill(empty(8 * MIB), 7)
    graph, result, _ = capture_through(source, 8 * MIB)
    graph.replay()
    storage = torch._C._construct_storage_from_data_pointer(result.data_ptr(), result.device, result.nbytes)
    output = empty(0).set_(storage)
    del graph, result
    others = []
    for _ in range(8):
        torch.cuda.synchronize()
        others.append(fill(empty(32 * MIB), 9))
    assert holds(output, 7)


def test_blocks_recorded_on_the_capturing_stream_serve_the_next_capture():
    main, side, pool, graphs = torch.cuda.Stream(), torch.cuda.Stream(), torch.cuda.graph_pool_handle(), []
    for _ in range(12):
        graphs.append(torch.cuda.CUDAGraph())
        with torch.cuda.stream(main):
            graphs[-1].capture_begin(pool)
            side.wait_stream(main)
            with torch.cuda.stream(side):
                fill(empty(32 * MIB), 1).record_stream(main)
            main.wait_stream(side)
            graphs[-1].capture_end()
        torch.cuda.synchronize()
    assert bytes_of(pool) <= 34 * MIB


def test_a_capture_on_an_external_stream_that_allocates_nothing_is_not_ruined():
    handle = ctypes.c_void_p()
    assert call_driver("cuStreamCreate", ctypes.addressof(handle), 1) == 0
    result, older, graph = empty(MIB), empty(4 * MIB), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.ExternalStream(handle.value), capture_error_mode="thread_local"):
        fill(result, 3)
        del older
        thread = threading.Thread(target=empty, args=[300 * MIB])
        thread.start()
        thread.join()
    graph.replay()
    assert holds(result, 3)


def test_graphs_that_share_a_pool_share_temporaries():
    source = fill(empty(MIB), 4)
    first, first_result, first_used = capture_through(source, 32 * MIB)
    second, second_result, second_used = capture_through(source, 32 * MIB, first.pool())
    assert first_used == second_used
    first.replay()
    del first
    torch.cuda.empty_cache()
    second.replay()
    assert holds(first_result, 4) and holds(second_result, 4)


def test_a_block_recorded_in_a_capture_is_reused_only_after_it():
    side, pool = torch.cuda.Stream(), torch.cuda.graph_pool_handle()
    graphs = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
    result = empty(4 * MIB)
    with torch.cuda.graph(graphs[0], pool=pool):
        source = fill(empty(4 * MIB), 1)
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            result.copy_(source)
        source.record_stream(side)
        used = span_of(source)
        del source
        assert not overlap(used, fill(empty(4 * MIB), 2))
        torch.cuda.current_stream().wait_stream(side)
    with torch.cuda.graph(graphs[1], pool=pool):
        assert overlap(used, fill(empty(4 * MIB), 3))
    graphs[0].replay()
    assert holds(result, 1)


def test_another_thread_may_allocate_and_trim_during_a_capture():
    def disturb():
        with torch.cuda.stream(side):
            spans.append(span_of(empty(40 * MIB)))
        torch.cuda.empty_cache()

    side, spans, graph = torch.cuda.Stream(), [], torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = fill(empty(4 * MIB), 5)
        thread = threading.Thread(target=disturb)
        thread.start()
        thread.join()
    graph.replay()
    assert holds(result, 5) and not overlap(spans[0], result)
    assert bytes_of(graph.pool()) < 40 * MIB


def test_a_checkpoint_brings_blocks_back_at_their_addresses():
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outputs = [fill(empty(size), 1) for size in (1000, 3 * MIB, 5 * MIB)]
    pool, addresses = graph.pool(), {each.data_ptr() for each in outputs}
    state = torch._C._cuda_getCheckpointState(0, pool)
    assert all(torch._C._has_Standard_Deleter(each.untyped_storage()._cdata) for each in outputs)
    del outputs
    assert torch._C._cuda_checkPoolLiveAllocations(0, pool, set())

    torch._C._cuda_setCheckpointPoolState(0, state, [], [])
    assert torch._C._cuda_checkPoolLiveAllocations(0, pool, addresses)
    assert not torch._C._cuda_checkPoolLiveAllocations(0, pool, set())
    check_snapshot()
    for address in addresses:
        torch.cuda.caching_allocator_delete(address)
    del graph
    with pytest.raises(RuntimeError, match="was released"):
        torch._C._cuda_setCheckpointPoolState(0, state, [], [])


def test_a_mem_pool_takes_only_its_own_threads_requests():
    before = torch.cuda.memory_reserved()
    pool, outside = torch.cuda.MemPool(), []
    with torch.cuda.use_mem_pool(pool):
        assert pool.use_count() == 2
        inside = empty(100 * MIB)
        thread = threading.Thread(target=lambda: outside.append(span_of(empty(MIB))))
        thread.start()
        thread.join()
    assert pool.use_count() == 1
    (segment,) = pool.snapshot()
    assert (segment["address"], segment["total_size"]) == (inside.data_ptr(), 100 * MIB)
    del inside
    torch.cuda.empty_cache()
    assert bytes_of(pool.id) == 100 * MIB
    del pool
    assert torch.cuda.memory_reserved() <= before


def test_a_mem_pool_with_its_own_allocator():
    source = Source()
    before = torch.cuda.memory_reserved()
    pool = torch.cuda.MemPool(source.allocator)
    with torch.cuda.use_mem_pool(pool):
        tensors = [fill(empty(size), 8) for size in (1000, 1000, 3 * MIB, 3 * MIB, 31 * MIB)]
        source.is_full = True
        with pytest.raises(torch.OutOfMemoryError, match="own allocator"):
            empty(64 * MIB)
    assert sorted(source.live.values()) == [2 * MIB, 20 * MIB, 32 * MIB]
    assert {each["address"]: each["total_size"] for each in pool.snapshot()} == source.live
    assert torch.cuda.memory_reserved() == before + 54 * MIB
    check_snapshot()
    del tensors[:-1], pool
    assert list(source.live) == [tensors[0].data_ptr()] and holds(tensors[0], 8)
    del tensors
    torch.cuda.empty_cache()
    assert not source.live


def test_the_fraction_counts_another_allocators_segments():
    source = Source()
    pool = torch.cuda.MemPool(source.allocator)
    with room_for(256 * MIB):
        with torch.cuda.use_mem_pool(pool):
            kept = empty(200 * MIB)
            with pytest.raises(torch.OutOfMemoryError, match="limit"):
                empty(200 * MIB)
        with pytest.raises(torch.OutOfMemoryError, match="limit"):
            empty(200 * MIB)
        del kept, pool
        assert empty(200 * MIB).nbytes == 200 * MIB


def test_use_on_oom_lends_and_no_split_does_not_share():
    pool = torch.cuda.MemPool(use_on_oom=True, no_split=True)
    with torch.cuda.use_mem_pool(pool):
        lent = empty(200 * MIB)
        small = [empty(1000), empty(1000)]
    assert len(pool.snapshot()) == 1 + len(small)
    assert stat("reserved_bytes.small_pool.current") >= 4 * MIB
    with room_for(0):
        lent.record_stream(torch.cuda.Stream())
        used = span_of(lent)
        del lent
        assert overlap(used, empty(190 * MIB))
    assert stat("num_ooms") == 0
