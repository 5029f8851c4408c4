"""Recording the pool's calls."""

import os

from tensorhold._checkpoint import Path
from tensorhold._core import _start_trace


def start_trace(path: Path) -> str:
    """Writes the GPU pool's calls to a log for `tensorhold report` and `replay`, from the blocks that are live now.

    It replaces the file. If another process is recording to it, this one's id is added. Returns the path used.
    """
    return os.fsdecode(_start_trace(os.fsencode(path)))
