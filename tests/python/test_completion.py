"""A call that is given no stream is finished with all host memory when it returns."""

import ctypes

import numpy as np
import pytest
from support import Foreign, assert_same, blocked, delay, filled, is_busy, sample

import tensorhold as th

pytestmark = pytest.mark.usefixtures("driver")

# The small size takes the path that skips the planner.
SHAPES = [(2, 4, 8), (2, 4, 1 << 16)]
CALLS = {
    "copy": th.copy,
    "copy_blocks": lambda source, destination, *stream: th.copy_blocks(
        source, range(4), destination, range(4), *stream
    ),
}
# Another library calls pinned memory CPU memory, and managed memory GPU memory.
FORMS = {"ours": lambda tensor: tensor, "foreign": Foreign, "imported": lambda tensor: th.from_dlpack(Foreign(tensor))}

each_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
each_form = pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
each_shape = pytest.mark.parametrize("shape", SHAPES, ids=["small", "large"])
each_kind = pytest.mark.parametrize("kind", ["pinned", "managed"])


@each_call
@each_form
@each_shape
@each_kind
def test_a_download_has_arrived(call, form, shape, kind):
    values = sample(shape=shape)
    source, host = filled(values, "gpu"), th.zeros(shape, memory=kind)
    array, destination = np.asarray(host), form(host)
    delay(None)
    call(source, destination)
    assert_same(array.copy(), values)


@each_call
@each_form
@each_kind
def test_an_upload_has_been_read(call, form, kind):
    values = sample(shape=SHAPES[0])
    host, destination = filled(values, kind), th.zeros(values.shape, memory="gpu")
    array, source = np.asarray(host), form(host)
    delay(None)
    call(source, destination)
    array[:] = -1
    assert_same(destination, values)


def test_blocks_within_pinned_memory_have_moved():
    cache = filled(sample(shape=SHAPES[0]), "pinned")
    array = np.asarray(cache)
    delay(None)
    th.copy_blocks(cache, [0], cache, [1])
    assert_same(array[:, 1].copy(), array[:, 0])


@each_form
@each_kind
def test_to_has_read_its_tensor(form, kind):
    host = filled(sample(), kind)
    array, source = np.asarray(host), th.from_dlpack(form(host))
    delay(None)
    result = source.to("gpu", "float64")
    array[:] = -1
    assert_same(result, sample("float64"))


@each_kind
def test_the_result_of_to_can_be_read_at_its_address(kind):
    source = filled(sample(), "gpu")
    delay(None)
    result = source.to(kind)
    assert ctypes.string_at(result.data_ptr, result.nbytes) == sample().tobytes()


def test_managed_zeros_can_be_written_at_their_address():
    delay(None)
    tensor = th.zeros(8, "uint8", "managed")
    ctypes.memset(tensor.data_ptr, 1, 8)
    assert_same(tensor, np.ones(8, "uint8"))


@pytest.mark.parametrize("upload", [th.copy, lambda host, result: th.copy(host.to("gpu"), result)], ids=["copy", "to"])
def test_a_small_upload_of_imported_pinned_memory_follows_its_download(upload):
    host = th.from_dlpack(np.asarray(th.zeros((4, 6), memory="pinned")))
    stream, source, result = th.Stream(), filled(sample(), "gpu"), th.zeros((4, 6), memory="gpu")
    delay(stream.handle)
    th.copy(source, host, stream)
    upload(host, result)
    assert_same(result, sample())


@each_call
def test_a_copy_with_a_stream_is_only_queued(call):
    values, stream = sample(shape=SHAPES[0]), th.Stream()
    source, host = filled(values, "gpu"), th.zeros(values.shape, memory="pinned")
    array = np.asarray(host)
    call(source, th.empty(values.shape, memory="pinned"), stream)  # Loading the kernels may wait for the GPU.
    with blocked(stream):
        call(source, host, stream)
        assert not array.any()
    assert_same(array, values)


def test_pinned_ids_have_been_read_even_with_a_stream():
    values, stream = sample(shape=SHAPES[0]), th.Stream()
    source, destination = filled(values, "gpu"), th.zeros(values.shape, memory="gpu")
    ids = np.asarray(filled(np.arange(4), "pinned"))
    delay(stream.handle)
    th.copy_blocks(source, ids, destination, ids, stream)
    ids[:] = 0
    assert_same(destination, values)


def test_a_copy_within_the_gpu_is_only_queued():
    stream, source, destination = th.Stream(), filled(sample(), "gpu"), th.zeros((4, 6), memory="gpu")
    middle = th.empty((4, 6), memory="gpu")
    with blocked(stream):
        th.copy(source, middle, stream)
        th.copy(Foreign(middle), destination)
    assert_same(destination, sample())


def test_to_orders_its_stream_even_if_it_copies_nothing():
    producer, consumer = th.Stream(), th.Stream()
    source, tensor = filled(sample(), "gpu"), th.zeros((4, 6), memory="gpu")
    with blocked(producer):
        th.copy(source, tensor, producer)
        assert tensor.to("gpu", stream=consumer) is tensor
        assert is_busy(consumer)
    with pytest.raises(TypeError, match="stream"):
        tensor.to("gpu", stream="main")
