"""Usage: notices.py MANYLINUX_FOLDER. Prints the licences of the libraries that are compiled into a wheel."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path


def read_conda_licence(toolchain: Path, package: str) -> str:
    """micromamba installs no licences, but keeps them in its cache and records where."""
    (record,) = toolchain.glob(f"conda-meta/{package}-[0-9]*.json")
    cached = Path(json.loads(record.read_bytes())["extracted_package_dir"])
    if not (licences := sorted(cached.glob("info/licenses/*"))):
        sys.exit(f"micromamba's cache no longer has the licence of {package}: delete {toolchain} and build again")
    return "\n".join(licence.read_text(encoding="utf-8") for licence in licences)


def read_opening_comment(header: Path) -> str:
    return header.read_text(encoding="utf-8").partition("*/")[0] + "*/"


def find_notices(manylinux: Path) -> Iterator[tuple[str, str]]:
    """Gives the name of each library, and its notice."""
    toolchain, packages = manylinux / "toolchain", manylinux / "python"
    for package in ("cli11", "fmt", "nlohmann_json", "zlib"):
        yield package, read_conda_licence(toolchain, package)
    (nanobind,) = packages.glob("nanobind-*.dist-info/licenses/LICENSE")
    yield "nanobind", nanobind.read_text(encoding="utf-8")
    yield "robin_map", read_opening_comment(packages / "nanobind/ext/robin_map/include/tsl/robin_map.h")
    yield "DLPack (Apache-2.0)", read_opening_comment(packages / "tvm_ffi/include/dlpack/dlpack.h")
    yield "libstdc++", (toolchain / "share/licenses/libstdc++/RUNTIME.LIBRARY.EXCEPTION").read_text(encoding="utf-8")


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    print("Parts of these libraries are compiled into this wheel.")
    for library, notice in find_notices(Path(sys.argv[1])):
        print(f"\n==== {library}\n\n{notice.strip()}")


if __name__ == "__main__":
    main()
