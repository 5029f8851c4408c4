"""Checkpoints of Transformers models with Gaussian weights, for the benchmarks of real engines."""

import gc
from pathlib import Path
from typing import Any

import tensorhold as th

_LLAMA = {"hidden_size": 4096, "intermediate_size": 14336, "num_attention_heads": 32, "num_key_value_heads": 8}


def llama(layers: int) -> Any:
    """The layers of Llama 3 8B: 6.5 GB with 10 of them, and 16 GB with its 32."""
    import transformers

    return transformers.LlamaConfig(**_LLAMA, vocab_size=128256, num_hidden_layers=layers)


def experts() -> Any:
    """Mixtral's architecture with 32 experts in each of 11 layers, which Transformers fuses as it loads: 6.7 GB."""
    import transformers

    sizes = {"hidden_size": 2048, "intermediate_size": 1408, "num_attention_heads": 16, "num_local_experts": 32}
    return transformers.MixtralConfig(**sizes, num_hidden_layers=11)


def write(config: Any, folder: Path) -> int:
    """Returns the bytes of the weights. The files stay in the page cache."""
    import torch
    import transformers

    torch.manual_seed(0)
    with torch.device("cuda"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    if config.model_type == "llama":
        model.config.architectures = [type(model).__name__]
        model.config.save_pretrained(folder)
        th.save(model.state_dict(), folder / "model.safetensors", metadata={"format": "pt"}, shard_bytes=5 << 30)
    else:
        model.save_pretrained(folder, max_shard_size="5GB")  # It takes the experts apart again.
    size = sum(each.nbytes for each in model.parameters())
    del model
    gc.collect()
    torch.cuda.empty_cache()
    return int(size)
