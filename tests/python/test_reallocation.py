"""Another library frees or moves the memory of a tensor that we have."""

import numpy as np
import pytest
from support import Foreign, assert_same, sample

import tensorhold as th


def write_out(x):
    import torch

    torch.add(torch.ones(1 << 20), 1, out=x.resize_(0))


MOVES = {
    "resize_": lambda x: x.resize_(1 << 20),
    "resize_ of a view": lambda x: x[1:].resize_(1 << 20),
    "storage to 0": lambda x: x.untyped_storage().resize_(0),
    "storage shrinks": lambda x: x.untyped_storage().resize_(8),
    "set_ beyond the storage": lambda x: x.set_(x.untyped_storage(), 0, (1 << 20,)),
    "out=": write_out,
    "share_memory_": lambda x: x.share_memory_(),
}
ROUTES = {
    "tensor": lambda x: x,
    "protocol": Foreign,
    "capsule": lambda x: x.__dlpack__(),
    "versioned capsule": lambda x: x.__dlpack__(max_version=(1, 0)),
}
each_route = pytest.mark.parametrize("route", ROUTES.values(), ids=ROUTES)


@each_route
@pytest.mark.parametrize("move", MOVES.values(), ids=MOVES)
def test_a_copy_refuses_an_import_that_pytorch_has_moved(torch, route, move):
    theirs = torch.zeros(24)
    ours = th.from_dlpack(route(theirs))
    view = ours.reshape(4, 6)[1:]
    move(theirs)
    for tensor in (ours, view):
        with pytest.raises(BufferError, match="PyTorch has freed"):
            th.copy(sample(shape=tensor.shape), tensor)


def test_every_use_refuses_it(torch, tmp_path):
    theirs, path = torch.zeros(4, 6), tmp_path / "saved.safetensors"
    ours = th.from_dlpack(theirs)
    th.save({"x": ours}, path)
    theirs.resize_(1 << 20)
    for use in (
        lambda: th.copy(ours, sample()),
        lambda: th.copy_blocks([ours], [0], [ours], [1]),
        lambda: ours.to(dtype="float64"),
        lambda: ours.data_ptr,
        lambda: np.asarray(ours),
        lambda: np.from_dlpack(ours),
        lambda: torch.from_dlpack(ours, copy=True),
        lambda: th.from_dlpack(ours),
        lambda: th.hold(ours),
        lambda: th.share(ours),
        lambda: th.save({"x": ours}, path),
        lambda: th.Checkpoint(path).load_into({"x": ours}),
    ):
        with pytest.raises(BufferError, match="PyTorch has freed"):
            use()
    assert ours.shape == (4, 6)
    assert th.from_dlpack(theirs).data_ptr == theirs.data_ptr()


@each_route
@pytest.mark.parametrize("way", ["set_", "data"])
def test_an_import_keeps_the_storage_that_its_tensor_gives_up(torch, route, way):
    theirs = torch.ones(1024)
    ours = th.from_dlpack(route(theirs))
    if way == "set_":
        theirs.set_(torch.zeros(8))
    else:
        theirs.data = torch.zeros(8)
    others = [torch.zeros(1024) for _ in range(50)]
    assert_same(ours, np.ones(1024, "float32"))
    th.copy(sample(shape=(1024,)), ours)
    assert not any(other.any() for other in others)


def test_an_import_survives_a_resize_within_the_storage(torch):
    theirs = torch.zeros(24)
    ours = th.from_dlpack(theirs)
    theirs.resize_(2).resize_(24)
    th.copy(sample(shape=(24,)), ours)
    assert theirs.tolist() == sample(shape=(24,)).tolist()


def test_refuses_a_capsule_whose_tensor_has_moved(torch):
    theirs = torch.zeros(24)
    capsule = theirs.__dlpack__()
    theirs.resize_(1 << 20)
    with pytest.raises(BufferError, match="storage"):
        th.from_dlpack(capsule)


@pytest.mark.parametrize("consumer", ["array", "numpy", "torch"])
def test_pytorch_refuses_to_resize_an_import_that_was_passed_on(torch, consumer):
    theirs = torch.ones(4, dtype=torch.float32, requires_grad=True)
    take = {"array": np.asarray, "numpy": np.from_dlpack, "torch": torch.from_dlpack}[consumer]
    passed = take(th.from_dlpack(theirs))
    with pytest.raises(RuntimeError, match="not resizable"):
        theirs.untyped_storage().resize_(0)
    assert passed.tolist() == [1] * 4


@each_route
def test_a_tensor_stays_resizable_after_our_calls(torch, route, tmp_path):
    theirs = torch.zeros(4, 6)
    th.copy(sample(), route(theirs))
    th.copy(route(theirs), sample())
    th.save(route(theirs), tmp_path / "saved.npy")
    assert_same(np.array(th.from_dlpack(route(theirs)), copy=True), sample())
    assert theirs.resize_(1 << 20)[:24].tolist() == sample().flatten().tolist()


def test_numpy_and_bytearray_refuse_to_resize_until_the_import_is_gone():
    array, raw = np.zeros(8), bytearray(8)
    imports = [th.from_dlpack(array)[1:], th.from_dlpack(np.frombuffer(raw, "uint8"))[1:]]
    with pytest.raises(ValueError, match="cannot resize"):
        array.resize(1 << 20)
    with pytest.raises(BufferError):
        raw.extend(bytes(1 << 20))
    imports.clear()
    array.resize(16)
    raw.extend(bytes(8))
    assert array.size == len(raw) == 16


def test_pytorch_refuses_to_grow_our_tensor(torch):
    with pytest.raises(RuntimeError, match="not resizable"):
        torch.from_dlpack(th.zeros(8)).untyped_storage().resize_(1 << 20)
