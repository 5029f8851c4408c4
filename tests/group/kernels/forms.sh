#!/bin/bash
# Usage: forms.sh NVCC HOST_COMPILER
# Assembles the device header for each architecture, and looks for the instructions that each should have.
set -euo pipefail

here=$(dirname "$0")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

barrier=('st.release.sys' 'ld.acquire.sys' 'globaltimer')
hopper=('fence.proxy.alias' 'multimem.st.relaxed.sys.global.v4.f32'
    multimem.ld_reduce.relaxed.sys.global.add.{v4.f32,f64,u32,u64,acc::f32.v4.f16x2,acc::f32.v4.bf16x2}
    multimem.red.relaxed.sys.global.add.{f32,f64,u32,u64})
fp8=(multimem.ld_reduce.relaxed.sys.global.add.acc::f16.v4.{e4m3x4,e5m2x4})

# check ARCHITECTURE ABSENT PRESENT...
check() {
    local architecture=$1 absent=$2 form
    shift 2
    "$nvcc" -std=c++20 -ccbin "$compiler" -DNDEBUG -cubin -arch="$architecture" -I "$here/../../../include" \
        --keep --keep-dir "$scratch" -o "$scratch/forms.cubin" "$here/forms.cu"
    for form in "$@"; do
        grep --quiet --fixed-strings "$form" "$scratch/forms.ptx" || { echo "$architecture lacks $form" && exit 1; }
    done
    ! grep --fixed-strings "$absent" "$scratch/forms.ptx" || { echo "$architecture has $absent" && exit 1; }
}

nvcc=$1 compiler=$2
check sm_75 'multimem.' "${barrier[@]}" 'atom.global.sys.add' '__assertfail'
check sm_90 'acc::f16.' "${barrier[@]}" "${hopper[@]}"
check sm_100a 'trap;' "${barrier[@]}" "${hopper[@]}" "${fp8[@]}"
