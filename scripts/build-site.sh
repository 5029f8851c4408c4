#!/bin/bash
# Usage: build-site.sh [ARGUMENT OF `mkdocs build`...]
# Builds the manual into build/site, as mkdocs.yml says. It compiles nothing.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

cd "$repository"
# ruff lays out the Python signatures. The theme warns of MkDocs 2, which the pins keep out.
PYTHONPATH=$mkdocs:$ruff NO_MKDOCS_2_WARNING=1 exec python3 -m mkdocs build "$@"
