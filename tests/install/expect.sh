# shellcheck shell=bash
# The assertions of the install checks.

fail() {
    echo "FAILED: $*" >&2
    exit 1
}

# expect_output TEXT COMMAND...
expect_output() {
    local output
    output=$("${@:2}") || fail "${*:2} exited with $?: $output"
    [[ $output == *"$1"* ]] || fail "${*:2} printed '$output', without '$1'"
}

expect_no_cuda() {
    local libraries
    libraries=$(ldd "$1")
    [[ $libraries != *libcuda* ]] || fail "$1 needs libcuda or libcudart: $libraries"
}

# expect_same WHAT EXPECTED FOUND: compares two lists of lines, in any order.
expect_same() {
    diff <(sort <<<"$2") <(sort <<<"$3") >&2 || fail "$1 lacks the lines marked <, and should not hold those marked >"
}
