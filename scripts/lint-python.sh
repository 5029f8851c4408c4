#!/bin/bash
# Runs ruff on every Python file, and mypy on those outside tests/.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

cd "$repository"
list_python | xargs --delimiter='\n' "$ruff/bin/ruff" check --quiet
list_python | grep -v '^tests/' | PYTHONPATH=$mypy xargs --delimiter='\n' python3 -m mypy --strict
