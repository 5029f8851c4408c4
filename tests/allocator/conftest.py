import gc
import os

import pytest
import torch
from support import ON_STAND_IN

import tensorhold.torch

# From 2.15, PyTorch keeps the workspace of cuBLAS only if it is asked to, and test_process_state.py needs one.
os.environ["TORCH_CUBLAS_WORKSPACE_CACHE"] = "1"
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
