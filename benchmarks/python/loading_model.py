"""The loading benchmark's checkpoint: Llama 2 7B's tensors, filled with seeded random bits."""

import math
from typing import Any

import numpy as np

HIDDEN, INNER, VOCABULARY = 4096, 11008, 32000
LAYER = {
    "input_layernorm": (HIDDEN,),
    **{f"self_attn.{each}_proj": (HIDDEN, HIDDEN) for each in "qkvo"},
    "post_attention_layernorm": (HIDDEN,),
    "mlp.gate_proj": (INNER, HIDDEN),
    "mlp.up_proj": (INNER, HIDDEN),
    "mlp.down_proj": (HIDDEN, INNER),
}
# Each tensor starts this many elements further into one random array, so that no two are equal.
STEP = 1009


def weights(layers: int) -> dict[str, Any]:
    shapes = {
        "model.embed_tokens": (VOCABULARY, HIDDEN),
        **{f"model.layers.{layer}.{name}": shape for layer in range(layers) for name, shape in LAYER.items()},
        "model.norm": (HIDDEN,),
        "lm_head": (VOCABULARY, HIDDEN),
    }
    count = VOCABULARY * HIDDEN + len(shapes) * STEP
    bits = np.random.default_rng(0).integers(1 << 16, size=count, dtype=np.uint16).view(np.float16)
    return {
        f"{name}.weight": bits[index * STEP :][: math.prod(shape)].reshape(shape)
        for index, (name, shape) in enumerate(shapes.items())
    }


def split_axis(name: str) -> int | None:
    """Where tensor parallelism cuts a weight. Every rank has the norms whole."""
    return None if "norm" in name else 1 if "o_proj" in name or "down_proj" in name else 0
