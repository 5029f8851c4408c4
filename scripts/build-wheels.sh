#!/bin/bash
# Usage: build-wheels.sh [cp310] [cp311] [cp312]
# Builds the manylinux wheel of each Python named, or of all, with the tools of `provide.sh wheel`. A wheel reaches dist/
# only once it has passed its checks. All are built in one folder, so the library is compiled once.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

platform=manylinux_2_28_x86_64
stable_tag=${wheel_tags[-1]}
build=$repository/build/wheel

(($#)) || set -- "${wheel_tags[@]}"
for tag in "$@"; do
    [[ " ${wheel_tags[*]} " == *" $tag "* ]] || die "unknown Python '$tag': the wheels are for ${wheel_tags[*]}"
done

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
# Flags and folders that are meant for this machine's compiler would tie the wheels to this machine.
unset CPPFLAGS CXXFLAGS LDFLAGS CPATH CPLUS_INCLUDE_PATH LIBRARY_PATH LD_RUN_PATH CMAKE_PREFIX_PATH
export PYTHONPATH=$manylinux/python:$packaging CMAKE_BUILD_PARALLEL_LEVEL=${JOBS:-$(nproc)}

# build_wheel TAG FOLDER
build_wheel() {
    local settings=(build-dir="$build" cmake.toolchain-file="$repository/scripts/wheel/manylinux.cmake"
        cmake.define.TENSORHOLD_NOTICES="$scratch/THIRD_PARTY")
    [[ $1 != "$stable_tag" ]] || settings+=(wheel.py-api="$1")
    # The cache names the last Python. Without it, Ninja still rebuilds only what has changed.
    rm -f "$build/CMakeCache.txt"
    "$manylinux/$1/bin/python" -m build --wheel --no-isolation --skip-dependency-check --outdir "$2" \
        "${settings[@]/#/--config-setting=}" "$repository"
}

# Ninja would not notice that the toolchain has changed.
toolchain=$(cat "$manylinux"/{toolchain,baseline}/pins.txt "$repository"/scripts/wheel/{manylinux.cmake,terminate.cpp})
[[ -f $build/toolchain.txt && $(<"$build/toolchain.txt") == "$toolchain" ]] || rm -rf "$build"
mkdir -p "$build" "$repository/dist"
printf '%s\n' "$toolchain" >"$build/toolchain.txt"
python3 -X utf8 "$repository/scripts/wheel/notices.py" "$manylinux" >"$scratch/THIRD_PARTY"

for tag in "$@"; do
    build_wheel "$tag" "$scratch/$tag/plain"
    # This gives the wheel its tag, and fails if it needs more than the tag promises.
    PATH=$PATH:$manylinux/toolchain/bin python3 -m auditwheel repair --plat "$platform" --only-plat \
        --wheel-dir "$scratch/$tag" "$scratch/$tag"/plain/*.whl
    wheel=$(echo "$scratch/$tag"/*.whl)
    if [[ $tag == "$stable_tag" ]]; then
        [[ $wheel == *-$tag-abi3-* ]] || die "${wheel##*/} was not built for the stable ABI"
        python3 -m abi3audit --strict --summary "$wheel"
    fi
    python3 "$repository/scripts/wheel/check.py" "$wheel"
    mv "$wheel" "$repository/dist/"
    say "built dist/${wheel##*/}"
done
