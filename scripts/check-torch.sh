#!/bin/bash
# Usage: check-torch.sh [RELEASE...]
# Runs the tests that use PyTorch from Python, on the stand-in driver, against other releases than the one that
# `make test` uses. A release is 2.15, 2.15.0 or "newest". Each is installed once into .tools/. Needs build/test.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"
# shellcheck source=scripts/packages.sh
source "$repository/scripts/packages.sh"

(($#)) || set -- 2.14 newest
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# Prints the latest version of a release. A whole version needs no network.
find_version() {
    if [[ $1 == *.*.* ]]; then
        echo "$1"
        return
    fi
    quietly python3 -m pip index versions torch || die "could not list PyTorch's versions: check pip's settings"
    local version
    for version in $(sed -n 's/^Available versions://p' "$scratch/output.log" | tr -d ,); do
        if [[ $1 == newest || $version == "$1".* ]]; then
            echo "$version"
            return
        fi
    done
    die "pip has no PyTorch $1 for $(python3 --version)"
}

# provide_version VERSION FOLDER: with all that it depends on, since each release needs NVIDIA's libraries of its day.
provide_version() {
    if [[ ! -f $2/python.txt || $(<"$2/python.txt") != "$(python3 --version)" ]]; then
        say "installing PyTorch $1 into ${2#"$repository"/}"
        quietly python3 -m pip install --only-binary :all: --no-compile --target "$scratch/wheels" "torch==$1" ||
            die "could not download PyTorch $1"
        python3 --version >"$scratch/wheels/python.txt"
        publish "$scratch/wheels" "$2"
    fi
}

failed=()
for release in "$@"; do
    version=$(find_version "$release")
    folder=$tools/torch-$version
    provide_version "$version" "$folder"
    say "testing with PyTorch $version"
    PYTHONPATH=$folder${PYTHONPATH:+:$PYTHONPATH} ctest --test-dir "$repository/build/test" --output-on-failure \
        --no-tests=error --tests-regex '^(allocator|python)Tests\.standin$' || failed+=("$version")
done
((${#failed[@]} == 0)) || die "the tests failed with PyTorch ${failed[*]}"
