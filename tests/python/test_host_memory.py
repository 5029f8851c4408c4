"""Host memory in a forked child, and running out of it."""

import pytest
from support import run_python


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
