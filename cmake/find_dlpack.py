"""Prints the path of a header of DLPack 1.3 or a later 1.x, from a Python package or the system. Fails without one."""

import re
import sys
from pathlib import Path

IN_PACKAGES = ("tvm_ffi/include/dlpack/dlpack.h", "cuda/core/_include/dlpack.h", "cuda/core/*/_include/dlpack.h")


def is_suitable(header: Path) -> bool:
    version = dict(re.findall(r"#define DLPACK_(M..OR)_VERSION (\d+)", header.read_text(encoding="utf-8")))
    return version.get("MAJOR") == "1" and int(version.get("MINOR", 0)) >= 3


def main() -> int:
    headers = [header for pattern in IN_PACKAGES for folder in sys.path for header in Path(folder).glob(pattern)]
    for prefix in (sys.prefix, "/usr/local", "/usr"):
        headers += Path(prefix).glob("include/dlpack/dlpack.h")
    # The last resort is PyTorch's copy.
    headers += [header for folder in sys.path for header in Path(folder).glob("torch/include/ATen/dlpack.h")]
    for header in filter(is_suitable, headers):
        print(header.resolve())
        return 0
    return 1


if __name__ == "__main__":
    sys.exit(main())
