import math
import os
import subprocess
import sys

import numpy as np
import pytest
from support import assert_same, filled, run_python, sample

import tensorhold as th


@pytest.fixture
def name(request):
    return request.node.name


def stats_of(name):
    return th.stats()["tags"][name]


def test_counts_live_peak_and_reserved_bytes(name, memory):
    with th.tag(name):
        kept = th.empty(1000, "uint8", memory)
        th.empty(500, "uint8", memory)
    untagged = th.empty(1000, "uint8", memory)
    reserved = {"gpu": 1024, "pinned": 4096}.get(memory, 1000)
    assert stats_of(name)[memory] == {"live_bytes": 1000, "peak_bytes": 1500, "reserved_bytes": reserved}
    del kept, untagged
    assert stats_of(name)[memory]["live_bytes"] == 0


def test_a_limit_lasts_until_it_is_lifted(name, memory):
    with th.tag(name, limit="1KiB"):
        kept = th.empty(1000, "uint8", memory)
    with th.tag(name), pytest.raises(th.OutOfMemory, match="limit is 1024 bytes"):
        th.empty(25, "uint8", memory)
    assert stats_of(name)["limit"] == 1024
    with th.tag(name, limit=math.inf):
        assert th.empty(2000, "uint8", memory).nbytes > kept.nbytes
    assert stats_of(name)["limit"] is None


@pytest.mark.parametrize(
    ("arguments", "error", "text"),
    [
        ({"name": 3}, TypeError, "string"),
        ({"name": "a\n"}, th.Error, "control character"),
        ({"name": "a\x9b2J"}, th.Error, "control character"),
        ({"name": "a", "limit": -1}, ValueError, "-1"),
        ({"name": "a", "limit": math.nan}, ValueError, "nan"),
        ({"name": "a", "limit": "lots"}, ValueError, "lots"),
    ],
)
def test_refuses_bad_arguments(arguments, error, text):
    with pytest.raises(error, match=text), th.tag(**arguments):
        pass


@pytest.mark.parametrize("keep", [True, False])
def test_sleep_and_wake(driver, name, keep):
    with th.tag(name, sleepable=True):
        weights, on_host = filled(sample(), "gpu"), filled(sample(), "cpu")
        cache = th.growable((4, 6), (99, 6), memory="gpu")
    th.copy(sample(), cache)
    reserved = stats_of(name)["gpu"]["reserved_bytes"]
    assert th.sleep(name, keep=keep) == reserved > 0
    assert th.sleep(name, keep=keep) == 0
    assert stats_of(name)["asleep"] and stats_of(name)["gpu"]["reserved_bytes"] == 0
    assert th.stats()["gpu_sleeping_bytes"] == stats_of(name)["sleeping_bytes"] > weights.nbytes
    assert (stats_of(name)["backup_bytes"] > 0) == keep
    for use in (
        lambda: np.asarray(weights),
        lambda: weights[1].to("cpu"),
        lambda: th.copy(on_host, weights),
        weights.__dlpack__,
        lambda: weights.__cuda_array_interface__,
        lambda: th.hold(weights),
        lambda: th.share(weights, expose_neighbours=True),
        lambda: cache.resize((5, 6)),
    ):
        with pytest.raises(th.Error, match="asleep; wake the tag"):
            use()
    assert_same(on_host, sample())
    th.wake(name)
    for tensor in weights, cache:
        assert_same(tensor, sample() * np.float32(keep))
    th.trim()


def test_a_tag_without_gpu_memory_sleeps_and_wakes(name):
    with th.tag(name, sleepable=True):
        on_host = filled(sample(), "cpu")
    assert th.sleep(name) == 0
    th.wake(name)
    assert_same(on_host, sample())
    with pytest.raises(th.Error, match='no tag "unheard of"'):
        th.sleep("unheard of")


@pytest.mark.parametrize(("given", "wanted"), [(None, "0"), ("", "0"), ("1", "1")])
def test_the_import_keeps_nccl_from_registering_our_pages_unless_asked(monkeypatch, given, wanted):
    monkeypatch.delenv("NCCL_GRAPH_REGISTER", raising=False)
    if given is not None:
        monkeypatch.setenv("NCCL_GRAPH_REGISTER", given)
    run_python(f"import os, tensorhold; assert os.environ['NCCL_GRAPH_REGISTER'] == {wanted!r}")


def test_records_a_trace(driver, name, tmp_path):
    path = tmp_path / "trace.csv"
    assert th.start_trace(path) == str(path)
    with th.tag(name):
        th.empty(12345, "uint8", "gpu")
    th.stop_trace()
    rows = [line.split(",") for line in path.read_text().splitlines()]
    assert [(row[2], row[4]) for row in rows if row[6] == name] == [("allocate", "12345"), ("free", "12345")]


def test_the_checking_mode_reports_an_overrun_and_what_is_live_at_the_scripts_end(driver):
    code = """if True:
        import tensorhold as th
        from support import call_driver
        with th.tag("weights"):
            kept = th.empty(100, "uint8", "gpu")
        assert call_driver("cuMemsetD8Async", kept.data_ptr, 0, 101, 0) == 0
        th.check_memory()
    """
    environment = os.environ | {"TENSORHOLD_DEBUG": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    errors = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True).stderr
    assert 'Error: checkMemory: 1 block was damaged:\n  overrun: byte 100 of the "weights" block' in errors
    assert errors.count('live at exit, "weights": 100 B of GPU memory in 1 block') == 1
