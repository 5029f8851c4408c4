"""The sizes of streaming.py's models, inputs and budgets, and its checkpoint. Nothing here imports PyTorch."""

import dataclasses
import json
import math
import struct
from pathlib import Path
from typing import Any

import numpy as np

HALF, ALL = "Half streamed", "All streamed"
WEIGHT_DEVIATION = 0.02
CAP_MARGIN = 1 << 30  # By how much the cap on GPU memory exceeds a budget, for decoding's activations and rounding.

_BF16_BYTES = 2
_HEAD_SIZE = 128
_QUERIES_PER_KEY = 4


@dataclasses.dataclass(frozen=True)
class Sizes:
    """The defaults are those of Llama 3 8B and FLUX.1."""

    hidden: int = 4096
    layers: int = 32
    vocabulary: int = 128256
    prefill_tokens: int = 8192  # Of each sequence.
    flux_heads: int = 24
    flux_double_blocks: int = 19
    flux_single_blocks: int = 38
    image_tokens: int = 4096  # Of each image.
    long_rounds: int = 5  # Of a prefill or a diffusion step.
    token_rounds: int = 200  # With a budget that fits the whole model.

    def llama_config(self) -> dict[str, Any]:
        return {
            "hidden_size": self.hidden,
            "intermediate_size": self.hidden * 7 // 2,
            "num_attention_heads": self.hidden // _HEAD_SIZE,
            "num_key_value_heads": self.hidden // _HEAD_SIZE // _QUERIES_PER_KEY,
            "num_hidden_layers": self.layers,
            "vocab_size": self.vocabulary,
            "max_position_embeddings": 8192,
        }

    def llama_shapes(self) -> dict[str, tuple[int, ...]]:
        hidden, inner, keys = self.hidden, self.llama_config()["intermediate_size"], self.hidden // _QUERIES_PER_KEY
        layer = {
            "self_attn.q_proj": (hidden, hidden),
            "self_attn.k_proj": (keys, hidden),
            "self_attn.v_proj": (keys, hidden),
            "self_attn.o_proj": (hidden, hidden),
            "mlp.gate_proj": (inner, hidden),
            "mlp.up_proj": (inner, hidden),
            "mlp.down_proj": (hidden, inner),
            "input_layernorm": (hidden,),
            "post_attention_layernorm": (hidden,),
        }
        shapes: dict[str, tuple[int, ...]] = {"model.embed_tokens.weight": (self.vocabulary, hidden)}
        for index in range(self.layers):
            shapes |= {f"model.layers.{index}.{name}.weight": shape for name, shape in layer.items()}
        return shapes | {"model.norm.weight": (hidden,), "lm_head.weight": (self.vocabulary, hidden)}

    def llama_bytes(self, prefix: str = "") -> int:
        """The bytes of the weights whose names start with `prefix`."""
        shapes = self.llama_shapes()
        return _BF16_BYTES * sum(math.prod(shapes[name]) for name in shapes if name.startswith(prefix))

    @property
    def layer_bytes(self) -> int:
        return self.llama_bytes("model.layers.0.")

    def decoding_budgets(self) -> dict[str, int]:
        """By row. Each has room to stage the block that runs, and the one that arrives."""
        return {
            HALF: self.llama_bytes() // 2 + 2 * self.layer_bytes,
            ALL: self.llama_bytes("lm_head.") + self.layer_bytes * 4 // 3,
        }


FULL = Sizes()
SMALL = Sizes(
    hidden=2048,
    layers=16,
    vocabulary=32768,
    prefill_tokens=1024,
    flux_heads=12,
    flux_double_blocks=4,
    flux_single_blocks=24,
    image_tokens=256,
    long_rounds=2,
    token_rounds=10,
)


def write_checkpoint(sizes: Sizes, folder: Path) -> None:
    """Writes the Llama as safetensors. To be quick, each matrix repeats a stretch of the same Gaussian values."""

    def to_bf16(values: Any) -> Any:
        return (values.view(np.uint32) >> 16).astype(np.uint16)

    config = sizes.llama_config() | {"model_type": "llama", "architectures": ["LlamaForCausalLM"], "dtype": "bfloat16"}
    (folder / "config.json").write_text(json.dumps(config))
    shapes, end = sizes.llama_shapes(), 0
    header: dict[str, object] = {"__metadata__": {"format": "pt"}}
    for name, shape in shapes.items():
        start, end = end, end + _BF16_BYTES * math.prod(shape)
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)

    gaussian = to_bf16(WEIGHT_DEVIATION * np.random.default_rng(0).standard_normal(1 << 24, np.float32))
    ones = to_bf16(np.ones(sizes.hidden, np.float32))
    with (folder / "model.safetensors").open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for index, shape in enumerate(shapes.values()):
            # Each matrix starts at another place, so that no two are equal.
            values, count = ones if len(shape) == 1 else gaussian[index:], math.prod(shape)
            for written in range(0, count, len(values)):
                file.write(values[: count - written])
