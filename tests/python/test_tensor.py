import random

import numpy as np
import pytest
from support import NARROW_FLOATS, NUMPY_TYPES, assert_same, filled, run_python, sample

import tensorhold as th


def test_works_without_a_gpu_numpy_or_pytorch():
    code = """
        import sys
        sys.modules["numpy"] = sys.modules["torch"] = None
        import tensorhold as th
        th.copy(th.zeros((2, 3))[::-1], th.empty((2, 3), "bfloat16"))
        assert "libcuda" not in open("/proc/self/maps").read()
        assert th.device_count() == 0 and th.stats()["gpu_reserved_bytes"] == 0
        th.trim()
        try:
            th.empty(1, memory="gpu")
        except th.Error:
            sys.exit(0)
        sys.exit(1)
    """
    run_python(code, CUDA_VISIBLE_DEVICES="", TENSORHOLD_STANDIN_DEVICES="0")


def test_exits_cleanly_with_tensors_alive(driver):
    run_python("""
        import numpy as np, tensorhold as th
        stream = th.Stream()
        ours = [th.zeros(64, memory=memory, stream=stream) for memory in ("cpu", "pinned", "managed", "gpu")]
        capsules = [tensor.__dlpack__() for tensor in ours]
        cycle = [np.from_dlpack(ours[1]), th.from_dlpack(np.ones(3)), th.from_dlpack(ours[3].__dlpack__())]
        cycle.append(cycle)
        th.copy(ours[1], cycle[2], stream)
    """)


def test_exits_cleanly_while_daemon_threads_work(memory):
    run_python(f"""
        import threading, time, tensorhold as th
        def work():
            while True:
                th.copy(th.zeros(1 << 12), th.empty(1 << 12, memory="{memory}"))
        th.zeros(1, memory="{memory}")
        for _ in range(2):
            threading.Thread(target=work, daemon=True).start()
        time.sleep(0.1)
    """)


def test_describes_itself(memory):
    tensor = th.zeros((2, 3), "int16", memory)
    assert (tensor.shape, tensor.strides, tensor.dtype, tensor.memory) == ((2, 3), (3, 1), "int16", memory)
    assert (len(tensor), tensor.nbytes, tensor.device) == (2, 12, 0 if memory == "gpu" else None)
    assert repr(tensor).startswith(f"tensorhold.Tensor(shape=(2, 3), dtype='int16', memory='{memory}'")
    assert "strides=(3, 2)" in repr(tensor[:, ::2])
    assert_same(tensor, np.zeros((2, 3), "int16"))


@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2), 5])
def test_makes_scalars_and_empty_tensors(memory, shape):
    assert_same(th.zeros(shape, memory=memory), np.zeros(shape, "float32"))


def test_takes_every_spelling_of_a_type():
    for name in (*NUMPY_TYPES, *NARROW_FLOATS, "int4", "float4_e2m1fn", "float6_e2m3fn"):
        assert th.zeros(3, name).dtype == name
    assert th.empty(1, np.int8).dtype == th.empty(1, np.dtype("i1")).dtype == "int8"


@pytest.mark.parametrize(
    ("arguments", "error", "text"),
    [
        ({"shape": (2, -1)}, ValueError, "negative"),
        ({"shape": (1,) * 9}, ValueError, "at most 8"),
        ({"shape": (2.5,)}, TypeError, "integer"),
        ({"shape": (2**40, 2**40)}, th.Error, "more than"),
        ({"shape": 2**56}, MemoryError, "288230376151711744 bytes"),
        ({"shape": 1, "dtype": "float"}, ValueError, "float32"),
        ({"shape": 1, "memory": "cuda"}, ValueError, "'gpu'"),
        ({"shape": 1, "device": 0}, ValueError, "needs gpu"),
    ],
)
def test_refuses_bad_arguments(arguments, error, text):
    with pytest.raises(error, match=text):
        th.empty(**arguments)


def test_indexes_as_numpy_does():
    values = np.arange(120).reshape(4, 5, 6)
    tensor = th.from_dlpack(values)
    choose = random.Random(1).choice
    bounds = [None, *range(-8, 8)]
    for _ in range(3000):
        slices = [slice(choose(bounds), choose(bounds), choose([None, 2, -1, -3, 2**62])) for _ in range(4)]
        key = tuple(choose([part, part, choose(range(-6, 6)), None, ...]) for part in slices[: choose(range(5))])
        try:
            expected = values[key]
        except IndexError:
            with pytest.raises(IndexError):
                tensor[key]
        else:
            assert_same(tensor[key], expected)


@pytest.mark.parametrize("key", [[0], True, 1.0, "a", np.arange(2), (None,) * 7, (None,) * 20, 2**70])
def test_refuses_other_indices(key):
    with pytest.raises(IndexError):
        th.empty((2, 2))[key]


def test_takes_a_lone_slice_as_it_takes_a_tuple():
    tensor = th.from_dlpack(sample())
    for key in (slice(None), slice(1, 3), slice(None, None, -2), slice(9, 2), slice(np.int8(1), 2**70)):
        assert_same(tensor[key], sample()[key])
    for key, error in ((slice(0, 1, 0), ValueError), (slice("a"), TypeError)):
        with pytest.raises(error, match="slice"):
            tensor[key]
    with pytest.raises(IndexError, match="too many"):
        tensor[0, 0][:]
    with pytest.raises(th.Error, match="inside a byte"):
        th.empty(4, "int4")[1:]


def test_views_share_and_keep_the_memory(memory):
    tensor = filled(sample(), memory)
    view = tensor.reshape(2, -1)[1]
    assert view.data_ptr == tensor.data_ptr + 48
    with pytest.raises(ValueError, match="reshape"):
        tensor[:, :3].reshape((12,))
    del tensor
    assert_same(view, sample().ravel()[12:])


def test_counts_and_trims_memory(driver):
    th.trim()
    before = th.stats()
    tensors = [th.empty(1 << 22, "uint8", memory) for memory in ("cpu", "pinned", "managed", "gpu")]
    for name in ("cpu_bytes", "pinned_bytes", "managed_bytes", "gpu_live_bytes"):
        assert th.stats()[name] == before[name] + (1 << 22)
    del tensors
    th.trim()
    assert th.stats()["gpu_reserved_bytes"] <= before["gpu_reserved_bytes"]
    with pytest.raises(th.OutOfMemory):
        th.empty(1 << 42, "uint8", "gpu")
