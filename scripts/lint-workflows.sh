#!/bin/bash
# Runs actionlint on the workflows of GitHub Actions, or says why it cannot.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

if have actionlint; then
    cd "$repository"
    actionlint .github/workflows/*.yml
else
    say "the workflows are not checked: put actionlint on PATH, or micromamba, with which \`make lint\` installs it"
fi
