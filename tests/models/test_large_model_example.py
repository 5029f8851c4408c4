"""examples/large_model.py, on generated models."""

import re
import runpy
import sys
from pathlib import Path

import pytest
import torch
from support import ON_STAND_IN
from torch.nn.attention import SDPBackend, sdpa_kernel

transformers = pytest.importorskip("transformers")
tokenizers = pytest.importorskip("tokenizers")


@pytest.fixture
def example(any_kernels, monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["large_model.py", *map(str, arguments), "--prompt", "5 6 7", "--steps", "2"])
        with sdpa_kernel([SDPBackend.MATH] if ON_STAND_IN else list(SDPBackend.__members__.values())[1:]):
            runpy.run_path(Path(__file__).parents[2] / "examples/large_model.py", run_name="__main__")
        output = capsys.readouterr().out
        weights, peak = map(int, re.search(r"(\d+) MiB of weights ran in (\d+) MiB", output).groups())
        assert peak < weights
        return output

    return run


def make_tokenizer():
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({str(each): each for each in range(256)}, "0"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=words, eos_token="2", pad_token="0", model_max_length=8
    )


def test_a_language_model(example, tmp_path):
    sizes = {"hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 8, "num_attention_heads": 4}
    transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=256, **sizes)).save_pretrained(tmp_path)
    make_tokenizer().save_pretrained(tmp_path)
    assert "'5 6 7 " in example("text", tmp_path, "--budget", "14MiB")


def test_a_diffusion_transformer(example, tmp_path):
    diffusers = pytest.importorskip("diffusers")
    clip = transformers.CLIPTextConfig(
        vocab_size=256, hidden_size=32, intermediate_size=32, num_hidden_layers=1, num_attention_heads=2
    )
    t5 = transformers.T5Config(vocab_size=256, d_model=256, d_ff=256, num_layers=2, num_heads=2)
    sizes = {"attention_head_dim": 64, "num_attention_heads": 4, "axes_dims_rope": (16, 24, 24)}
    sizes |= {"joint_attention_dim": 256, "pooled_projection_dim": 32}
    pipeline = diffusers.FluxPipeline(
        scheduler=diffusers.FlowMatchEulerDiscreteScheduler(),
        vae=diffusers.AutoencoderKL(block_out_channels=(8,), norm_num_groups=4, latent_channels=1, shift_factor=0.1),
        text_encoder=transformers.CLIPTextModel(clip),
        tokenizer=make_tokenizer(),
        text_encoder_2=transformers.T5EncoderModel(t5),
        tokenizer_2=make_tokenizer(),
        transformer=diffusers.FluxTransformer2DModel(in_channels=4, num_layers=3, num_single_layers=3, **sizes),
    )
    pipeline.to(torch.bfloat16).save_pretrained(tmp_path)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(diffusers.FluxPipeline, "default_sample_size", property(lambda _: 8, lambda *_: None), False)
        example("image", tmp_path, "--budget", "18MiB", "--output", tmp_path / "image.png")
    assert (tmp_path / "image.png").read_bytes().startswith(b"\x89PNG")
