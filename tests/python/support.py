"""Sample data, and ways to hold up a stream that work on both drivers."""

import contextlib
import ctypes
import functools
import os
import subprocess
import sys
import textwrap
import threading

import numpy as np
import pytest

import tensorhold as th

ON_STAND_IN = os.environ.get("TENSORHOLD_TEST_DRIVER") == "standin"
MEMORIES = ("cpu", "pinned", "managed", "gpu")
INTEGERS = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
NUMPY_TYPES = ("bool", *INTEGERS, "float16", "float32", "float64", "complex64", "complex128")
NARROW_FLOATS = ("bfloat16", *(f"float8_{kind}" for kind in ("e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz", "e8m0fnu")))
# Views of a matrix, in a spelling that NumPy and CuPy share.
LAYOUTS = {
    "contiguous": lambda x: x,
    "scalar": lambda x: x[1, 2, ...],
    "empty": lambda x: x[:0],
    "transposed": lambda x: x.T,
    "stepped": lambda x: x[1:, ::2],
    "reversed": lambda x: x[::-1, ::-2],
}


def need_driver():
    if th.device_count() == 0:
        pytest.skip("needs a GPU or the stand-in driver")


def sample(dtype="float32", shape=(4, 6)):
    return (np.arange(np.prod(shape)) % 7).astype(dtype).reshape(shape)


def filled(values, memory):
    tensor = th.empty(values.shape, values.dtype, memory)
    th.copy(values, tensor)
    return tensor


def assert_same(actual, expected):
    np.testing.assert_array_equal(np.asarray(actual), expected, strict=True)


def altered(tensor, offset=0, readonly=False, transpose=False):
    """The tensor as a producer would hand it over, `offset` bytes further on, read-only or transposed."""
    capsule = tensor.__dlpack__(max_version=(1, 3))
    signature = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_uint64), ctypes.py_object, ctypes.c_char_p)
    words = signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor_versioned")
    flags, data, shape, strides = 3, 4, 7, 8
    words[flags] |= readonly
    words[data] += offset
    if transpose:
        for field, values in ((shape, tensor.shape), (strides, tensor.strides)):
            (ctypes.c_int64 * len(values)).from_address(words[field])[:] = values[::-1]
    return th.from_dlpack(capsule)


def misaligned(values, memory):
    tensor = altered(th.empty(values.size + 1, values.dtype, memory)[:-1].reshape(values.shape), offset=1)
    th.copy(values, tensor)
    return tensor


def run_python(code, **environment):
    """Fails unless the code, which may import this module, ends with status 0 and nothing on stderr."""
    command = [sys.executable, "-X", "faulthandler", "-W", "ignore", "-c", textwrap.dedent(code)]
    environment["PYTHONPATH"] = os.pathsep.join([*sys.path, os.path.dirname(__file__)])
    result = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=120)
    assert (result.returncode, result.stderr) == (0, ""), f"status {result.returncode}:\n{result.stderr}"


def call_driver(name, *arguments):
    return getattr(ctypes.CDLL("libcuda.so.1"), name)(*map(ctypes.c_void_p, arguments))


def is_busy(stream):
    return call_driver("cuStreamQuery", stream.handle) != 0


def delay(handle, milliseconds=100):
    """Makes a stream's later work start late. Needs no Python thread, so it is safe around any call."""
    usleep = ctypes.cast(ctypes.CDLL(None).usleep, ctypes.c_void_p).value
    assert call_driver("cuLaunchHostFunc", handle, usleep, milliseconds * 1000) == 0


@functools.cache
def _gate_flag():
    return np.asarray(th.zeros(1, "uint32", "pinned"))


@contextlib.contextmanager
def blocked(stream):
    """Holds up a Stream within the block. Fails, after ten seconds, if the host waits for it there."""
    flag = _gate_flag()
    flag[0] = 0
    equal = 1
    assert call_driver("cuStreamWaitValue32_v2", stream.handle, flag.ctypes.data, 1, equal) == 0
    rescue = threading.Timer(10, flag.fill, [1])
    rescue.start()
    try:
        yield
        assert flag[0] == 0, "the host waited for the stream"
    finally:
        rescue.cancel()
        flag[0] = 1
        stream.synchronize()


class Foreign:
    """Hides a tensor's type, so that it is taken through the protocol like another library's."""

    def __init__(self, tensor):
        self.__dlpack__ = tensor.__dlpack__
        self.__dlpack_device__ = tensor.__dlpack_device__
