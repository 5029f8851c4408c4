import gc
import os

import pytest
from support import MEMORIES, ON_STAND_IN, need_driver

import tensorhold as th

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"


def pytest_sessionstart():
    if "TENSORHOLD_TEST_DRIVER" in os.environ and th.device_count() == 0:
        pytest.exit("the driver under test has no device", 1)


@pytest.fixture(autouse=True)
def _returns_all_memory():
    def live():
        stats = th.stats()
        return [stats[name] for name in ("cpu_bytes", "managed_bytes", "gpu_live_bytes")]

    before = live()
    yield
    if live() != before:
        gc.collect()
        th.trim()
    assert all(now <= then for now, then in zip(live(), before, strict=True))


@pytest.fixture(params=MEMORIES)
def memory(request):
    if request.param != "cpu":
        need_driver()
    return request.param


@pytest.fixture(params=["cpu", "gpu"])
def where(request):
    if request.param == "gpu":
        need_driver()
    return request.param


@pytest.fixture
def driver():
    need_driver()


@pytest.fixture
def real_gpu(driver):
    if ON_STAND_IN:
        pytest.skip("the CUDA runtime cannot run on the stand-in driver")


@pytest.fixture
def torch():
    return pytest.importorskip("torch", reason="needs PyTorch")


@pytest.fixture
def cuda_torch(real_gpu, torch):
    if not torch.cuda.is_available():
        pytest.skip("needs a PyTorch that sees the GPU")
    return torch


@pytest.fixture
def cupy(real_gpu):
    return pytest.importorskip("cupy", reason="needs CuPy")


@pytest.fixture
def jax(real_gpu):
    module = pytest.importorskip("jax", reason="needs JAX")
    if module.default_backend() != "gpu":
        pytest.skip("needs a JAX that sees the GPU")
    module.config.update("jax_enable_x64", True)
    return module
