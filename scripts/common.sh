# shellcheck shell=bash
# Sourced by the other scripts. Puts what provide.sh has installed into .tools/ within reach.

repository=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
tools=$repository/.tools
unpacked=$tools/packages # Debian packages, unpacked without root
# shellcheck disable=SC2034 # the scripts that source this use them
ruff=$tools/ruff mypy=$tools/mypy mkdocs=$tools/mkdocs packaging=$tools/packaging manylinux=$tools/manylinux
# The Pythons that wheels are built for. The last wheel has the stable ABI, and so serves every later Python too.
# shellcheck disable=SC2034
wheel_tags=(cp310 cp311 cp312)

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
    prepend PATH "$tools/actionlint/bin"
    prepend CMAKE_PREFIX_PATH "$unpacked/usr"
    prepend LD_LIBRARY_PATH "$unpacked/usr/lib/$(uname -m)-linux-gnu"
    prepend PYTHONPATH "$tools/torch"
    prepend PYTHONPATH "$tools/python"
    hash -r
}

# Prints every C++ and CUDA file, relative to the repository.
list_sources() {
    (cd "$repository" && find benchmarks cli compat examples include python src tests -type f \
        \( -name '*.h' -o -name '*.cpp' -o -name '*.cuh' -o -name '*.cu' \) | sort)
}

# Prints every Python file, relative to the repository. Hidden folders, builds and virtual environments are left out.
list_python() {
    (cd "$repository" && find . -mindepth 1 -type d \
        \( -name '.*' -o -path './build*' -o -path ./shared -o -exec test -e '{}/pyvenv.cfg' ';' \) -prune \
        -o -type f \( -name '*.py' -o -name '*.pyi' \) -printf '%P\n' | sort)
}

use_tools
