"""Nothing here runs a kernel of either library, which it would first have to compile."""

import gc
import time

import numpy as np
import pytest
from support import LAYOUTS, NARROW_FLOATS, NUMPY_TYPES, altered, assert_same, delay, filled, misaligned, sample

import tensorhold as th


@pytest.mark.parametrize("layout", LAYOUTS)
def test_cupy_round_trips_without_a_copy(cupy, layout):
    for dtype in NUMPY_TYPES:
        theirs = LAYOUTS[layout](cupy.asarray(sample(dtype)))
        ours = th.from_dlpack(theirs)
        assert_same(ours, LAYOUTS[layout](sample(dtype)))
        back = cupy.from_dlpack(ours)
        assert (back.dtype, back.shape) == (theirs.dtype, theirs.shape)
        if theirs.size != 0:
            assert (back.data.ptr, back.strides) == (theirs.data.ptr, theirs.strides), dtype


@pytest.mark.parametrize("kind", ["gpu", "managed"])
def test_cupy_shares_our_memory_by_both_protocols(cupy, kind):
    ours = filled(sample(), kind)
    for theirs in (cupy.from_dlpack(ours), cupy.asarray(ours)):
        assert theirs.data.ptr == ours.data_ptr
        assert_same(theirs.get(), sample())


def test_cupy_takes_read_only_and_misaligned_tensors(cupy):
    for ours in (altered(filled(sample(), "gpu"), readonly=True), misaligned(sample(), "gpu")):
        theirs = cupy.from_dlpack(ours)
        assert th.from_dlpack(theirs).data_ptr == ours.data_ptr
        assert_same(theirs.get(), sample())


def test_cupy_refuses_host_memory_and_types_that_it_lacks(cupy):
    for ours in (th.empty(2), th.empty(2, memory="pinned"), th.empty(2, "int4", "gpu")):
        with pytest.raises((TypeError, BufferError)):
            cupy.from_dlpack(ours)


def test_follows_a_delayed_cupy_stream_both_ways(cupy):
    values, theirs = cupy.asarray(sample()), cupy.asarray(np.zeros((4, 6), "float32"))
    ours, between = th.zeros((4, 6), memory="gpu"), th.Stream()
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as producer:
        delay(producer.ptr)
        theirs.data.copy_from_device_async(values.data, values.nbytes, producer)
        imported = th.from_dlpack(theirs)
    del producer
    th.copy(imported, ours, between)
    with cupy.cuda.Stream(non_blocking=True):
        assert_same(cupy.from_dlpack(ours).get(), sample())


@pytest.fixture
def jax_memory(memory, request):
    """Each kind of memory. JAX lets go of a tensor when it chooses, so this waits for that afterwards."""
    if memory in ("gpu", "managed"):
        request.getfixturevalue("jax")
    pytest.importorskip("jax", reason="needs JAX").config.update("jax_enable_x64", True)

    def live():
        return sum(th.stats()[name] for name in ("cpu_bytes", "managed_bytes", "gpu_live_bytes"))

    before = live()
    yield memory
    deadline = time.monotonic() + 2
    while live() > before and time.monotonic() < deadline:
        gc.collect()
        th.trim()


def test_jax_round_trips_every_type(jax_memory):
    import jax

    for name in (*NUMPY_TYPES, *NARROW_FLOATS):
        dtype = jax.numpy.dtype(name)
        for shape in ((4, 6), (), (0, 6)):
            ours = th.zeros(shape, name, jax_memory)
            theirs = jax.dlpack.from_dlpack(ours)
            assert (theirs.dtype, theirs.shape) == (dtype, shape)

            values = (np.arange(np.prod(shape)) % 7 + 1).astype(dtype).reshape(shape)
            original = jax.device_put(values, theirs.device)
            imported = th.from_dlpack(original)
            assert (imported.dtype, imported.shape) == (name, shape)
            assert values.size == 0 or imported.data_ptr == original.unsafe_buffer_pointer(), (name, shape)
            del theirs
            th.copy(imported, ours)
            assert np.asarray(jax.dlpack.from_dlpack(ours)).tobytes() == values.tobytes(), (name, shape)


def test_jax_takes_or_refuses_each_layout(jax_memory):
    import jax

    ours = filled(sample(), jax_memory)
    for view in (ours[:, ::2], ours[::-1]):
        with pytest.raises(Exception, match="strid"):
            jax.dlpack.from_dlpack(view)
    with pytest.raises(BufferError, match="read-only"):
        jax.dlpack.from_dlpack(altered(ours, readonly=True))
    for view in (ours[1:], misaligned(sample()[1:], jax_memory)):
        try:
            assert_same(jax.dlpack.from_dlpack(view), sample()[1:])
        except (ValueError, RuntimeError) as error:
            if "align" not in str(error):
                raise
    assert_same(jax.dlpack.from_dlpack(altered(ours, transpose=True)), sample().T)


def test_jax_follows_a_delayed_stream(jax):
    # Foreign memory, since JAX lets go of an array when it chooses.
    ours = th.from_dlpack(jax.device_put(np.zeros((4, 6), "float32")))
    source, stream = filled(sample(), "gpu"), th.Stream()
    delay(stream.handle)
    th.copy(source, ours, stream)
    assert_same(jax.dlpack.from_dlpack(ours), sample())
