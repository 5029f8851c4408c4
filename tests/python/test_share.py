"""Tensors, given to another process."""

import multiprocessing
import pickle
import time
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest
from support import ON_STAND_IN, assert_same, delay, filled, run_python, sample

import tensorhold as th


@pytest.fixture
def memory(where):
    return where


def eventually(condition):
    deadline = time.monotonic() + 20
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.005)
    return condition()


def live_bytes():
    return th.stats()["cpu_bytes"] + th.stats()["gpu_live_bytes"]


def double_and_wait(line):
    tensor = line.recv()
    th.copy(2 * np.asarray(tensor), tensor)
    np.asarray(tensor)
    line.send((tensor.memory, tensor.shape, tensor.strides))
    line.recv()


def test_multiprocessing_sends_a_shareable_tensor_without_a_copy(memory):
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    child = context.Process(target=double_and_wait, args=(theirs,))
    child.start()
    theirs.close()
    before = live_bytes()
    tensor = th.zeros((4, 12), memory=memory, shareable=True)
    th.copy(sample(), tensor[::-1, ::2])
    ours.send(tensor[::-1, ::2])
    assert ours.recv() == (memory, (4, 6), (-12, 2))
    assert_same(tensor[::-1, ::2], 2 * sample())
    del tensor
    assert live_bytes() == before + (192 if memory == "cpu" else 0)
    child.kill()
    child.join()
    assert eventually(lambda: live_bytes() == before)


def test_a_pooled_tensor_needs_consent_and_its_queued_work_is_waited_for(driver):
    before = live_bytes()
    stream, tensor = th.Stream(), th.zeros((4, 6), memory="gpu")
    for send in th.share, ForkingPickler.dumps:
        with pytest.raises(th.Error, match="neighbours"):
            send(tensor)
    source = filled(sample(), "gpu")
    delay(stream.handle)
    th.copy(source, tensor, stream)
    assert_same(th.open_shared(th.share(tensor, expose_neighbours=True)), sample())
    del tensor, source
    assert eventually(lambda: live_bytes() == before)


def test_scalars_and_empty_tensors_and_a_revoked_ticket(memory):
    before = live_bytes()
    for shape in (), (0, 3):
        assert_same(th.open_shared(th.share(th.zeros(shape, "int8", memory, shareable=True))), np.zeros(shape, "int8"))
    ticket = th.share(th.zeros(1, memory=memory, shareable=True))
    assert th.revoke(ticket)
    with pytest.raises(th.Error, match="revoked"):
        th.open_shared(ticket)
    assert eventually(lambda: live_bytes() == before)


def test_revoke_all_frees_what_was_sent_to_no_one_and_spares_what_is_open(memory):
    opened = th.open_shared(th.share(th.zeros(4, memory=memory, shareable=True)))
    th.revoke_all()  # The exporter's thread may not have counted that ticket as used yet.
    before = live_bytes()
    unread = [ForkingPickler.dumps(th.zeros(4, memory=memory, shareable=True)) for _ in range(3)]
    assert memory == "gpu" or live_bytes() == before + 48
    assert (th.revoke_all(), th.revoke_all()) == (3, 0)
    assert live_bytes() == before
    with pytest.raises(th.Error, match="revoked"):
        ForkingPickler.loads(unread[0])
    assert_same(opened, np.zeros(4, "float32"))
    with pytest.raises(th.Error, match="not allocated by this process"):
        th.share(opened)
    del opened
    assert eventually(lambda: live_bytes() == before - (16 if memory == "cpu" else 0))


def test_one_ticket_takes_a_whole_mapping_and_keeps_it_until_its_last_tensor_goes(memory):
    before = live_bytes()
    whole = th.zeros((4, 6), memory=memory, shareable=True)
    th.copy(sample(), whole)
    sent = {"z": whole, "tied": whole[::-1], "": th.zeros((0, 3), memory=memory, shareable=True)}
    sent["höst\0"] = th.zeros((), "int8", shareable=True)
    # These need several messages.
    sent |= {f"row.{index}": whole[index % 4] for index in range(200)}
    opened = th.open_shared(th.share(sent))
    assert list(opened) == list(sent)
    for name in sent:
        assert opened[name].memory == sent[name].memory
        assert_same(opened[name], np.asarray(sent[name]))
    th.copy(2 * sample(), opened["z"])
    assert_same(opened["tied"], 2 * sample()[::-1])
    assert_same(whole, 2 * sample())
    last = opened["row.1"]
    del whole, sent, opened
    assert live_bytes() > before
    assert_same(last, 2 * sample()[1])
    del last
    assert eventually(lambda: live_bytes() == before)
    assert th.open_shared(th.share({})) == {}


def test_a_ticket_opens_on_the_chosen_device(driver):
    before = live_bytes()
    ticket = th.share({"weight": filled(sample(), "gpu")}, expose_neighbours=True)
    with pytest.raises(th.Error, match="device"):
        th.open_shared(ticket, device=th.device_count())
    device = 1 if ON_STAND_IN else 0
    weight = th.open_shared(ticket, device=device)["weight"]
    assert weight.device == device
    assert_same(weight, sample())
    del weight
    assert eventually(lambda: live_bytes() == before)


def test_refusals():
    with pytest.raises(th.Error, match=r"shareable.*'plain'"):
        th.share({"good": th.empty(3, shareable=True), "plain": np.zeros(3)})
    with pytest.raises(TypeError, match="strings"):
        th.share({1: th.empty(3, shareable=True)})
    with pytest.raises(th.Error, match="shareable"):
        th.share(np.zeros(3))
    with pytest.raises(ValueError, match="only cpu and gpu"):
        th.empty(3, memory="pinned", shareable=True)
    with pytest.raises(th.Error, match="a ticket has"):
        th.open_shared(b"hello")
    with pytest.raises(ValueError, match="timeout"):
        th.open_shared(b"hello", float("nan"))
    with pytest.raises(TypeError, match="pickle"):
        pickle.dumps(th.empty(3, shareable=True))


def test_exits_quietly_while_a_foreign_owner_is_being_let_go():
    run_python("""
        import numpy as np, tensorhold as th
        array = np.from_dlpack(th.empty(512, shareable=True))
        imports = [th.open_shared(th.share(array[:8])) for _ in range(300)]
        imports.clear()
    """)
