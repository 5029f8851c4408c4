#!/bin/bash
# Usage: check-layers.sh [REPOSITORY]
# Checks include/ and src/: a layer includes only itself and the layers before it in the list below, and a public
# header includes nothing that is not installed with it.
set -euo pipefail

layers='core device memory tensor copy group runtime io interop'

cd "${1:-$(dirname "$0")/..}"
mapfile -t files < <(find include/tensorhold src -type f ! -name CMakeLists.txt | sort)
((${#files[@]})) || {
    echo "check-layers.sh: no sources in $PWD" >&2
    exit 1
}

awk -v layers="$layers" '
    function report(place, text) { print place ": " text; failed = 1 }

    BEGIN { for (i = split(layers, names); i > 0; --i) rank[names[i]] = i }

    FNR == 1 {
        public = FILENAME ~ /^include/
        split(FILENAME, parts, "/")
        layer = parts[public ? 3 : 2]
        if (layer == "tensorhold.h") layer = "interop" # It may include every layer.
        if (!(layer in rank)) report(FILENAME, "is in none of the layers: " layers)
    }

    layer in rank && /^[ \t]*#[ \t]*include[ \t]*["<]/ {
        place = FILENAME ":" FNR
        split($0, parts, /["<>]/)
        header = path = parts[2]
        installed = sub(/^tensorhold\//, "", path)
        split(path, parts, "/")
        used = path ~ /\// ? parts[1] : "" # <memory> is not the layer
        if (header ~ /(^|\/)\.\.?\//)
            report(place, "a relative path hides the layer of " header)
        else if (used == "tensorrt_llm")
            report(place, "the library may not include " header ", which compat/ builds on it")
        else if (used in rank && rank[used] > rank[layer])
            report(place, layer " may not include " header ", since " used " is a later layer")
        else if (public && !installed && (used in rank || header ~ /^(fmt\/|nlohmann\/|CLI\/|zlib\.h)/))
            report(place, "a public header may not include " header ", which is not installed")
    }

    END { exit failed }
' "${files[@]}" >&2
echo "The layers of ${#files[@]} files are in order."
