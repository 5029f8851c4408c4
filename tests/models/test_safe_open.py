import numpy as np
import pytest
import safetensors
import safetensors.torch
import torch

import tensorhold as th
from tensorhold.torch import safe_open

TYPES = [
    "bool",
    "uint8",
    "int8",
    "int16",
    "uint16",
    "int32",
    "uint32",
    "int64",
    "uint64",
    "float16",
    "bfloat16",
    "float32",
    "float64",
    "complex64",
]
TYPES += ["float8_e4m3fn", "float8_e5m2"]
KEYS = [..., 1, -1, np.s_[:], np.s_[1:3], np.s_[:, 2:], np.s_[::2, 1], np.s_[..., 1:4:2], np.s_[1, ..., 2], np.s_[2:99]]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    values = torch.arange(120).reshape(4, 5, 6)
    tensors = {name: values.to(getattr(torch, name)) for name in TYPES}
    tensors |= {"scalar": torch.tensor(2.5), "empty": torch.ones(0, 3)}
    path = tmp_path_factory.mktemp("files") / "model.safetensors"
    safetensors.torch.save_file(tensors, path, {"format": "pt"})
    return path


def assert_same(ours, theirs):
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    assert torch.equal(ours.cpu().reshape(-1).view(torch.uint8), theirs.contiguous().reshape(-1).view(torch.uint8))


def test_answers_as_the_safetensors_package_does(path):
    with safe_open(path, framework="pt") as ours, safetensors.safe_open(path, framework="pt") as theirs:
        assert (ours.keys(), ours.metadata()) == (theirs.keys(), theirs.metadata())
        assert [each for each in ours.offset_keys() if each != "empty"] == [
            each for each in theirs.offset_keys() if each != "empty"
        ]
        together = ours.get_tensors()
        for name in together:
            assert ours.get_slice(name).get_dtype() == theirs.get_slice(name).get_dtype()
            assert ours.get_slice(name).get_shape() == theirs.get_slice(name).get_shape()
            assert_same(ours.get_tensor(name), theirs.get_tensor(name))
            assert_same(together[name], theirs.get_tensor(name))


@pytest.mark.parametrize("key", [*KEYS, np.s_[3:1], np.s_[None, 1], [0, 2]], ids=str)
def test_a_slice_is_what_indexing_the_whole_gives(path, key):
    file = safe_open(path, "pt")
    assert_same(file.get_slice("int32")[key], file.get_tensor("int32")[key])


def test_reads_to_a_gpu(path, gpu):
    part = safe_open(path, "pt", device=0).get_slice("bfloat16")[:, 1:3]
    assert part.is_cuda
    assert_same(part, safe_open(path).get_tensor("bfloat16")[:, 1:3])


def test_refusals(path):
    with safe_open(path, "pt") as file:
        with pytest.raises(th.Error, match="no tensor 'absent'"):
            file.get_slice("absent")
        for key in (4, (0, 0, 0, 0)):
            with pytest.raises(IndexError):
                file.get_slice("int32")[key]
    with pytest.raises(th.Error, match="closed"):
        file.keys()
    with pytest.raises(FileNotFoundError):
        safe_open(path.with_name("absent.safetensors"), "pt")
    with pytest.raises(ValueError, match="'flax'"):
        safe_open(path, "flax")
