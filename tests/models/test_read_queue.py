"""The queue through which `from_pretrained` reads the tensors that Transformers asks for."""

import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import tensorhold as th
from tensorhold.torch import _read_queue, safe_open

ELEMENTS = 256
NAMES = [f"tensor{index:02}" for index in range(30)]


def values_of(name, offset=0):
    return torch.arange(ELEMENTS, dtype=torch.float32) + 1000 * NAMES.index(name) + offset


def write(path, offset=0):
    th.save({name: values_of(name, offset) for name in NAMES}, path)
    return safe_open(path)


@pytest.fixture
def file(tmp_path):
    return write(tmp_path / "model.safetensors")


@pytest.fixture(autouse=True)
def _batches_of_three(monkeypatch):
    monkeypatch.setattr(_read_queue, "_BATCH_BYTES", 3 * 4 * ELEMENTS)


@pytest.fixture
def executor():
    with ThreadPoolExecutor(1) as threads:
        yield threads


@pytest.fixture
def add(executor):
    queue = _read_queue.ReadQueue(None)
    return lambda file, name, device="cpu", dtype=None: queue.add(executor, file.get_slice(name), device, dtype)


def test_neighbours_share_a_load_and_can_be_taken_in_any_order(file, add, loads):
    takers = {name: add(file, name) for name in NAMES}
    for name in NAMES[1::2] + NAMES[::2]:
        assert torch.equal(takers[name](), values_of(name))
    assert list(map(list, loads)) == [NAMES[start : start + 3] for start in range(0, len(NAMES), 3)]


def test_it_reads_only_three_loads_ahead(file, add, loads, executor):
    takers = [add(file, name) for name in NAMES]
    for index, expected in (0, 4), (2, 4), (3, 5):
        takers[index]()
        executor.submit(list).result()  # The earlier jobs are done now.
        assert len(loads) == expected


def test_a_tensor_that_is_handed_over_is_not_kept(file, add):
    first, second = add(file, NAMES[0]), add(file, NAMES[1])
    taken = weakref.ref(first())
    assert taken() is None
    assert torch.equal(second(), values_of(NAMES[1]))


def test_each_request_gets_its_own_file_device_and_type(file, add, tmp_path):
    other = write(tmp_path / "other.safetensors", offset=0.5)
    takers = [
        add(file, NAMES[0], dtype=torch.bfloat16),
        add(file, NAMES[0], dtype=torch.float64),
        add(other, NAMES[1]),
        add(other, NAMES[2], device="meta"),
    ]
    narrow, wide, of_other, on_meta = (take() for take in takers)
    assert narrow.dtype == torch.bfloat16 and torch.equal(narrow, values_of(NAMES[0]).bfloat16())
    assert wide.dtype == torch.float64 and torch.equal(wide, values_of(NAMES[0]).double())
    assert torch.equal(of_other, values_of(NAMES[1], 0.5))
    assert on_meta.is_meta


def test_a_request_that_comes_after_reading_has_begun_is_served(file, add):
    assert torch.equal(add(file, NAMES[0])(), values_of(NAMES[0]))
    assert torch.equal(add(file, NAMES[1])(), values_of(NAMES[1]))


def test_a_failed_load_raises_for_each_of_its_tensors(file, add, tmp_path):
    takers = [add(file, name) for name in NAMES[-3:]]
    with (tmp_path / "model.safetensors").open("r+b") as opened:
        opened.truncate(4096)
    for take in takers:
        with pytest.raises(th.Error, match=r"model\.safetensors"):
            take()
