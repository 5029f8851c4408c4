"""Setting, changing and removing the budget of `fit`."""

import copy
import gc
import re

import pytest
import torch
from fit_model import MIB, TIGHT, Model, assert_same, run
from torch import nn

import tensorhold as th
from tensorhold.torch import fit


def test_a_budget_that_is_too_small_gives_the_least_that_would_do(models):
    model, resident = models
    with pytest.raises(th.Error, match="too small") as refusal:
        fit(model, MIB)
    assert not any(each.is_cuda for each in model.parameters()) and "forward" not in vars(model)
    least = int(re.search(r"would do is (\d+) bytes", str(refusal.value))[1])
    with pytest.raises(th.Error, match=str(least)):
        fit(model, least - 1)
    fit(model, least)
    assert_same(model, resident)


@pytest.mark.parametrize(("budget", "error"), [("lots", ValueError), (-1, ValueError), (1.5, TypeError)])
def test_a_budget_that_is_no_size_is_refused(budget, error):
    with pytest.raises(error):
        fit(nn.Linear(2, 2), budget)


def test_a_model_that_fits_is_left_as_pytorch_made_it_until_the_budget_shrinks(models):
    model, resident = models
    handle = fit(model)
    assert handle.stats()["streamed_bytes"] == handle.stats()["host_bytes"] == 0
    assert {type(each) for each in model.parameters()} == {nn.Parameter} and "forward" not in vars(model.layers[0])
    for each in (model, resident):
        each.layers[2].up.weight.data.mul_(3)
    for budget in (TIGHT, 12 * MIB, "1GiB", TIGHT):
        assert fit(model, budget) is handle
        assert_same(model, resident)
    assert handle.stats()["gpu_bytes"] <= handle.stats()["budget"] == TIGHT


@pytest.mark.parametrize("budget", [TIGHT, None])
@pytest.mark.parametrize(("origin", "target"), [("cpu", None), ("cuda", None), ("cpu", "cuda")])
def test_remove_gives_an_ordinary_model_and_all_memory_back(models, origin, target, budget):
    model, resident = models
    handle = fit(model.to(origin), budget)
    for layer in (*model.layers, *resident.layers):
        layer.down.weight.mul_(2)
    view = model.layers[0].up.weight[0]
    handle.remove(target), handle.remove()
    assert th.stats()["gpu_reserved_bytes"] == 0
    assert {each.device.type for each in (*model.parameters(), *model.buffers())} == {target or origin}
    assert {type(each) for each in model.parameters()} == {nn.Parameter} and "forward" not in vars(model.layers[0])
    assert_same(copy.deepcopy(model).cuda(), resident)
    with pytest.raises(RuntimeError, match=r"removed|streamed by tensorhold"):
        view.cpu()


@pytest.mark.parametrize("budget", [TIGHT, None])
def test_dropping_the_model_frees_its_memory(any_kernels, budget):
    model = Model()
    fit(model, budget)
    run(model)
    del model
    gc.collect()
    assert th.stats()["gpu_reserved_bytes"] == 0


def test_a_failure_leaves_the_model_where_it_was(models, monkeypatch):
    model, resident = models
    copies, copy_bytes = [], th.copy

    def copy_for_a_while(*args):
        copies.append(copy_bytes(*args))
        if len(copies) == 40:
            raise KeyboardInterrupt

    monkeypatch.setattr(th, "copy", copy_for_a_while)
    with pytest.raises(KeyboardInterrupt):
        fit(model, TIGHT)
    assert th.stats()["gpu_reserved_bytes"] == 0 and not any(each.is_cuda for each in model.parameters())
    assert_same(model.cuda(), resident)


def test_gradients_follow_weights_that_can_be_trained(models):
    model, _ = models
    model.head.weight.grad = torch.ones_like(model.head.weight)
    handle = fit(model)
    assert model.head.weight.grad.is_cuda
    handle.remove()
    assert model.head.weight.grad.is_cpu


@pytest.mark.filterwarnings("ignore:The CUDA Graph is empty")
def test_the_budget_cannot_shrink_under_a_graph_of_the_resident_model(models):
    model, resident = models
    with torch.cuda.graph(_unrelated := torch.cuda.CUDAGraph()):
        pass
    fit(model)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        pass
    fit(model, "1GiB")
    with pytest.raises(th.Error, match="CUDA graph"):
        fit(model, TIGHT)
    graph.reset()
    fit(model, TIGHT)
    assert_same(model, resident)
