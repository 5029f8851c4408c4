import numpy as np
import pytest
from support import assert_same, blocked, run_python, sample

import tensorhold as th

MIB = 1 << 20
PAGE = 2 * MIB


def kv_cache(where):
    """Keys and values of 1,024 blocks, with one page for each."""
    return th.sparse((2, 1024, PAGE // 4), "float32", where, page_size="2MiB")


def test_views_commit_zeros_and_decommit_only_their_own_pages(where):
    cache = kv_cache(where)
    assert (cache.committed_bytes, cache.page_size, cache.memory) == (0, PAGE, where)
    cache[:, :4].commit()
    assert cache[1, 9].committed_bytes == 8 * PAGE
    assert not np.asarray(cache[:, :4]).any()
    th.copy(sample(shape=(2, 4, 3)), cache[:, :4, :3])
    cache[:, 2:0:-1].decommit()
    cache[:, 0, 1:].decommit()
    assert cache.committed_bytes == 4 * PAGE
    assert_same(cache[:, :4:3, :3], sample(shape=(2, 4, 3))[:, ::3])
    cache[:, 1, 0].commit()
    assert not np.asarray(cache[:, 1]).any()


def test_views_of_a_tebibyte_are_not_walked_by_the_element(where):
    huge = th.sparse((1 << 20, 1 << 18, 4), "uint8", where, page_size=PAGE)
    huge[:2, ::2].commit()
    for view in huge[:, ::2], huge[..., 0], huge[::-1, :, ::-2]:
        view.decommit()
        with pytest.raises(th.Error, match="have no pages"):
            view.to(dtype="int8")
    assert huge.committed_bytes == PAGE
    assert repr(huge).startswith("tensorhold.Tensor(shape=(1048576, 262144, 4), dtype='uint8'")


def test_copies_saves_and_loads_name_the_bytes_without_pages(where, tmp_path):
    cache, path = kv_cache(where), tmp_path / "cache.safetensors"
    cache[0, 0].commit()
    th.save({"keys": np.ones((2, PAGE // 4), "float32")}, path, progress=False)
    view = cache[0, :2]
    for call in (
        lambda: th.copy(view, th.empty(view.shape)),
        lambda: th.copy(np.ones(view.shape, "float32"), view),
        lambda: view.to(dtype="float16"),
        lambda: view.__array__(copy=True),
        lambda: np.asarray(view, dtype="float64"),
        lambda: view.__dlpack__(copy=True),
        lambda: th.save({"keys": view}, path, progress=False),
        lambda: th.save(view, tmp_path / "keys.npy", progress=False),
        lambda: th.Checkpoint(path).load_into({"keys": view}, progress=False),
    ):
        with pytest.raises(th.Error, match=f"bytes {PAGE} to {2 * PAGE} of the sparse tensor at {cache.data_ptr:#x}"):
            call()
    assert not np.asarray(view[0]).any()
    assert list(tmp_path.iterdir()) == [path]


def test_copy_blocks_needs_only_the_blocks_that_it_copies(driver):
    cache = kv_cache("gpu")
    cache[:, 5].commit()
    th.copy(sample(shape=(2, 3)), cache[:, 5, :3])
    with pytest.raises(th.Error, match="have no pages"):
        th.copy_blocks(cache, [5], cache, [900])
    cache[:, 900].commit()
    th.copy_blocks(cache, [5], cache, [900])
    assert_same(cache[:, 900, :3], sample(shape=(2, 3)))


def test_an_export_has_the_full_extent_keeps_the_memory_and_holds_no_page(where):
    with th.tag(name := f"exported {where}"):
        cache = kv_cache(where)
    if where == "gpu":
        assert cache.__cuda_array_interface__["shape"] == cache.shape
    imported = th.from_dlpack(cache.__dlpack__(max_version=(1, 3)))
    assert (imported.shape, imported.memory, imported.device) == (cache.shape, where, cache.device)
    del cache
    th.trim()
    before = th.stats()["gpu_reserved_bytes"]
    imported[1, :4].commit()
    th.copy(sample(shape=(3,)), imported[1, 3, :3])
    imported[1, :3].decommit()
    th.trim()
    assert th.stats()["tags"][name][where]["live_bytes"] == imported.committed_bytes == PAGE
    assert th.stats()["gpu_reserved_bytes"] - before <= PAGE
    assert_same(imported[1, 3, :3], sample(shape=(3,)))


def test_numpy_and_pytorch_see_later_commits(torch):
    cache = kv_cache("cpu")
    array, tensor = np.asarray(cache), torch.from_dlpack(cache)
    assert array.shape == tensor.shape == cache.shape
    del cache
    th.from_dlpack(tensor[1, 700]).commit()
    tensor[1, 700, :2] = 3
    assert array[1, 700, :3].tolist() == [3, 3, 0]


def test_neither_call_waits_for_a_stream(driver):
    cache, stream = kv_cache("gpu"), th.Stream()
    cache[0, :2].commit()
    th.copy(sample(shape=(3,)), cache[0, 0, :3])
    th.copy(cache[0, 0], cache[0, 1], stream)
    with blocked(stream):
        th.copy(cache[0, 0], cache[0, 1], stream)
        cache[0, 1].decommit()
        cache[0, 1:4].commit()
    assert not np.asarray(cache[0, 1:4]).any()


def test_it_counts_under_its_tag_and_sleeps(driver):
    with th.tag("sparse sleeper", sleepable=True, limit="8MiB"):
        cache = kv_cache("gpu")
    cache[:, 7].commit()
    th.copy(sample(shape=(2, 3)), cache[:, 7, :3])
    with pytest.raises(th.OutOfMemory, match="limit is 8388608"):
        cache[:, :2].commit()
    assert th.sleep("sparse sleeper") == cache.committed_bytes == 2 * PAGE
    with pytest.raises(th.Error, match="asleep"):
        cache[0, 0].commit()
    th.wake("sparse sleeper")
    assert_same(cache[:, 7, :3], sample(shape=(2, 3)))


def test_a_captured_graph_reaches_pages_that_are_committed_later(cuda_torch):
    torch, cache = cuda_torch, kv_cache("gpu")
    view = torch.from_dlpack(cache)
    assert (view.shape, view.device.index) == (cache.shape, cache.device)
    assert th.from_dlpack(view[1, 3]).device == cache.device
    block, ones = torch.tensor([1], device="cuda"), torch.ones(2, 1, PAGE // 4, device="cuda")
    cache[:, 1].commit()
    view.index_add_(1, block, ones)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        view.index_add_(1, block, ones)
    cache.decommit()
    th.trim()
    reserved = th.stats()["gpu_reserved_bytes"]
    for index in 1000, 1, 512:
        cache[:, index].commit()
        block.fill_(index)
        graph.replay()
        assert torch.equal(view[:, index], ones[:, 0])
        cache[:, index].decommit()
    th.trim()
    assert th.stats()["gpu_reserved_bytes"] <= reserved


def test_pytorch_takes_a_gpu_one_without_a_first_page(driver, torch):
    if not torch.cuda.is_available():
        pytest.skip("needs a PyTorch that sees the GPU")
    cache = kv_cache("gpu")
    view = torch.from_dlpack(cache)
    back = th.from_dlpack(view[1, 3])
    assert (view.shape, back.memory, back.device) == (cache.shape, "gpu", cache.device)
    back.commit()
    assert not view[1, 3].cpu().any()


def test_bad_arguments_are_named(where):
    for other in th.empty(4, memory=where), th.growable(4, 8, memory=where), th.empty(0):
        for call in other.commit, other.decommit:
            with pytest.raises(ValueError, match="only for a tensor from sparse"):
                call()
        assert not hasattr(other, "committed_bytes") and not hasattr(other, "page_size")
    with pytest.raises(ValueError, match="not pinned"):
        th.sparse(4, memory="pinned")
    with pytest.raises(ValueError, match="negative extent"):
        th.sparse((-1, 4), memory=where)
    with pytest.raises(th.Error, match="at most 1 TiB"):
        th.sparse((1 << 40) + 1, "uint8", where)
    for size, error, message in (
        ("large", ValueError, "large"),
        (-1, ValueError, "not -1"),
        (2.5, TypeError, "float"),
        ("3MiB", th.Error, "power of two"),
    ):
        with pytest.raises(error, match=message):
            th.sparse(4, memory=where, page_size=size)


def test_empty_ones_and_scalars(where):
    for empty in th.sparse((0, 4), memory=where), kv_cache(where)[:, 1024:]:
        empty.commit()
        assert empty.committed_bytes == 0
    scalar = th.sparse((), memory=where)
    scalar.commit()
    assert_same(scalar, np.zeros((), "float32"))
    scalar.decommit()
    assert scalar.committed_bytes == 0


def test_a_forked_child_reads_a_cpu_one_and_cannot_change_its_pages():
    run_python("""
        import os, numpy as np, pytest, tensorhold as th
        parents = th.sparse(1 << 30, "uint8")
        parents[-1].commit()
        np.asarray(parents)[-1] = 1
        if os.fork() == 0:
            with pytest.raises(th.Error, match="fork"):
                parents.decommit()
            assert parents[-1:].to(dtype="int8").__array__().tolist() == [1]
            del parents
            os._exit(0)
        assert os.wait()[1] == 0 and np.asarray(parents)[-1] == 1
    """)
