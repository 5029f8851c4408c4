import ctypes
import os
import pickle

import pytest
import torch
from memory import MIB, check_snapshot, empty, fill, holds, overlap, pinned, room_for, span_of, stat
from support import call_driver, delay

import tensorhold as th


def test_tensors_come_from_the_pool_and_are_counted():
    assert torch.cuda.get_allocator_backend() == "tensorhold"
    before, live = torch.cuda.memory_allocated(), th.stats()["gpu_live_bytes"]
    small, large = empty(1000), empty(5 * MIB)
    assert torch.cuda.memory_allocated() - before == th.stats()["gpu_live_bytes"] - live == 1024 + 5 * MIB
    assert torch.accelerator.memory_allocated() == torch.cuda.memory_allocated()
    assert torch.cuda.memory_reserved() == th.stats()["gpu_reserved_bytes"]
    assert stat("requested_bytes.small_pool.allocated") == 1000
    assert stat("allocated_bytes.large_pool.allocated") == 5 * MIB
    check_snapshot()
    del small, large
    assert torch.cuda.memory_allocated() == before
    assert torch.cuda.max_memory_allocated() == before + 1024 + 5 * MIB
    assert stat("allocation.all.freed") == 2
    assert "Allocated memory" in torch.cuda.memory_summary()
    assert empty(0).data_ptr() == 0


def test_empty_cache_gives_memory_back_and_the_peak_stays():
    before = torch.cuda.memory_reserved()
    empty(300 * MIB)
    peak = torch.cuda.memory_reserved()
    assert peak > before + 200 * MIB
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() <= before
    assert torch.cuda.max_memory_reserved() == peak
    assert stat("reserved_bytes.all.allocated") == peak - before
    torch.cuda.reset_peak_memory_stats()
    assert torch.cuda.max_memory_reserved() == torch.cuda.memory_reserved()


def test_the_fraction_limits_and_a_retry_succeeds():
    with room_for(256 * MIB):
        assert torch.cuda.get_per_process_memory_fraction() < 0.5
        kept = empty(200 * MIB)
        with pytest.raises(torch.OutOfMemoryError, match=r"^CUDA out of memory\. Tried to allocate 200\.00 MiB.*limit"):
            empty(200 * MIB)
        assert stat("num_ooms") == 1
        del kept
        assert holds(fill(empty(200 * MIB), 3)[-MIB:], 3)
    assert empty(400 * MIB).nbytes == 400 * MIB


@pytest.mark.parametrize("size", [1 << 40, 1 << 62])
def test_an_impossible_request_is_out_of_memory(size):
    seen = []
    torch._C._cuda_attach_out_of_memory_observer(lambda device, size, *_: seen.append((device, size)))
    with pytest.raises(torch.OutOfMemoryError):
        empty(size)
    assert seen == [(0, size)]


def test_record_stream_delays_reuse():
    side = torch.cuda.Stream()
    source, result = fill(empty(4 * MIB), 1), empty(4 * MIB)
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        delay(side.cuda_stream)
        result.copy_(source)
    source.record_stream(side)
    del source
    assert stat("active_bytes.all.current") == torch.cuda.memory_allocated() + 4 * MIB
    assert "active_pending_free" in {block["state"] for each in check_snapshot() for block in each["blocks"]}
    others = [fill(empty(4 * MIB), 2) for _ in range(4)]
    side.synchronize()
    assert holds(result, 1) and all(holds(other, 2) for other in others)


def test_unannounced_use_on_the_freeing_stream_is_safe_from_a_third():
    producer, third = torch.cuda.Stream(), torch.cuda.Stream()
    result = empty(64 * MIB)
    with torch.cuda.stream(producer):
        source = fill(empty(64 * MIB), 1)
    producer.synchronize()
    delay(torch.cuda.current_stream().cuda_stream)
    result.copy_(source)
    del source
    with torch.cuda.stream(third):
        for _ in range(3):
            third.synchronize()
            other = fill(empty(64 * MIB), 2)
    torch.cuda.empty_cache()
    torch.cuda.synchronize()
    assert holds(result, 1) and holds(other, 2)


def test_a_tensor_may_outlive_its_external_stream():
    handle = ctypes.c_void_p()
    assert call_driver("cuStreamCreate", ctypes.addressof(handle), 1) == 0
    with torch.cuda.stream(torch.cuda.ExternalStream(handle.value)):
        first = span_of(empty(4 * MIB))
        tensor = empty(4 * MIB)
        assert overlap(first, tensor)
        delay(handle.value)
        fill(tensor, 1)
    assert call_driver("cuStreamDestroy_v2", handle.value) == 0
    del tensor
    other = fill(empty(4 * MIB), 2)
    torch.cuda.synchronize()
    assert holds(other, 2)


def test_raw_allocations():
    before = torch.cuda.memory_allocated()
    address = torch.cuda.caching_allocator_alloc(MIB, stream=torch.cuda.Stream())
    assert torch.cuda.memory_allocated() == before + MIB
    torch.cuda.caching_allocator_delete(address)
    assert torch.cuda.memory_allocated() == before
    with pytest.raises(RuntimeError, match="freed already"):
        torch.cuda.caching_allocator_delete(address)


def test_history_has_events_and_stacks():
    torch.cuda.memory._record_memory_history(stacks="python", max_entries=4)
    try:
        for _ in range(5):
            empty(3000)
        kept = empty(7000)
        snapshot = torch.cuda.memory._snapshot()
    finally:
        torch.cuda.memory._record_memory_history(None)
    events = snapshot["device_traces"][0]
    assert [(each["action"], each["size"]) for each in events[:3]] == [
        ("free_requested", 3000),
        ("free_completed", 3000),
        ("alloc", 7000),
    ]
    (block,) = (b for each in snapshot["segments"] for b in each["blocks"] if b["address"] == kept.data_ptr())
    assert "test_history_has_events_and_stacks" in {frame["name"] for frame in block["frames"]}
    assert pickle.loads(pickle.dumps(snapshot)) == snapshot
    assert not torch.cuda.memory._snapshot()["device_traces"][0]


def test_a_snapshot_from_cpp_has_the_pools_segments_which_nccls_lacks():
    class String(ctypes.Structure):
        _fields_ = (("data", ctypes.c_void_p), ("size", ctypes.c_size_t), ("room", ctypes.c_char * 16))

    take = ctypes.CDLL("libtorch_cuda.so")["_ZN5torch4cuda24_memory_snapshot_pickledB5cxx11Ev"]
    take.restype = String
    _kept, text = empty(MIB), take()
    segments = pickle.loads(ctypes.string_at(text.data, text.size))["segments"]
    assert sum(each["total_size"] for each in segments) == torch.cuda.memory_reserved() > 0


def test_the_profiler_sees_allocations():
    with torch.autograd.profiler.profile(profile_memory=True, use_kineto=True) as profile:
        kept = empty(3 * MIB)
    assert kept.nbytes in [event.nbytes() for event in profile.kineto_results.events() if event.name() == "[memory]"]


def test_what_is_not_offered_says_so():
    with pytest.raises(NotImplementedError, match="always caches"):
        torch.cuda.memory.caching_allocator_enable(False)
    with pytest.raises(NotImplementedError, match="CUDA IPC handles"):
        torch._C.StorageBase._share_cuda_(empty(16).untyped_storage())


def test_copies_between_two_devices():
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two devices")
    far = fill(empty(MIB), 5).to("cuda:1")
    assert torch.cuda.memory_allocated(1) == MIB
    assert holds(far, 5)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_may_drop_tensors_and_pools():
    tensors = [fill(empty(MIB), 6), pinned(MIB, 7), torch.cuda.MemPool()]
    if (child := os.fork()) == 0:
        tensors.clear()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
    assert holds(tensors[0], 6) and holds(tensors[1], 7)
