"""Host memory in a forked child, and running out of it."""

import subprocess
import sys

import pytest
from support import run_python

import tensorhold as th


@pytest.mark.parametrize("count", [1, 1 << 16, (1 << 21) + 3])
def test_a_forked_child_reads_a_pinned_tensor_in_every_way(driver, tmp_path, count):
    run_python(f"""
        import os, numpy as np, tensorhold as th
        values = np.arange({count}, dtype="float32")
        stream = th.Stream()
        pinned = th.from_dlpack(values).to("gpu").to("pinned", stream=stream)
        stream.synchronize()
        if os.fork() == 0:
            copied = np.empty_like(values)
            th.copy(pinned, copied)
            th.save(pinned, "{tmp_path}/a.npy")
            th.save({{"a": pinned}}, "{tmp_path}/a.safetensors")
            for seen in (
                copied,
                np.asarray(pinned),
                np.from_dlpack(pinned),
                np.asarray(pinned.to("cpu", "float64")),
                np.load("{tmp_path}/a.npy"),
                np.asarray(th.load("{tmp_path}/a.safetensors")["a"]),
            ):
                assert (seen == values).all()
            del pinned
            os._exit(0)
        assert os.wait()[1] == 0 and (np.asarray(pinned) == values).all()
    """)


def test_a_forked_child_is_refused_a_managed_tensor(driver, tmp_path):
    run_python(f"""
        import os, numpy as np, pytest, tensorhold as th
        managed = th.zeros(1024, "uint8", "managed")
        assert not np.asarray(managed).any()
        if os.fork() == 0:
            for read in (
                lambda: np.asarray(managed),
                lambda: managed.__dlpack__(dl_device=(1, 0)),
                lambda: managed.to("cpu"),
                lambda: th.save(managed, "{tmp_path}/a.npy"),
            ):
                with pytest.raises(th.Error, match="fork"):
                    read()
            os._exit(0)
        assert os.wait()[1] == 0
    """)


def test_a_forked_child_has_a_snapshot_of_a_growable_tensor(tmp_path):
    run_python(f"""
        import os, numpy as np, tensorhold as th
        tensor = th.growable(1 << 23, 1 << 24, "uint8")
        np.asarray(tensor)[:] = 1
        waiting, going = os.pipe()
        if os.fork() == 0:
            os.read(waiting, 1)
            th.save(tensor, "{tmp_path}/a.npy")
            np.asarray(tensor)[:] = 2
            os._exit(0)
        del tensor
        unrelated = th.growable(1 << 23, 1 << 24, "uint8")
        np.asarray(unrelated)[:] = 7
        os.write(going, b".")
        assert os.wait()[1] == 0
        assert (np.load("{tmp_path}/a.npy") == 1).all() and (np.asarray(unrelated) == 7).all()
    """)


def test_out_of_memory_is_pythons_error_and_the_librarys():
    assert issubclass(th.OutOfMemory, MemoryError) and issubclass(th.OutOfMemory, th.Error)


@pytest.fixture(scope="module")
def _limits_private_memory():
    code = "import resource; resource.setrlimit(resource.RLIMIT_DATA, (1 << 26, 1 << 26)); bytes(1 << 27)"
    if subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == 0:
        pytest.skip("this kernel, as gVisor's, does not hold mappings to RLIMIT_DATA")


@pytest.mark.usefixtures("_limits_private_memory")
@pytest.mark.parametrize(
    "call",
    [
        "th.empty(size, 'uint8')",
        "th.zeros(size, 'uint8')",
        "th.empty(size, 'uint8', shareable=True)",
        "th.growable(1, 2 * size, 'uint8').resize(size + (2 << 20))",
        "large.to(dtype='int8')",
        "large.__dlpack__(copy=True)",
        "th.copy(large[::-1], large)",
        "th.load(folder + '/large.npy')",
        "th.load(folder + '/large.safetensors')",
    ],
)
def test_running_out_of_cpu_memory_gives_the_size(tmp_path, call):
    # The limit on private memory spares the reserved addresses of a growable tensor, and shared memory needs the other.
    limit, field = ("RLIMIT_AS", "VmSize") if "shareable" in call else ("RLIMIT_DATA", "VmData")
    run_python(f"""
        import re, resource, pytest, tensorhold as th
        size, folder = 32 << 20, "{tmp_path}"
        large = th.zeros(size, "uint8")
        th.save(large, folder + "/large.npy")
        th.save({{"large": large}}, folder + "/large.safetensors")
        used = int(re.search(r"{field}:\\s*(\\d+)", open("/proc/self/status").read())[1]) << 10
        resource.setrlimit(resource.{limit}, (used + size // 2, resource.RLIM_INFINITY))
        with pytest.raises(th.OutOfMemory, match="33554432 bytes"):
            {call}
        assert th.zeros(1024).shape == (1024,)
    """)
