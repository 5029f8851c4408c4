"""Run by test_vllm.py, with the folders of two models that have one shape."""

import contextlib
import os
import sys

import torch

os.environ.update(VLLM_USE_FLASHINFER_SAMPLER="0", VLLM_NO_USAGE_STATS="1", HF_HUB_OFFLINE="1")
os.environ.update(VLLM_HOST_IP="127.0.0.1", GLOO_SOCKET_IFNAME="lo", VLLM_WORKER_MULTIPROC_METHOD="spawn")
OURS = {"load_format": "tensorhold", "sleep_mode_backend": "tensorhold"}


def start(folder, **options):
    from vllm import LLM

    return LLM(
        folder,
        skip_tokenizer_init=True,
        enable_sleep_mode=True,
        max_model_len=512,
        max_num_seqs=8,
        attention_backend="TRITON_ATTN",
        compilation_config={"mode": 0, "cudagraph_mode": "FULL_DECODE_ONLY"},
        **options,
    )


def tokens_of(engine):
    from vllm import SamplingParams

    sampling = SamplingParams(temperature=0, max_tokens=32, ignore_eos=True, detokenize=False)
    return list(
        engine.generate({"prompt_token_ids": [5, 900, 17, 3]}, sampling, use_tqdm=False)[0].outputs[0].token_ids
    )


def main(first_folder, second_folder, stack):
    def start_large(folder, **options):
        """No two of these fit the card."""
        engine = start(folder, gpu_memory_utilization=0.55, **options)
        stack.callback(engine.llm_engine.engine_core.shutdown)
        return engine

    ordinary = start_large(second_folder)
    second_tokens = tokens_of(ordinary)
    ordinary.sleep()
    second = start_large(second_folder, **OURS)
    assert tokens_of(second) == second_tokens
    second.sleep()
    # By default vLLM gives its cache back itself. This engine's is in our memory.
    first = start_large(first_folder, enable_extensible_kv_cache=False, **OURS)
    first_tokens = tokens_of(first)
    assert first_tokens != second_tokens

    for turn in range(10):
        print("Turn", turn, flush=True)
        first.sleep()
        free, total = torch.cuda.mem_get_info()
        assert free > 0.6 * total
        second.wake_up()
        assert tokens_of(second) == second_tokens
        second.sleep()
        for tags in [["weights"], ["kv_cache"]] if turn % 2 else [None]:
            first.wake_up(tags)
        assert tokens_of(first) == first_tokens

    first.sleep(level=2)
    first.wake_up(["weights"])
    first.collective_rpc("reload_weights", kwargs={"weights_path": second_folder})
    first.wake_up(["kv_cache"])
    assert tokens_of(first) == second_tokens


if __name__ == "__main__":
    with contextlib.ExitStack() as engines:
        main(*sys.argv[1:], engines)
