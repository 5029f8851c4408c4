#!/bin/bash
# Usage: exportsTest.sh LIBRARY INCLUDE
# Fails if the library exports a name outside its namespace or C prefix, one that no header has, or one in `detail` that no
# header marks for export.
set -euo pipefail

# Each symbol's qualified name, without its kind, arguments and tags.
names=$(nm --dynamic --defined-only --demangle "$1" | cut -d ' ' -f 3- |
    sed -E 's/^.* (for|to) ([a-z]+::)/\2/; s/\[abi:[a-zA-Z0-9]*\]//g; s/::operator.*//; s/\(.*//' | sort -u)
grep -q '^tensorhold::DevicePool::allocate$' <<<"$names"

strays=$(grep -vE '^tensorhold(::|_|$)' <<<"$names" || true)
strays+=$(grep -E '::(State|Impl)(::|$)' <<<"$names" || true)
strays+=$(comm -23 <(grep -oE '\w+' <<<"$names" | sort -u) <(grep -rhoE '\w+' "$2" | sort -u))
strays+=$(comm -23 <(grep -oP '^tensorhold::detail::(framework::)?\K\w+' <<<"$names" | sort -u) \
    <(grep -rh TENSORHOLD_API "$2" | grep -oE '\w+' | sort -u))
if [[ -n $strays ]]; then
    echo "FAILED: exported, but not public: $strays" >&2
    exit 1
fi
