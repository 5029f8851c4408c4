#!/bin/bash
# Usage: tidy.sh [FILE...]
# Runs clang-tidy on the sources named, or on all, and the headers they include. Needs `cmake --preset lint` first.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

cd "$repository"
database=build/lint/compile_commands.json
[[ -f $database ]] || die "$database is missing: run cmake --preset lint"

files=("$@")
((${#files[@]})) || mapfile -t files < <(list_sources | grep -E '\.(cpp|cu)$')
covered=()
for file in "${files[@]}"; do
    if [[ $file == *.cu ]]; then
        say "clang-tidy skips $file: Clang 14 cannot parse CUDA 13"
    elif grep --quiet --fixed-strings "$file\"" "$database"; then
        covered+=("$file")
    else
        say "clang-tidy skips $file: no target on this machine compiles it"
    fi
done
((${#covered[@]})) || die "clang-tidy has no file to check"

# Prints a file's findings in one piece, and nothing for a clean file.
tidy() {
    local findings
    findings=$(clang-tidy-14 --quiet -p build/lint "$1" 2>&1) || {
        printf '%s\n' "$findings"
        return 1
    }
}
export -f tidy

# shellcheck disable=SC2016 # the inner shell expands it
printf '%s\0' "${covered[@]}" | xargs --null --max-args=1 --max-procs="${JOBS:-$(nproc)}" bash -c 'tidy "$1"' tidy ||
    die "clang-tidy found the faults above"
say "clang-tidy passed ${#covered[@]} sources"
