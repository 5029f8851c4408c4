#!/bin/bash
# Usage: format.sh -i | format.sh --dry-run --Werror
# Runs clang-format on every C++ and CUDA file. The version is fixed, since versions lay code out differently.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

cd "$repository"
list_sources | xargs --delimiter='\n' clang-format-14 "$@"
