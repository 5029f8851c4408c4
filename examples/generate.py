"""Generates text with a model that Tensorhold has loaded, on the GPU if there is one.

pip install . torch transformers accelerate && python examples/generate.py --check
"""

import argparse
import sys
import time
from typing import Any

import transformers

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

    kind = transformers.AutoModelForCausalLM
    start = time.perf_counter()
    model = tensorhold.torch.from_pretrained(kind, options.model)
    size = sum(weight.nbytes for weight in model.parameters())
    print(f"Loaded {size / 1e9:.2f} GB to {model.device} in {time.perf_counter() - start:.2f} s", file=sys.stderr)
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    text = generate(model, tokenizer, options.prompt, options.tokens)
    show(text)
    if not options.check:
        return 0

    expected = generate(kind.from_pretrained(options.model).to(model.device), tokenizer, options.prompt, options.tokens)
    show("The ordinary way gives the same text." if text == expected else f"The ordinary way gives: {expected}")
    return 0 if text == expected else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except tensorhold.Error as error:
        sys.exit(str(error))
