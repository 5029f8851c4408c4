"""Nothing here runs a kernel of either library, which it would first have to compile."""

import numpy as np
import pytest
from support import LAYOUTS, NUMPY_TYPES, assert_same, delay, filled, sample

import tensorhold as th


@pytest.mark.parametrize("layout", LAYOUTS)
def test_cupy_round_trips_without_a_copy(cupy, layout):
    for dtype in NUMPY_TYPES:
        theirs = LAYOUTS[layout](cupy.asarray(sample(dtype)))
        ours = th.from_dlpack(theirs)
        assert_same(ours, LAYOUTS[layout](sample(dtype)))
        back = cupy.from_dlpack(ours)
        assert (back.dtype, back.shape) == (theirs.dtype, theirs.shape)
        assert theirs.size == 0 or (back.data.ptr, back.strides) == (theirs.data.ptr, theirs.strides)


@pytest.mark.parametrize("kind", ["gpu", "managed"])
def test_cupy_shares_our_memory_by_both_protocols(cupy, kind):
    ours = filled(sample(), kind)
    for theirs in (cupy.from_dlpack(ours), cupy.asarray(ours)):
        assert theirs.data.ptr == ours.data_ptr
        assert_same(theirs.get(), sample())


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


def test_jax_round_trips_every_type(jax):
    for name in (*NUMPY_TYPES, "bfloat16", "float8_e4m3fn", "float8_e5m2"):
        for shape in ((4, 6), ()):
            values = sample(jax.numpy.dtype(name), (4, 6)) if shape else np.ones((), jax.numpy.dtype(name))
            theirs = jax.device_put(values)
            ours = th.from_dlpack(theirs)
            assert (ours.dtype, ours.shape, ours.data_ptr) == (name, shape, theirs.unsafe_buffer_pointer())
            assert np.asarray(jax.dlpack.from_dlpack(ours)).tobytes() == values.tobytes()


def test_jax_follows_a_delayed_stream_and_refuses_gaps(jax):
    # Foreign memory, since JAX lets go of an array when it chooses.
    ours = th.from_dlpack(jax.device_put(np.zeros((4, 6), "float32")))
    source, stream = filled(sample(), "gpu"), th.Stream()
    delay(stream.handle)
    th.copy(source, ours, stream)
    assert_same(jax.dlpack.from_dlpack(ours), sample())
    with pytest.raises(Exception, match="strid"):
        jax.dlpack.from_dlpack(ours[:, ::2])
