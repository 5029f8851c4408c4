"""Groups: ranks as threads that meet through a callback, and as processes under torchrun and mpirun."""

import ctypes
import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support import ON_STAND_IN, assert_same, need_driver, run_python

import tensorhold as th
from tensorhold.torch._distributed import _gather_in_store

ROOT = Path(__file__).parents[2]
PATHS = {"PYTHONPATH": os.pathsep.join(sys.path)}


def on_ranks(size, body, **options):
    parts, meeting = [b""] * size, threading.Barrier(size)

    def run(rank):
        def all_gather(mine, seconds):
            parts[rank] = mine
            meeting.wait(seconds)
            return parts

        group = th.Group(rank, size, all_gather, **{"memory": "cpu", "arena_bytes": 1 << 20, **options})
        body(group)
        group.close()

    with ThreadPoolExecutor(size) as threads:
        list(threads.map(run, range(size)))


@pytest.mark.parametrize("memory", ["cpu", "gpu"])
def test_ranks_write_each_others_tensors(memory):
    if memory == "gpu":
        need_driver()

    def body(group):
        assert (group.size, group.domain, group.shares_gpu) == (3, (0, 1, 2), memory == "gpu")
        shared = group.empty((3, 2), "int32")
        assert (shared.ranks, shared.local.memory, shared.multicast_ptr) == ((0, 1, 2), memory, None)
        assert ("one GPU" if memory == "gpu" else "host memory") in shared.multicast_problem
        assert shared.atomics_problem is None
        assert np.frombuffer(shared.kernel_argument, "uint64")[:3].tolist() == [peer.data_ptr for peer in shared.peers]
        for peer in shared.peers:
            th.copy(np.full(2, group.rank, "int32"), peer[group.rank])
        np.asarray(shared.local)
        group.barrier()
        local = shared.local
        del shared
        assert_same(local, np.repeat(np.arange(3, dtype="int32"), 2).reshape(3, 2))
        if group.rank != 1:
            assert group.empty((), ranks=[2, 0]).local.shape == ()
        barrier = group.device_barrier(4, timeout=0.25)
        assert np.frombuffer(barrier.kernel_argument, "uint64")[-2] == 250_000_000
        barrier.check()

    on_ranks(3, body, memory=memory)


def test_a_mismatch_raises_on_every_rank():
    def body(group):
        with pytest.raises(th.Error, match=r"rank 0 .*\(1\).*rank 1 .*\(2\)"):
            group.empty(1 + group.rank)
        with pytest.raises(th.Error, match=r"shape \(\) of"):
            group.empty((1,) * group.rank)
        with pytest.raises(th.Error, match="no rank"):
            group.empty(1, ranks=[0, 1, 2**40])

    on_ranks(2, body)


def test_bad_options_and_callbacks_are_named():
    def make(all_gather=lambda mine, _: [mine], **options):
        return th.Group(0, 1, all_gather, **{"memory": "cpu", **options})

    with pytest.raises(ValueError, match="'require', 'prefer' or 'off'"):
        make(multicast="on")
    with pytest.raises(ValueError, match="timeout"):
        make(timeout=-1)
    with pytest.raises(ValueError, match="2 parts for 1 ranks"):
        make(lambda mine, _: [mine, mine])
    with pytest.raises(ValueError, match="part 0"):
        make(lambda _mine, _: ["text"])
    with pytest.raises(ZeroDivisionError):
        make(lambda _mine, _: 1 / 0)


def run_example(size, per_host, **environment):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    command = [*launcher, f"--nproc-per-node={size}", ROOT / "examples/across_hosts.py", f"--ranks-per-host={per_host}"]
    environment |= PATHS | {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    result = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=200)
    assert result.returncode == 0, result.stderr
    domains = [tuple(other for other in range(size) if other // per_host == rank // per_host) for rank in range(size)]
    lines = [line for line in result.stdout.splitlines() if line.startswith("rank ")]
    assert sorted(lines) == [f"rank {rank} of the domain {domains[rank]}: the sum is right" for rank in range(size)]


def test_the_example_sums_across_two_hosts_with_gloo(torch):
    run_example(3, 2, CUDA_VISIBLE_DEVICES="", TENSORHOLD_STANDIN_DEVICES="0")


def test_the_example_sums_across_two_hosts_with_nccl(cuda_torch):
    run_example(4, 2)


def test_the_torch_adapter_names_a_missing_rank_and_makes_many_groups(torch):
    run_python("""
        import pytest, torch.distributed as dist, tensorhold as th
        from torch.testing._internal.distributed import fake_pg
        from tensorhold.torch import make_group
        with pytest.raises(th.Error, match="init_process_group"):
            make_group()
        dist.init_process_group("fake", store=dist.HashStore(), rank=1, world_size=3)
        with pytest.raises(th.Error, match="rank 0, rank 2 did not come within 0.1 s"):
            make_group(memory="cpu", timeout=0.1)
        alone = dist.new_group([1])
        assert [make_group(alone, memory="cpu").domain for _ in range(2)] == [(0,), (0,)]
    """)


def test_ranks_meet_in_a_store_again_after_one_missed_a_call(torch):
    store = torch.distributed.HashStore()

    def call_all(rank, rounds):
        return [_gather_in_store(store, rank, 3, parts[rank], 20) for parts in rounds]

    for _ in range(3):
        with pytest.raises(th.Error, match="rank 1, rank 2 did not come"):
            _gather_in_store(store, 0, 3, os.urandom(8), 0.05)
        rounds = [[os.urandom(8) for _ in range(3)] for _ in range(20)]
        with ThreadPoolExecutor(3) as threads:
            assert list(threads.map(call_all, range(3), [rounds] * 3)) == [rounds] * 3


def test_nccl_registers_shareable_and_multicast_memory(cuda_torch):
    torch, dist = cuda_torch, cuda_torch.distributed
    device = torch.device("cuda", 0)
    dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1, device_id=device)
    nccl, tensors = ctypes.CDLL("libnccl.so.2"), [th.empty(1 << 20, memory="gpu", shareable=True)]
    on_ranks(2, lambda group: tensors.append(group.empty(1 << 20).local), memory="gpu")
    communicator = ctypes.c_void_p(dist.group.WORLD._get_backend(device)._comm_ptr())
    for tensor in tensors:
        handle, span = ctypes.c_void_p(), (ctypes.c_void_p(tensor.data_ptr), ctypes.c_size_t(tensor.nbytes))
        assert nccl.ncclCommRegister(communicator, *span, ctypes.byref(handle)) == 0
        assert handle.value
        values = torch.arange(float(1 << 20), device=device)
        dist.all_gather_into_tensor(torch.from_dlpack(tensor), values)
        assert torch.equal(torch.from_dlpack(tensor), values)
        assert nccl.ncclCommDeregister(communicator, handle) == 0
    dist.destroy_process_group()


def test_ranks_meet_through_mpi4py():
    pytest.importorskip("mpi4py", reason="needs mpi4py")
    if not shutil.which("mpirun"):
        pytest.skip("needs Open MPI")
    program = """if True:
        import os, numpy as np, tensorhold as th, tensorhold.mpi
        group = tensorhold.mpi.make_group(device=int(os.environ["OMPI_COMM_WORLD_RANK"]) % th.device_count())
        shared = group.empty(1, "int64")
        th.copy(np.array([group.rank]), shared.local)
        np.asarray(shared.local)
        group.barrier()
        print(f"{[int(np.asarray(peer)[0]) for peer in shared.peers]} {shared.multicast_ptr is not None}\\n", end="")
        group.close()
    """
    need_driver()
    options = ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "--mca", "btl", "self,vader", "-n", "2"]
    environment = os.environ | PATHS | {"TENSORHOLD_STANDIN_MULTICAST": "1"}
    result = subprocess.run(
        ["mpirun", *options, sys.executable, "-c", program],
        env=environment,
        capture_output=True,
        text=True,
        timeout=100,
    )
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("[0, 1] True" if ON_STAND_IN else "[0, 1]") == 2


def test_exits_cleanly_while_a_daemon_thread_gathers():
    run_python("""
        import threading, time, tensorhold as th
        def gather(mine, _seconds):
            time.sleep(0.001)
            return [mine]
        def work():
            while True:
                th.Group(0, 1, gather, memory="cpu").barrier()
        threading.Thread(target=work, daemon=True).start()
        time.sleep(0.1)
    """)
