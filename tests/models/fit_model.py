"""A small model for the tests of `fit`, and its comparison with a resident twin."""

import torch
from torch import nn

MIB = 1 << 20
WIDTH = 512  # A layer has 2 MiB.
TIGHT = 16 * MIB


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)
        self.fails = False

    def forward(self, value):
        value = value + self.down(self.up(value).relu())
        if self.fails:
            raise KeyError("in the middle")
        return value


class Model(nn.Module):
    def __init__(self, count=12):
        super().__init__()
        self.embedding = nn.Embedding(1024, WIDTH)
        self.layers = nn.ModuleList(Layer() for _ in range(count))
        self.head = nn.Linear(WIDTH, 1024, bias=False)
        self.head.weight = self.embedding.weight
        self.register_buffer("scale", torch.rand(WIDTH), persistent=False)

    def forward(self, tokens, order=None):
        value = self.embedding(tokens) * self.scale
        for index in range(len(self.layers)) if order is None else order:
            value = self.layers[index](value)
        return self.head(value + value @ self.layers[3].up.weight.T)


def run(model, **options):
    return model(torch.tensor([[3, 1, 900]]).cuda(), **options).cpu()


def assert_same(ours, theirs):
    assert torch.equal(run(ours), run(theirs))
    expected = theirs.state_dict()
    assert all(torch.equal(each.cpu(), expected[name].cpu()) for name, each in ours.state_dict().items())
