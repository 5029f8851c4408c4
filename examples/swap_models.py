"""Serves several Transformers models in turn, with CUDA graphs, in the GPU memory that one of them takes.

pip install '.[torch]' transformers && python examples/swap_models.py
"""

import argparse
import itertools
import sys
import time

import torch
import transformers

import tensorhold as th
import tensorhold.torch

MODELS = ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilgpt2"]
MIB = 1 << 20
ACTIVATION_BYTES = 64 * MIB


class Model:
    """A model whose weights, cache and graphs all have one sleepable tag."""

    def __init__(self, name: str, tag: str) -> None:
        self.name, self.tag = name, tag
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        with th.tag(tag, sleepable=True):
            self._model = transformers.AutoModelForCausalLM.from_pretrained(name).to("cuda")

    def generate(self, prompt: str, count: int) -> str:
        with th.tag(self.tag):
            inputs = self._tokenizer(prompt, return_tensors="pt", return_token_type_ids=False).to("cuda")
            # With a static cache, Transformers compiles the decoding step and captures it as a graph.
            tokens = self._model.generate(
                **inputs,
                max_new_tokens=count,
                do_sample=False,
                cache_implementation="static",
                pad_token_id=self._tokenizer.eos_token_id,
            )
        return str(self._tokenizer.decode(tokens[0]))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", default=MODELS, help="two or more names on Hugging Face, or folders")
    parser.add_argument("--prompt", default="The quickest way to switch between models is")
    parser.add_argument("--tokens", type=int, default=20, help="how many to generate (default: %(default)s)")
    parser.add_argument("--rounds", type=int, default=3, help="turns for each model (default: %(default)s)")
    options = parser.parse_args()
    if len(options.models) < 2:
        parser.error("it takes two models or more")
    if not torch.cuda.is_available():
        parser.error("it needs a GPU")
    tensorhold.torch.install()

    models, texts, sizes = [], {}, []
    for number, name in enumerate(options.models):
        models.append(model := Model(name, f"model {number}"))
        texts[model] = model.generate(options.prompt, options.tokens)
        sizes.append(th.sleep(model.tag))
        print(f"{name!r} takes {sizes[-1] // MIB} MiB with its graphs, and says {texts[model]!r}")

    torch.cuda.empty_cache()
    limit = torch.cuda.memory_reserved() + max(sizes) + ACTIVATION_BYTES
    torch.cuda.set_per_process_memory_fraction(limit / torch.cuda.mem_get_info()[1])
    print(f"Serving {sum(sizes) // MIB} MiB of models under a limit of {limit // MIB} MiB")
    for leaving, coming in itertools.pairwise([models[-1], *models * options.rounds]):
        start = time.perf_counter()
        th.swap(sleep=leaving.tag, wake=coming.tag)
        milliseconds = 1e3 * (time.perf_counter() - start)
        if (text := coming.generate(options.prompt, options.tokens)) != texts[coming]:
            print(f"{coming.name!r} now says {text!r}", file=sys.stderr)
            return 1
        print(f"{coming.name!r} was back in {milliseconds:.0f} ms, and says the same")
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except th.Error as error:
        sys.exit(str(error))
