#!/bin/bash
# Usage: layerCheckTest.sh CHECK_LAYERS
# Runs the layer check on trees of one file each.
set -euo pipefail

check=$1
tree=$(mktemp -d)
trap 'rm -rf "$tree"' EXIT
failures=0

# expect STATUS TEXT FILE LINE
expect() {
    rm -rf "${tree:?}"/*
    mkdir -p "$tree"/{include/tensorhold,src} "$tree/${3%/*}"
    printf '// First line.\n%s\n' "$4" >"$tree/$3"
    local output status=0
    output=$(bash "$check" "$tree" 2>&1) || status=$?
    if [[ $status != "$1" || $output != *"$2"* ]]; then
        printf '%s in %s: expected status %s and "%s", got %s and "%s"\n' "$4" "$3" "$1" "$2" "$status" "$output"
        failures=$((failures + 1))
    fi
}

expect 0 'in order' include/tensorhold/tensor/a.h '#include "tensorhold/memory/b.h"'
expect 0 'in order' include/tensorhold/core/a.h '#include <memory>'
expect 0 'in order' include/tensorhold/tensorhold.h '#include "tensorhold/io/b.h"'
expect 0 'in order' src/memory/pool/a.cpp '#include "memory/pool/b.h"'
expect 0 'in order' src/memory/residency/a.cpp '#include "memory/pages/b.h"'
expect 0 'in order' src/memory/a.cpp '#include "memory/diagnosis/b.h"'
expect 0 'in order' src/memory/pages/a.cpp '#include "tensorhold/memory/b.h"'
expect 0 'in order' src/copy/a.cpp '#include "memory/pool/access.h"'
expect 0 'in order' src/core/a.cpp '#include <fmt/core.h>'
expect 0 'in order' src/core/a.cpp '// #include "tensorhold/io/b.h"'

expect 1 'core/a.h:2: core may not include tensorhold/device/b.h' include/tensorhold/core/a.h \
    '#include "tensorhold/device/b.h"'
expect 1 'core may not include tensorhold/detail/tensor/b.h' include/tensorhold/detail/core/a.h \
    '#include "tensorhold/detail/tensor/b.h"'
expect 1 'memory may not include tensor/b.h' src/memory/pool/a.cpp '#include "tensor/b.h"'
expect 1 'io may not include tensorhold/interop/b.h' src/io/a.inc ' #  include <tensorhold/interop/b.h>'
expect 1 'lifetime may not include memory/pool/b.h' src/lifetime/a.cpp '#include "memory/pool/b.h"'
expect 1 'later folder of memory' src/memory/pages/a.cpp '#include "memory/pool/b.h"'
expect 1 'later folder of memory' src/memory/diagnosis/a.cpp '#include "memory/b.h"'
expect 1 'none of the folders of memory' src/memory/extras/a.cpp '#include <vector>'
expect 1 'inside the pool' src/copy/a.cpp '#include "memory/pool/pool.h"'
expect 1 'relative path' src/core/a.cpp '#include "../io/b.h"'
expect 1 'which compat/ builds on it' src/io/a.cpp '#include "tensorrt_llm/runtime/iTensor.h"'
expect 1 'none of the layers' src/extras/a.cpp '#include <vector>'
expect 1 'core/fail.h, which is not installed' include/tensorhold/io/a.h '#include "core/fail.h"'
expect 1 'fmt/core.h, which is not installed' include/tensorhold/io/a.h '#include <fmt/core.h>'

((failures == 0))
