#!/bin/bash
# Usage: fuzz.sh SECONDS
# Builds a libFuzzer target for each file parser, under ASan and UBSan, and runs each for that long from a fixed seed
# and the samples that tests/fuzz/samples.py writes. A finding is saved in build/fuzz.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

cd "$repository"
seconds=$1 jobs=${JOBS:-$(nproc)} folder=build/fuzz
parsers=(safetensors index npy trace)
sources=(src/io/formats/*.cpp src/io/{trace*,lineReader}.cpp src/core/{dataType,error,shape}.cpp
    tests/fuzz/target.cpp)
compile=(clang++-14 -std=c++20 -g1 -DFMT_HEADER_ONLY -Iinclude -Isrc -idirafter "$unpacked/usr/include"
    '-fsanitize=fuzzer,address,undefined' -fno-sanitize-recover=all)

rm -rf "$folder"
mkdir -p "$folder"
# shellcheck disable=SC2016 # the inner shell expands it
printf '%s\n' "${sources[@]}" | xargs --max-procs="$jobs" -I{} bash -c \
    '"${@:3}" -c "$1" -o "$2/$(basename "$1").o"' compile {} "$folder" "${compile[@]}"
"${compile[@]}" "$folder"/*.o -L"$unpacked/usr/lib/$(uname -m)-linux-gnu" -lz -o "$folder/fuzzer"
python3 tests/fuzz/samples.py "$folder"

# The sanitizers crash at start-up on kernels that randomise addresses widely. Some containers forbid turning that off.
fixed=(env)
! setarch -R true 2>/dev/null || fixed=(setarch -R)
running=()
for parser in "${parsers[@]}"; do
    TENSORHOLD_FUZZ_PARSER=$parser "${fixed[@]}" "$folder/fuzzer" "$folder/$parser" -seed=1 -max_total_time="$seconds" \
        -max_len=4096 -timeout=10 -malloc_limit_mb=64 -artifact_prefix="$folder/$parser-" >"$folder/$parser.log" 2>&1 &
    running+=($!)
done
failed=()
for index in "${!parsers[@]}"; do
    log=$folder/${parsers[index]}.log
    if wait "${running[index]}"; then
        say "${parsers[index]}: $(tail -n 1 "$log")"
    else
        tail -n 40 "$log"
        failed+=("${parsers[index]}")
    fi
done
((${#failed[@]} == 0)) || die "fuzzing found a fault in: ${failed[*]}"
