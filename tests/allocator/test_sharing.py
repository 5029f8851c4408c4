"""CUDA tensors through torch.multiprocessing."""

import pickle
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
