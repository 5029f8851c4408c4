"""`fit` gives the resident model's results, whatever the program does with its weights."""

import copy
import io
import sys
import threading

import pytest
import torch
from fit_model import MIB, TIGHT, WIDTH, assert_same, run
from support import ON_STAND_IN
from torch import nn

import tensorhold as th
from tensorhold.torch import adopt, fit


@pytest.mark.parametrize("origin", ["cpu", "cuda"])
def test_any_order_gives_the_resident_outputs_within_the_budget(models, origin):
    model, resident = models
    weights = list(model.to(origin).parameters())
    stats = fit(model, "16MiB").stats
    assert all(
        a is b and b.is_cuda and isinstance(b, nn.Parameter) for a, b in zip(weights, model.parameters(), strict=True)
    )
    assert model.head.weight is model.embedding.weight
    for order in (None, None, [5, 5, 0, 11, 5], [], list(reversed(range(12))), None):
        assert torch.equal(run(model, order=order), run(resident, order=order))
    assert stats()["streamed_bytes"] > 8 * MIB and 0 < stats()["resident_bytes"] < stats()["peak_gpu_bytes"] <= TIGHT
    assert stats()["host_bytes"] < 1.05 * stats()["streamed_bytes"] + 2 * MIB
    assert th.stats()["gpu_reserved_bytes"] <= TIGHT


def test_a_steady_pass_sends_each_streamed_weight_once(models):
    model, _ = models
    stats = fit(model, TIGHT).stats
    run(model), run(model), run(model)
    before = stats()
    run(model)
    moved = {name: value - before[name] for name, value in stats().items()}
    assert moved["rearrangements"] == 0 and 0 < moved["sent_bytes"] < 0.9 * moved["loaded_bytes"]


def test_an_exception_in_a_pass_leaves_nothing_held(models):
    model, resident = models
    fit(model, TIGHT)
    for layer in model.layers:
        layer.fails = True
        with pytest.raises(KeyError):
            run(model)
        layer.fails = False
    fit(model, 12 * MIB)
    assert_same(model, resident)


def test_an_operation_on_several_streamed_weights(models):
    model, resident = models
    fit(model, 20 * MIB)
    ours, theirs = (torch.cat([each.layers[index].up.weight for index in (1, 2, 3)]) for each in (model, resident))
    assert torch.equal(ours, theirs)
    with pytest.raises(th.Error, match="in use at once: the least that would do"):
        torch.cat([layer.up.weight for layer in model.layers])
    assert_same(model, resident)


def test_a_view_from_a_forward_fetches_itself_or_raises(models):
    model, resident = models
    kept = []
    for layer in model.layers:
        layer.forward = lambda _, layer=layer: kept.append(layer.up.weight[:2]) or {"rows": layer.up.weight[2:4]}
    fit(model, 12 * MIB)
    returned = [layer(None)["rows"] for layer in model.layers]
    refused = 0
    for early, late, layer in zip(kept, returned, resident.layers, strict=True):
        assert torch.equal(late, layer.up.weight[2:4])
        try:
            assert torch.equal(early, layer.up.weight[:2])
        except RuntimeError as error:
            refused += "streamed by tensorhold" in str(error)
    assert refused >= 10


def test_what_bypasses_pytorchs_operations_is_refused(models):
    model, _ = models
    fit(model, 12 * MIB)
    weight = model.layers[1].up.weight
    with pytest.raises(BufferError, match="clone"):
        weight.detach().__dlpack__()
    with pytest.raises(RuntimeError, match="streamed by tensorhold"), torch._C.DisableTorchFunction():
        weight.cpu()
    with pytest.raises((RuntimeError, BufferError), match="streamed by tensorhold"):
        th.from_dlpack(weight.detach())


def test_a_parent_may_take_a_childs_address_within_a_pass(models):
    model, resident = models
    seen = []

    def read_raw(_):
        weight = model.layers[1].up.weight
        address = weight.data_ptr()
        for layer in model.layers[2:]:
            layer(torch.zeros(WIDTH).cuda())
        storage = torch._C._construct_storage_from_data_pointer(address, weight.device, weight.nbytes)
        seen.append(torch.empty(0, device="cuda").set_(storage).cpu())

    model.forward = read_raw
    fit(model, TIGHT)
    model(None)
    assert torch.equal(seen[0], resident.layers[1].up.weight.cpu().flatten())


def test_backward_is_refused_while_streaming_and_right_when_all_fits(models):
    model, resident = models
    fit(model, TIGHT)
    with torch.enable_grad():
        output = run(model)
        assert torch.equal(output, run(resident))
        with pytest.raises(RuntimeError, match="a backward pass"):
            output.sum().backward()
        if not ON_STAND_IN:
            fit(model, "1GiB").stats()
            model.zero_grad()
            run(model).sum().backward(), run(resident).sum().backward()
            assert torch.equal(model.layers[5].up.weight.grad, resident.layers[5].up.weight.grad)


def test_conversions_and_copies_of_the_module_are_refused_whole(models, tag):
    model, resident = models
    fit(model, TIGHT)
    for change in (
        model.cpu,
        model.half,
        lambda: copy.deepcopy(model),
        lambda: adopt(model, tag),
        lambda: fit(model.head),
    ):
        with pytest.raises(th.Error, match="remove"):
            change()
    assert_same(model.cuda().float(), resident)


def test_a_state_dict_reads_nothing_until_it_is_saved(models):
    model, resident = models
    stats = fit(model, TIGHT).stats
    loads = stats()["loads"]
    state = model.state_dict()
    assert stats()["loads"] == loads
    torch.save(state, file := io.BytesIO())
    resident.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    assert type(copy.deepcopy(model.head.weight)) is nn.Parameter
    assert_same(model, resident)


def test_views_of_one_storage_and_a_model_that_is_one_layer(any_kernels):
    layer, flat = nn.Linear(WIDTH, WIDTH), torch.randn(8 * WIDTH * WIDTH)
    layer.weight = nn.Parameter(flat[3 : 3 + WIDTH * WIDTH].view(WIDTH, WIDTH).T)
    layer.rows = nn.Parameter(flat[WIDTH : 3 * WIDTH])
    expected = layer.weight.detach().clone()
    assert fit(layer, "8MiB").stats()["resident_bytes"] < 4 * MIB
    assert torch.equal(layer.weight.cpu(), expected)
    layer.rows.data.zero_()
    assert (layer.weight == 0).sum() == 2 * WIDTH


@pytest.mark.parametrize("budget", [TIGHT, None])
@pytest.mark.parametrize("shrinks", [False, True])
def test_a_view_that_has_become_a_parameter_stays_usable(models, budget, shrinks):
    model, resident = models
    handle = fit(model, budget)
    model.load_state_dict(model.state_dict(), assign=True)
    if shrinks:
        fit(model, 14 * MIB)
    assert_same(model, resident)
    handle.remove("cuda")
    assert_same(model, resident)


def test_autocast_keeps_no_copy_of_the_streamed_weights(any_kernels):
    model = nn.Sequential(*(nn.Linear(WIDTH, WIDTH) for _ in range(40)))
    fit(model, 12 * MIB)
    with torch.no_grad(), torch.autocast("cuda", torch.float16):
        model(torch.ones(2, WIDTH).cuda())
        during = torch.cuda.memory_allocated()
    assert during - torch.cuda.memory_allocated() < 4 * MIB


def test_a_change_of_memory_format_is_refused(any_kernels):
    model = nn.Sequential(*(nn.Conv2d(128, 128, 3) for _ in range(30)))
    handle = fit(model, 12 * MIB)
    with pytest.raises(th.Error, match="memory format"):
        model.to(memory_format=torch.channels_last)
    handle.remove()
    fit(model.to(memory_format=torch.channels_last), 12 * MIB)
    assert model.to(memory_format=torch.channels_last)[0].weight.stride(1) == 1


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this PyTorch no longer has TorchScript")
def test_layers_of_torchscript(models):
    model, resident = models
    for each in models:
        each.layers = nn.ModuleList(map(torch.jit.script, each.layers))
    handle = fit(model, TIGHT)
    with torch.jit.optimized_execution(False):
        assert_same(model, resident)
        handle.remove("cuda")
        assert_same(model, resident)


def test_a_pipeline_that_lists_one_module_twice(models):
    model, resident = models
    fit(type("Pipeline", (), {"components": {"first": model, "second": model}})(), TIGHT).remove("cuda")
    assert_same(model, resident)


def test_ctrl_c_at_any_point_of_a_pass_leaves_nothing_held(models):
    model, resident = models
    model.forward = lambda: [layer(None) for layer in model.layers[:4]]
    for layer in model.layers:
        layer.forward = lambda _: None
    handle = fit(model, 14 * MIB)
    model(), model()
    rearrangements, remaining = handle.stats()["rearrangements"], 0

    def interrupt(frame, event, _):
        # Python handles a signal as a function begins, and as a call into C returns.
        nonlocal remaining
        if event in ("call", "c_return") and "_streaming" in frame.f_code.co_filename:
            remaining -= 1
            if remaining == 0:
                raise KeyboardInterrupt

    for point in range(1, 10_000):
        remaining = point
        sys.setprofile(interrupt)
        try:
            model()
            break
        except KeyboardInterrupt:
            assert handle.stats()["rearrangements"] == rearrangements
        finally:
            sys.setprofile(None)
    assert point > 50
    handle.remove("cuda")
    assert th.stats()["gpu_reserved_bytes"] == 0
    assert all(map(torch.equal, model.parameters(), resident.parameters()))


def test_threads_and_streams_share_a_model(kernels, models):
    model, resident = models
    fit(model, TIGHT)
    expected, results = run(resident), []

    @torch.no_grad()
    def serve():
        with torch.cuda.stream(torch.cuda.Stream()):
            results.extend(run(model) for _ in range(20))

    threads = [threading.Thread(target=serve) for _ in range(3)]
    [each.start() for each in threads], [each.join() for each in threads]
    assert len(results) == 60 and all(torch.equal(each, expected) for each in results)


def test_a_graph_of_a_pass_replays(kernels, models):
    model, resident = models
    fit(model, TIGHT)
    tokens = torch.tensor([[3, 1, 900]]).cuda()
    model(tokens)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        output = model(tokens)
    for token in range(4):
        tokens.fill_(token)
        graph.replay()
        assert torch.equal(output, resident(tokens)) and torch.equal(model(tokens + 1), resident(tokens + 1))


def test_inductor_gives_the_resident_outputs(kernels, models):
    torch.compiler.reset()
    model, resident = models
    fit(model, TIGHT)
    for layer in (*model.layers, *resident.layers):
        layer.compile(fullgraph=True)
    assert_same(model, resident)


@pytest.mark.filterwarnings("ignore:RNN module weights")
@torch.no_grad()
def test_recurrent_layers_and_running_statistics(kernels):
    class Stateful(nn.Module):
        def __init__(self):
            super().__init__()
            self.recurrent, self.norm = nn.LSTM(256, 256), nn.BatchNorm1d(256)

        def forward(self, value):
            return self.norm(self.recurrent(value)[0])

    model, value = nn.Sequential(*(Stateful() for _ in range(10))), torch.randn(4, 256).cuda()
    resident = copy.deepcopy(model).cuda()
    assert fit(model, TIGHT).stats()["streamed_bytes"] > 0
    for is_training in (True, True, False):
        assert torch.equal(model.train(is_training)(value), resident.train(is_training)(value))
