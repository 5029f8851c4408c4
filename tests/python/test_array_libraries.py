"""CuPy and Numba on the pool. Each program runs in an interpreter of its own, since an installation lasts."""

import contextlib
import ctypes
import importlib.util
import textwrap

import pytest
from support import blocked, call_driver, run_python

import tensorhold as th
from tensorhold import _core
from tensorhold.cupy import _construct_within

MIB = 1 << 20


def needs(*packages):
    missing = [name for name in packages if importlib.util.find_spec(name) is None]
    return pytest.mark.skipif(bool(missing), reason=f"needs {', '.join(missing)}")


class CupyHooks:
    """Calls the two C functions as CuPy does, which itself cannot run on the stand-in driver."""

    def __init__(self, keeps_awake=False):
        word, number = ctypes.c_size_t, ctypes.c_int
        self.stream = 0
        self.find_stream = ctypes.PYFUNCTYPE(word, number)(lambda _device: self.stream)
        address = ctypes.cast(self.find_stream, ctypes.c_void_p).value
        hooks = _core._make_cupy_hooks(address, lambda *args: LookupError(*args), keeps_awake)
        self.allocate = lambda size: ctypes.PYFUNCTYPE(word, word, word, number)(hooks[1])(hooks[0], size, 0)
        self.free = lambda block: ctypes.PYFUNCTYPE(None, word, word, number)(hooks[2])(hooks[0], block, 0)


def test_a_block_stays_with_the_stream_that_was_current(driver):
    hooks, own, other = CupyHooks(), th.Stream(), th.Stream()
    hooks.stream = own.handle
    block = hooks.allocate(4 * MIB)
    with blocked(own):
        hooks.stream = other.handle
        hooks.free(block)
        others = hooks.allocate(4 * MIB)
        hooks.stream = own.handle
        again = hooks.allocate(4 * MIB)
    assert (again, others != block) == (block, True)
    hooks.free(others)
    hooks.free(again)


def test_failures_reach_cupy_as_exceptions(driver):
    hooks = CupyHooks()
    with th.tag("small cupy", limit=MIB), pytest.raises(LookupError, match="small cupy"):
        hooks.allocate(2 * MIB)


def test_only_the_hooks_for_plans_escape_a_sleepable_tag(driver):
    arrays, plans = CupyHooks(), CupyHooks(keeps_awake=True)
    with th.tag("cupy hooks", sleepable=True):
        plan, array = plans.allocate(1000), arrays.allocate(512)
    assert th.stats()["tags"]["cupy hooks"]["gpu"]["live_bytes"] == 512
    th.sleep("cupy hooks")
    assert call_driver("cuMemsetD8Async", plan, 1, 1000, 0) == 0
    with th.tag("cupy hooks"), pytest.raises(th.Error, match="asleep"):
        arrays.allocate(1)
    plans.free(plan)
    arrays.free(array)


def test_plans_are_made_in_the_scope_by_either_constructor_and_keep_their_type():
    log = []

    class Plan:
        def __init__(self, size):
            log.append(size)

        @staticmethod
        def _create(size):
            return Plan(size)

    @contextlib.contextmanager
    def scope():
        log.append("(")
        yield
        log.append(")")

    stand_in = _construct_within(scope, Plan)
    plans = [Plan(0), stand_in(1), stand_in._create(size=2)]
    assert log == [0, "(", 1, ")", "(", 2, ")"]
    assert all(type(plan) is Plan and isinstance(plan, stand_in) for plan in plans)


def test_arrays_are_aligned_for_textures_beside_blocks_that_are_not(driver):
    hooks, others, blocks = CupyHooks(), [], []
    for _ in range(4):
        others.append(th.empty(100, "uint8", "gpu"))
        blocks += [hooks.allocate(100), hooks.allocate(100)]
        blocks.append(_core._allocate_for_any_stream(100, 0))
    assert [block % 512 for block in blocks] == [0] * 12
    for block in blocks:
        hooks.free(block)


@pytest.mark.parametrize(("library", "advice"), [("cupy", "cupy-cuda13x"), ("numba", "numba-cuda")])
def test_a_missing_library_is_named(library, advice):
    run_python(f"""
        import sys, pytest, tensorhold.{library}
        sys.modules["{library}"] = None
        with pytest.raises(tensorhold.Error, match="{advice}"):
            tensorhold.{library}.install()
    """)


def run_installed(libraries, code, **environment):
    lines = ["import numpy as np, pytest, tensorhold as th", "MIB = 1 << 20"]
    lines += [f"import tensorhold.{name}; th.{name}.install(); th.{name}.install()" for name in libraries]
    lines += ["live = lambda: th.stats()['gpu_live_bytes']", textwrap.dedent(code)]
    run_python("\n".join(lines), **environment)


@needs("cupy")
def test_cupy_computes_sleeps_and_meets_the_limit(real_gpu):
    code = """
        import cupy
        signal = np.arange(4099.0)
        with th.tag("arrays", sleepable=True):
            weights = cupy.arange(MIB)
            cupy.fft.fft(cupy.asarray(signal))
            cupy.fft.fft2(cupy.ones((67, 4099)))
        assert live() >= weights.nbytes and cupy.get_default_memory_pool().total_bytes() == 0
        th.sleep("arrays")
        assert th.stats()["gpu_sleeping_bytes"] == weights.nbytes
        np.testing.assert_allclose(cupy.fft.fft(cupy.asarray(signal)).get(), np.fft.fft(signal), atol=1e-4)
        assert round(cupy.fft.fft2(cupy.ones((67, 4099)))[0, 0].real.item()) == 67 * 4099
        import cupyx.scipy.fftpack
        with cupyx.scipy.fftpack.get_fft_plan(ones := cupy.ones(8, complex)):
            assert cupy.fft.fft(ones)[0] == 8
        th.wake("arrays")
        assert int(weights.sum()) == MIB * (MIB - 1) // 2
        with pytest.raises(cupy.cuda.memory.OutOfMemoryError, match="limit"):
            cupy.empty(300 * MIB, "uint8")
        assert cupy.empty(100 * MIB, "uint8").size == 100 * MIB and cupy.empty(0).size == 0
    """
    run_installed(["cupy"], code, TENSORHOLD_LIMIT="256MiB")


@needs("cupy")
def test_cupy_streams_and_graphs(real_gpu):
    code = """
        import cupy
        from support import delay
        def double(values):
            return (values + 1) * 2 - 2
        source = cupy.ones(MIB)
        double(source).sum()
        for job in range(200):
            with cupy.cuda.Stream(non_blocking=True) as stream:
                delay(stream.ptr, 20 * (job < 3))
                late = double(source)
            with cupy.cuda.Stream(non_blocking=True):
                assert float(cupy.zeros(MIB).sum()) == 0
            stream.synchronize()
            assert float(late.sum()) == 2 * MIB
        assert th.stats()["gpu_peak_reserved_bytes"] < 1024 * MIB

        with cupy.cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            result = double(source)
            graph = stream.end_capture()
            others = [cupy.zeros(MIB) for _ in range(4)]
            source.fill(3)
            graph.launch()
            assert float(result.sum()) == 6 * MIB and not any(each.any() for each in others)
    """
    run_installed(["cupy"], code)


@needs("numba")
def test_numba_computes_sleeps_and_keeps_views_alive(real_gpu):
    code = """
        from numba import cuda
        from support import delay
        np.row_stack = np.vstack  # numba-cuda 0.30 needs this name, which NumPy 2.5 has dropped.
        @cuda.jit
        def add(values, amount):
            values[cuda.grid(1)] += amount
        with th.tag("arrays", sleepable=True):
            values = cuda.to_device(np.arange(MIB))
        assert live() == values.nbytes
        th.sleep("arrays")
        assert live() == 0
        th.wake("arrays")
        add[MIB // 256, 256](values, 1)
        tail = values[-2:]
        del values
        assert live() == 8 * MIB and tail.copy_to_host().tolist() == [MIB - 1, MIB]
        del tail
        assert live() == 0

        first, second = cuda.stream(), cuda.stream()
        dropped = cuda.device_array(MIB, np.int64)
        delay(int(first.handle))
        add[MIB // 256, 256, first](dropped, 1)
        del dropped
        fresh = cuda.to_device(np.zeros(MIB, np.int64), second)
        cuda.synchronize()
        assert not fresh.copy_to_host().any()

        assert cuda.current_context().get_memory_info() == (248 * MIB, 256 * MIB)
        with pytest.raises(th.OutOfMemory):
            cuda.device_array(300 * MIB, np.uint8)
        with pytest.raises(NotImplementedError, match="tensorhold.share"):
            fresh.get_ipc_handle()
        assert cuda.pinned_array(4).size == cuda.managed_array(4).size == 4 and cuda.device_array(0).size == 0
    """
    run_installed(["numba"], code, TENSORHOLD_LIMIT="256MiB")


@needs("numba")
def test_numba_refuses_a_late_installation(real_gpu):
    run_python("""
        import pytest, tensorhold.numba
        from numba import cuda
        cuda.device_array(1)
        with pytest.raises(tensorhold.Error, match="call it first"):
            tensorhold.numba.install()
    """)


@needs("cupy", "numba", "torch")
def test_three_libraries_take_turns_under_one_limit(real_gpu):
    code = """
        import contextlib, cupy, tensorhold.torch, torch
        with contextlib.redirect_stderr(None):  # It says so when it compiles its shim.
            th.torch.install()
        from numba import cuda
        size = 200 * MIB
        makers = [lambda: torch.empty(size, dtype=torch.uint8, device="cuda"), lambda: cupy.empty(size, "uint8"),
                  lambda: cuda.device_array(size, np.uint8)]
        for index, make in enumerate(makers * 2):
            array = make()
            assert live() == size and torch.cuda.memory_allocated() == size * (index % 3 == 0)
            for other in makers:
                with pytest.raises((MemoryError, torch.OutOfMemoryError)):
                    other()
            del array
        assert th.stats()["gpu_peak_reserved_bytes"] <= 256 * MIB
    """
    run_installed(["cupy", "numba"], code, TENSORHOLD_LIMIT="256MiB")
