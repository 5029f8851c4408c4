import sys

import numpy as np
import pytest
from support import LAYOUTS, NUMPY_TYPES, Foreign, assert_same, filled, misaligned, sample

import tensorhold as th


@pytest.mark.parametrize("layout", LAYOUTS)
def test_round_trips_without_a_copy(layout):
    for dtype in NUMPY_TYPES:
        values = LAYOUTS[layout](sample(dtype))
        tensor = th.from_dlpack(values)
        for back in (np.from_dlpack(tensor), np.asarray(tensor)):
            assert_same(back, values)
            assert back.ctypes.data == values.ctypes.data or values.size == 0


def test_round_trips_through_each_memory(memory):
    for dtype in NUMPY_TYPES:
        for view in LAYOUTS.values():
            values = view(sample(dtype))
            assert_same(np.from_dlpack(th.from_dlpack(values).to(memory), device="cpu"), values)


def test_takes_misaligned_data(memory):
    values = np.zeros(97, "uint8")[1:].view("float32")
    values[:] = sample().ravel()
    assert_same(np.from_dlpack(th.from_dlpack(values)), values)
    assert_same(th.from_dlpack(values).to(memory, "float64"), values.astype("float64"))
    tensor = misaligned(values, memory)
    assert_same(tensor, values)
    assert_same(tensor[::-2].to(dtype="float64"), values[::-2].astype("float64"))


def test_keeps_a_tensor_read_only():
    values = sample()
    values.flags.writeable = False
    tensor = th.from_dlpack(values)[1:].reshape(-1)
    assert tensor.readonly
    assert not np.from_dlpack(tensor).flags.writeable
    assert not np.asarray(tensor).flags.writeable
    assert np.from_dlpack(tensor, copy=True).flags.writeable
    with pytest.raises(ValueError, match="read-only"):
        th.copy(th.zeros(18), tensor)
    with pytest.raises(BufferError, match="read-only"):
        tensor.__dlpack__()


def test_returns_every_reference():
    values = sample()
    before = sys.getrefcount(values)
    tensor = th.from_dlpack(values)
    holders = [
        tensor[1],
        np.from_dlpack(tensor),
        np.asarray(tensor),
        tensor.__dlpack__(),
        th.from_dlpack(Foreign(tensor)),
    ]
    del tensor
    while holders:
        assert sys.getrefcount(values) > before
        holders.pop()
    assert sys.getrefcount(values) == before


def test_copies_only_when_allowed(memory):
    tensor = filled(sample(), memory)
    assert np.array(tensor, copy=True).ctypes.data != tensor.data_ptr
    assert_same(np.asarray(tensor, "int8"), sample("int8"))
    if memory != "gpu":
        assert np.asarray(tensor, copy=False).ctypes.data == tensor.data_ptr
        return
    with pytest.raises(ValueError, match="without a copy"):
        np.asarray(tensor, copy=False)
    with pytest.raises(BufferError, match="without a copy"):
        np.from_dlpack(tensor, device="cpu", copy=False)


def test_describes_device_memory_in_the_cuda_array_interface(memory):
    tensor = th.empty((4, 6), "int16", memory)[1:, ::2]
    if memory in ("cpu", "pinned"):
        assert not hasattr(tensor, "__cuda_array_interface__")
        return
    expected = {"shape": (3, 3), "typestr": "<i2", "strides": (12, 4), "data": (tensor.data_ptr, False)}
    assert tensor.__cuda_array_interface__ == expected | {"version": 3, "stream": 1}
    with pytest.raises(BufferError, match="negative"):
        _ = tensor[::-1].__cuda_array_interface__
    with pytest.raises(BufferError, match="misaligned"):
        _ = misaligned(sample(), memory).__cuda_array_interface__


def test_takes_old_producers_and_a_capsule_once():
    class Old:
        def __dlpack__(self, stream=None):
            return sample().__dlpack__()

        def __dlpack_device__(self):
            return 1, 0

    assert_same(th.from_dlpack(Old()), sample())
    capsule = Old().__dlpack__()
    assert_same(th.from_dlpack(capsule), sample())
    with pytest.raises(BufferError, match="consumed"):
        th.from_dlpack(capsule)


def test_refuses_what_the_other_side_cannot_take():
    with pytest.raises(TypeError, match="'list' lacks"):
        th.from_dlpack([1])
    with pytest.raises(BufferError, match="8 axes"):
        th.from_dlpack(np.zeros((1,) * 9))
    with pytest.raises(TypeError, match="bfloat16"):
        np.asarray(th.empty(1, "bfloat16"))
    with pytest.raises(BufferError, match="longdouble"):
        np.from_dlpack(th.empty(1, "longdouble"))
    with pytest.raises(BufferError, match="neither"):
        th.empty(1).__dlpack__(dl_device=(8, 0))
