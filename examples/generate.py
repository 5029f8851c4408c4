"""Generates text with a model that Tensorhold has loaded, and on its allocator where there is a GPU.

pip install . torch transformers && python examples/generate.py --check
"""

import argparse
import os
import sys
import time
from typing import Any

import torch
import transformers
from huggingface_hub import snapshot_download

import tensorhold.torch


def generate(model: Any, tokenizer: Any, prompt: str, count: int) -> str:
    inputs = tokenizer(prompt, return_tensors="pt", return_token_type_ids=False).to(model.device)
    tokens = model.generate(**inputs, max_new_tokens=count, do_sample=False, pad_token_id=tokenizer.eos_token_id)
    return str(tokenizer.decode(tokens[0]))


def show(text: str) -> None:
    """A model can write anything, so a terminal is not let obey it."""
    print("".join(each if each.isprintable() or each == "\n" else repr(each)[1:-1] for each in text))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", nargs="?", default="openai-community/gpt2", help="a name on Hugging Face, or a folder")
    parser.add_argument("--prompt", default="The quickest way to load a model is")
    parser.add_argument("--tokens", type=int, default=30, help="how many to generate (default: %(default)s)")
    parser.add_argument("--check", action="store_true", help="compare with Transformers' own way of loading")
    options = parser.parse_args()

    device = "cuda" if torch.cuda.is_available() else "cpu"
    if device == "cuda":
        tensorhold.torch.install()
    folder = options.model
    if not os.path.isdir(folder):
        wanted = ["*.json", "*.txt", "*.model", "model*.safetensors"]
        folder = snapshot_download(options.model, allow_patterns=wanted, ignore_patterns=["*/*"])

    start = time.perf_counter()
    weights = tensorhold.torch.load_file(folder, device)
    size = sum(weight.nbytes for weight in weights.values())
    print(f"Loaded {size / 1e9:.2f} GB to {device} in {time.perf_counter() - start:.2f} s", file=sys.stderr)
    config = transformers.AutoConfig.from_pretrained(folder)
    kind = transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]
    with torch.device(device):
        model = kind.from_pretrained(None, config=config, state_dict=weights)
    if os.path.exists(os.path.join(folder, "generation_config.json")):
        model.generation_config = transformers.GenerationConfig.from_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    text = generate(model, tokenizer, options.prompt, options.tokens)
    show(text)
    if not options.check:
        return 0

    expected = generate(kind.from_pretrained(folder).to(device), tokenizer, options.prompt, options.tokens)
    show("The ordinary way gives the same text." if text == expected else f"The ordinary way gives: {expected}")
    return 0 if text == expected else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except tensorhold.Error as error:
        sys.exit(str(error))
