"""The models of streaming.py, the work that they do, and the measure of decoding that all contenders share."""

import dataclasses
import statistics
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from gpu_memory import Peak, Usage, release_unused, watch_peak
from report import report_figure, report_samples, seconds
from streaming_sizes import WEIGHT_DEVIATION, Sizes
from transformers import LlamaConfig, LlamaForCausalLM

import tensorhold as th

DEVICE = "cuda:0"
MIB, GB = 1 << 20, 1e9
RESIDENT = "Resident"

PROMPT_TOKENS = 128
PREFILL_SEQUENCES = 2
IMAGES, TEXT_TOKENS = 3, 512


def make_empty_llama(sizes: Sizes) -> Any:
    """Its weights are on the meta device."""
    with torch.device("meta"):
        model = LlamaForCausalLM(LlamaConfig(**sizes.llama_config())).to(torch.bfloat16)
    model.model.rotary_emb = type(model.model.rotary_emb)(model.config).to(DEVICE)
    return model.eval().requires_grad_(False)


def draw_weights(model: Any) -> Any:
    """Gives the model weights on the GPU, which are the same at each call."""
    generator = torch.Generator(DEVICE).manual_seed(0)
    weights = {}
    for name, empty in model.named_parameters():
        weights[name] = weight = torch.empty_like(empty, device=DEVICE)
        is_norm = weight.dim() == 1 and name.endswith("weight")
        weight.normal_(1 if is_norm else 0, WEIGHT_DEVIATION, generator=generator)
    model.load_state_dict(weights, assign=True)
    return model


def make_llama(sizes: Sizes) -> Any:
    return draw_weights(make_empty_llama(sizes))


def make_flux(sizes: Sizes) -> Any:
    from diffusers import FluxTransformer2DModel

    with torch.device("meta"):
        model = FluxTransformer2DModel(
            num_layers=sizes.flux_double_blocks,
            num_single_layers=sizes.flux_single_blocks,
            num_attention_heads=sizes.flux_heads,
        )
    return draw_weights(model.bfloat16().eval().requires_grad_(False))


def make_prompts(sizes: Sizes, sequences: int, tokens: int) -> Any:
    return torch.randint(sizes.vocabulary, (sequences, tokens), generator=torch.Generator().manual_seed(0)).to(DEVICE)


def make_prefill(sizes: Sizes) -> Callable[[Any], Any]:
    """Returns a function from a Llama to its logits."""
    prompts = make_prompts(sizes, PREFILL_SEQUENCES, sizes.prefill_tokens)
    return lambda model: model(input_ids=prompts, use_cache=False, logits_to_keep=1).logits


def make_diffusion_step(sizes: Sizes) -> Callable[[Any], Any]:
    """Returns a function from a FLUX transformer to its prediction."""
    shapes = {
        "hidden_states": (IMAGES, sizes.image_tokens, 64),
        "encoder_hidden_states": (IMAGES, TEXT_TOKENS, 4096),
        "pooled_projections": (IMAGES, 768),
        "timestep": (IMAGES,),
        "img_ids": (sizes.image_tokens, 3),
        "txt_ids": (TEXT_TOKENS, 3),
    }
    inputs = {name: torch.randn(shape, dtype=torch.bfloat16, device=DEVICE) for name, shape in shapes.items()}
    return lambda model: model(**inputs).sample


class Decoder:
    """Extends one prompt greedily, and keeps the logits of each step."""

    def __init__(self, sizes: Sizes, model: Any) -> None:
        self.logits: list[Any] = []
        self._model = model
        self._next_ids = make_prompts(sizes, 1, PROMPT_TOKENS)
        self._cache = None

    def step(self) -> None:
        """The first step reads the prompt. Like `generate`, each waits for its own stream and for no other."""
        output = self._model(input_ids=self._next_ids, past_key_values=self._cache, use_cache=True, logits_to_keep=1)
        self._cache, self._next_ids = output.past_key_values, output.logits.argmax(-1)
        self.logits.append(output.logits)
        torch.cuda.current_stream().synchronize()


@dataclasses.dataclass(frozen=True)
class Decoding:
    logits: list[Any]  # Of every step, on the host.
    seconds: list[float]  # Of each timed token.
    peak: Peak

    def report(self, row: str, column: str) -> None:
        report_samples("Milliseconds a token for a Llama of 16 GB", row, column, [1e3 * each for each in self.seconds])
        report_figure("Peak GPU memory of that decoding, MiB", row, column, self.peak.total / MIB)


def decode(sizes: Sizes, model: Any, baseline: Usage, watched: int = 3, warming: int = 1, timed: int = 8) -> Decoding:
    """Takes so many steps for the peak of memory, then to settle the prefetching, and then for the time."""
    torch.cuda.empty_cache()  # Not Tensorhold's pool: whatever that keeps must count against the budget.
    decoder = Decoder(sizes, model)
    with watch_peak(torch, baseline) as peak:
        for _ in range(watched):
            decoder.step()
    for _ in range(warming):
        decoder.step()
    times = [seconds(decoder.step) for _ in range(timed)]
    return Decoding([each.cpu() for each in decoder.logits], times, peak)


def load_kernels(sizes: Sizes) -> Usage:
    """Decodes with one layer, since kernels and workspaces belong to the process. Returns the baseline after that."""
    decoder = Decoder(sizes, make_llama(dataclasses.replace(sizes, layers=1)))
    decoder.step()
    decoder.step()
    del decoder
    return release_unused(torch)


def check_same_bits(what: str, outputs: list[Any], expected: list[Any]) -> None:
    """`expected` is the resident model's, which may have taken more steps."""
    for step, (output, reference) in enumerate(zip(outputs, expected[: len(outputs)], strict=True)):
        if not reference.isfinite().all():
            raise RuntimeError(f"{what}: the resident model's output {step} is not finite, and so proves nothing")
        if not torch.equal(output.view(torch.int16), reference.view(torch.int16)):
            raise RuntimeError(f"{what}: output {step} differs from the resident model's")


def make_pinned(size: int) -> Any:
    """Bytes for PyTorch that Tensorhold has pinned, which takes a fraction of PyTorch's time."""
    pinned = torch.from_numpy(np.asarray(th.empty(size, "uint8", "pinned")))
    if not pinned.is_pinned():
        raise RuntimeError("PyTorch does not see Tensorhold's pinned memory as pinned")
    return pinned


def measure_pinned_rate() -> float:
    """The bytes a second of a copy to the GPU. Call it before a cap ends: releasing the filling slows transfers."""
    host = make_pinned(512 << 20)
    card = torch.empty_like(host, device=DEVICE)
    torch.cuda.synchronize()
    return float(host.nbytes / statistics.median(seconds(lambda: card.copy_(host)) for _ in range(5)))
