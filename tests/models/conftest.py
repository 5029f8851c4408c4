import contextlib
import copy
import gc
import os

import pytest
import torch
from fit_model import Model
from host_kernels import HostKernels
from support import ON_STAND_IN, need_driver

import tensorhold as th

os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")


@pytest.fixture
def gpu():
    """PyTorch can allocate and copy on the stand-in driver too."""
    need_driver()
    gc.collect()
    torch.cuda.empty_cache()
    th.trim()


@pytest.fixture
def kernels(gpu):
    if ON_STAND_IN:
        pytest.skip("PyTorch's kernels do not run on the stand-in driver")


@pytest.fixture
def any_kernels(gpu):
    with HostKernels() if ON_STAND_IN else contextlib.nullcontext():
        yield


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda":
        request.getfixturevalue("kernels")
    return request.param


@pytest.fixture
def loads(monkeypatch):
    """For each call of our loader: the tensors' names, with the kind of device that each goes to."""
    seen, load_into = [], th.Checkpoint.load_into

    def record(self, destinations, **options):
        seen.append({name: tensor.device.type for name, tensor in destinations.items()})
        load_into(self, destinations, **options)

    monkeypatch.setattr(th.Checkpoint, "load_into", record)
    return seen


@pytest.fixture
def tag(request):
    """Tags last as long as the process, so each test has its own."""
    return request.node.name[-100:]


@pytest.fixture
def models(any_kernels):
    """One on the CPU, and its copy on the GPU."""
    torch.manual_seed(0)
    model = Model()
    with torch.no_grad():
        yield model, copy.deepcopy(model).cuda()
