"""Measures how far a sleep packs the weights of real models, which it fetches from Hugging Face."""

import argparse
import os
import sys

from report import OURS, note, report_figure

import tensorhold as th

MODELS = ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2", "google/flan-t5-small"]


def measure(name: str) -> float:
    """The pinned bytes of the backup over those of the weights, in bf16."""
    from huggingface_hub import hf_hub_download

    path = name if os.path.exists(name) else hf_hub_download(name, "model.safetensors")
    with th.tag(name, sleepable=True):
        weights = th.load(path, "gpu", dtype="bfloat16")
    th.sleep(name)
    return th.stats()["tags"][name]["backup_bytes"] / sum(each.nbytes for each in weights.values())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS, help="names on Hugging Face, or checkpoints")
    models = parser.parse_args().models
    if not th.device_count():
        note("The benchmark of packing is skipped: it needs a GPU")
        return 0
    for name in models:
        report_figure("Pinned bytes over the weights', in bf16", name, OURS, measure(name))
    return 0


if __name__ == "__main__":
    sys.exit(main())
