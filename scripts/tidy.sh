#!/bin/bash
# Usage: tidy.sh [FILE...]
# Runs clang-tidy on the sources named, or on all, with their headers and the sources that share their unity files.
# Needs `cmake --preset lint` first.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

cd "$repository"
database=build/lint/compile_commands.json
[[ -f $database ]] || die "$database is missing: run cmake --preset lint"

mapfile -t units < <(sed -n 's/^ *"file": "\(.*\)",\?$/\1/p' "$database")

# Prints the unity files that include a source, or the source itself if it is compiled alone.
find_units() {
    grep --no-messages --files-with-matches --fixed-strings "/$1\"" "${units[@]}"
    printf '%s\n' "${units[@]}" | grep "/$1\$"
}

files=("$@")
((${#files[@]})) || mapfile -t files < <(list_sources | grep -E '\.(cpp|cu)$')
chosen=()
covered=0
for file in "${files[@]}"; do
    mapfile -t found < <(find_units "$file" || true)
    if [[ $file == *.cu ]]; then
        say "clang-tidy skips $file: Clang 14 cannot parse CUDA 13"
    elif ((${#found[@]})); then
        chosen+=("${found[@]}")
        ((++covered))
    else
        say "clang-tidy skips $file: no target on this machine compiles it"
    fi
done
((covered)) || die "clang-tidy has no file to check"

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
printf '%s\0' "${chosen[@]}" | sort --zero-terminated --unique |
    xargs --null --max-args=1 --max-procs="${JOBS:-$(nproc)}" bash -c 'tidy "$1"' tidy ||
    die "clang-tidy found the faults above"
say "clang-tidy passed $covered sources"
