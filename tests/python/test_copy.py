import itertools
import threading

import numpy as np
import pytest
from support import MEMORIES, Foreign, assert_same, blocked, call_driver, delay, filled, is_busy, run_python, sample

import tensorhold as th

pytestmark = pytest.mark.usefixtures("driver")


@pytest.mark.parametrize("target", MEMORIES)
def test_converts_between_any_memories(memory, target):
    destination = th.zeros((4, 12), "float16", target)
    th.copy(Foreign(filled(sample(), memory)[::-1]), destination[:, ::2])
    assert_same(destination[:, ::2], sample("float16")[::-1])
    assert_same(destination[:, 1::2], np.zeros((4, 6), "float16"))


def test_to_copies_only_for_a_change(memory):
    tensor = filled(sample("int32"), memory)
    assert tensor.to(memory, "int32") is tensor
    assert tensor.to(dtype="int64").memory == memory


def test_refuses_bad_copies():
    with pytest.raises(th.Error, match=r"\(2\).*\(3\)"):
        th.copy(th.empty(2), th.empty(3))
    with pytest.raises(th.Error, match="convert"):
        th.copy(th.empty(2), th.empty(2, "int32"))
    for stream, error in (("main", TypeError), (7, ValueError), (-1, ValueError)):
        with pytest.raises(error, match="stream"):
            th.copy(th.empty(2), th.empty(2, memory="gpu"), stream)


@pytest.mark.parametrize("as_handle", [False, True])
def test_follows_earlier_work_on_other_streams(as_handle):
    source, middle, last = filled(sample(), "pinned"), th.zeros((4, 6), memory="gpu"), th.zeros((4, 6), memory="pinned")
    first, second = th.Stream(), th.Stream()
    delay(first.handle)
    th.copy(source, middle, first.handle if as_handle else first)
    th.copy(middle, last, second)
    del first
    assert_same(np.from_dlpack(last), sample())


def test_an_export_holds_back_the_consumer_and_not_the_host():
    source, tensor = filled(sample(), "gpu"), th.zeros((4, 6), memory="gpu")
    producer, consumer, unordered = th.Stream(), th.Stream(), th.Stream()
    with blocked(producer):
        th.copy(source, tensor, producer)
        tensor.__dlpack__(stream=consumer.handle)
        tensor.__dlpack__(stream=-1)
        assert is_busy(consumer)
        unordered.wait(producer)
        assert is_busy(unordered)


@pytest.mark.parametrize("protocol", ["named stream", "no stream", "array interface"])
def test_memory_is_not_reused_while_a_consumer_works(protocol):
    consumer = th.Stream()
    tensor = th.empty(1000, memory="gpu")
    address = tensor.data_ptr
    if protocol == "array interface":
        _ = tensor.__cuda_array_interface__
    else:
        tensor.__dlpack__(stream=consumer.handle if protocol == "named stream" else -1)
    with blocked(consumer):
        del tensor
        assert th.empty(1000, memory="gpu").data_ptr != address
    del consumer
    th.trim()
    assert th.stats()["gpu_held_bytes"] == 0


def test_keeps_a_foreign_tensor_until_its_copy_is_done():
    stream, destination, source = th.Stream(), th.empty((4, 6), memory="gpu"), Foreign(filled(sample(), "gpu"))
    live = th.stats()["gpu_live_bytes"]
    with blocked(stream):
        th.copy(source, destination, stream)
        del source
        assert th.stats()["gpu_live_bytes"] == live
    assert th.stats()["gpu_live_bytes"] < live
    assert_same(destination, sample())


@pytest.mark.parametrize("protocol", ["named stream", "no stream", "array interface"])
def test_a_loop_that_passes_foreign_tensors_on_piles_up_none(protocol):
    live = th.stats()["gpu_live_bytes"]
    tensors = [th.from_dlpack(Foreign(th.empty(1000, "uint8", "gpu"))) for _ in range(10)]
    while tensors:
        tensor = tensors.pop()
        if protocol == "array interface":
            _ = tensor.__cuda_array_interface__
        else:
            tensor.__dlpack__(stream=1 if protocol == "named stream" else -1)
        del tensor
        assert call_driver("cuCtxSynchronize") == 0
    assert th.stats()["gpu_live_bytes"] - live <= 2000


def test_outlives_a_stream_that_pytorch_only_borrowed():
    run_python("""
        import sys, types, tensorhold as th
        from support import assert_same, delay, filled, sample

        source, stream = filled(sample(), "gpu"), th.Stream()
        external = types.SimpleNamespace(cuda_stream=stream.handle, stream_id=stream.handle)
        cuda = types.SimpleNamespace(is_initialized=lambda: True, current_stream=lambda device: external)
        sys.modules["torch"] = types.SimpleNamespace(cuda=cuda, Tensor=object)
        delay(stream.handle)
        result = source.to(dtype="float64")
        del sys.modules["torch"], stream
        assert_same(result, sample("float64"))
        del result
    """)


def test_queues_on_foreign_pinned_memory_only_with_a_stream():
    stream, source, host = th.Stream(), filled(sample(), "gpu"), np.asarray(th.zeros((4, 6), memory="pinned"))
    delay(None)
    th.copy(source, host)
    assert_same(host, sample())
    host[:] = 0
    with blocked(stream):
        th.copy(source, host, stream)
        assert not host.any()
    assert_same(host, sample())


def test_releases_the_gil_while_it_waits():
    stream, source, host = th.Stream(), filled(sample(), "gpu"), np.zeros((4, 6), "float32")
    worker = threading.Thread(target=th.copy, args=(source, host, stream))
    with blocked(stream):
        worker.start()
        worker.join(0.05)
        assert worker.is_alive()
    worker.join()
    assert_same(host, sample())


@pytest.mark.parametrize("kind", ["pinned", "managed"])
def test_releases_the_gil_while_a_free_waits(kind):
    # In another process, since a thread that kept the GIL would also stop the rescue.
    run_python(f"""
        import faulthandler, threading, tensorhold as th
        from support import blocked

        stream, source, holder = th.Stream(), th.zeros(8, memory="gpu"), [th.empty(16, memory="{kind}")[::2]]
        th.copy(source, holder[0], stream)
        worker = threading.Thread(target=holder.clear)
        faulthandler.dump_traceback_later(20, exit=True)
        with blocked(stream):
            th.copy(source, holder[0], stream)
            worker.start()
            worker.join(0.05)
            assert worker.is_alive()
        worker.join()
    """)


def test_copies_between_two_gpus():
    if th.device_count() < 2:
        pytest.skip("needs two GPUs")
    there = filled(sample(), "gpu").to(device=1)
    assert (there.device, there.__dlpack_device__(), th.Stream(1).device) == (1, (2, 1), 1)
    assert_same(th.from_dlpack(Foreign(there)), sample())
    with pytest.raises(ValueError, match="device 0, not 1"):
        th.empty(1, memory="gpu", device=1, stream=th.Stream())


def test_copies_blocks_between_layouts():
    values = np.arange(3 * 2 * 5 * 8, dtype="float32").reshape(3, 2, 5, 8)
    cache, host = filled(values, "gpu"), th.zeros((4, 3, 2, 8), memory="pinned")
    ids = np.array([4, 1], "int32")
    th.copy_blocks(Foreign(cache), ids, host, [0, 3], dst_layout="block_first", layer_axes=2)
    assert_same(host[::3], values[:, :, ids].transpose(2, 0, 1, 3))

    layers = [th.zeros((2, 8), memory="gpu") for _ in range(6)]
    th.copy_blocks(np.asarray(host), [3], layers, filled(np.array([1]), "gpu"), src_layout="block_first", layer_axes=2)
    assert_same(layers[5][1], values[2, 1, 1])


@pytest.mark.parametrize("width", [8, 1 << 20], ids=["one batch", "several"])
def test_converts_blocks(width):
    values = np.resize(np.arange(251, dtype="float32"), (2, 4, width))
    host, stream = th.zeros((5, 2, width), "float16", "pinned"), th.Stream()
    th.copy_blocks(list(filled(values, "gpu")), [3, 0, 3], host, [1, 4, 2], stream.handle, dst_layout="block_first")
    expected = np.zeros(host.shape, "float16")
    expected[[1, 4, 2]] = values[:, [3, 0, 3]].swapaxes(0, 1)
    assert_same(host, expected)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_refuses_bad_ids_before_any_block_moves(dtype):
    source, cache = filled(sample(shape=(2, 4, 8)), "gpu"), th.zeros((2, 4, 8), dtype, "gpu")
    cases = ([0, -1], [0, 1], "id -1"), ([0, 1], [0, 4], "id 4"), ([0, 1], [2, 2], "repeated"), ([0], [], "1 source")
    for source_ids, ids, text in cases:
        with pytest.raises(th.Error, match=text):
            th.copy_blocks(source, source_ids, cache, ids)
    with pytest.raises(th.Error, match="2 layers"):
        th.copy_blocks(source, [0], cache[:1], [0])
    th.copy_blocks(source, [], cache, [])
    assert not np.asarray(cache).any()


def test_refuses_bad_blocks():
    cache = th.zeros((2, 4, 8), memory="gpu")
    with pytest.raises(th.Error, match="convert"):
        th.copy_blocks(cache, [0], th.empty((2, 4, 8), "int32", "gpu"), [1])
    with pytest.raises(th.Error, match="pin"):
        th.copy_blocks(sample(shape=(2, 4, 8)), [0], cache, [1])
    with pytest.raises(ValueError, match="int32 or int64"):
        th.copy_blocks(cache, np.zeros(1), cache, [1])
    with pytest.raises(ValueError, match="layer_first"):
        th.copy_blocks(cache, [0], cache, [1], src_layout="rows")


def cache_as(form, values):
    """A GPU cache with `values`, of the shape (layers, 2, blocks, width), its layout, and a way to read it back."""
    layout = "block_first" if "block first" in form else "layer_first"
    if form == "flat list":
        cache = [filled(half, "gpu") for half in values.reshape(-1, *values.shape[2:])]
        return cache, layout, lambda: np.stack(cache).reshape(values.shape)
    order = {"block first list": (0, 2, 1, 3), "block first tensor": (2, 0, 1, 3)}.get(form, (0, 1, 2, 3))
    stored = values.transpose(order)
    cache = [filled(layer, "gpu") for layer in stored] if "list" in form else filled(stored, "gpu")
    return cache, layout, lambda: np.stack([np.asarray(part) for part in cache]).transpose(np.argsort(order))


FORMS = ("tensor", "block first tensor", "list", "block first list")


@pytest.mark.parametrize("halves", [1, 2])
@pytest.mark.parametrize(
    ("source_form", "destination_form"),
    [*itertools.product(FORMS, FORMS), ("flat list", "tensor"), ("block first tensor", "flat list")],
)
def test_honours_the_layer_axes_in_every_form(source_form, destination_form, halves):
    values = np.arange(3 * halves * 5 * 8, dtype="float32").reshape(3, halves, 5, 8)
    expected = np.full((3, halves, 4, 8), -1, "float32")
    source, source_layout, _ = cache_as(source_form, values)
    destination, layout, read = cache_as(destination_form, expected)
    th.copy_blocks(source, [1, 4], destination, [0, 3], src_layout=source_layout, dst_layout=layout, layer_axes=2)
    expected[:, :, [0, 3]] = values[:, :, [1, 4]]
    assert_same(read(), expected)


@pytest.mark.parametrize(
    ("shape", "blocks", "block"),
    [((5000, 2, 2), 5000, 1), ((50, 2, 2), 60, 1), ((50, 2, 2), 50, 7), ((50,), 50, 1)],
    ids=["many blocks", "unequal caches", "a high id", "one axis"],
)
def test_shows_the_layout_to_a_cache_without_a_layer_axis(shape, blocks, block):
    source, destination = filled(sample(shape=shape), "gpu"), th.zeros((blocks, *shape[1:]), memory="gpu")
    with pytest.raises(th.Error, match=r"\(layers, blocks, \.\.\.\)"):
        th.copy_blocks(source, [block], destination, [0])
    th.copy_blocks(source, [block], destination, [0], layer_axes=0)
    assert_same(destination[0], sample(shape=shape)[block])


def test_refuses_layer_axes_that_a_list_lacks():
    layers = [th.zeros((4, 8), memory="gpu")]
    with pytest.raises(th.Error, match=r"\(2 layer axes, blocks, \.\.\.\).*\(4, 8\)"):
        th.copy_blocks(layers, [0], layers, [1], layer_axes=3)
    with pytest.raises(th.Error, match="-1"):
        th.copy_blocks(layers, [0], layers, [1], layer_axes=-1)
