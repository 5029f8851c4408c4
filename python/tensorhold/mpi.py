"""Groups whose ranks meet through mpi4py."""

import time
from typing import Any

from tensorhold import Error, Group

__all__ = ["make_group"]

# A collective cannot be cancelled, and may yet write to its buffers.
_abandoned: list[object] = []


def make_group(communicator: Any = None, **options: Any) -> Group:
    """Collective over `communicator`, by default `MPI.COMM_WORLD`. The options are those of `Group`."""
    if communicator is None:
        from mpi4py import MPI

        communicator = MPI.COMM_WORLD

    def all_gather(mine: bytes, seconds: float) -> list[bytearray]:
        deadline = time.monotonic() + seconds
        gathered = bytearray(len(mine) * communicator.size)

        def finish(request: Any) -> None:
            while not request.Test():
                if time.monotonic() > deadline:
                    _abandoned.append((own, request, mine, gathered))
                    raise Error(f"not every MPI rank came within {seconds} s at the step 'meet'")
                time.sleep(1e-4)

        own, duplication = communicator.Idup()
        finish(duplication)
        finish(own.Iallgather(mine, gathered))
        own.Free()
        return [gathered[start : start + len(mine)] for start in range(0, len(gathered), len(mine))]

    return Group(communicator.rank, communicator.size, all_gather, **options)
