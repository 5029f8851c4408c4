"""Usage: check.py WHEEL. Checks what auditwheel does not: the size, the search paths and the C++ runtime."""

import io
import sys
from collections.abc import Iterator
from pathlib import Path
from zipfile import ZipFile

from elftools.elf.elffile import ELFFile

MOST_BYTES = 10_000_000
# A binary with its own copy of these would not see the exceptions that the others throw, or their handler for
# std::terminate.
SHARED_RUNTIME = {"__cxa_throw", "__cxa_begin_catch", "__gxx_personality_v0", "_Unwind_Resume", "_ZSt9terminatev"}


def check_binary(name: str, binary: ELFFile) -> Iterator[str]:
    symbols = binary.get_section_by_name(".dynsym").iter_symbols()
    imported = {symbol.name for symbol in symbols if symbol["st_shndx"] == "SHN_UNDEF"}
    if private := SHARED_RUNTIME - imported:
        yield f"{name} does not take {', '.join(sorted(private))} from the system's C++ runtime"
    for tag in binary.get_section_by_name(".dynamic").iter_tags():
        path = getattr(tag, "runpath", "") or getattr(tag, "rpath", "")
        if path and not all(folder.startswith("$ORIGIN") for folder in path.split(":")):
            yield f"{name} looks for libraries outside the wheel: {path}"


def check_wheel(wheel: Path) -> Iterator[str]:
    if (size := wheel.stat().st_size) > MOST_BYTES:
        yield f"it has {size} bytes, and may have {MOST_BYTES}"
    with ZipFile(wheel) as archive:
        for name in archive.namelist():
            if (content := archive.read(name)).startswith(b"\x7fELF"):
                if name.startswith("tensorhold/"):
                    yield from check_binary(name, ELFFile(io.BytesIO(content)))
                else:
                    yield f"auditwheel had to add {name}, a library that manylinux does not promise"


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    wheel = Path(sys.argv[1])
    if problems := [f"{wheel.name}: {problem}" for problem in check_wheel(wheel)]:
        sys.exit("\n".join(problems))


if __name__ == "__main__":
    main()
