"""Times the import of a PyTorch tensor and a slice, beside PyTorch's own. Uses a GPU if both libraries see one."""

import importlib.util
import sys
import timeit

from report import OURS, note, report_figure

import tensorhold

CALLS = 20_000
ROUNDS = 15
# The list keeps each new tensor alive, so that freeing it is not timed.
SETUP = f"kept = [theirs.new_empty(8, 8) for _ in range({CALLS})]; new = iter(kept)"
# The measure, our statement and PyTorch's.
MEASURES = (
    ("First import of a PyTorch tensor", "ours_from_dlpack(next(new))", "torch_from_dlpack(next(new))"),
    ("A later import of it", "ours_from_dlpack(theirs)", "torch_from_dlpack(theirs)"),
    ("A slice", "ours[8:24]", "theirs[8:24]"),
)


def microseconds(statement: str, names: dict[str, object]) -> float:
    """The quickest round's time for one call, with the release of its result."""
    return min(timeit.repeat(statement, SETUP, number=CALLS, repeat=ROUNDS, globals=names)) / CALLS * 1e6


def main() -> int:
    if importlib.util.find_spec("torch") is None:
        note("The Python benchmark is skipped: python3 has no PyTorch")
        return 0
    import torch

    device = "cuda" if tensorhold.device_count() and torch.cuda.is_available() else "cpu"
    theirs = torch.zeros(64, 64, device=device)
    names: dict[str, object] = {
        "theirs": theirs,
        "ours": tensorhold.from_dlpack(theirs),
        "ours_from_dlpack": tensorhold.from_dlpack,
        "torch_from_dlpack": torch.from_dlpack,
    }
    table = f"Microseconds from Python, on the {'GPU' if device == 'cuda' else 'CPU'}"
    for row, ours, peer in MEASURES:
        report_figure(table, row, OURS, microseconds(ours, names))
        report_figure(table, row, "PyTorch", microseconds(peer, names))
    return 0


if __name__ == "__main__":
    sys.exit(main())
