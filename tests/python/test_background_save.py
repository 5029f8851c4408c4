"""`save(wait=False)`."""

import gc
import threading

import numpy as np
import pytest
from support import assert_same, delay, filled, run_python, sample

import tensorhold as th


def test_saves_the_values_of_the_moment(memory, tmp_path):
    tensor, release = filled(sample(), memory), threading.Event()
    tensors = {"whole": tensor, "stepped": tensor[:, ::2], "empty": tensor[:0], "scalar": tensor[1, 2]}
    path = tmp_path / "model.safetensors"
    future = th.save(tensors, path, metadata={"step": "1"}, progress=lambda *_: release.wait(10), wait=False)
    th.copy(np.zeros((4, 6), "float32"), tensor)
    assert not future.done() and not future.cancel()
    release.set()
    assert future.result() == str(path) and th.Checkpoint(path).metadata == {"step": "1"}
    for name, expected in zip(tensors, (sample(), sample()[:, ::2], sample()[:0], sample()[1, 2]), strict=True):
        assert_same(th.load(path)[name], expected)


def test_waits_for_queued_work_and_reuses_its_pinned_memory(driver, tmp_path):
    source, tensor, stream = filled(sample(), "gpu"), th.zeros((4, 6), memory="gpu"), th.Stream()
    th.trim()
    before, pinned = th.stats()["pinned_bytes"], set()
    for _ in range(3):
        delay(stream.handle, 20)
        th.copy(source, tensor, stream)
        assert_same(th.load(th.save(tensor, tmp_path / "one.npy", wait=False).result()), sample())
        pinned.add(th.stats()["pinned_bytes"])
    th.trim()
    assert len(pinned) == 1 and th.stats()["pinned_bytes"] == before < min(pinned)


def test_the_future_raises_what_the_save_met_and_the_log_has_it_too(tmp_path, caplog):
    (tmp_path / "file").touch()
    future = th.save({"a": sample()}, tmp_path / "file/model.safetensors", wait=False)
    with pytest.raises(th.Error, match=r"model\.safetensors"):
        future.result()
    assert "in the background failed" in caplog.text
    del future
    caplog.clear()
    gc.collect()


def test_a_later_save_is_not_overtaken(tmp_path):
    path, release = tmp_path / "model.safetensors", threading.Event()
    threading.Timer(0.1, release.set).start()
    older = th.save({"older": sample()}, path, progress=lambda *_: release.wait(10), wait=False)
    th.save({"newer": sample()}, path)
    older.result()
    assert list(th.load(path)) == ["newer"]


def test_the_interpreter_waits_for_it_and_the_folder_may_change(tmp_path):
    run_python(f"""
        import os, time, tensorhold as th
        os.chdir({str(tmp_path)!r})
        th.save(th.zeros(3), "late.npy", progress=lambda *_: time.sleep(0.1), wait=False)
        os.chdir("/")
    """)
    assert th.load(tmp_path / "late.npy").shape == (3,)


@pytest.mark.parametrize("wait", [True, False])
@pytest.mark.parametrize(("member", "advice"), [("full_tensor", "to_local"), ("__tensor_flatten__", "plain tensor")])
def test_a_wrapper_of_other_tensors_is_refused_with_what_to_pass(tmp_path, wait, member, advice):
    with pytest.raises(BufferError, match=f"'weight' is a Wrapper.*{advice}"):
        th.save({"weight": type("Wrapper", (), {member: None})()}, tmp_path / "model.safetensors", wait=wait)
    assert not list(tmp_path.iterdir())
