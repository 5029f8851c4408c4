"""Runs a language model, or a diffusion transformer, in less GPU memory than its weights take.

pip install . torch transformers diffusers
python examples/large_model.py text HuggingFaceTB/SmolLM2-135M-Instruct --budget 192MiB
python examples/large_model.py image black-forest-labs/FLUX.1-schnell --budget 6GiB
"""

import argparse
import sys
import time
from typing import Any

import torch

import tensorhold as th
import tensorhold.torch

MIB = 1 << 20


def write_text(options: argparse.Namespace) -> Any:
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model = tensorhold.torch.from_pretrained(AutoModelForCausalLM, options.model, budget=options.budget)
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    inputs = tokenizer(options.prompt, return_tensors="pt", return_token_type_ids=False).to(model.device)
    tokens = model.generate(
        **inputs, max_new_tokens=options.steps, do_sample=False, pad_token_id=tokenizer.eos_token_id
    )
    print(repr(tokenizer.decode(tokens[0])))
    return model


def draw_image(options: argparse.Namespace) -> Any:
    from diffusers import DiffusionPipeline

    # The text encoders, the transformer and the decoder share the budget. The one that runs gets it.
    pipeline = tensorhold.torch.from_pretrained(
        DiffusionPipeline, options.model, budget=options.budget, dtype=torch.bfloat16
    )
    pipeline(options.prompt, num_inference_steps=options.steps).images[0].save(options.output)
    print(f"The image is in {options.output!r}")
    return pipeline


def main() -> None:
    kinds = {"text": write_text, "image": draw_image}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kind", choices=kinds)
    parser.add_argument("model", help="a name on Hugging Face, or a folder")
    parser.add_argument("--budget", default="auto", help="GPU memory for the weights (default: what the card has)")
    parser.add_argument("--prompt", default="A lighthouse in a storm")
    parser.add_argument("--steps", type=int, default=20, help="tokens, or denoising steps (default: %(default)s)")
    parser.add_argument("--output", default="image.png", help="where the image goes (default: %(default)s)")
    options = parser.parse_args()

    start = time.perf_counter()
    stats = tensorhold.torch.fit(kinds[options.kind](options)).stats()
    weights, peak = stats["resident_bytes"] + stats["streamed_bytes"], stats["peak_gpu_bytes"]
    print(
        f"{weights // MIB} MiB of weights ran in {peak // MIB} MiB of the GPU, in {time.perf_counter() - start:.1f} s"
    )
    print(f"{stats['loaded_bytes'] // MIB} MiB were streamed, as {stats['sent_bytes'] // MIB} MiB over the link")


if __name__ == "__main__":
    try:
        main()
    except (th.Error, OSError, ValueError) as error:
        sys.exit(str(error))
