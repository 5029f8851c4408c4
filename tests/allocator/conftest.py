import gc

import pytest
import torch
from support import ON_STAND_IN

import tensorhold.torch

tensorhold.torch.install()


@pytest.fixture(autouse=True)
def _starts_empty():
    gc.collect(1)
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    torch._C._host_emptyCache()
    torch.cuda.reset_peak_memory_stats()
    torch.cuda.reset_accumulated_memory_stats()


@pytest.fixture
def kernels():
    if ON_STAND_IN:
        pytest.skip("PyTorch's kernels do not run on the stand-in driver")
