"""What a receiver keeps mapped between messages, what that saves, and when it gives it back."""

import contextlib
import ctypes
import multiprocessing
import os
import pickle
import signal
import time
from multiprocessing.reduction import ForkingPickler

import pytest
import torch
from memory import MIB, empty, eventually, fill, holds
from support import ON_STAND_IN, call_driver, delay
from torch.multiprocessing.reductions import reduce_tensor

import tensorhold as th
import tensorhold.torch
from tensorhold._core import _count_round_trips

counted = pytest.mark.skipif(not ON_STAND_IN, reason="only the stand-in driver counts its calls")
two_gpus = pytest.mark.skipif(th.device_count() < 2, reason="needs two GPUs")
# On a GPU, enough to stand out from what the driver itself takes.
LENT_BYTES = (16 if ON_STAND_IN else 512) * MIB
COSTLY = (
    "cuMemImportFromShareableHandle",
    "cuMemMap",
    "cuMemSetAccess",
    "cuMemUnmap",
    "cuMemAddressReserve",
    "cuMemHostRegister",
    "cuCtxRecordEvent",
)


def serve(line):
    torch.cuda.init()
    while True:
        function, arguments = line.recv()
        line.send(function(*arguments))


class Receiver:
    """Another process, without the allocator, that calls functions of this module."""

    def __init__(self):
        context = multiprocessing.get_context("spawn")
        self._line, theirs = context.Pipe()
        self.process = context.Process(target=serve, args=(theirs,), daemon=True)
        self.process.start()
        theirs.close()

    def __call__(self, function, *arguments):
        self._line.send((function, arguments))
        return self._line.recv()

    def kill(self):
        self.process.kill()
        self.process.join()


@pytest.fixture(scope="module")
def receiver():
    yield (started := Receiver())
    started.kill()


def pack(tensor):
    return bytes(ForkingPickler.dumps(tensor))


def comes_to(allocated):
    """The sender keeps a tensor until it has heard of the drop."""
    return eventually(lambda: torch.cuda.memory_allocated() == allocated)


def values_of(tensor):
    low, high = tensor.cpu().aminmax()
    return sorted({low.item(), high.item()})


def read_in_turn(messages):
    return [values_of(pickle.loads(message)) for message in messages]


def read_together(messages):
    return [values_of(tensor) for tensor in [pickle.loads(message) for message in messages]]


def read_ticket(ticket):
    return [values_of(tensor) for tensor in tensorhold.torch.open_shared(ticket).values()]


def ask_stand_in(name, *arguments):
    function = getattr(ctypes.CDLL("libcuda.so.1"), f"tensorholdStandIn{name}")
    function.restype = ctypes.c_uint64
    return function(*arguments)


def count(function, *arguments):
    """Returns its result, and the round trips and costly driver calls that it made."""

    def totals():
        return {"trips": _count_round_trips()} | {name: ask_stand_in("CallCount", name.encode()) for name in COSTLY}

    before, result = totals(), function(*arguments)
    return result, {name: total - before[name] for name, total in totals().items() if total != before[name]}


@counted
@pytest.mark.parametrize("read", [read_in_turn, read_together, read_ticket])
def test_a_page_is_mapped_once_and_later_messages_cost_a_round_trip_and_a_wait(receiver, read):
    before = torch.cuda.memory_allocated()
    tensors = [empty(size) for size in 10 * [512, 300_000, 3 * MIB // 2]]

    def hand_over(first):
        for index, tensor in enumerate(tensors):
            fill(tensor, first + index)
        named = {str(index): tensor for index, tensor in enumerate(tensors)}
        sent = th.share(named, expose_neighbours=True) if read is read_ticket else list(map(pack, tensors))
        found, costs = receiver(count, read, sent)
        assert found == [[first + index] for index in range(len(tensors))]
        return costs

    first = hand_over(1)
    assert 0 < first["cuMemMap"] == first["cuMemImportFromShareableHandle"] <= torch.cuda.memory_reserved() // (2 * MIB)
    assert "cuMemUnmap" not in first and first["cuMemAddressReserve"] <= 2
    if read is read_ticket:
        assert first["trips"] <= 3 and first["cuMemSetAccess"] <= 2
        assert hand_over(2) == {"trips": 1, "cuMemHostRegister": 1}
    else:
        assert hand_over(2) == {"trips": len(tensors), "cuCtxRecordEvent": len(tensors)}
    tensors.clear()
    assert comes_to(before)


def test_a_kept_mapping_never_shows_other_bytes_as_pages_move_and_are_made_anew(receiver):
    before, live = torch.cuda.memory_allocated(), []
    for step in range(1, 19):
        # Every other block goes, so the next, larger ones fit no hole.
        del live[::2]
        live += [(fill(empty((2 + 2 * (step % 6)) * MIB), 3 * step + index), 3 * step + index) for index in range(3)]
        assert receiver(read_in_turn, [pack(tensor) for tensor, _ in live]) == [[byte] for _, byte in live]
        if step % 6 == 0:
            live.clear()
        assert comes_to(before + sum(each.nbytes for each, _ in live))
        torch.cuda.synchronize()
        if step % 6 == 0:
            torch.cuda.empty_cache()


def held_by(receiver):
    """Falls when the receiver's mappings go. The stand-in cannot tell the memory in use by two processes."""
    if ON_STAND_IN:
        return receiver(ask_stand_in, "Mappings")
    free, total = torch.cuda.mem_get_info()
    return (total - free) // (LENT_BYTES // 2)


def lend_and_get_back(receiver, tag):
    with th.tag(tag, sleepable=True):
        tensor = fill(empty(LENT_BYTES), 1)
    assert receiver(read_in_turn, [pack(tensor[:MIB])]) == [[1]]
    return tensor


def sleep_soon(tag):
    """The sender hears of a drop a moment after it, and refuses to sleep until then."""
    for _ in range(500):
        with contextlib.suppress(th.Error):
            return th.sleep(tag)
        time.sleep(0.01)
    return th.sleep(tag)


def test_a_sleep_and_a_trim_take_their_pages_back_from_an_idle_receiver(receiver):
    before = torch.cuda.memory_allocated()
    tensor = lend_and_get_back(receiver, "recalled")
    held = held_by(receiver)
    sleep_soon("recalled")
    assert held_by(receiver) < held
    th.wake("recalled")
    assert receiver(read_in_turn, [pack(fill(tensor, 2)[-MIB:])]) == [[2]]
    held = held_by(receiver)
    del tensor
    assert comes_to(before)
    torch.cuda.empty_cache()
    assert held_by(receiver) < held


def test_a_stopped_receiver_is_waited_for_once_and_a_dead_one_not_at_all():
    receiver = Receiver()
    try:
        tensor = lend_and_get_back(receiver, "stopped")
        held = held_by(receiver)
        os.kill(receiver.process.pid, signal.SIGSTOP)
        os.waitpid(receiver.process.pid, os.WUNTRACED)
        start = time.monotonic()
        sleep_soon("stopped")
        assert 1 <= time.monotonic() - start < 5
        os.kill(receiver.process.pid, signal.SIGCONT)
        assert eventually(lambda: held_by(receiver) < held)
        th.wake("stopped")
        assert receiver(read_in_turn, [pack(fill(tensor, 2)[:MIB])]) == [[2]]
    finally:
        receiver.kill()
    start = time.monotonic()
    sleep_soon("stopped")
    assert time.monotonic() - start < 1
    th.wake("stopped")
    assert holds(tensor, 2)


def drop_under_a_queued_copy(message, device):
    tensor = pickle.loads(message)
    with torch.cuda.device(device):
        target, side = empty(tensor.nbytes), torch.cuda.Stream()
        delay(side.cuda_stream)
        assert call_driver("cuMemcpyAsync", target.data_ptr(), tensor.data_ptr(), tensor.nbytes, side.cuda_stream) == 0
        del tensor
        return side.query(), values_of(target)


def rebuild_on(device, message):
    rebuild, arguments = pickle.loads(message)
    tensor = rebuild(*arguments[:6], device, *arguments[7:])
    with torch.cuda.device(device):
        found = tensor.device.index, values_of(tensor)
        fill(tensor, 9)
        torch.cuda.synchronize()
    return found


def need_peers():
    if not torch.cuda.can_device_access_peer(1, 0):
        pytest.skip("the GPUs are not peers")


@pytest.mark.parametrize("device", [0, pytest.param(1, marks=two_gpus)])
def test_a_drop_waits_for_queued_reads_on_any_stream_of_any_peer(receiver, device):
    if device:
        need_peers()
    before = torch.cuda.memory_allocated()
    assert receiver(drop_under_a_queued_copy, pack(fill(empty(MIB), 5)), device) == (True, [5])
    assert comes_to(before)


@two_gpus
def test_a_receiver_may_change_the_device_of_a_message(receiver):
    need_peers()
    before, tensor = torch.cuda.memory_allocated(), empty(MIB)
    for device in (1, 0):
        assert receiver(rebuild_on, device, pickle.dumps(reduce_tensor(fill(tensor, 3)))) == (device, [3])
        assert holds(tensor, 9)
    del tensor
    assert comes_to(before)
