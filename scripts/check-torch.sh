#!/bin/bash
# Usage: check-torch.sh [VERSION]
# Downloads a release of PyTorch, by default the newest, and compiles and links the shim against it. Needs build/test.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"
# shellcheck source=scripts/packages.sh
source "$repository/scripts/packages.sh"

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
install_wheels "$scratch/site" "torch${1:+==$1}" --no-compile
[[ ! -d $tools/cuda ]] || export CUDA_HOME=${CUDA_HOME:-$tools/cuda}
PYTHONPATH=$repository/build/test/python python3 - "$scratch/site/torch" <<'END'
import runpy, sys
from pathlib import Path
from tensorhold.torch._build import compile_shim

folder = Path(sys.argv[1])
version = runpy.run_path(str(folder / "version.py"))["__version__"]
compile_shim(folder, version, folder / "shim.so")
print(f"The shim compiles against PyTorch {version}.")
END
