"""The workloads of models.py: the models behind the files in traces/, with fewer and somewhat smaller requests.

Each function builds a model on the GPU and returns its pass. Every pass has the same sizes and the same inputs. Each
seed is the first whose sizes suit a pass of under a second on an H100, with three workers sharing the card.
"""

import itertools
import random
from collections.abc import Callable

import timm
import torch
from transformers import AutoModelForCausalLM, LlamaConfig, MixtralConfig, PretrainedConfig, PreTrainedModel

DEVICE = "cuda"
NEW_TOKENS = 10
STREAMS = 4

# Queues one pass, and returns the tokens that it generated, if any.
Pass = Callable[[], list[int]]


def draw_shapes(seed: int, count: int, batches: tuple[int, int], lengths: tuple[int, int]) -> list[tuple[int, int]]:
    """Batch sizes and sequence lengths, uniform over the two closed ranges."""
    draw = random.Random(seed)
    return [(draw.randint(*batches), draw.randint(*lengths)) for _ in range(count)]


def llama_config() -> PretrainedConfig:
    """Llama 3.2 1B with half its layers. With no end token, generation never stops early."""
    return LlamaConfig(
        vocab_size=128_256,
        hidden_size=2048,
        intermediate_size=8192,
        num_hidden_layers=8,
        num_attention_heads=32,
        num_key_value_heads=8,
        max_position_embeddings=4096,
        tie_word_embeddings=True,
        eos_token_id=None,
    )


def mixtral_config() -> PretrainedConfig:
    """Mixtral at a quarter of its width, with four layers."""
    return MixtralConfig(
        vocab_size=32_000,
        hidden_size=1024,
        intermediate_size=3584,
        num_hidden_layers=4,
        num_attention_heads=16,
        num_key_value_heads=4,
        num_local_experts=8,
        num_experts_per_tok=2,
    )


def language_model(config: PretrainedConfig, **options: str) -> PreTrainedModel:
    with torch.device(DEVICE):
        return AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16, attn_implementation="sdpa", **options)


def training(model: PreTrainedModel, shapes: list[tuple[int, int]]) -> Pass:
    model.train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)

    def run() -> list[int]:
        for shape in shapes:
            tokens = torch.randint(model.config.vocab_size, shape, device=DEVICE)
            loss = model(input_ids=tokens, labels=tokens, use_cache=False).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        if not loss.isfinite():
            raise ArithmeticError(f"the last loss is {loss.item()}")
        return []

    return run


def llm_generate() -> Pass:
    model = language_model(llama_config()).eval()
    shapes = draw_shapes(seed=36, count=6, batches=(1, 48), lengths=(128, 2560))

    def run() -> list[int]:
        generated: list[int] = []
        for batch, length in shapes:
            prompts = torch.randint(model.config.vocab_size, (batch, length), device=DEVICE)
            texts = model.generate(
                prompts, attention_mask=torch.ones_like(prompts), max_new_tokens=NEW_TOKENS, do_sample=False
            )
            generated += texts[:, length:].flatten().tolist()
        return generated

    return run


def llm_finetune() -> Pass:
    model = language_model(llama_config())
    model.gradient_checkpointing_enable()
    return training(model, draw_shapes(seed=1, count=13, batches=(1, 6), lengths=(512, 1024)))


def moe_finetune() -> Pass:
    # As in the trace, a loop over the experts, whose sizes depend on the routing. The default is one grouped product.
    model = language_model(mixtral_config(), experts_implementation="eager")
    return training(model, draw_shapes(seed=0, count=14, batches=(1, 12), lengths=(256, 1280)))


def vision_streams() -> Pass:
    with torch.device(DEVICE):
        model = timm.create_model("resnet50", pretrained=False).to(torch.bfloat16).eval()
    streams = [torch.cuda.Stream() for _ in range(STREAMS)]
    # Few distinct shapes, since cuDNN makes a plan for each convolution at each.
    shapes = 5 * list(itertools.product((2, 8, 20, 48), (224, 384, 768)))
    draw = random.Random(0)
    draw.shuffle(shapes)
    requests = [(draw.choice(streams), batch, side) for batch, side in shapes]

    def run() -> list[int]:
        for stream, batch, side in requests:
            with torch.cuda.stream(stream), torch.inference_mode():
                model(torch.randn(batch, 3, side, side, dtype=torch.bfloat16, device=DEVICE))
        return []

    return run


def long_jobs() -> Pass:
    """Each of three streams frees its scratch while its job of about 150 ms still runs."""
    streams = [torch.cuda.Stream() for _ in range(3)]

    def run() -> list[int]:
        for stream in streams:
            with torch.cuda.stream(stream):
                scratch = torch.empty(2 << 30, dtype=torch.uint8, device=DEVICE)
                torch.cuda._sleep(300_000_000)
                del scratch
        return []

    return run


WORKLOADS: dict[str, Callable[[], Pass]] = {
    "llm-generate": llm_generate,
    "llm-finetune": llm_finetune,
    "moe-finetune": moe_finetune,
    "vision-streams": vision_streams,
    "long-jobs": long_jobs,
}
