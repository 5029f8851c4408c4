"""Times making and dropping an array of CuPy and of Numba, on the pool and on each library's own allocator."""

import importlib.util
import subprocess
import sys
import timeit
from collections.abc import Callable

from report import OURS, note, report_figure

import tensorhold
import tensorhold.cupy
import tensorhold.numba

TABLE = "Microseconds to make and drop an array"
OWN = "The library's own"
ROUNDS = 15


def report_quickest(row: str, column: str, action: Callable[[], object], calls: int) -> None:
    report_figure(TABLE, row, column, min(timeit.repeat(action, number=calls, repeat=ROUNDS)) / calls * 1e6)


def measure_cupy(column: str) -> None:
    import cupy

    if column == OURS:
        tensorhold.cupy.install()
    for place, stream in (("default", cupy.cuda.Stream.null), ("own", cupy.cuda.Stream(non_blocking=True))):
        with stream:
            report_quickest(f"CuPy, 4 KiB, {place} stream", column, lambda: cupy.empty(512), 20_000)
            report_quickest(f"CuPy, 32 MiB, {place} stream", column, lambda: cupy.empty(4 << 20), 20_000)


def measure_numba(column: str) -> None:
    from numba import cuda

    if column == OURS:
        tensorhold.numba.install()
    report_quickest("Numba, 4 KiB", column, lambda: cuda.device_array(512), 500)
    report_quickest("Numba, 32 MiB", column, lambda: cuda.device_array(4 << 20), 100)


MEASURES = {"cupy": measure_cupy, "numba": measure_numba}


def main() -> int:
    if len(sys.argv) > 1:
        MEASURES[sys.argv[1]](sys.argv[2])
        return 0
    for library in MEASURES:
        if importlib.util.find_spec(library) is None or not tensorhold.device_count():
            note(f"The benchmark of {library} is skipped: it needs that package and a GPU")
            continue
        # An installation lasts, so each contender has a process of its own.
        for column in (OURS, OWN):
            subprocess.run([sys.executable, __file__, library, column], check=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
