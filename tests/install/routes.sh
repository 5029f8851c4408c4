#!/bin/bash
# Usage: routes.sh BUILD [wheel] [sdist] [git] [editable] [find_package] [FetchContent] [dist]
# Installs a copy of the tracked files by each route named, or by all but `dist`, and runs the README's examples on the
# stand-in driver of BUILD. Before an example runs, the sources and build folders that it came from are deleted, except
# for an editable installation's.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=scripts/common.sh
source "$here/../../scripts/common.sh"
# shellcheck source=tests/install/expect.sh
source "$here/expect.sh"
# shellcheck source=tests/install/pipRoutes.sh
source "$here/pipRoutes.sh"
# shellcheck source=tests/install/cmakeRoutes.sh
source "$here/cmakeRoutes.sh"

build=$(realpath "${1:?usage: routes.sh BUILD [ROUTE...]}")
shift
known=(wheel sdist git editable find_package FetchContent)
(($#)) || set -- "${known[@]}"
for route in "$@"; do
    declare -F "route_$route" >/dev/null || die "unknown route '$route': the routes are ${known[*]} dist"
done

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
checkout=$scratch/checkout
with_torch=${PYTHONPATH:-}
unset PYTHONPATH
export CMAKE_GENERATOR=Ninja CMAKE_BUILD_PARALLEL_LEVEL=${JOBS:-$(nproc)}

# Runs a command, and shows its output only if it fails. The output stays in $log until the next.
log=$scratch/log
logged() {
    "$@" &>"$log" || fail "$* exited with $?:"$'\n'"$(tail -n 60 "$log")"
}

# Makes $checkout a repository of the tracked files, with their uncommitted changes.
make_checkout() {
    mkdir "$checkout"
    git -C "$repository" ls-files -z | tar -C "$repository" --null --files-from - --ignore-failed-read --create |
        tar -C "$checkout" --extract
    local git=(env GIT_CONFIG_GLOBAL=/dev/null git -C "$checkout" -c user.name=test -c user.email=test)
    logged "${git[@]}" init --initial-branch main
    logged "${git[@]}" add --all
    logged "${git[@]}" commit --message Copy
}

# Prints the README's first code block in a language.
readme_example() {
    awk -v fence="\`\`\`$1" 'inside && /^```/ { exit } inside { print; found = 1 } $0 == fence { inside = 1 }
        END { exit !found }' "$repository/README.md" || fail "README.md has no $1 block"
}

# Runs a command on the stand-in driver, with no toolkit named. It must succeed and print something.
run_on_stand_in() {
    local output
    output=$(env -u CUDA_HOME -u CUDA_PATH \
        LD_LIBRARY_PATH="$build/tests/standin${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" "$@") ||
        fail "$* exited with $?: $output"
    [[ -n $output ]] || fail "$* printed nothing"
    echo "$output"
}

for route in "$@"; do
    echo "==== $route"
    start=$SECONDS
    rm -rf "$checkout"
    make_checkout
    mkdir -p "$scratch/$route"
    cd "$scratch/$route"
    "route_$route"
    echo "==== $route passed in $((SECONDS - start)) s"
done
