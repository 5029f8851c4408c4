"""`adopt`, on PyTorch's own allocator. Nothing here needs a kernel."""

import pytest
import torch

import tensorhold as th
from tensorhold.torch import adopt
from tensorhold.torch._tenants import tenants_of

MIB = 1 << 20


class Tied(torch.nn.Module):
    def __init__(self):
        super().__init__()
        both = torch.randn(64, 32).cuda()
        self.first, self.second = torch.nn.Identity(), torch.nn.Identity()
        self.first.weight = self.second.weight = torch.nn.Parameter(both)
        self.lower_half = torch.nn.Parameter(both[32:], requires_grad=False)
        self.register_buffer("inv_freq", torch.arange(8.0).cuda(), persistent=False)
        self.register_buffer("nothing", torch.ones(0).cuda())
        self.register_buffer("on_host", torch.ones(2))

    def forward(self, value):
        return self.first(value)


def contents(module):
    return {name: each.detach().cpu() for name, each in (*module.named_parameters(), *module.named_buffers())}


def assert_has(module, expected):
    assert all(torch.equal(each, expected[name]) for name, each in contents(module).items())


def live_bytes(tag):
    return th.stats()["tags"][tag]["gpu"]["live_bytes"]


def test_keeps_values_objects_and_shared_memory(gpu, tag):
    module, allocated = Tied(), torch.cuda.memory_allocated()
    weight, before = module.first.weight, contents(module)
    assert adopt(module, tag) is module
    assert module.second.weight is weight and weight.requires_grad and not module.on_host.is_cuda
    assert module.lower_half.data_ptr() == weight[32:].data_ptr()
    assert (live_bytes(tag), allocated - torch.cuda.memory_allocated()) == (8192 + 32, 8192 + 512)
    address = weight.data_ptr()
    assert adopt(module, tag).first.weight.data_ptr() == address
    th.sleep(tag)
    th.wake(tag)
    assert_has(module, before)
    del module, weight
    assert live_bytes(tag) == 0


def test_a_sleeping_module_raises_wherever_it_is_entered(gpu, tag):
    module, other = adopt(Tied(), tag), adopt(Tied(), tag + " other")
    own_forward = module.second.forward = lambda value: "own"
    th.sleep(tag + " other")
    th.swap(sleep=tag, wake=tag + " other")
    for call in (module, module.forward, module.first, module.second):
        with pytest.raises(th.Error, match="is asleep"):
            call(1)
    assert other(1) == 1
    with pytest.raises(th.Error, match="wake it first"):
        adopt(Tied(), tag)
    th.wake(tag)
    assert module(1) == 1 and module.second.forward is own_forward and "forward" not in vars(module)


def test_a_module_with_parts_under_two_tags_waits_for_both(gpu, tag):
    shared, first, second = torch.nn.Identity(), adopt(Tied(), tag), adopt(Tied(), tag + " other")
    both = torch.nn.Sequential(first, second, shared)
    both.forward = both_forward = lambda value: value
    first.shared = second.shared = shared
    tenants_of(tag + " other").add([both])
    tenants_of(tag).add([both])
    th.sleep(tag + " other")
    th.swap(sleep=tag, wake=tag + " other")
    assert second(1) == shared(1) == 1
    with pytest.raises(th.Error, match="asleep"):
        both(1)
    th.wake(tag)
    assert first(1) == 1 and both.forward is both_forward


def test_a_sleep_that_fails_leaves_the_module_callable(gpu, tag):
    module = adopt(Tied(), tag)
    hold = th.hold(module.inv_freq)
    with pytest.raises(th.Error, match="hold"):
        th.sleep(tag)
    hold.release()
    assert module(1) == 1


@pytest.mark.parametrize("keeps", [[False], [True, False]])
def test_dropping_the_weights_keeps_the_buffers(gpu, tag, keeps):
    module = adopt(Tied(), tag)
    for keep in keeps:
        th.sleep(tag, keep=keep)
    th.wake(tag, stream=th.Stream())
    assert module.inv_freq.cpu().tolist() == list(range(8)) and not module.first.weight.cpu().any()


@pytest.mark.parametrize("in_one_segment", [False, True])
def test_the_model_is_never_on_the_gpu_twice(gpu, tag, in_one_segment, monkeypatch):
    monkeypatch.setattr(th.torch._adopt, "_STEP_BYTES", 12 * MIB)
    if in_one_segment:
        torch.empty(96 * MIB, dtype=torch.uint8, device="cuda")  # As Transformers warms the allocator up.
    module = torch.nn.ParameterList(torch.full((3 * MIB,), float(index)).cuda() for index in range(8))
    before, totals, copy = contents(module), [], th.copy

    def measure_and_copy(source, destination):
        totals.append(torch.cuda.memory_reserved() + live_bytes(tag))
        copy(source, destination)

    monkeypatch.setattr(th, "copy", measure_and_copy)
    adopt(module, tag)
    assert max(totals) - totals[0] <= 12 * MIB and live_bytes(tag) == 96 * MIB
    assert_has(module, before)


def test_nothing_is_lost_when_the_tag_is_too_small(gpu, tag, monkeypatch):
    monkeypatch.setattr(th.torch._adopt, "_STEP_BYTES", MIB)
    module = torch.nn.ParameterList(torch.full((MIB,), float(index)).cuda() for index in range(4))
    before = contents(module)
    with th.tag(tag, limit=10 * MIB), pytest.raises(th.OutOfMemory):
        adopt(module, tag)
    assert all(each.is_cuda for each in module)
    assert_has(module, before)


def test_refusals(gpu, tag):
    with pytest.raises(TypeError, match="not Tensor"):
        adopt(torch.ones(1), tag)
    with pytest.raises(th.Error, match="already"):
        adopt(adopt(Tied(), tag), tag + " other")
