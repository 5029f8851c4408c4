"""CUDA tensors through torch.multiprocessing."""

import pickle
import sys
from multiprocessing.reduction import ForkingPickler

import pytest
import torch
import torch.multiprocessing
from memory import MIB, empty, eventually, fill, holds
from support import delay

import tensorhold as th
import tensorhold.torch


def receive(line):
    view, sibling, nothing, weight = line.recv()
    is_tied = view.untyped_storage().data_ptr() == sibling.untyped_storage().data_ptr()
    found = holds(view, 3), is_tied, nothing.numel(), type(weight).__name__, tensorhold.torch.is_installed()
    fill(view, 4)
    torch.cuda.synchronize()
    line.send(found)
    line.recv()


def test_a_receiver_without_the_allocator_shares_a_block_until_it_dies():
    context = torch.multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    child = context.Process(target=receive, args=(theirs,))
    child.start()
    theirs.close()
    before = torch.cuda.memory_allocated()
    tensor = fill(empty(4 * MIB), 1)
    torch.cuda.synchronize()
    with torch.cuda.stream(side := torch.cuda.Stream()):
        delay(side.cuda_stream)
        fill(tensor[MIB:], 3)
    ours.send((tensor[MIB:], tensor[:0], empty(0), torch.nn.Parameter(empty(8).view(torch.float32))))
    assert side.query()
    assert ours.recv() == (True, True, 0, "Parameter", False)
    assert holds(tensor[:MIB], 1) and holds(tensor[MIB:], 4)
    del tensor
    assert torch.cuda.memory_allocated() == before + 4 * MIB + 512
    child.kill()
    child.join()
    assert eventually(lambda: torch.cuda.memory_allocated() == before)


@pytest.mark.parametrize("make_pool", [torch.cuda.MemPool, tensorhold.torch.registrable_pool])
def test_a_private_pools_tensor_is_kept_for_its_importer(make_pool):
    before, pool = torch.cuda.memory_allocated(), make_pool()
    with torch.cuda.use_mem_pool(pool):
        empty(3 * MIB)
        tensor = fill(empty(7 * MIB), 5)
        with pytest.raises(th.Error, match="neighbours"):
            th.share(tensor)
        message = ForkingPickler.dumps(tensor)
        del tensor
        other = fill(empty(7 * MIB), 6)
    received = pickle.loads(message)
    assert holds(received, 5) and holds(pickle.loads(message), 5)
    del received, other
    assert eventually(lambda: torch.cuda.memory_allocated() == before)


def check_and_add_one(message, value):
    tensor = pickle.loads(message)
    assert holds(tensor, value)
    fill(tensor, value + 1)
    torch.cuda.synchronize()


def test_workers_open_one_message_in_turn_while_the_sender_has_the_tensor():
    tensor = fill(empty(MIB), 1)
    message = bytes(ForkingPickler.dumps(tensor))
    for value in (1, 2):
        worker = torch.multiprocessing.get_context("spawn").Process(target=check_and_add_one, args=(message, value))
        worker.start()
        worker.join()
        assert worker.exitcode == 0
    assert holds(tensor, 3)


def send_and_spend(tensor):
    """Returns a message whose first receiver has come and gone."""
    message, references = ForkingPickler.dumps(tensor), storage_references(tensor)
    pickle.loads(message)
    assert eventually(lambda: storage_references(tensor) < references)
    return message


def storage_references(tensor):
    storage = tensor.untyped_storage()
    return sys.getrefcount(storage) + torch._C._storage_Use_Count(storage._cdata)


def test_a_later_receiver_keeps_the_memory_but_none_comes_once_the_sender_has_dropped_it():
    before = torch.cuda.memory_allocated()
    tensor = fill(empty(4 * MIB), 1)
    message = send_and_spend(tensor)
    later = pickle.loads(message)
    del tensor
    assert eventually(lambda: torch.cuda.memory_allocated() == before)
    other = fill(empty(4 * MIB), 2)
    assert holds(later, 1) and holds(other, 2)
    del later
    with pytest.raises(th.Error, match="spent"):
        pickle.loads(message)


def test_a_spent_message_does_not_hold_off_a_sleep():
    with th.tag("lent", sleepable=True):
        tensor = fill(empty(4 * MIB), 1)
    message = send_and_spend(tensor)
    th.sleep("lent")
    with pytest.raises(th.Error, match="asleep"):
        pickle.loads(message)
    th.wake("lent")
    assert holds(pickle.loads(message), 1)


def test_a_storage_is_lent_again_after_a_revocation_or_a_resize():
    tensor = fill(empty(MIB), 1)
    message = send_and_spend(tensor)
    th.revoke_all()
    with pytest.raises(th.Error, match="revoked"):
        pickle.loads(message)
    assert holds(pickle.loads(send_and_spend(tensor)), 1)
    fill(tensor.resize_(4 * MIB), 2)
    assert holds(pickle.loads(send_and_spend(tensor)), 2)


def test_a_state_dict_takes_one_ticket_and_arrives_as_pytorch_tensors():
    before = torch.cuda.memory_allocated()
    weight = torch.arange(24, dtype=torch.bfloat16).reshape(4, 6).cuda()
    state = {"weight": weight, "tied": weight.T, "row": weight[1], "scalar": weight[0, 0], "none": weight[:0]}
    state["host"] = torch.from_dlpack(th.zeros(3, shareable=True))
    opened = tensorhold.torch.open_shared(th.share(state, expose_neighbours=True))

    def describe(tensors):
        return [(name, each.device, each.dtype, each.shape, each.stride()) for name, each in tensors.items()]

    assert describe(opened) == describe(state)
    assert opened["tied"].data_ptr() == opened["weight"].data_ptr() != weight.data_ptr()
    assert all(torch.equal(opened[name].cpu(), state[name].cpu()) for name in state)
    with pytest.raises(BufferError, match="negative strides"):
        tensorhold.torch.open_shared(th.share(th.zeros(4, shareable=True)[::-1]))
    del weight, state, opened
    assert eventually(lambda: torch.cuda.memory_allocated() == before)
