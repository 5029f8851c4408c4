"""Whole features of PyTorch that lean on the allocator."""

import pytest
import torch
import torch.distributed as dist
from memory import MIB, Source, check_snapshot, room_for

import tensorhold as th


@pytest.mark.filterwarnings("ignore:.*fork", "ignore:.*worker processes")
@pytest.mark.parametrize("workers", [0, 2])
def test_a_pinning_data_loader(workers):
    data = torch.arange(64 * 1000.0).view(64, 1000)
    before = torch.cuda.host_memory_stats()["active_requests.allocated"]
    uploaded = []
    for batch in torch.utils.data.DataLoader(list(data), batch_size=8, num_workers=workers, pin_memory=True):
        assert batch.is_pinned()
        uploaded.append(batch.cuda(non_blocking=True))
    assert torch.equal(torch.cat([each.cpu() for each in uploaded]), data)
    assert torch.cuda.host_memory_stats()["active_requests.allocated"] == before + 8


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("width", [256, 70_000])
@pytest.mark.parametrize("owner", ["torch", "tensorhold"])
def test_a_forked_worker_reads_a_pinned_dataset(owner, width):
    data = torch.arange(64.0 * width).view(64, width)
    data = data.pin_memory() if owner == "torch" else torch.from_dlpack(th.from_dlpack(data).to("pinned"))
    loader = torch.utils.data.DataLoader(list(data), batch_size=8, num_workers=1, multiprocessing_context="fork")
    assert torch.equal(torch.cat(list(loader)), data)


def test_cudnn_benchmark_under_a_limit(kernels):
    layer, images = torch.nn.Conv2d(16, 32, 3), torch.randn(8, 16, 64, 64)
    expected = layer(images)
    with room_for(256 * MIB), torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=False):
        actual = layer.cuda()(images.cuda())
        actual.sum().backward()
    torch.testing.assert_close(actual.cpu(), expected, atol=1e-3, rtol=1e-3)


def test_graphed_training_matches_eager(kernels):
    def network():
        torch.manual_seed(0)
        return torch.nn.Sequential(torch.nn.Linear(512, 2048), torch.nn.ReLU(), torch.nn.Linear(2048, 512)).cuda()

    eager, inputs = network(), torch.randn(1024, 512, device="cuda")
    graphed = torch.cuda.make_graphed_callables(network(), (inputs.clone(),))
    for model in eager, graphed:
        for step in range(3):
            # A graphed callable's gradient is the graph's own buffer, so it cannot accumulate.
            model.zero_grad()
            model(inputs + step).square().mean().backward()
    torch.testing.assert_close(graphed[0].weight.grad, eager[0].weight.grad)


@pytest.mark.parametrize("options", [{"backend": "cudagraphs"}, {"mode": "reduce-overhead"}], ids=["trees", "inductor"])
def test_compiled_graphs_that_branch(kernels, options):
    pytest.importorskip("triton", reason="torch.compile needs a full installation of PyTorch")
    from torch._inductor import config, cudagraph_trees

    def branching(x, first):
        y = x * 2 + 1
        torch._dynamo.graph_break()
        return (y * 3 - x) if first else (y + x * 5)

    torch._dynamo.reset()
    compiled = torch.compile(branching, **options)
    with config.patch({"triton.slow_path_cudagraph_asserts": True, "compile_threads": 1}):
        for first in [True] * 3 + [False] * 3 + [True, False]:
            x = torch.randn(MIB, device="cuda")
            torch.compiler.cudagraph_mark_step_begin()
            torch.testing.assert_close(compiled(x, first), branching(x, first))
    assert cudagraph_trees.get_manager(0).debug_checkpointing_counter > 0
    check_snapshot()
    torch._dynamo.reset()


def test_nccl_collectives_also_on_a_registered_pool(kernels, monkeypatch):
    device = torch.device("cuda", 0)
    dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1, device_id=device)
    try:
        values = torch.arange(4.0 * MIB, device=device)
        gathered = torch.empty_like(values)
        dist.all_gather_into_tensor(gathered, values.clone(), async_op=True).wait()
        dist.all_reduce(gathered)
        assert torch.equal(gathered, values)

        # NCCL's own allocator needs multicast.
        source = Source()
        backend = dist.group.WORLD._get_backend(device)
        pool = torch.cuda.MemPool(source.allocator)
        with torch.cuda.use_mem_pool(pool):
            registered = values.clone()
        with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="pages that Tensorhold moves"):
            patch.setenv("TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK", "1")
            backend.register_mem_pool(pool)
        backend.register_mem_pool(pool)
        dist.all_to_all_single(gathered.zero_(), registered)
        assert torch.equal(gathered, values)
        backend.deregister_mem_pool(pool)
        del registered, pool
        assert not source.live
    finally:
        dist.destroy_process_group()
