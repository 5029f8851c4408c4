#!/bin/bash
# Usage: format.sh [--check]
# Formats every C++, CUDA and Python file, or only checks them. Versions are fixed, since they lay code out differently.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

case $* in
'') clang_flags=(-i) ;;
--check) clang_flags=(--dry-run --Werror) ;;
*) die "usage: format.sh [--check]" ;;
esac

cd "$repository"
list_sources | xargs --delimiter='\n' clang-format-14 "${clang_flags[@]}"
list_python | xargs --delimiter='\n' "$ruff/bin/ruff" format "$@"
