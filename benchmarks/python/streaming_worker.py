"""Runs some parts of streaming.py in a process of their own, once a line on standard input gives it the GPU."""

import importlib
import sys
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path

from report import note, phase
from streaming_sizes import FULL, SMALL, Sizes


def import_parts(names: list[str], sizes: Sizes, folder: Path) -> dict[str, Callable[[], None]]:
    """Does all that needs no GPU, and returns the function of each part."""
    if "comfy-aimdo" in names:
        # Its other modules work only if they are imported after this call.
        if not importlib.import_module("comfy_aimdo.control").init():
            raise RuntimeError("comfy-aimdo could not load its library")
        import streaming_aimdo

        return {"comfy-aimdo": partial(streaming_aimdo.measure, sizes)}

    import streaming_fit
    import streaming_peers

    import tensorhold.torch

    if "installed" in names:
        tensorhold.torch.install()
    if "diffusion" in names:
        importlib.import_module("diffusers.models.transformers.transformer_flux")
    if "group-offloading" in names:
        importlib.import_module("diffusers.hooks")
    return {
        "decoding": partial(streaming_fit.measure_decoding, sizes),
        "prefill": partial(streaming_fit.measure_prefill, sizes),
        "whole": partial(streaming_fit.measure_whole, sizes, "on PyTorch's allocator"),
        "installed": partial(streaming_fit.measure_whole, sizes, "on Tensorhold's allocator"),
        "diffusion": partial(streaming_fit.measure_diffusion, sizes),
        "loading": partial(streaming_fit.measure_loading, sizes, folder),
        "group-offloading": partial(streaming_peers.measure_group_offloading, sizes),
        "accelerate": partial(streaming_peers.measure_accelerate, sizes),
    }


def main() -> int:
    folder, scale, *names = sys.argv[1:]
    parts = import_parts(names, SMALL if scale == "small" else FULL, Path(folder))
    import torch

    torch.set_grad_enabled(False)
    torch.backends.cuda.enable_cudnn_sdp(False)  # It would plan anew for each length of sequence.
    if not sys.stdin.readline():
        return 1
    torch.zeros(1, device="cuda")  # Starts CUDA, without which PyTorch cannot tell that memory is pinned.
    status = 0
    for name in names:
        with phase(name):
            try:
                parts[name]()
            except Exception:  # noqa: BLE001
                note(f"FAILED: {name}: {traceback.format_exc()}")
                status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
