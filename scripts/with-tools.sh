#!/bin/bash
# Usage: with-tools.sh COMMAND [ARGUMENT...]
# Runs the command with whatever provide.sh has installed into .tools/ on its search paths.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

exec "${@:?usage: with-tools.sh COMMAND [ARGUMENT...]}"
