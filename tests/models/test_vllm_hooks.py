"""The plugin's logic, under a few modules that stand in for vLLM. test_vllm.py runs the real one."""

import importlib.metadata
import sys
import types

import pytest
import torch
from support import run_python

import tensorhold as th


class DefaultModelLoader:
    def __init__(self, load_config):
        self.load_config = load_config

    def _get_weights_iterator(self, files):
        module = sys.modules["vllm.model_executor.model_loader.default_loader"]
        return module.safetensors_weights_iterator(files, False, None, local_expert_ids={0})


@pytest.fixture
def vllm(monkeypatch):
    """Gives the root module, with what was registered as its attributes."""

    class WorkerBase:
        def __init__(self, backend):
            config = types.SimpleNamespace(sleep_mode_backend=backend, enable_sleep_mode=True)
            self.vllm_config = types.SimpleNamespace(model_config=config)

    loaders, backends, settings = {}, [], [{"expandable": True}]
    factory = types.SimpleNamespace(register_backend=lambda *names: backends.append(names))
    modules = {
        "vllm": {
            "__version__": "0.36.1",
            "loaders": loaders,
            "backends": backends,
            "settings": settings,
            "Worker": WorkerBase,
        },
        "vllm.device_allocator": {"DEFERRABLE_TAGS": ("weights", "kv_cache")},
        "vllm.device_allocator.alloc_conf": {
            "EXPANDABLE_SEGMENTS": "expandable",
            "current_alloc_conf": lambda: settings[-1],
            "conf_flag_enabled": lambda conf, flag: conf[flag],
            "with_conf_flag": lambda conf, flag, value: conf | {flag: value},
            "set_alloc_conf": settings.append,
        },
        "vllm.device_allocator.sleep_mode_backend": {"SleepModeBackend": object, "SleepModeBackendFactory": factory},
        "vllm.model_executor.model_loader": {
            "register_model_loader": lambda name: lambda kind: loaders.setdefault(name, kind)
        },
        "vllm.model_executor.model_loader.default_loader": {
            "DefaultModelLoader": DefaultModelLoader,
            "safetensors_weights_iterator": None,
        },
        "vllm.model_executor.model_loader.weight_utils": {
            "_natural_sort_key": str,
            "should_skip_weight": lambda name, _experts: name == "skipped",
        },
        "vllm.v1.worker.worker_base": {"WorkerBase": WorkerBase},
    }
    for name, members in modules.items():
        monkeypatch.setitem(sys.modules, name, module := types.ModuleType(name))
        vars(module).update(members)
    (entry,) = importlib.metadata.entry_points(group="vllm.general_plugins", name="tensorhold")
    for _ in range(2):
        entry.load()()
    yield sys.modules["vllm"]
    for name in [name for name in sys.modules if name.startswith("tensorhold_vllm")]:
        del sys.modules[name]


def make_loader(vllm):
    return vllm.loaders["tensorhold"](types.SimpleNamespace(load_format="tensorhold", safetensors_load_strategy=None))


def test_is_idle_unless_asked_for(vllm):
    assert len(vllm.backends) == 1 and list(vars(vllm.Worker("cumem"))) == ["vllm_config"]
    run_python("import sys, tensorhold_vllm; assert 'tensorhold' not in sys.modules")


def test_an_unsupported_release_is_named_only_when_asked_for(vllm):
    vllm.__version__ = "0.40.0"
    vllm.Worker("cumem")
    for ask in (lambda: vllm.Worker("tensorhold"), lambda: make_loader(vllm)):
        with pytest.raises(RuntimeError, match=r"supports vLLM 0\.36, but this is 0\.40\.0"):
            ask()


def test_weights_come_in_order_and_in_batches(vllm, gpu, tmp_path, monkeypatch):
    monkeypatch.setattr("tensorhold_vllm.loader._MOST_BATCH_BYTES", 4096)
    weights = {name: torch.randn(512) for name in ("c", "a", "skipped", "b", "e", "d")}
    items = list(weights.items())
    files = [th.save(dict(items[4:]), tmp_path / "2.safetensors"), th.save(dict(items[:4]), tmp_path / "1.safetensors")]
    read = list(make_loader(vllm)._get_weights_iterator(files))
    assert [name for name, _ in read] == list("abcde")
    assert all(tensor.is_cuda and torch.equal(tensor.cpu(), weights[name]) for name, tensor in read)


def test_both_levels_and_a_wake_by_tags(vllm, gpu):
    worker, tensors = vllm.Worker("tensorhold"), {}
    for tag, names in {"weights": ["weight", "buffer"], "runtime": ["runtime"], "kv_cache": ["cache"]}.items():
        with worker._maybe_get_memory_pool_context(tag=tag):
            tensors |= {name: torch.ones(1 << 20).cuda() for name in names}
            torch.empty(32 << 20, dtype=torch.uint8, device="cuda")
            assert vllm.settings[-1] == {"expandable": False}
    with worker._maybe_get_memory_pool_context("runtime"), worker._maybe_get_memory_pool_context("workspace"):
        pass
    backend = worker._sleep_mode_backend
    assert vllm.settings[-1] == {"expandable": True}

    def awake():
        return [name.split()[2] for name, tag in th.stats()["tags"].items() if "vLLM" in name and not tag["asleep"]]

    def whole():
        return [name for name, tensor in tensors.items() if tensor.cpu().all()]

    backend.suspend()
    assert awake() == [] and th.stats()["gpu_sleeping_bytes"] == 60 << 20
    backend.resume(["weights"])
    assert awake() == ["weights", "runtime", "workspace"]
    backend.resume(["kv_cache"])
    assert whole() == ["weight", "buffer", "runtime"]
    backend.discard(("kv_cache",))
    assert awake() == ["weights", "runtime", "workspace"]
    backend.suspend({tensors["weight"].data_ptr()})
    backend.resume()
    assert whole() == ["buffer", "runtime"]
