"""A sum over all ranks: through shared memory within each host, and through NCCL between hosts.

    torchrun --nnodes 2 --nproc-per-node 8 ... examples/across_hosts.py
    torchrun --standalone --nproc-per-node 4 examples/across_hosts.py --ranks-per-host 2   # Two pretended hosts.

Without a GPU it runs on host memory and gloo.
"""

import argparse
import os
import sys

import torch
import torch.distributed as dist

import tensorhold.torch

ELEMENTS = 1 << 20


def input_of(rank: int) -> torch.Tensor:
    """Small whole numbers, whose sum is exact in any order."""
    return ((torch.arange(ELEMENTS) * 31 + rank * 17) % 1021).float()


def sum_between_hosts(total: torch.Tensor, leaders: dist.ProcessGroup) -> None:
    if not total.is_cuda:
        dist.all_reduce(total, group=leaders)
        return
    pool = tensorhold.torch.registrable_pool()
    with torch.cuda.use_mem_pool(pool):
        registered = total.clone()
    # NCCL makes its communicator, which registration needs, at the first collective.
    dist.barrier(leaders, device_ids=[total.device.index])
    backend = leaders._get_backend(total.device)
    backend.register_mem_pool(pool)
    dist.all_reduce(registered, group=leaders)
    total.copy_(registered)
    torch.cuda.synchronize()
    backend.deregister_mem_pool(pool)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--ranks-per-host", type=int, help="pretend that each so many ranks are a host of their own")
    options = parser.parse_args()
    dist.init_process_group("gloo")
    rank, size = dist.get_rank(), dist.get_world_size()
    if options.ranks_per_host:
        os.environ["TENSORHOLD_HOST_ID"] = os.environ["NCCL_HOSTID"] = f"host {rank // options.ranks_per_host}"
    on_gpu = torch.cuda.is_available()
    if on_gpu:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())

    group = tensorhold.torch.make_group(memory="gpu" if on_gpu else "cpu")
    firsts = [torch.zeros((), dtype=torch.int64) for _ in range(size)]
    dist.all_gather(firsts, torch.tensor(group.domain[0]))
    leaders = dist.new_group(sorted({int(first) for first in firsts}), backend="nccl" if on_gpu else "gloo")

    def meet() -> None:
        if on_gpu:
            torch.cuda.synchronize()
        group.barrier()

    if len(group.domain) > 1:
        peers = [torch.from_dlpack(peer) for peer in group.empty(ELEMENTS).peers]
    else:
        peers = [torch.empty(ELEMENTS, device="cuda" if on_gpu else "cpu")]
    own = peers[group.domain.index(rank)].copy_(input_of(rank))
    meet()
    if rank == group.domain[0]:
        total = torch.stack(peers).sum(0)
        sum_between_hosts(total, leaders)
        for peer in peers:
            peer.copy_(total)
    meet()

    is_right = torch.equal(own.cpu(), sum(input_of(other) for other in range(size)))
    print(f"rank {rank} of the domain {group.domain}: the sum is {'right' if is_right else 'wrong'}\n", end="")
    group.close()
    dist.destroy_process_group()
    return 0 if is_right else 1


if __name__ == "__main__":
    sys.exit(main())
