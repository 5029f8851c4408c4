"""The tables, rows and columns that the bounds and the headlines both name."""

CACHED = "From the page cache"
CALL = "Nanoseconds a call in a later pass"
FIRST_FOOTPRINT = "Footprint in the first pass"
KERNELS = "vision-streams with kernels"
TRACES = ("llm-finetune", "llm-generate", "moe-finetune", "vision-streams")

EXPANDABLE = "PyTorch, expandable segments"
TORCH_MODES = ("PyTorch", EXPANDABLE)
POOL_PEERS = (*TORCH_MODES, "cudaMallocAsync", "RMM pool", "RMM arena")
LOADERS = ("safetensors", "fastsafetensors", "Run:ai streamer")
_COPIERS = ("cudaMemcpy", "cudaMemcpyAsync", "cudaMemcpyBatchAsync")
OFFLOADERS = ("accelerate", "Group offloading", "comfy-aimdo")
_ALLOCATORS = ("cudaHostAlloc", "cuMemAlloc", "Allocating and copying", "The library's own")
_IN_ENGINES = ("torch_memory_saver", "Transformers", "vLLM", "InstantTensor", "safetensors' prefetch")
_PEERS = {*POOL_PEERS, *LOADERS, *_COPIERS, *OFFLOADERS, *_ALLOCATORS, *_IN_ENGINES}


def is_peer(column: str) -> bool:
    """Other columns are Tensorhold's, or show what the hardware can do. Any settings follow a comma."""
    return column.partition(",")[0] in _PEERS
