#!/bin/bash
# Usage: installTest.sh CMAKE SOURCE BUILD [OPTION FOR THE CONSUMER...]
# Installs the build, moves the result, and uses it as another project would.
set -euo pipefail
# shellcheck source=tests/install/expect.sh
source "$(dirname "$0")/expect.sh"

cmake=$1 source=$2 build=$3
shift 3
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
prefix="$scratch/moved prefix"

"$cmake" --install "$build" --prefix "$scratch/prefix" >/dev/null
mv "$scratch/prefix" "$prefix"

strays=$(find "$prefix" -name 'libcuda*' -o -iname '*standin*' -o -iname '*gtest*')
[[ -z $strays ]] || fail "parts of the tests were installed: $strays"
expect_no_cuda "$(find "$prefix" -name libtensorhold.so)"
expect_no_cuda "$prefix/bin/tensorhold"
expect_output "=> $prefix/" ldd "$prefix/bin/tensorhold"
expect_output peak_reserved_bytes "$prefix/bin/tensorhold" replay --json "$source/traces/llm-generate.csv.gz"

consumer=$source/tests/install/consumer
"$cmake" -S "$consumer" -B "$scratch/installed" -DCMAKE_PREFIX_PATH="$prefix" "$@"
"$cmake" --build "$scratch/installed"
expect_output '24 bytes' "$scratch/installed/plain"
expect_output '24 bytes, CUDA 13' "$scratch/installed/compat"
expect_no_cuda "$scratch/installed/plain"

# The C interface needs only pkg-config's flags, and no header of CUDA's.
eval "c_flags=($(PKG_CONFIG_PATH=$(dirname "$(find "$prefix" -name tensorhold.pc)") pkg-config --cflags --libs tensorhold))"
strict=(-Wall -Wextra -Werror -pedantic-errors "$source/examples/c/sleep.c")
# shellcheck disable=SC2154 # eval has set it
cc -std=c99 "${strict[@]}" "${c_flags[@]}" -o "$scratch/fromC"
"${CXX:-c++}" -std=c++11 -x c++ -fsyntax-only "${strict[@]}" "${c_flags[@]}"
expect_output 'sees 0 GPUs' env LD_LIBRARY_PATH="$(dirname "$(find "$prefix" -name libtensorhold.so)")" "$scratch/fromC"

# Before 1.0, only the same minor version will do.
! "$cmake" -S "$consumer" -B "$scratch/installed" -DWANTED_VERSION=0.1 &>"$scratch/log" || fail "it passed for 0.1"
expect_output 'requested version "0.1"' cat "$scratch/log"

# The component is refused, with the reason, where there is no PyTorch, and works where the build found one.
with_torch=("$cmake" -S "$consumer" -B "$scratch/installed" -UWANTED_VERSION -DCOMPONENTS=torch)
! "${with_torch[@]}" -DTENSORHOLD_TORCH_ROOT="$scratch" &>"$scratch/log" || fail "an empty folder passed for PyTorch"
expect_output TENSORHOLD_TORCH_ROOT cat "$scratch/log"
if [[ -n ${TORCH_ROOT:-} ]]; then
    "${with_torch[@]}" -DTENSORHOLD_TORCH_ROOT="$TORCH_ROOT"
    "$cmake" --build "$scratch/installed" --target withTorch
    expect_output 'sum 6' "$scratch/installed/withTorch"
fi

# Configuring shows that the targets exist. Building would compile the whole library again.
"$cmake" -S "$consumer" -B "$scratch/subproject" -DTENSORHOLD_SOURCE="$source" -DCMAKE_EXPORT_COMPILE_COMMANDS=ON "$@"
expect_output -std=c++20 grep '"command":.*/consumer/kernel\.cu' "$scratch/subproject/compile_commands.json"

# FindMPI defines its target even where it finds nothing. A unity build would hide the sources' names.
"$cmake" -S "$source" -B "$scratch/withoutMpi" -DMPI_SKIP_COMPILER_WRAPPER=ON -DMPI_SKIP_GUESSING=ON \
    -DCMAKE_DISABLE_FIND_PACKAGE_PkgConfig=ON -DCMAKE_UNITY_BUILD=OFF "$@"
expect_output quickstart.cpp cat "$scratch/withoutMpi/compile_commands.json"
! grep -E 'allReduce|doctorGroup' "$scratch/withoutMpi/compile_commands.json" || fail "without MPI, its programs are built"
