"""A write to a fitted model's weight by PyTorch is kept."""

import copy

import pytest
import torch
from fit_model import MIB, TIGHT, assert_same, run

from tensorhold.torch import fit


def write_in_forward(layer):
    layer.up.register_forward_pre_hook(lambda module, _: module.weight.data.mul_(0.9) is None or None)


def swap_data(layer):
    old = layer.up.weight.data
    layer.up.weight.data = old * 2
    layer.up.weight.data = old


WRITES = {
    "in place": lambda layer: layer.up.weight.mul_(2),
    "through data": lambda layer: setattr(layer.up.weight, "data", layer.up.weight.data.add_(0.01)),
    "new data": lambda layer: setattr(layer.up.weight, "data", layer.down.weight.data * 2),
    "a view": lambda layer: layer.up.weight.T[5].zero_(),
    "an item": lambda layer: layer.up.weight.__setitem__((1, 2), 7),
    "out": lambda layer: torch.neg(layer.down.weight, out=layer.up.weight.data),
    "state_dict": lambda layer: layer.state_dict()["down.weight"].fill_(0.001),
    "load_state_dict": lambda layer: layer.load_state_dict({k: v.cpu() / 2 for k, v in layer.state_dict().items()}),
    "in forward": write_in_forward,
    "without a version": lambda layer: torch._foreach_mul_([layer.up.weight, layer.down.weight], 2),
    "old data put back": swap_data,
    "old data put back in forward": lambda layer: layer.up.register_forward_pre_hook(lambda *_: swap_data(layer)),
}


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("write", WRITES)
def test_a_write_is_kept(models, write, mode):
    model, resident = models
    fit(model, TIGHT)
    with mode():
        run(model)
        for layer in (*model.layers[3:7], *resident.layers[3:7]):
            WRITES[write](layer)
        assert_same(model, resident)
        assert_same(model, resident)


def test_a_model_that_was_made_in_inference_mode(models):
    with torch.inference_mode():
        model, resident = copy.deepcopy(models[0]), copy.deepcopy(models[1])
        fit(model, TIGHT)
        for layer in (*model.layers, *resident.layers):
            layer.up.weight.mul_(2)
        assert_same(model, resident)


def test_ctrl_c_while_weights_leave_takes_effect_once_they_are_sealed(models, monkeypatch):
    model, resident = models
    handle = fit(model, 24 * MIB)
    run(model)
    group_class = type(handle._model()._groups.all[0])
    seal = group_class.seal

    def interrupt_once(_group):
        monkeypatch.setattr(group_class, "seal", seal)
        raise KeyboardInterrupt

    monkeypatch.setattr(group_class, "seal", interrupt_once)
    with pytest.raises(KeyboardInterrupt):
        fit(model, 12 * MIB)
    for layer in (*model.layers, *resident.layers):
        layer.register_forward_pre_hook(lambda module, _: module.up.weight.mul_(2) is None or None)
        write_in_forward(layer)
    assert_same(model, resident)
