#!/bin/bash
# Usage: run.sh MPIEXEC FOLDER_OF_PROGRAMS
# Runs `doctor --group` and the all-reduce example as real MPI ranks, on the driver that TENSORHOLD_TEST_DRIVER names.
set -euo pipefail

mpiexec=$1 bin=$2
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1
export OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader OMPI_MCA_btl_vader_single_copy_mechanism=none
doctor=("$bin/tensorhold" doctor --group)

# run ARGUMENT...: sets `output`.
run() {
    output=$(timeout 100 "$mpiexec" --bind-to none "$@" 2>&1) || fail "mpiexec $* failed"
}

fail() {
    printf '%s:\n%s\n' "$1" "$output"
    exit 1
}

# expect COUNT PATTERN
expect() {
    [[ $(grep --count --extended-regexp "$2" <<<"$output") == "$1" ]] || fail "expected $1 lines like '$2'"
}

all_reduce() {
    for ranks in "$@"; do
        run -n "$ranks" "$bin/all_reduce"
        expect "$ranks" ': 262144 of 262144 sums are right'
        echo "$output"
    done
}

case ${TENSORHOLD_TEST_DRIVER:-none} in
standin)
    export TENSORHOLD_STANDIN_DEVICES=8 TENSORHOLD_STANDIN_MULTICAST=1
    run -n 8 "${doctor[@]}"
    expect 1 '^Multicast +yes'
    run -n 2 env TENSORHOLD_HOST_ID=a "${doctor[@]}" : -n 3 env TENSORHOLD_HOST_ID=b "${doctor[@]}"
    expect 2 '^Domain +ranks (0, 1|2, 3, 4) of 5'
    expect 2 '^Multicast +yes'
    ! output=$(TENSORHOLD_STANDIN_MULTICAST=2 "$mpiexec" -n 2 "${doctor[@]}" 2>&1) || fail "a wrong sum was accepted"
    expect 1 'does not work.*a multicast reduction gave'
    ;;
gpu)
    run -n 2 "${doctor[@]}"
    expect 1 '^Shared memory +yes, (between GPUs|with several ranks on one GPU)'
    echo "$output"
    all_reduce 2 4
    ;;
*)
    run -n 3 "${doctor[@]}"
    expect 1 '^Shared memory +yes, on the host'
    expect 1 '^Multicast +no: host memory'
    run -n 1 "${doctor[@]}"
    expect 1 'alone on its host'
    all_reduce 2 7
    run -n 2 "$bin/mpiProbe"
    expect 2 'between MPI_Init and MPI_Finalize'
    expect 1 "step 'meet': not every MPI rank came within 200 ms"
    ;;
esac
