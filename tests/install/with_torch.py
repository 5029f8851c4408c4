"""Puts PyTorch on the installed package's pool, which takes the shim's sources and the library's headers."""

import torch

import tensorhold as th
import tensorhold.torch

tensorhold.torch.install()
tensor = torch.empty(1 << 20, dtype=torch.uint8, device="cuda")
live = th.stats()["gpu_live_bytes"]
assert live == tensor.nbytes, live
print(f"PyTorch {torch.__version__} holds {live} bytes of Tensorhold's pool")
