import shutil

import numpy as np
import pytest
from manual import ROOT, blocks
from safetensors.numpy import save_file
from support import BUILD, CACHE, run

_TRAINING = """\
import torch, tensorhold.torch
assert tensorhold.torch.is_installed()
torch.empty(1024, device="cuda")
"""


@pytest.fixture(scope="session")
def prefix(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("prefix")
    run(CACHE["CMAKE_COMMAND"], "--install", BUILD, "--prefix", prefix)
    return prefix


@pytest.fixture
def folder(tmp_path):
    """A reader's working folder, with the files that the examples name."""
    (tmp_path / "out").mkdir()
    (tmp_path / "models/llama").mkdir(parents=True)
    weights = {
        "o_proj.weight": np.arange(16 * 64, dtype=np.float32).reshape(16, 64),
        "qkv.weight": np.ones((6144, 4), np.float32),
    }
    save_file(weights, tmp_path / "model.safetensors")
    shutil.copy(tmp_path / "model.safetensors", tmp_path / "models/llama")
    (tmp_path / "traces").symlink_to(ROOT / "traces")
    (tmp_path / "my-engine.csv").write_text(blocks("csv")[0].text)
    (tmp_path / "train.py").write_text(_TRAINING)
    return tmp_path
