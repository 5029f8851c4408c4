"""A kernel that writes a streamed weight through its address, as Triton's do, is never silently undone."""

import pytest
import torch
from support import call_driver, run_python
from torch import nn

import tensorhold as th
from tensorhold.torch import fit


class Cached(nn.Module):
    """Writes the step's number at the step's place, unless that is None."""

    def __init__(self, register):
        super().__init__()
        values = torch.zeros(512, 1024)
        if register == "buffer":
            self.register_buffer("cache", values)
        else:
            self.cache = nn.Parameter(values, requires_grad=False)

    def forward(self, step):
        if step is not None:
            stream = torch.cuda.current_stream().cuda_stream
            assert call_driver("cuMemsetD8Async", self.cache[step].data_ptr(), step, 1, stream) == 0
        return step


def fit_caches(register):
    model = nn.Sequential(*(Cached(register) for _ in range(12)))
    assert fit(model, "16MiB").stats()["streamed_bytes"] >= 16 << 20
    return model


def list_steps(model):
    return [[step for step in each.cache.cpu().view(torch.uint8)[:, 0].tolist() if step] for each in model]


@pytest.mark.parametrize(("register", "steps"), [("buffer", [None, None, 1, None, 2]), ("parameter", [1, None, 2])])
def test_writes_to_a_buffer_and_those_that_begin_in_the_first_pass_are_kept(gpu, register, steps):
    model = fit_caches(register)
    assert list_steps(model) == [[]] * 12
    for step in steps:
        model(step)
    assert list_steps(model) == [[1, 2]] * 12


def test_a_later_first_write_to_a_parameter_raises_before_it_is_missed(gpu):
    model = fit_caches("parameter")
    for step in (None, None, 1):
        model(step)
    with pytest.raises(th.Error, match="written streamed weights without saying so"):
        model(None)
    model(2)
    model(None)
    assert all(steps[-1] == 2 for steps in list_steps(model))


def test_a_block_that_writes_itself_cannot_be_captured(kernels):
    model = fit_caches("buffer")
    model(1)
    with pytest.raises(th.Error, match="cannot be written while a graph"), torch.cuda.graph(torch.cuda.CUDAGraph()):
        model(2)


def test_a_block_that_wrote_itself_only_at_first_can_be_captured(kernels):
    model = fit_caches("parameter")
    for step in (1, None, None):
        model(step)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        model(None)
    graph.replay()
    assert list_steps(model) == [[1]] * 12


def test_a_write_that_only_a_graph_makes_stops_its_replay(kernels):
    run_python(f"""
        import runpy, pytest, torch, os
        model = runpy.run_path({__file__!r})["fit_caches"]("parameter")
        model(None)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            model(1)
        with pytest.raises(RuntimeError, match="launch failure"):
            graph.replay()
            torch.cuda.synchronize()
        os._exit(0)
    """)
