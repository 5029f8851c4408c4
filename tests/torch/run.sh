#!/bin/bash
# Usage: run.sh BRIDGE [DEVICE...]
# Runs compare_conversions.py, or exits with 77, which tells ctest that the test was skipped.
set -euo pipefail

if ! python3 -c 'import importlib.util, sys; sys.exit(importlib.util.find_spec("torch") is None)'; then
    echo "Skipped: needs a python3 with PyTorch"
    exit 77
fi
exec python3 "$(dirname "$0")/compare_conversions.py" "$@"
