# shellcheck shell=bash
# Sourced by the other scripts. Puts what provide.sh has installed into .tools/ within reach.

repository=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
tools=$repository/.tools
unpacked=$tools/packages # Debian packages, unpacked without root

say() {
    printf 'tensorhold: %s\n' "$*" >&2
}

die() {
    say "$@"
    exit 1
}

have() {
    command -v "$1" >/dev/null
}

# prepend VARIABLE FOLDER: adds the folder to a search path, once, if it exists.
prepend() {
    if [[ -d $2 && :${!1:-}: != *:"$2":* ]]; then
        export "$1=$2${!1:+:${!1}}"
    fi
}

use_tools() {
    prepend PATH "$unpacked/usr/bin"
    prepend PATH "$tools/compilers"
    prepend PATH "$tools/cmake/bin"
    prepend CMAKE_PREFIX_PATH "$unpacked/usr"
    prepend LD_LIBRARY_PATH "$unpacked/usr/lib/$(uname -m)-linux-gnu"
    hash -r
}

# Prints every C++ and CUDA file, relative to the repository.
list_sources() {
    (cd "$repository" && find benchmarks cli compat examples include src tests -type f \
        \( -name '*.h' -o -name '*.cpp' -o -name '*.cuh' -o -name '*.cu' \) | sort)
}

use_tools
