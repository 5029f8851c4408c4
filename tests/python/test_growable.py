import numpy as np
import pytest
from support import assert_same, run_python, sample

import tensorhold as th

MIB = 1 << 20


def test_resize_keeps_the_address_the_contents_and_earlier_views(where):
    cache = th.growable((4, 6), (1 << 24, 6), "float32", where)
    th.copy(sample(), cache)
    address, row = cache.data_ptr, cache[3]
    cache.resize((1 << 20, 6))
    th.copy(sample(), cache[-4:])
    assert (cache.data_ptr, cache.shape, cache.memory) == (address, (1 << 20, 6), where)
    assert_same(cache[:4], sample())
    assert_same(cache[-4:], sample())
    assert_same(row, sample()[3])
    cache.resize((3, 8))
    assert_same(cache, sample().reshape(3, 8))


def test_starts_empty(where):
    cache = th.growable((0, 6), (100, 6), memory=where)
    address = cache.data_ptr
    cache.resize((4, 6))
    th.copy(sample(), cache)
    assert cache.data_ptr == address
    assert_same(cache, sample())


def test_a_shrink_leaves_the_pages_of_views_and_exports_until_they_go(where):
    def reserved():
        return th.stats()["tags"][f"shrunk {where}"][where]["reserved_bytes"]

    with th.tag(f"shrunk {where}"):
        cache = th.growable(64 * MIB, 64 * MIB, "uint8", where)
    th.copy(sample("uint8", (24,)), cache[-24:])
    view, exported = cache[-24:], th.from_dlpack(cache.__dlpack__(max_version=(1, 3)))
    cache.resize(1)
    th.trim()
    assert_same(view, sample("uint8", (24,)))
    del view
    assert_same(exported[-24:], sample("uint8", (24,)))
    assert reserved() == 64 * MIB
    del exported
    th.trim()
    assert reserved() == 2 * MIB


def test_numpy_and_pytorch_share_it_across_growth_and_outlive_it(torch):
    cache = th.growable(4, 1 << 30, "int64")
    array, tensor = np.asarray(cache), torch.from_dlpack(cache)
    cache.resize(1 << 22)
    np.asarray(cache)[:4] = [1, 2, 3, 4]
    del cache
    assert array.tolist() == tensor.tolist() == [1, 2, 3, 4]


def test_a_shrink_on_another_thread_leaves_a_conversion_its_pages():
    run_python("""
        import threading, tensorhold as th
        cache, done = th.growable(1 << 25, 1 << 25, "uint8"), threading.Event()
        def churn():
            while not done.is_set():
                cache.resize(1)
                cache.resize(1 << 25)
        (thread := threading.Thread(target=churn)).start()
        shapes = {cache.to(dtype="int16").shape for _ in range(20)}
        done.set()
        thread.join()
        assert shapes <= {(1,), (1 << 25,)}
    """)


def test_refusals_change_nothing(where):
    cache = th.growable((4, 6), (8, 6), "float32", where)
    th.copy(sample(), cache)
    with pytest.raises(ValueError, match=r"\(9, 6\) takes 216 bytes, but the reserved maximum is 192"):
        cache.resize((9, 6))
    with pytest.raises(ValueError, match="negative extent"):
        cache.resize((-1, 6))
    with pytest.raises(th.Error, match="more than"):
        cache.resize((1 << 40, 1 << 40))
    for other in cache[:2], cache[2], cache[1:, :], cache.reshape(-1), th.from_dlpack(cache), th.empty(4):
        with pytest.raises(ValueError, match="only a tensor from growable"):
            other.resize(1)
    assert_same(cache, sample())
    with pytest.raises(ValueError, match="reserved maximum"):
        th.growable(9, 8, memory=where)
    with pytest.raises(ValueError, match="not pinned"):
        th.growable(1, 8, memory="pinned")


def test_growth_past_the_limit_is_out_of_memory(driver):
    code = """
        import pytest, tensorhold as th
        from support import assert_same, sample
        cache = th.growable((4, 6), (1 << 30, 6), "float32", "gpu")
        th.copy(sample(), cache)
        with pytest.raises(th.OutOfMemory, match="limit is 16777216"):
            cache.resize((1 << 20, 6))
        assert_same(cache, sample())
    """
    run_python(code, TENSORHOLD_LIMIT="16MiB")


def test_a_forked_child_has_growables_of_its_own_and_leaves_the_parents():
    run_python("""
        import os, numpy as np, tensorhold as th
        parents = th.growable(1 << 23, 1 << 24, "uint8")
        np.asarray(parents)[:] = 1
        if os.fork() == 0:
            del parents
            np.asarray(th.growable(1 << 23, 1 << 24, "uint8"))[:] = 2
            os._exit(0)
        assert os.wait()[1] == 0 and (np.asarray(parents) == 1).all()
    """)
