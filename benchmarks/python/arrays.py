"""Times making and dropping an array of CuPy and of Numba, on the pool and on each library's own allocator."""

import importlib.util
import subprocess
import sys
import timeit
from collections.abc import Callable
from functools import partial

from report import OURS, note, report_figure

import tensorhold
import tensorhold.cupy
import tensorhold.numba

TABLE = "Microseconds to make and drop an array"
OWN = "The library's own"
ROUNDS = 15
SIZES = {"4 KiB": 512, "32 MiB": 4 << 20}  # In float64.


def measure_cupy() -> None:
    import cupy

    allocators = {OWN: cupy.cuda.get_allocator()}
    tensorhold.cupy.install()
    allocators[OURS] = cupy.cuda.get_allocator()
    for place, stream in (("default", cupy.cuda.Stream.null), ("own", cupy.cuda.Stream(non_blocking=True))):
        for size, count in SIZES.items():
            times: dict[str, list[float]] = {OURS: [], OWN: []}
            # In turns, so that both meet the same noise.
            for column in [OURS, OWN] * ROUNDS:
                cupy.cuda.set_allocator(allocators[column])
                with stream:
                    times[column].append(microseconds(partial(cupy.empty, count), 10_000))
            for column, samples in times.items():
                report_figure(TABLE, f"CuPy, {size}, {place} stream", column, min(samples))


def measure_numba(column: str) -> None:
    from numba import cuda

    if column == OURS:
        tensorhold.numba.install()
    for size, count in SIZES.items():
        samples = [microseconds(partial(cuda.device_array, count), 100) for _ in range(ROUNDS)]
        report_figure(TABLE, f"Numba, {size}", column, min(samples))


def microseconds(action: Callable[[], object], calls: int) -> float:
    return timeit.timeit(action, number=calls) / calls * 1e6


def main() -> int:
    if len(sys.argv) > 1:
        measure_numba(sys.argv[1])
        return 0
    if not (importlib.util.find_spec("cupy") and importlib.util.find_spec("numba") and tensorhold.device_count()):
        note("The benchmark of arrays is skipped: it needs CuPy, Numba and a GPU")
        return 0
    measure_cupy()
    # Numba cannot change its allocator, so each contender has a process of its own.
    for column in (OURS, OWN):
        subprocess.run([sys.executable, __file__, column], check=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
