"""The private pools of graphs and of `MemPool` sleep with their tag."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from memory import MIB, Source, check_snapshot, empty, fill, holds, room_for
from support import run_python

import tensorhold as th


@pytest.fixture
def name(request):
    return request.node.name


def reserved(name):
    return th.stats()["tags"][name]["gpu"]["reserved_bytes"]


@pytest.mark.parametrize("size", [100, 6 * MIB])
@pytest.mark.parametrize("no_split", [False, True])
def test_a_pool_that_is_used_under_the_tag_sleeps(name, size, no_split):
    pool, before = torch.cuda.MemPool(no_split=no_split), torch.cuda.memory_reserved()
    others = torch.cuda.memory_allocated()
    with th.tag(name, sleepable=True), torch.cuda.use_mem_pool(pool):
        tensor = fill(empty(size), 1)
    assert th.sleep(name) >= size
    assert torch.cuda.memory_reserved() == before
    check_snapshot(asleep=torch.cuda.memory_allocated() - others)
    with th.tag(name), torch.cuda.use_mem_pool(pool), pytest.raises(RuntimeError, match="asleep"):
        empty(1)
    th.wake(name)
    assert holds(tensor, 1)
    check_snapshot()


def test_a_pool_that_is_made_under_the_tag_sleeps_wherever_it_is_used(name):
    torch._C._cuda_clearCublasWorkspaces()
    with th.tag(name, sleepable=True):
        pool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        tensor = fill(empty(4 * MIB), 1)
        torch.cuda.current_blas_handle()
        with th.tag(name + " inner"):
            awake = fill(empty(4 * MIB), 2)
    assert th.sleep(name) == 4 * MIB, "the workspace of cuBLAS stays awake"
    assert holds(awake, 2)
    th.wake(name)
    assert holds(tensor, 1)
    torch._C._cuda_clearCublasWorkspaces()


@pytest.mark.parametrize("size", [100, 6 * MIB])
def test_tags_that_share_a_pool_share_no_memory(name, size):
    pool = torch.cuda.MemPool(use_on_oom=True)
    with th.tag(name, sleepable=True), torch.cuda.use_mem_pool(pool):
        empty(size)
    th.sleep(name)
    with room_for(0), pytest.raises(torch.OutOfMemoryError):
        empty(size)
    with torch.cuda.use_mem_pool(pool):
        untagged = fill(empty(size), 1)
        with th.tag(name + " other", sleepable=True):
            other = fill(empty(size), 2)
    th.swap(sleep=name + " other", wake=name)
    assert holds(untagged, 1)
    th.wake(name + " other")
    assert holds(other, 2)


def test_a_graph_replays_after_the_wake_and_its_end_frees_a_sleeping_pool(name):
    with th.tag(name, sleepable=True), torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        scratch = fill(empty(8 * MIB), 3)
        output = empty(8 * MIB).copy_(scratch)
        del scratch
    assert th.sleep(name, keep=False) >= 16 * MIB
    th.wake(name, stream=torch.cuda.current_stream())
    graph.replay()
    assert holds(output, 3)
    th.sleep(name)
    del graph, output
    torch.cuda.empty_cache()
    th.wake(name)
    assert reserved(name) == 0


def test_a_hold_on_a_pools_tensor_holds_off_the_sleep(name):
    pool = torch.cuda.MemPool()
    with th.tag(name, sleepable=True), torch.cuda.use_mem_pool(pool):
        tensor = empty(MIB)
    hold = th.hold(tensor)
    with pytest.raises(th.Error, match="has a hold"):
        th.sleep(name)
    del hold
    assert th.sleep(name) >= MIB
    th.wake(name)


def test_a_pool_with_an_allocator_of_its_own_stays_awake(name):
    source = Source()
    with th.tag(name, sleepable=True):
        pool = torch.cuda.MemPool(source.allocator)
        with torch.cuda.use_mem_pool(pool):
            tensor = fill(empty(MIB), 1)
    assert th.sleep(name) == 0
    assert holds(tensor, 1)
    th.wake(name)
    del tensor, pool
    torch.cuda.empty_cache()


def test_models_and_their_graphs_take_turns_in_one_pool(kernels):
    code = """
        import torch, tensorhold as th, tensorhold.torch
        tensorhold.torch.install()
        torch.set_grad_enabled(False)
        pool, batch, served = torch.cuda.graph_pool_handle(), torch.randn(4096, 1024, device="cuda"), {}
        for name in "abc":
            with th.tag(name, sleepable=True):
                layers = torch.nn.Linear(1024, 8192), torch.nn.GELU(), torch.nn.Linear(8192, 8)
                model = torch.nn.Sequential(*layers).cuda()
                model(batch)
                with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), pool=pool):
                    output = model(batch)
            graph.replay()
            served[name] = model, graph, output, output.cpu()
            assert th.sleep(name) > 256 << 20
            assert th.stats()["tags"][name]["gpu"]["reserved_bytes"] == 0
        th.wake("c")
        for leaving, coming in zip("cabcab", "abcabc"):
            th.swap(sleep=leaving, wake=coming)
            _, graph, output, expected = served[coming]
            output.zero_()
            graph.replay()
            assert torch.equal(output.cpu(), expected)
    """
    run_python(code)


def test_the_example_serves_three_compiled_models_in_turn(kernels, tmp_path):
    transformers = pytest.importorskip("transformers", reason="the example needs Transformers")
    tokenizers = pytest.importorskip("tokenizers", reason="the example needs Transformers")
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({str(each): each for each in range(4096)}, "0"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    config = transformers.LlamaConfig(vocab_size=4096, hidden_size=1024, num_hidden_layers=2, num_attention_heads=8)
    for name in "abc":
        transformers.LlamaForCausalLM(config).save_pretrained(tmp_path / name)
        transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="2").save_pretrained(tmp_path / name)
    example = Path(__file__).parents[2] / "examples/swap_models.py"
    command = [sys.executable, example, *(tmp_path / name for name in "abc"), "--prompt", "5 6 7", "--rounds", "2"]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, timeout=600).stdout
    print(output)
    assert output.count("says the same") == 6
    total, limit = map(int, re.search(r"Serving (\d+) MiB of models under a limit of (\d+) MiB", output).groups())
    assert limit < 2 * total / 3
