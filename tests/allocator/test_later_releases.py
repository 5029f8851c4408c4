"""What the interface of PyTorch's GPU allocator has gained since 2.11."""

import contextlib

import pytest
import torch
from memory import MIB, Source, check_snapshot, empty, fill, holds, overlap, since, span_of
from support import ON_STAND_IN, delay, run_python

import tensorhold as th
from tensorhold import _captures


@contextlib.contextmanager
def recording():
    torch.cuda.memory._record_memory_history(stacks="python")
    try:
        yield
    finally:
        torch.cuda.memory._record_memory_history(None)


def dropped(tensor):
    """Frees the tensor's memory, and returns a function that asks for it again."""
    storage, size, address = tensor.untyped_storage(), tensor.nbytes, tensor.data_ptr()
    storage.resize_(0)
    return lambda: storage._resize_with_addr_(size, address)


@since(2, 12)
def test_a_live_allocation_has_its_traceback():
    earlier = empty(1024)
    with recording():
        tensor = empty(1024)
        frames = torch.cuda.memory._allocation_traceback(tensor.data_ptr())
        assert "test_a_live_allocation_has_its_traceback" in {frame["name"] for frame in frames}
        for address in earlier.data_ptr(), tensor.data_ptr() + 512, 0:
            assert torch.cuda.memory._allocation_traceback(address) is None


@since(2, 14)
def test_an_annotation_is_an_event_of_its_own():
    with recording():
        tensor = empty(3000)
        torch.cuda.memory._annotate_tensor(tensor[100:], "saved for backward")
        empty(8)
        with pytest.raises(RuntimeError, match="no live allocation"):
            torch._C._cuda_annotateMemory(tensor.data_ptr() + 1, "inside")
        events = torch.cuda.memory._snapshot()["device_traces"][0]
    assert [(each["action"], each["size"], each["user_metadata"]) for each in events[:3]] == [
        ("alloc", 3000, ""),
        ("annotate", 3000, "saved for backward"),
        ("alloc", 8, ""),
    ]
    assert events[1]["addr"] == tensor.data_ptr() and events[1]["frames"]
    assert torch._C._cuda_memoryMetadataSupported()


@since(2, 13)
def test_each_private_pool_has_its_reserved_bytes():
    pool = torch.cuda.MemPool()
    key = pool.id

    def reserved():
        return torch.cuda.memory_stats_as_nested_dict()["reserved_bytes_by_private_pools"].get(key)

    with torch.cuda.use_mem_pool(pool):
        tensors = empty(100), empty(32 * MIB)
    total = sum(each["total_size"] for each in pool.snapshot())
    assert [reserved()[kind]["current"] for kind in ("all", "small_pool")] == [total, 2 * MIB]
    del tensors, pool
    assert reserved()["all"] == {"current": 0, "peak": total, "allocated": total, "freed": total}
    torch.cuda.reset_peak_memory_stats()
    torch.cuda.reset_accumulated_memory_stats()
    assert reserved() is None


@since(2, 13)
@pytest.mark.parametrize("size", [1000, 8 * MIB])
def test_a_graphs_output_gets_its_address_again(size):
    pool, graph = torch.cuda.MemPool(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, pool=pool.id):
        before, output = empty(size), fill(empty(size), 4)
    span, allocated = span_of(output), torch.cuda.memory_allocated()
    del before
    take_again = dropped(output)
    with torch.cuda.use_mem_pool(pool), torch.cuda.stream(torch.cuda.graph.default_capture_stream):
        take_again()
        other = empty(size)
        assert torch.cuda.memory_allocated() == allocated
        assert span_of(output) == span and not overlap(span, other) and not overlap(span, empty(size))
    graph.replay()
    assert holds(output, 4)
    check_snapshot()


@since(2, 13)
def test_an_address_that_is_not_free_for_the_stream_is_refused():
    pool, side = torch.cuda.MemPool(), torch.cuda.Stream()
    with pytest.raises(RuntimeError, match="only a private pool"):
        dropped(empty(MIB))()
    with torch.cuda.use_mem_pool(pool):
        tensor = empty(MIB)
        for size, offset in (MIB, 0), (512, 512), (512, 1), (1 << 62, 0):
            with pytest.raises(RuntimeError, match=r"not free|no block"):
                empty(0).untyped_storage()._resize_with_addr_(size, tensor.data_ptr() + offset)
        delay(side.cuda_stream, 500)
        tensor.record_stream(side)
        take_again = dropped(tensor)
        with pytest.raises(RuntimeError, match="not free"):
            take_again()
        side.synchronize()
        with torch.cuda.stream(side), pytest.raises(RuntimeError, match="not free"):
            take_again()
        take_again()
    assert holds(fill(tensor, 1), 1)


@since(2, 13)
def test_an_address_that_sleeps_is_refused():
    with torch.cuda.use_mem_pool(torch.cuda.MemPool()):
        with th.tag("dropped", sleepable=True):
            tensor = empty(4 * MIB)
        take_again = dropped(tensor)
        th.sleep("dropped")
        with pytest.raises(RuntimeError, match="asleep"):
            take_again()
        th.wake("dropped")
        take_again()
    assert holds(fill(tensor, 1), 1)


@since(2, 16)
def test_a_pool_takes_segments_from_python_functions():
    source = Source()
    pool = torch.cuda.MemPool.from_py_allocator(source._allocate, source._free)
    with torch.cuda.use_mem_pool(pool):
        tensor = fill(empty(30 * MIB), 2)
        source.is_full = True
        with pytest.raises(torch.OutOfMemoryError):
            empty(30 * MIB)
    assert tensor.data_ptr() in source.live and holds(tensor, 2)
    del tensor, pool
    assert not source.live


@since(2, 16)
def test_a_pools_python_functions_are_dropped_without_the_allocators_lock():
    run_python("""
        import torch, tensorhold.torch
        tensorhold.torch.install()
        torch.cuda.init()
        seen = []

        class Allocate:
            def __call__(self, size, device, stream):
                return None

            def __del__(self):
                seen.append(torch.cuda.memory_allocated())

        torch.cuda.MemPool.from_py_allocator(Allocate(), print)
        assert seen == [0]
    """)


@since(2, 16)
def test_another_process_segments_are_not_restored():
    _tensor = empty(4 * MIB)
    with pytest.raises(RuntimeError, match="tensorhold does not support restoreExpandableSegment"):
        torch.cuda.memory._restore_expandable_segments(torch.cuda.memory_snapshot(), (0, 0))


def test_a_lazy_clone_keeps_its_bytes():
    tensor = fill(empty(MIB), 1)
    clone = tensor._lazy_clone()
    fill(tensor, 2)
    assert holds(clone, 1) and holds(tensor, 2)


@since(2, 14)
def test_a_capture_that_ends_in_two_steps_is_guarded(monkeypatch):
    graph, guarded, guard = torch.cuda.CUDAGraph(), [], _captures._CaptureGuard
    monkeypatch.setattr(_captures, "_CaptureGuard", lambda stream: guarded.append(stream) or guard(stream))
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        graph.capture_begin()
        result = fill(empty(MIB), 3)
        graph.capture_end_pre()
    assert guarded == [stream.cuda_stream] * 2
    graph.instantiate()
    graph.capture_end_post()
    graph.replay()
    assert holds(result, 3)


@since(2, 14)
@pytest.mark.skipif(not ON_STAND_IN, reason="only the stand-in for NCCL tells what is registered")
def test_the_backend_nccl2_registers_only_memory_whose_pages_stay():
    run_python("""
        import ctypes, torch, torch.distributed as dist, tensorhold.torch
        tensorhold.torch.install()
        from memory import MIB, Source, empty

        def is_registered(address):
            return bool(ctypes.CDLL(None).standInIsRegisteredWithNccl(ctypes.c_void_p(address)))

        def one_of_each():
            tensors = [empty(30 * MIB)]
            for pool in pools:
                with torch.cuda.use_mem_pool(pool):
                    tensors.append(empty(30 * MIB))
            return tensors

        source = Source()
        pools = [torch.cuda.MemPool(), torch.cuda.MemPool(source.allocator)]
        tensors = one_of_each()
        dist.init_process_group("nccl2", store=dist.HashStore(), rank=0, world_size=1, device_id=torch.device("cuda:0"))
        tensors += one_of_each()
        addresses = [each.data_ptr() for each in tensors]
        assert list(map(is_registered, addresses)) == [False, False, True] * 2
        del tensors, pools
        assert not any(map(is_registered, addresses))
        dist.destroy_process_group()
    """)
