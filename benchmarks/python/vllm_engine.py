"""Times vLLM's loading, sleep and decoding with Tensorhold's plugin, with its own defaults, and with InstantTensor."""

import argparse
import importlib.util
import os
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path
from typing import Any

from report import OURS, note, phase, report_figure, report_samples, seconds

TABLE = "vLLM with a model of 16 GB"
ROUNDS = 5
TOKENS = 128
CONTENDERS = {
    "vLLM": {},
    OURS: {"load_format": "tensorhold", "sleep_mode_backend": "tensorhold"},
    "InstantTensor": {"load_format": "instanttensor"},
}
SETTINGS = {
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    "VLLM_USE_FLASHINFER_SAMPLER": "0",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_LOGGING_LEVEL": "WARNING",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "INSTANTTENSOR_BACKEND": "BUFFERED",
}


def measure(column: str, folder: str) -> None:
    import torch
    from vllm import LLM, SamplingParams
    from vllm.model_executor.model_loader.default_loader import DefaultModelLoader

    load_weights = DefaultModelLoader.load_weights

    def load_and_time(*args: Any) -> None:
        time = seconds(lambda: (load_weights(*args), torch.cuda.synchronize()))
        report_figure(TABLE, "Loading the weights, s", column, time)
        if column == "InstantTensor":  # It differs in nothing else.
            os._exit(0)

    DefaultModelLoader.load_weights = load_and_time
    engine = LLM(
        folder,
        skip_tokenizer_init=True,
        enable_sleep_mode=True,
        max_model_len=512,
        max_num_seqs=8,
        gpu_memory_utilization=0.5,
        attention_backend="TRITON_ATTN",
        compilation_config={"mode": 0, "cudagraph_mode": "FULL_DECODE_ONLY"},
        **CONTENDERS[column],
    )
    sampling = SamplingParams(temperature=0, max_tokens=TOKENS, ignore_eos=True, detokenize=False)

    def generate() -> str:
        return str(
            engine.generate({"prompt_token_ids": [5, 900, 17]}, sampling, use_tqdm=False)[0].outputs[0].token_ids
        )

    tokens = generate()
    report_figure(TABLE, "Checksum of the tokens, modulo 100,000", column, zlib.crc32(tokens.encode()) % 100_000)
    report_samples(TABLE, "A token, ms", column, [1e3 * seconds(generate) / TOKENS for _ in range(ROUNDS)])
    report_figure(TABLE, "Blocks of KV cache", column, engine.llm_engine.vllm_config.cache_config.num_gpu_blocks)
    report_figure(TABLE, "The first sleep, s", column, seconds(engine.sleep))
    engine.wake_up()
    turns = []
    for _ in range(ROUNDS):
        turns.append(seconds(engine.sleep) + seconds(engine.wake_up))
        if generate() != tokens:
            raise RuntimeError("the tokens changed in a sleep")
    report_samples(TABLE, "A later sleep and wake, s", column, turns)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", help="where the checkpoint of 16 GB is written")
    parser.add_argument("--contender", choices=CONTENDERS, help="measure this one alone, on the model in --folder")
    options = parser.parse_args()
    if options.contender:
        measure(options.contender, options.folder)
        return 0
    # Only here, so that the peers run without Tensorhold.
    import engine_models

    import tensorhold

    if importlib.util.find_spec("vllm") is None or not tensorhold.device_count():
        note("The benchmark of vLLM is skipped: it needs vLLM 0.36 and a GPU")
        return 0
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        engine_models.write(engine_models.llama(32), Path(folder))
        for column in CONTENDERS:
            with phase(column):
                command = [sys.executable, __file__, "--folder", folder, "--contender", column]
                subprocess.run(command, env=os.environ | SETTINGS, check=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
