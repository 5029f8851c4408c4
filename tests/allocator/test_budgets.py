"""`fit` under `install`, and with `torch.compile`. Nothing here needs a kernel, so it runs with every PyTorch."""

import gc

import pytest
import torch
from memory import MIB, empty, room_for
from torch import nn

from tensorhold.torch import fit

pytest.importorskip("sympy", reason="`fit` imports torch.compile's front end, which needs SymPy")

WIDTH = 512
TIGHT = 16 * MIB


@pytest.fixture(autouse=True)
def _without_gradients():
    with torch.no_grad():
        yield
    torch.compiler.reset()
    gc.collect()


class Reader(nn.Module):
    """Needs no kernel."""

    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(2 * WIDTH, WIDTH))

    def forward(self, value):
        return (value + self.weight.cpu().sum(0)).sin()


COMPILERS = {
    "method": lambda model, backend: [each.compile(backend=backend, fullgraph=True) for each in model],
    "function": lambda model, backend: [
        model.__setitem__(index, torch.compile(each, backend=backend, fullgraph=True))
        for index, each in enumerate(model)
    ],
    "whole": lambda model, backend: model.compile(backend=backend),
}


@pytest.mark.parametrize("is_compiled_first", [False, True])
@pytest.mark.parametrize("way", COMPILERS)
def test_compiled_blocks_share_one_graph(way, is_compiled_first):
    model, graphs = nn.Sequential(*(Reader() for _ in range(12))), []
    expected = model(torch.ones(WIDTH))
    steps = [lambda: fit(model, TIGHT), lambda: COMPILERS[way](model, lambda graph, _: graphs.append(graph) or graph)]
    for step in reversed(steps) if is_compiled_first else steps:
        step()
    assert all(torch.equal(model(torch.ones(WIDTH)), expected) for _ in range(3))
    assert len(graphs) == 1 and fit(model).stats()["loads"] > 20


def test_one_graph_of_the_whole_model_is_refused_with_the_reason():
    model = nn.Sequential(*(Reader() for _ in range(12)))
    fit(model, TIGHT)
    with pytest.raises(Exception, match="block by block"):
        torch.compile(lambda value: model(value), backend="eager", fullgraph=True)(torch.ones(WIDTH))


def test_weights_make_way_for_an_activation():
    model = nn.Sequential(*(Reader() for _ in range(40)))
    expected = model(torch.ones(WIDTH))
    model[7].register_forward_hook(lambda *_: empty(size) is None or None)
    with room_for(128 * MIB):
        stats = fit(model, 100 * MIB).stats
        size = 200 * MIB
        with pytest.raises(torch.OutOfMemoryError):
            model(torch.ones(WIDTH))
        assert stats()["streamed_bytes"] == 0, "nothing leaves for a request that can never fit"
        size = 80 * MIB
        assert all(torch.equal(model(torch.ones(WIDTH)), expected) for _ in range(2))
        assert stats()["streamed_bytes"] > 0 and stats()["gpu_bytes"] <= 48 * MIB
        with pytest.raises(RuntimeError, match="streamed by tensorhold"), torch._C.DisableTorchFunction():
            [each.weight.cpu() for each in model]
        size = 0
        assert fit(model, 100 * MIB).stats()["streamed_bytes"] == 0
        assert torch.equal(model(torch.ones(WIDTH)), expected)


def test_the_default_budget_leaves_room_under_a_limit():
    model = nn.Sequential(*(Reader() for _ in range(40)))
    with room_for(64 * MIB):
        assert 24 * MIB <= fit(model).stats()["budget"] <= 40 * MIB
