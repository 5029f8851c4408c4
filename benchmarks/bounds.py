"""Every bound on the benchmarks' figures, by section. `make bench` fails when one is missed.

They are set for an H100 or H200. tooling/bound.py explains the fields.
"""

from tooling.bound import Bound
from tooling.names import CACHED, CALL, EXPANDABLE, FIRST_FOOTPRINT, KERNELS, LOADERS, POOL_PEERS, TORCH_MODES, TRACES
from tooling.results import OURS

_HIT = "Nanoseconds a call for a hit"
_MISS = "Microseconds for a block that fits no hole"
_LONE_HITS = ("16 small blocks", "16 large blocks")
_CROWDED_HITS = ("16 among 100,000", "All 100,000 at random", "Among 100,000 holes")

_POOL = [
    Bound(CALL, TRACES, at_most=1 / 5, of=POOL_PEERS, on_mean=True),
    Bound(CALL, TRACES, at_most=1 / 1.5, of=POOL_PEERS),
    Bound(FIRST_FOOTPRINT, TRACES, at_most=1.03),
    Bound("Footprint after 30 passes", TRACES, at_most=1, of=[EXPANDABLE]),
    Bound(_HIT, _LONE_HITS, at_most=60),
    Bound(_HIT, _CROWDED_HITS, at_most=120),
    Bound(_HIT, _LONE_HITS + _CROWDED_HITS, at_most=80, column="Tensorhold, raw stream handle"),
    Bound(KERNELS, [FIRST_FOOTPRINT], at_most=1, of=[*TORCH_MODES, "RMM pool"]),
    Bound(KERNELS, ["First pass, ms", "Later pass, ms"], at_most=1, of=TORCH_MODES),
    Bound(_MISS, ["320 streams"], at_most=2, of_row="32 streams"),
    Bound("Million calls a second", ["8 threads, each on its own stream"], at_least=12, of=POOL_PEERS),
]

_SERVING = ("One stream", "Four streams")
_LIMITED_STEP = "That step under a limit of 1.05 times its peak"

_TORCH_POOL = [
    Bound(CALL, TRACES, at_most=1 / 3, of=TORCH_MODES, on_mean=True),
    Bound("Footprint after 10 passes", TRACES, at_most=1, of=[EXPANDABLE]),
    Bound("Serving: 99.9th percentile of an allocation, µs", _SERVING, at_most=3, of=[EXPANDABLE]),
    Bound("Serving: steps completed", ["Four streams"], at_least=0.99, of=[EXPANDABLE]),
    Bound("Serving: peak reserved, MiB", _SERVING, at_most=1, of=[EXPANDABLE]),
    Bound("A repeated step of large blocks", ["Footprint"], at_most=1, of=[EXPANDABLE]),
    Bound("Pages moved in that step, without a limit", ["Passes 11 to 30"], at_most=0),
    Bound(_LIMITED_STEP, ["Passes completed of 12"], at_least=12),
    Bound(_LIMITED_STEP, ["Footprint"], at_most=1.05),
    Bound(_MISS, ["15,000 blocks"], at_most=2, of_row="1,500 blocks"),
]

_ON_ONE_STREAM = ("llm-generate", "llm-finetune", "moe-finetune")
_ON_SEVERAL_STREAMS = ("vision-streams", "long-jobs")

_MODELS = [
    Bound("Footprint", _ON_ONE_STREAM, at_most=1.03),
    Bound("Footprint", _ON_SEVERAL_STREAMS, at_most=1, of=[EXPANDABLE]),
    Bound("Seconds for a later pass", _ON_ONE_STREAM + _ON_SEVERAL_STREAMS, at_most=1.02, of=TORCH_MODES),
    Bound("Pinning 5 buffers of 1.2 GiB", ["Pinned, GiB"], at_most=6.1),
    Bound("Pinning 5 buffers of 1.2 GiB", ["Seconds"], at_most=1 / 5, of=["PyTorch"]),
]

_CUPY_ROWS = [f"CuPy, {size}, {place} stream" for place in ("default", "own") for size in ("4 KiB", "32 MiB")]

_ARRAYS = [Bound("Microseconds to make and drop an array", _CUPY_ROWS, at_most=1, of=["The library's own"])]

_DENSE, _EXPERTS = "Dense, 6.5 GB", "Experts, 6.7 GB"

_PRETRAINED = [
    Bound("Seconds for from_pretrained", [_DENSE], at_most=1 / 3.5, of=["Transformers"]),
    Bound("Seconds for from_pretrained", [_EXPERTS], at_most=1 / 2, of=["Transformers"]),
    Bound("Peak GPU memory of from_pretrained, MiB", [_DENSE, _EXPERTS], at_most=1, of=["Transformers"], or_plus=128),
    Bound("GB/s", ["A bare load of 6.5 GB"], at_least=0.9, of=["A pinned copy"]),
    Bound("Seconds that a save of 8 GB stops the program", ["From the second on"], at_most=1.2, of=["A pinned copy"]),
]

_IN_VLLM = "vLLM with a model of 16 GB"

_VLLM = [
    Bound(_IN_VLLM, ["Loading the weights, s"], at_most=1 / 4, of=["vLLM"]),
    Bound(_IN_VLLM, ["Loading the weights, s"], at_most=1, of=["InstantTensor"]),
    Bound(_IN_VLLM, ["The first sleep, s"], at_most=1 / 5, of=["vLLM"]),
    Bound(_IN_VLLM, ["A later sleep and wake, s"], at_most=1 / 1.8, of=["vLLM"]),
    Bound(_IN_VLLM, ["Checksum of the tokens, modulo 100,000"], at_least=1, at_most=1, of=["vLLM"]),
    Bound(_IN_VLLM, ["A token, ms", "Blocks of KV cache"], at_least=0.99, at_most=1.01, of=["vLLM"]),
]

_HANDOVER = "Milliseconds to open, copy and drop 290 tensors"

_SHARING = [
    Bound(_HANDOVER, ["Each in turn", "All opened, then dropped"], at_most=1, of=["PyTorch"]),
    Bound(_HANDOVER, ["One ticket"], at_most=1 / 3, of=["PyTorch"]),
]

_FROM_PYTHON = "Microseconds from Python, on the GPU"

_EXCHANGE = [
    Bound(_FROM_PYTHON, ["First import of a PyTorch tensor", "A later import of it"], at_most=1),
    Bound(_FROM_PYTHON, ["A slice"], at_most=0.5),
]

_VIEWS = [
    Bound("Nanoseconds", ["Slice a tensor and drop the view"], at_most=40, column="At the slowest depth"),
    Bound("Nanoseconds", ["data() of a view"], at_most=6, column="At the slowest depth"),
]

_REFERENCE = ["Reference"]
_BLOCKS = "4,096 scattered blocks, GB/s"
_LARGER_BLOCKS = [f"{size} KiB blocks {way} GPU" for size in (32, 256) for way in ("to", "from")]
_TRANSPOSES = [
    f"Transpose, {matrix}"
    for matrix in ("f32, 16384 x 16384", "bf16, 16384 x 32768", "u8, 32768 x 32768", "f32, 16381 x 16383")
]
_ROUTES = ("Pinned to GPU", "GPU to pinned", "GPU to GPU", "Pageable to GPU", "GPU to pageable")
_SIZES = ("64 B", "256 B", *(f"{count} {unit}" for unit in ("KiB", "MiB") for count in (1, 4, 16, 64, 256)), "1 GiB")
_CONTIGUOUS = [f"{route}, {size}" for route in _ROUTES for size in _SIZES]

_COPIES = [
    Bound(_BLOCKS, ["4 KiB blocks to GPU", "4 KiB blocks from GPU"], at_least=0.8, of=_REFERENCE),
    Bound(_BLOCKS, _LARGER_BLOCKS, at_least=0.88, of=_REFERENCE),
    Bound("Columns of a pinned matrix, GB/s", ["Columns to GPU, 32 KiB rows"], at_least=0.85, of=_REFERENCE),
    Bound("On the GPU, GB/s", _TRANSPOSES, at_least=0.85, of=_REFERENCE),
    Bound("On the GPU, GB/s", ["f32 to bf16"], at_least=0.93, of=_REFERENCE),
    Bound("f32 to bf16 on the host, GB/s", ["One thread", "All threads"], at_least=1, of=["PyTorch"]),
    Bound("Pageable memory, GB/s", ["Pageable to GPU"], at_least=0.85, of=_REFERENCE),
    Bound("Pageable memory, GB/s", ["GPU to pageable"], at_least=0.7, of=_REFERENCE),
    Bound("Pinned memory", ["Staging held after pageable copies, MiB"], at_most=128),
    Bound("Pinned memory", ["Pinning 2 GiB, GB/s"], at_least=6, of=["cudaHostAlloc"]),
    Bound("Pinned memory", ["Waste by getPinnedStats, MiB", "Waste by the resident set, MiB"], at_most=2),
    Bound("Microseconds for one contiguous copy", _CONTIGUOUS, at_most=1.05, of=["cudaMemcpyAsync"], or_plus=0.2),
]

_BY_DMA = [f"{size} KiB blocks {way} GPU" for size in ("128", "1,024") for way in ("to", "from")]

_BESIDE_A_MODEL = [
    Bound(f"Milliseconds that {model} loses to 256 MiB of blocks", _BY_DMA, at_most=0.5)
    for model in ("decoding", "a prefill")
]

_GROWTH = [Bound("Growth", ["Growing 16 GiB by 1 GiB while a kernel runs, ms"], at_most=5)]

_SLEEP_TIMES = "Milliseconds for a model of 16 GB"
_SLEEP_RATES = "GB/s of the model's bytes"
_ASLEEP = "Memory of that model asleep"
_PINNED = ["A pinned copy"]
_SAVER = ["torch_memory_saver"]

_SLEEP = [
    Bound(_SLEEP_RATES, ["Wake of changed weights"], at_least=1.3, of=_PINNED),
    Bound(_SLEEP_RATES, ["Sleep of changed weights"], at_least=1.2, of=_PINNED),
    Bound(_SLEEP_RATES, ["Sleep of random bytes", "Wake of random bytes"], at_least=0.92, of=_PINNED),
    Bound(_SLEEP_TIMES, ["Sleep, weights unchanged"], at_most=40),
    Bound(_SLEEP_TIMES, ["Sleep, 1% changed"], at_most=50),
    Bound(_SLEEP_TIMES, ["The first sleep, with pinning"], at_most=1 / 6, of=_SAVER),
    Bound(_SLEEP_TIMES, ["Swap, weights unchanged"], at_most=1 / 2.5, of=_SAVER),
    Bound(_SLEEP_TIMES, ["Swap, all changed", "Wake beside a kernel of a second"], at_most=1.25, of_row="Wake"),
    Bound(_ASLEEP, ["Pinned bytes over the weights'"], at_most=0.73),
    Bound(_ASLEEP, ["GPU MiB, with a graph, by the driver's count"], at_most=0.002 * 16.06e9 / 2**20),
    Bound(_ASLEEP, ["The same with the contents dropped"], at_most=16),
]

_PACKING = [Bound("Pinned bytes over the weights', in bf16", ["HuggingFaceTB/SmolLM2-135M-Instruct"], at_most=0.73)]

_TAGS = [Bound(_HIT, ["Under a tag", "Under a sleepable tag"], at_most=1, of_row="Without a tag", or_plus=10)]

_PAGE = "Microseconds for one page of 2 MiB"
_UNDER_KERNELS = ("Under a kernel of one block", "Under a kernel that fills every SM")

_SPARSE = [
    Bound("Milliseconds to commit 1 GiB of 64", _UNDER_KERNELS, at_most=2),
    Bound(
        "A kernel reading 8 GiB, GB/s",
        ["Pages of the default size", "Pages of 2 MiB"],
        at_least=0.98,
        of=["cuMemAlloc"],
    ),
    Bound(_PAGE, ["Committing", "Decommitting", "The two in turn"], at_most=1.5, of=["Driver calls"]),
    Bound(_PAGE, ["Committing", "The two in turn"], at_most=1.5, of=["Driver calls and zeroing"]),
]

_GROUPS = [
    Bound("Milliseconds to allocate among four ranks", ["A group's first tensor, of 64 MiB"], at_most=20),
    Bound("Milliseconds to allocate among four ranks", ["A later one in the same arena"], at_most=1),
    Bound("Local access, GB/s", ["f32 to bf16"], at_least=0.98, of=["cuMemAlloc"]),
]

_DIRECT = "Tensorhold, with direct I/O"

_LOADING = [
    Bound(CACHED, ["GB/s"], at_least=0.7, of=["A copy of 1 GiB from pinned memory"]),
    Bound(CACHED, ["GB/s"], at_least=1.5, of=LOADERS),
    Bound(CACHED, ["Seconds"], at_most=1 / 3, column="One shard of 8", of=[OURS]),
    Bound(CACHED, ["Peak host MiB above the baseline"], at_most=256),
    Bound("From the disk", ["GB/s"], at_least=0.9, column=_DIRECT, of=["Direct reads that keep nothing"]),
    Bound("Seconds to open a file and list it", ["100,000 tensors"], at_most=1),
]

_TOKEN = "Milliseconds a token for a Llama of 16 GB"
_OVER_RESIDENT = "Time over the resident model's, by rounds"
_DECODING = ("Half streamed", "All streamed")
_LONG_PASSES = ("Prefill, Llama of 16 GB", "Diffusion step, FLUX of 24 GB")
_WHOLE_MODEL = ("Whole model, on PyTorch's allocator", "Whole model, on Tensorhold's allocator")
_FROM_FILES = "Half streamed, from the files"
_GROUP_OFFLOADING = ("Group offloading, leaf_level", "Group offloading, block_level")

_STREAMING = [
    # A token within 10% of the resident model's would do too, but over PCIe that is far harder than this rate.
    Bound("GB/s of the streamed bytes in that decoding", _DECODING, at_least=1.25, of=_PINNED),
    Bound(_TOKEN, _DECODING, at_most=1 / 8, of=["accelerate"]),
    Bound(_TOKEN, _DECODING, at_most=1 / 1.5, of=_GROUP_OFFLOADING),
    Bound(_TOKEN, _DECODING, at_most=1 / 1.2, of=["comfy-aimdo"]),
    Bound(_OVER_RESIDENT, _LONG_PASSES, at_most=1.05),
    Bound(_OVER_RESIDENT, _WHOLE_MODEL, at_most=1.01),
    Bound(
        "GPU memory for weights and staging, MiB",
        [*_DECODING, *_LONG_PASSES, _FROM_FILES],
        at_most=1,
        of=["The budget"],
    ),
    Bound(
        "Peak host memory, loading included, MiB",
        [_FROM_FILES],
        at_most=1,
        of=["0.75 of the streamed bytes"],
        or_plus=512,
    ),
]

BOUNDS = {
    "pool": _POOL,
    "torch-pool": _TORCH_POOL,
    "models": _MODELS,
    "exchange": _EXCHANGE,
    "arrays": _ARRAYS,
    "pretrained": _PRETRAINED,
    "vllm": _VLLM,
    "views": _VIEWS,
    "copies": _COPIES,
    "blocks": _BESIDE_A_MODEL,
    "sleep": _SLEEP,
    "packing": _PACKING,
    "growth": _GROWTH,
    "tags": _TAGS,
    "sparse": _SPARSE,
    "groups": _GROUPS,
    "sharing": _SHARING,
    "loading": _LOADING,
    "streaming": _STREAMING,
    "scaling": [],
    "report": [],
}
