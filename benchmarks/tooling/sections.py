"""The sections that can be measured alone. Each has one program and one result file."""

import dataclasses

_TORCH = ("torch",)


@dataclasses.dataclass(frozen=True)
class Section:
    heading: str  # In docs/reference/performance.md.
    command: tuple[str, ...]  # From the repository's root. {build} stands for the build folder.
    packages: tuple[str, ...] = ()  # The Python distributions whose versions the result records.
    runs_by_default: bool = True


SECTIONS = {
    "pool": Section("The pool", ("{build}/benchmarks/poolBenchmark",), _TORCH),
    "torch-pool": Section(
        "The pool through PyTorch",
        ("benchmarks/python/torch_pool.py", "--replayer", "{build}/benchmarks/torchReplay.so"),
        _TORCH,
    ),
    "models": Section("PyTorch", ("benchmarks/python/models.py",), ("torch", "transformers", "timm")),
    "exchange": Section("PyTorch", ("benchmarks/python/exchange.py",), _TORCH),
    # `make bench` installs neither library.
    "arrays": Section("CuPy and Numba", ("benchmarks/python/arrays.py",), ("cupy-cuda13x", "numba-cuda"), False),
    "views": Section("Views", ("{build}/benchmarks/viewBenchmark",)),
    "copies": Section("Copies", ("{build}/benchmarks/copyBenchmark",), _TORCH),
    "blocks": Section("Copies", ("benchmarks/python/blocks_beside_model.py",), _TORCH),
    "sleep": Section("Sleep and swap", ("benchmarks/python/sleep.py",), _TORCH),
    "packing": Section("Sleep and swap", ("benchmarks/python/packing.py",)),
    "growth": Section("Growth and tags", ("benchmarks/python/growth.py",), _TORCH),
    "tags": Section("Growth and tags", ("{build}/benchmarks/tagBenchmark",)),
    "sparse": Section("Sparse tensors", ("{build}/benchmarks/sparseBenchmark",)),
    "groups": Section("Tensors across ranks", ("{build}/benchmarks/groupBenchmark",)),
    "sharing": Section("Weights between processes", ("benchmarks/python/sharing.py",), _TORCH),
    "loading": Section(
        "Loading",
        ("benchmarks/python/loading.py", "--folder", "{build}"),
        ("torch", "safetensors", "fastsafetensors", "runai-model-streamer"),
    ),
    "pretrained": Section(
        "Transformers and vLLM",
        ("benchmarks/python/pretrained.py", "--folder", "{build}"),
        ("torch", "transformers", "safetensors", "instanttensor"),
    ),
    # vLLM pins its own PyTorch, so `make bench` does not install it.
    "vllm": Section(
        "Transformers and vLLM", ("benchmarks/python/vllm_engine.py", "--folder", "{build}"), ("torch", "vllm"), False
    ),
    "streaming": Section(
        "Models larger than the GPU",
        ("benchmarks/python/streaming.py", "--folder", "{build}"),
        ("torch", "transformers", "diffusers", "accelerate", "comfy-aimdo"),
    ),
    "scaling": Section("At ten times the count", ("{build}/benchmarks/scalingBenchmark",)),
    # It needs a browser, which `make bench` does not install.
    "report": Section("The report", ("benchmarks/python/report_page.py", "{build}/bin/tensorhold"), (), False),
}
