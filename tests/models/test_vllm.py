"""Real vLLM, with graphs, in the engine's own process."""

import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest
import torch

pytestmark = pytest.mark.skipif(importlib.util.find_spec("vllm") is None, reason="needs vLLM 0.36")


def test_sleeps_reloads_and_takes_turns(kernels, tmp_path):
    import transformers

    config = transformers.LlamaConfig(
        hidden_size=4096, intermediate_size=4096, num_hidden_layers=2, num_attention_heads=32, num_key_value_heads=8
    )
    for seed, name in enumerate(("first", "second")):
        torch.manual_seed(seed)
        with torch.device("cuda"):
            transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(tmp_path / name)
    torch.cuda.empty_cache()
    script = Path(__file__).with_name("vllm_turns.py")
    subprocess.run([sys.executable, script, tmp_path / "first", tmp_path / "second"], check=True, timeout=800)
