"""Patterns that users of other allocators have reported as waste or as wrong bytes."""

import random

import pytest
import torch
from memory import GIB, MIB, empty, eventually, fill, holds, overlap, pinned, room_for, span_of
from support import ON_STAND_IN, delay

import tensorhold as th


def pinned_bytes():
    return torch.cuda.host_memory_stats()["allocated_bytes.current"]


def test_new_streams_strand_nothing():
    before = torch.cuda.memory_reserved()
    for _ in range(16):
        for stream in torch.cuda.Stream(), torch.cuda.Stream():
            with torch.cuda.stream(stream):
                blocks = [empty(GIB), empty(GIB)]
                del blocks
            torch.cuda.synchronize()
    # A stream is asked what it has finished only when its memory is wanted, so the first answer can be "not yet".
    assert torch.cuda.max_memory_reserved() - before <= 3.7 * GIB


def test_a_program_that_never_synchronises_makes_only_so_many_aliases():
    def churn(steps):
        for _ in range(steps):
            blocks[draw.randrange(len(blocks))] = empty(draw.randint(2, 40) * MIB)

    def grown(name):
        return th.stats()[name] - before[name]

    before, draw, blocks = th.stats(), random.Random(1), [None] * 8
    churn(20_000)
    pages = torch.cuda.memory_stats()["segment.all.current"]
    assert 4 * pages < grown("gpu_pages_moved") <= 33 * pages + 64
    blocks[:] = [None] * 8
    with room_for(400 * MIB):
        churn(20_000)


def test_holes_between_live_blocks_serve_a_large_request():
    blocks = []
    with room_for(2 * GIB):
        with pytest.raises(torch.OutOfMemoryError):
            while True:
                blocks.append(empty(64 * MIB))
                fill(blocks[-1][:MIB], len(blocks))
        del blocks[::2]
        assert holds(fill(empty(686 * MIB)[-MIB:], 255), 255)
    assert all(holds(block[:MIB], 2 + 2 * index) for index, block in enumerate(blocks))


def test_graphs_of_rising_batches_take_no_more_than_falling_ones():
    def reserved_for(batches):
        torch.cuda.empty_cache()
        before, pool, graphs = torch.cuda.memory_reserved(), torch.cuda.graph_pool_handle(), []
        with torch.cuda.stream(stream):
            for batch in batches:
                graphs.append(torch.cuda.CUDAGraph())
                graphs[-1].capture_begin(pool)
                hidden, wide = empty(batch * MIB // 2), empty(batch * 3 * MIB // 2)
                fill(hidden[:256], 1).copy_(fill(wide[:256], 2))
                del hidden, wide
                graphs[-1].capture_end()
        return torch.cuda.memory_reserved() - before

    stream = torch.cuda.Stream()
    rising, falling = reserved_for(range(1, 257)), reserved_for(range(256, 0, -1))
    assert 512 * MIB <= falling <= 550 * MIB
    assert rising <= 550 * MIB


def test_tensors_dropped_under_running_work_stay_mapped_for_it():
    size = 2 * MIB if ON_STAND_IN else 64 * MIB
    tensors = [empty(size) for _ in range(200)]
    result = empty(200 * 256).view(200, 256)
    delay(torch.cuda.current_stream().cuda_stream)
    for index, tensor in enumerate(tensors):
        result[index].copy_(fill(tensor, index)[-256:])
    del tensors, tensor
    torch.cuda.empty_cache()
    assert result.cpu()[:, 0].tolist() == list(range(200))


def test_pinned_sizes_are_exact():
    size = int((0.012 if ON_STAND_IN else 1.2) * GIB)
    before = pinned_bytes()
    buffers = [torch.empty(size, dtype=torch.uint8, pin_memory=True) for _ in range(5)]
    assert all(each.is_pinned() for each in buffers)
    assert 5 * size <= pinned_bytes() - before <= 5 * (size + 4096)
    del buffers
    torch._C._host_emptyCache()
    assert pinned_bytes() == before


def test_tensorholds_trim_unpins_idle_chunks():
    th.trim()
    before = pinned_bytes(), th.stats()["pinned_bytes"]
    pinned(64 * MIB, 0)
    assert pinned_bytes() > before[0]
    th.trim()
    assert (pinned_bytes(), th.stats()["pinned_bytes"]) == before


def test_pinned_buffers_of_rising_sizes_do_not_pile_up():
    before = pinned_bytes()
    for size in range(2, 30):
        torch.empty(size * MIB, dtype=torch.uint8, pin_memory=True)
    assert pinned_bytes() - before <= (2 * 29 + 64) * MIB


def test_large_pinned_blocks_begin_on_a_page():
    pinned(8 * MIB, 0)
    blocks = [pinned(MIB + 256, 0) for _ in range(3)]
    assert [block.data_ptr() % 4096 for block in blocks] == [0, 0, 0]


@pytest.mark.parametrize("size", [4096, 4 * MIB])
def test_a_pinned_block_is_not_refilled_under_its_upload(size):
    first, second = empty(size), empty(size)
    spare = [pinned(size, 0), pinned(size, 0)]
    del spare
    delay(torch.cuda.current_stream().cuda_stream)
    first[256:].copy_(pinned(size, 1)[256:], non_blocking=True)
    second.copy_(pinned(size, 2), non_blocking=True)
    assert holds(first[256:], 1) and holds(second, 2)


def test_a_captured_upload_keeps_its_pinned_block():
    before = pinned_bytes()
    source, result, graph = pinned(4 * MIB, 1), empty(4 * MIB), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result.copy_(source, non_blocking=True)
    del source
    torch._C._host_emptyCache()
    others = [pinned(4 * MIB, 2) for _ in range(3)]
    graph.replay()
    assert holds(result, 1)
    del graph, others
    assert eventually(lambda: torch._C._host_emptyCache() or pinned_bytes() == before)


@pytest.mark.parametrize("is_private", [False, True])
def test_a_held_workspace_survives_regrowing(is_private):
    def workspace_of(size):
        with torch.cuda.use_mem_pool(pool) if is_private else torch.cuda.device(0):
            return empty(size)

    pool, graph = torch.cuda.MemPool(), torch.cuda.CUDAGraph()
    workspace, result = workspace_of(4 * MIB), empty(4 * MIB)
    with torch.cuda.graph(graph):
        result.copy_(fill(workspace, 1))
    hold, used = th.hold(workspace[MIB:]), span_of(workspace)
    workspace.resize_(8 * MIB)
    torch.cuda.empty_cache()
    other = fill(workspace_of(4 * MIB), 2)
    graph.replay()
    assert holds(result, 1) and holds(other, 2) and not overlap(used, other)

    active = torch.cuda.memory_stats()["active_bytes.all.current"]
    hold.release()
    workspace_of(4 * MIB)
    torch.cuda.empty_cache()
    assert torch.cuda.memory_stats()["active_bytes.all.current"] == active - 4 * MIB


def test_hold_refuses_other_memory():
    with pytest.raises(ValueError, match="keep a reference"):
        th.hold(torch.empty(4))


def test_a_batched_copy_on_stream_zero():
    host, device = torch.arange(64.0).view(1, 8, 8).pin_memory(), torch.empty(1, 8, 8, device="cuda")
    th.copy_blocks(host, [7, 0, 3], device, [0, 1, 2], stream=0)
    assert torch.equal(device.cpu()[0, :3], host[0, [7, 0, 3]])
